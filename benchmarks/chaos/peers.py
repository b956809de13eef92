"""The brokers' links to each other, as TCP proxies on loopback that can cut one broker off.

Every replicated byte passes here, so each direction is a thread that does nothing but `recv` and
`send`, and not a task in the event loop of `proxy.py`.
"""

import socket
import threading
import time
from contextlib import contextmanager, suppress
from typing import NamedTuple

import psutil

HOST = "127.0.0.1"


class PeerLinks:
    """`routes` maps each port to listen on to a broker's process and that broker's own port."""

    def __init__(self, routes):
        self._routes = routes
        self._listeners = []
        self._cut = None

    def __enter__(self):
        for port, (broker, behind) in self._routes.items():
            self._listeners.append(socket.create_server((HOST, port)))
            _in_a_thread(self._accept, self._listeners[-1], broker, behind)
        return self

    def __exit__(self, *_):
        for listener in self._listeners:
            _hang_up(listener)
            listener.close()

    @contextmanager
    def cutting_off(self, broker):
        """Nothing passes between it and the others. As on a real network, nobody is told."""
        self._cut = cut = _Cut(broker)
        try:
            yield
        finally:
            self._cut = None
            cut.healed.set()

    def _accept(self, listener, broker, behind):
        with suppress(OSError):
            while True:
                caller, address = listener.accept()
                _in_a_thread(self._link, caller, address, broker, behind)

    def _link(self, caller, address, broker, behind):
        with caller, suppress(OSError), socket.create_connection((HOST, behind)) as callee:
            for each in (caller, callee):
                each.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            link = _Link((address[1], caller.getsockname()[1]), broker, time.monotonic())
            answers = _in_a_thread(self._pump, callee, caller, link)
            self._pump(caller, callee, link)
            answers.join()

    def _pump(self, source, sink, link):
        judged = None
        with suppress(OSError):
            while data := source.recv(2**16):
                if (cut := self._cut) and cut is not judged:
                    judged = cut
                    if cut.severs(link):
                        cut.healed.wait()
                sink.sendall(data)
        _hang_up(sink)


class _Link(NamedTuple):
    ports: tuple[int, int]  # The caller's own, and the one that it dialled.
    called: object
    opened_at: float


class _Cut:
    def __init__(self, broker):
        self._broker, self._process = broker, psutil.Process(broker.child.pid)
        self.healed = threading.Event()
        self._lock = threading.Lock()
        self._list_its_sockets()

    def _list_its_sockets(self):
        self._listed_at = time.monotonic()
        found = self._process.net_connections("tcp")
        self._its_sockets = {(c.laddr.port, c.raddr.port) for c in found if c.raddr}

    def severs(self, link):
        """All callers share one address, so the caller is known by who owns its socket."""
        with self._lock:
            if link.opened_at >= self._listed_at:
                self._list_its_sockets()
            # A broker still reaches the controller in its own process.
            return (link.ports in self._its_sockets) != (link.called is self._broker)


def _in_a_thread(function, *arguments):
    thread = threading.Thread(target=function, args=arguments, daemon=True)
    thread.start()
    return thread


def _hang_up(connection):
    """Unlike `close`, this wakes a thread that is blocked on the socket."""
    with suppress(OSError):
        connection.shutdown(socket.SHUT_RDWR)
