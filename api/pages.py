"""The console's files. They hold no data, so they need no token."""

from pathlib import Path
from typing import Any

from litestar import Request, Response, get
from litestar.exceptions import NotFoundException
from litestar.handlers import HTTPRouteHandler

_FOLDER = Path(__file__).with_name("console")
# Not `mimetypes`, which follows the machine's settings: browsers refuse a module of the wrong type.
_MEDIA_TYPES = {
    ".html": "text/html",
    ".css": "text/css",
    ".js": "text/javascript",
    ".mjs": "text/javascript",
    ".svg": "image/svg+xml",
}
_POLICY = (
    "default-src 'none'",
    "script-src 'self'",
    "style-src 'self'",
    "img-src 'self'",
    "connect-src 'self'",
    "base-uri 'none'",
    "form-action 'none'",
    "frame-ancestors 'none'",
    # The browser then refuses to read any string as markup.
    "require-trusted-types-for 'script'",
    "trusted-types 'none'",
)
_HEADERS = {"Content-Security-Policy": "; ".join(_POLICY), "Referrer-Policy": "no-referrer"}


def console_pages() -> list[HTTPRouteHandler]:
    """The files are read once, so no request's path ever reaches the disk."""
    files = {
        path.relative_to(_FOLDER).as_posix(): (path.read_bytes(), _MEDIA_TYPES[path.suffix])
        for path in _FOLDER.rglob("*")
        if path.suffix in _MEDIA_TYPES
    }

    def page(name: str) -> Response[bytes]:
        if name not in files:
            raise NotFoundException
        content, media_type = files[name]
        return Response(content, media_type=media_type, headers=_HEADERS)

    @get("/")
    async def index() -> Response[bytes]:
        return page("index.html")

    @get("/console/{name:path}")
    async def asset(request: Request[Any, Any, Any]) -> Response[bytes]:
        return page(request.path_params["name"].removeprefix("/"))

    return [index, asset]
