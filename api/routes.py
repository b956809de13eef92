"""How a route is declared. One declaration gives its checks, its handler and its OpenAPI entry."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping
from contextlib import AsyncExitStack
from dataclasses import dataclass, field
from typing import Any, TypeVar
from urllib.parse import unquote

import msgspec
from litestar import Request, Response

from ..schemas.errors import Invalid
from ..schemas.jsontext import dumps
from ..schemas.parsing import parse
from ..service.interface import DirectService
from .bodies import MAX_BODY_BYTES, Bodies
from .parameters import Parameter as Parameter
from .shutdown import Shutdown
from .tokens import Role

T = TypeVar("T")
Answer = Response[Any]
_OBJECT = msgspec.json.Decoder(dict[str, msgspec.Raw])


@dataclass
class Call:
    request: Request[Any, Any, Any]
    route: "Route"
    parameters: Mapping[str, Any]
    service: DirectService
    role: Role
    shutdown: Shutdown
    bodies: Bodies
    # What is let go of once the answer has been made.
    held: AsyncExitStack
    _body: bytes | None = None

    def path(self, name: str) -> str:
        try:
            return unquote(self.request.path_params[name].removeprefix("/"), errors="strict")
        except UnicodeDecodeError:
            raise Invalid("is not UTF-8", name) from None

    def query(self, name: str) -> Any:
        return self.parameters[name]

    async def wait_for(self, work: Awaitable[T]) -> asyncio.Future[T] | None:
        """The work once it is done; None if the caller has gone, or the server is shutting down."""
        done, gone = asyncio.ensure_future(work), asyncio.create_task(self._disconnected())
        try:
            async with self.shutdown.interrupts():
                await asyncio.wait([done, gone], return_when=asyncio.FIRST_COMPLETED)
            return done if done.done() else None
        finally:
            done.cancel()
            gone.cancel()

    async def _disconnected(self) -> None:
        while (await self.request.receive())["type"] != "http.disconnect":
            pass

    async def body(self) -> bytes:
        if self._body is None:
            self._body = await self.bodies.read(self.request, self.route.growth, self.held)
        return self._body

    async def json(self, decoder: msgspec.json.Decoder[T]) -> T:
        return parse(await self.body(), decoder, MAX_BODY_BYTES)

    async def fields(self) -> dict[str, msgspec.Raw]:
        """The body's fields; none if it is empty."""
        body = await self.body()
        return parse(body, _OBJECT, MAX_BODY_BYTES) if body.strip() else {}

    async def refuse_fields(self) -> None:
        """For a route with no body, where a field such as `dryRun` would otherwise be ignored."""
        for name in await self.fields():
            raise Invalid("unknown field; this route takes no body", name[:100])


@dataclass
class Route:
    method: str
    path: str
    role: Role
    # The type of the body for each status that is no error, and the errors that are particular to it.
    answers: Mapping[int, Any]
    errors: tuple[int, ...] = ()
    body: Any = None
    body_required: bool = True
    query: Mapping[str, Parameter] = field(default_factory=dict)
    headers: Mapping[str, str] = field(default_factory=dict)
    # How many times its own size a body may take in memory, while the stores are waited for.
    growth: int = 8
    # The role that is enough with `?dryRun=true`, if it is a lower one.
    dry_run_role: Role | None = None
    # For how long it waits for a server that has yet to reach Kafka, if not until that fails.
    opening_s: float | None = None
    handler: Callable[[Call], Awaitable[Answer]] = field(init=False)

    def __call__(self, handler: Callable[[Call], Awaitable[Answer]]) -> "Route":
        self.handler = handler
        return self

    def role_for(self, parameters: Mapping[str, Any]) -> Role:
        return self.dry_run_role if self.dry_run_role and parameters["dryRun"] else self.role


def answer(value: object, status: int = 200, headers: Mapping[str, str] | None = None) -> Answer:
    content = b"" if status == 204 else dumps(value)
    return Response(content, status_code=status, media_type="application/json", headers=headers)


def routes_in(*modules: object) -> list[Route]:
    return [
        found for module in modules for found in vars(module).values() if isinstance(found, Route)
    ]
