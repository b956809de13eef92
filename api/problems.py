"""Every error is answered as `application/problem+json`."""

import logging
from http import HTTPStatus
from typing import Any

from litestar import Request, Response
from litestar.exceptions import HTTPException

from ..schemas.errors import FaninError
from ..schemas.jsontext import dumps
from ..schemas.problems import STATUSES, Problem

log = logging.getLogger(__name__)

MEDIA_TYPE = "application/problem+json"
_HEADERS = {401: {"WWW-Authenticate": "Bearer"}, 503: {"Retry-After": "1"}}


def problem(
    status: int, detail: str, field: str | None = None, also: object = None
) -> Response[Any]:
    """`also` is an object whose fields are added to the problem's."""
    text = dumps(Problem("about:blank", HTTPStatus(status).phrase, status, detail, field))
    if also is not None:
        text = text[:-1] + b"," + dumps(also)[1:]
    return Response(text, status_code=status, media_type=MEDIA_TYPE, headers=_HEADERS.get(status))


def answer_error(_request: Request[Any, Any, Any], error: Exception) -> Response[Any]:
    if isinstance(error, HTTPException) and error.status_code < 500:
        response = problem(error.status_code, error.detail)
        response.headers.update(error.headers or {})
        return response
    if isinstance(error, FaninError):
        status = next((status for kind, status in STATUSES.items() if isinstance(error, kind)), 503)
        return problem(status, str(error), error.field)
    log.error("a request met a fault in fanin", exc_info=error)
    return problem(500, "a fault in fanin; the server's log has the details")
