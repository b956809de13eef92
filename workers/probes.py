"""`/metrics`, `/healthz` and `/readyz`, served from a thread so that they answer under any load."""

import time
from collections.abc import Iterable
from threading import Thread
from typing import Any
from wsgiref.simple_server import WSGIRequestHandler, make_server

from prometheus_client import CollectorRegistry, make_wsgi_app
from prometheus_client.exposition import ThreadingWSGIServer

# A worker whose event loop has not turned for this long is stuck.
STUCK_S = 30


class _Quiet(WSGIRequestHandler):
    timeout = 10

    def log_message(self, *_: Any) -> None:
        pass


class Probes:
    def __init__(self, registry: CollectorRegistry) -> None:
        self._metrics = make_wsgi_app(registry)
        self._beat_at = time.monotonic()
        self._ready = False

    def beat(self, *, ready: bool) -> None:
        self._beat_at, self._ready = time.monotonic(), ready

    def listen(self, port: int) -> None:
        server = make_server("", port, self._answer, ThreadingWSGIServer, _Quiet)
        Thread(target=server.serve_forever, daemon=True).start()

    def _answer(self, request: dict[str, Any], start: Any) -> Iterable[bytes]:
        if request["PATH_INFO"] == "/metrics":
            body: Iterable[bytes] = self._metrics(request, start)
            return body
        alive = time.monotonic() - self._beat_at < STUCK_S
        good = {"/healthz": alive, "/readyz": alive and self._ready}.get(request["PATH_INFO"])
        status = {True: "200 OK", False: "503 Service Unavailable", None: "404 Not Found"}[good]
        start(status, [("Content-Type", "text/plain")])
        return [status[4:].encode() + b"\n"]
