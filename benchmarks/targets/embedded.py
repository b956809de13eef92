"""Single events over HTTP to the embedded server, which syncs each to disk before it answers."""

import asyncio
import tempfile
import time
from itertools import count
from pathlib import Path

from tests.servers.site import embedded_site

from ..bench import NODE, event

CLIENTS, TURNS, TURN_S = 50, 4, 1.0
_REQUEST = (
    b"POST /api/events HTTP/1.1\r\nHost: fanin\r\nAuthorization: Bearer w-token\r\n"
    b"Content-Length: %d\r\n\r\n%b"
)


async def _send_until(port, numbers, stop_at):
    """A library's client would take more of the two cores than the server does."""
    reader, writer = await asyncio.open_connection("127.0.0.1", port)
    sent = 0
    while time.monotonic() < stop_at:
        number, branch = divmod(next(numbers), 2)
        _, body = event(number, b"AB"[branch : branch + 1])
        writer.write(_REQUEST % (len(body), body))
        assert (await reader.readuntil(b'{"accepted":1}')).startswith(b"HTTP/1.1 202")
        sent += 1
    writer.close()
    await writer.wait_closed()
    return sent


async def _rate(port, numbers, clients):
    began = time.monotonic()
    sending = (_send_until(port, numbers, began + TURN_S) for _ in range(clients))
    return sum(await asyncio.gather(*sending)) / (time.monotonic() - began)


def embedded(bench):
    numbers, rates = count(), {1: 0, CLIENTS: 0}
    with embedded_site(Path(tempfile.mkdtemp(dir=bench.folder))) as site, site.http() as api:
        api.post("/api/merge-nodes", json=NODE).raise_for_status()
        for clients in [*rates] * TURNS:
            rates[clients] += asyncio.run(_rate(site.server.port, numbers, clients)) / TURNS
    return {
        "single events a second to the embedded server, one client": rates[1],
        f"the same with {CLIENTS} clients": rates[CLIENTS],
        f"{CLIENTS} clients, over one": rates[CLIENTS] / rates[1],
    }
