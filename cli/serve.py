"""`fanin serve`."""

import asyncio
import gc
import logging
import shlex
import signal
import socket
import sys
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager, nullcontext, suppress
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import uvicorn

from ..api.app import create_app
from ..api.shutdown import Shutdown
from ..api.tokens import Tokens, stored_token
from ..backends.settings import Settings
from ..schemas.errors import Misconfigured, Unavailable
from ..service.embedded.service import EmbeddedService
from ..service.interface import DirectService
from ..service.kafka.service import KafkaService
from ..workers.metrics import Metrics
from .demo import Timed, play, store_past
from .logs import start_logging
from .output import print_text

log = logging.getLogger(__name__)

LAST_REQUESTS_S = 5
WATCH_S = 2
COLLECT_AFTER_OBJECTS = 20_000
# Each wait and each stream is a connection, and many systems start a process with 1,024 files.
OPEN_FILES = 4096


class _Stores:
    """Opens the service when it can, so that a server can start while its brokers are down."""

    def __init__(self, settings: Settings, metrics: Metrics) -> None:
        self._settings = settings
        self._service: DirectService | None = None
        self._opening: asyncio.Task[KafkaService] | None = None
        if not settings.kafka:
            self._service = EmbeddedService(settings, lambda step: metrics.count(step.stats))

    async def service(self) -> DirectService:
        if self._service is None:
            # Requests that come together share one attempt.
            if self._opening is None or (self._opening.done() and self._opening.exception()):
                self._opening = asyncio.create_task(KafkaService.open(self._settings))
            self._service = await asyncio.shield(self._opening)
        return self._service

    async def close(self) -> None:
        if self._service:
            await self._service.close()


class _Server(uvicorn.Server):
    def __init__(self, config: uvicorn.Config, shutdown: Shutdown) -> None:
        super().__init__(config)
        self._shutdown = shutdown

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        self._shutdown.begin()
        await super().shutdown(sockets)


async def serve(
    settings: Settings, host: str, port: int, listed_tokens: str | None, *, demo: bool
) -> None:
    with _thrown_away(settings) if demo else nullcontext(settings) as used:
        await _serve(used, host, port, listed_tokens, demo=demo)


@contextmanager
def _thrown_away(settings: Settings) -> Iterator[Settings]:
    if settings.kafka or settings.redis:
        raise Misconfigured(
            "--demo makes up traffic, and must not reach a deployment: unset FANIN_KAFKA and FANIN_REDIS"
        )
    with TemporaryDirectory(prefix="fanin-demo-") as folder:
        yield replace(settings, data=Path(folder))


@asynccontextmanager
async def _playing(service: DirectService, traffic: Iterator[Timed]) -> AsyncIterator[None]:
    async with asyncio.TaskGroup() as tasks:
        playing = tasks.create_task(play(service, traffic))
        yield
        playing.cancel()


async def _serve(
    settings: Settings, host: str, port: int, listed_tokens: str | None, *, demo: bool
) -> None:
    if bool(settings.kafka) != bool(settings.redis):
        raise Misconfigured(
            "set both FANIN_KAFKA and FANIN_REDIS, or neither for the embedded store"
        )
    tokens = Tokens(listed_tokens or f"{stored_token(settings.token_file)}:admin")
    start_logging()
    _allow_open_files()
    metrics = Metrics()
    traffic = store_past(settings) if demo else None
    stores = _Stores(settings, metrics)
    try:
        try:
            await (await stores.service()).check()
        except Unavailable as error:
            log.warning("%s; answering 503 until it is back", error)
        shutdown = Shutdown()
        app = create_app(stores.service, tokens, metrics.registry, shutdown)
        config = uvicorn.Config(
            app,
            interface="asgi3",
            lifespan="off",
            ws="none",
            # httptools would be taken if it is installed, and has no limit on the size of headers.
            http="h11",
            # Nothing uses the caller's address.
            proxy_headers=False,
            access_log=False,
            log_config=None,
            log_level="warning",
            timeout_graceful_shutdown=LAST_REQUESTS_S,
        )
        server = _Server(config, shutdown)
        # uvicorn raises the signal again once it has stopped; with this handler, the status stays 0.
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, server.handle_exit)
        listener = _listen(host, port)
        url = _url(host, listener.getsockname()[1])
        # By default, the collector would run for every few requests, and visit all that was imported.
        gc.freeze()
        gc.set_threshold(COLLECT_AFTER_OBJECTS)
        watching = asyncio.create_task(_stop_when_replaced(stores, server))
        async with _playing(await stores.service(), traffic) if traffic else nullcontext():
            _announce(settings, url, token_is_stored=not listed_tokens, demo=demo)
            await server.serve([listener])
        if not watching.cancel():
            await watching
    finally:
        await stores.close()


async def _stop_when_replaced(stores: _Stores, server: uvicorn.Server) -> None:
    """Raises `Misconfigured` once the deployment has gone, or has nodes that this cannot read."""
    try:
        while True:
            await asyncio.sleep(WATCH_S)
            with suppress(Unavailable):
                await (await stores.service()).catalog()
    finally:
        server.should_exit = True


def _allow_open_files() -> None:
    if sys.platform != "win32":
        import resource

        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        if 0 <= soft < OPEN_FILES:
            wanted = OPEN_FILES if hard == resource.RLIM_INFINITY else min(hard, OPEN_FILES)
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))


def _listen(host: str, port: int) -> socket.socket:
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        listener = socket.create_server((host, port), family=family, backlog=1024)
    except OSError as error:
        raise Misconfigured(f"cannot listen on {host}:{port}: {error.strerror}") from None
    # Connections inherit this; without it each answer waits 40 ms for an acknowledgement.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def _url(host: str, port: int) -> str:
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


def _announce(settings: Settings, url: str, *, token_is_stored: bool, demo: bool) -> None:
    store = f"Kafka at {settings.kafka}" if settings.kafka else f"SQLite in {settings.folder}"
    print_text(f"fanin is serving {url}, on {store}")
    if demo:
        print_text("This is a demo: its traffic is made up, and its folder is removed on exit.")
    if not token_is_stored:
        print_text(f"Open the console at {url}/ and sign in with a token from FANIN_TOKENS.")
    else:
        # The file's name and not the token, because this output often ends up in a log.
        path = shlex.quote(str(settings.token_file))
        print_text(f"Open the console at {url}/ and sign in with the token in {path}")
        print_text("To use the API:")
        print_text(f"  export FANIN_URL={url} FANIN_TOKEN=$(cat {path})")
        print_text('  curl -H "Authorization: Bearer $FANIN_TOKEN" $FANIN_URL/api/merge-nodes')
        # A terminal is no log, and this token ends with the demo.
        if demo and sys.stdout.isatty():
            print_text(f"This link signs you in: {url}/#token={stored_token(settings.token_file)}")
