"""The ASGI application."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack
from typing import Any

from litestar import HttpMethod, Litestar, Request, Response, get
from litestar.datastructures import ResponseHeader
from litestar.exceptions import HTTPException
from litestar.handlers import HTTPRouteHandler
from litestar.types import ASGIApp, Receive, Scope, Send
from prometheus_client import CONTENT_TYPE_LATEST, CollectorRegistry, Counter, generate_latest

from ..schemas.errors import FaninError, Unavailable
from ..service.interface import DirectService
from . import accumulator, history, joins, nodes, queues, status
from .bodies import Bodies
from .openapi import openapi
from .pages import console_pages
from .parameters import parse_query
from .problems import answer_error, problem
from .routes import Answer, Call, Route, answer, routes_in
from .shutdown import Shutdown
from .tokens import Tokens

ROUTES = routes_in(status, nodes, joins, history, queues, accumulator)


def create_app(
    service: Callable[[], Awaitable[DirectService]],
    tokens: Tokens,
    registry: CollectorRegistry,
    shutdown: Shutdown,
) -> ASGIApp:
    """`service` is called for each request, and may raise `Unavailable`."""
    requests = Counter(
        "fanin_http_requests", "API requests.", ["operation", "status"], registry=registry
    )
    document, bodies = openapi(ROUTES), Bodies()

    async def opened(within_s: float | None) -> DirectService:
        try:
            async with asyncio.timeout(within_s):
                return await service()
        except TimeoutError:
            raise Unavailable("Kafka: no answer in time") from None

    def handler(route: Route) -> HTTPRouteHandler:
        async def respond(request: Request[Any, Any, Any]) -> Answer:
            role = tokens.role_of(request.headers.get("Authorization", ""))
            if role is None:
                return _unauthorized()
            parameters = parse_query(request.query_params.multi_items(), route.query)
            role.require(route.role_for(parameters))
            own = await opened(route.opening_s)
            async with AsyncExitStack() as held:
                call = Call(request, route, parameters, own, role, shutdown, bodies, held)
                if route.body is None:
                    await call.refuse_fields()
                return await route.handler(call)

        async def handle(request: Request[Any, Any, Any]) -> Answer:
            try:
                response = await respond(request)
            except (FaninError, HTTPException) as error:
                response = answer_error(request, error)
            requests.labels(route.handler.__name__, response.status_code or 200).inc()
            return response

        return HTTPRouteHandler(route.path, http_method=HttpMethod(route.method), status_code=200)(
            handle
        )

    def no_route(request: Request[Any, Any, Any], error: Exception) -> Answer:
        signed_in = tokens.role_of(request.headers.get("Authorization", ""))
        if request.scope["path"].startswith("/api/") and not signed_in:
            return _unauthorized()
        return answer_error(request, error)

    @get("/openapi.json")
    async def describe() -> Answer:
        return answer(document)

    @get("/healthz")
    async def alive() -> str:
        return "OK\n"

    @get("/readyz")
    async def ready() -> Response[str]:
        try:
            await (await service()).check()
        except FaninError:
            # Anyone may ask, so the stores' addresses are left for the log and for callers with a token.
            return Response(
                "A store is down\n",
                status_code=503,
                media_type="text/plain",
                headers={"Retry-After": "1"},
            )
        return Response("OK\n", media_type="text/plain")

    @get("/metrics")
    async def metrics() -> Response[bytes]:
        return Response(generate_latest(registry), headers={"Content-Type": CONTENT_TYPE_LATEST})

    headers = {"X-Content-Type-Options": "nosniff", "Cache-Control": "no-store"}
    app = Litestar(
        [*map(handler, ROUTES), *console_pages(), describe, alive, ready, metrics],
        exception_handlers={Exception: answer_error, 404: no_route, 405: no_route},
        response_headers=[
            ResponseHeader(name=name, value=value) for name, value in headers.items()
        ],
        openapi_config=None,
        logging_config=None,
        # `Bodies` has the limit, with its own message.
        request_max_body_size=2**62,
    )

    async def route_by_raw_path(scope: Scope, receive: Receive, send: Send) -> None:
        # Otherwise an id with %2F in it would be two segments of the path.
        scope["path"] = scope["raw_path"].decode("latin-1")
        await app(scope, receive, send)

    return route_by_raw_path


def _unauthorized() -> Answer:
    return problem(401, "send a valid token as Authorization: Bearer <token>")
