"""TCP proxies on loopback whose connections can be cut or delayed."""

import asyncio
import threading
from contextlib import suppress


class Proxies:
    """`targets` maps each port to listen on to the port behind it, and may be changed."""

    def __init__(self, targets):
        self.targets = targets
        self.delay_s = dict.fromkeys(targets, 0)
        self._writers = {port: set() for port in targets}
        self._started = threading.Event()
        self._thread = threading.Thread(target=asyncio.run, args=[self._serve()], daemon=True)

    def __enter__(self):
        self._thread.start()
        assert self._started.wait(30), "the proxies did not start"
        return self

    def __exit__(self, *_):
        self._loop.call_soon_threadsafe(self._stop.set)
        self._thread.join()

    def cut(self, port):
        self._loop.call_soon_threadsafe(
            lambda: [writer.transport.abort() for writer in self._writers[port]]
        )

    async def _serve(self):
        self._loop, self._stop = asyncio.get_running_loop(), asyncio.Event()
        servers = [
            await asyncio.start_server(self._connected, "127.0.0.1", port) for port in self.targets
        ]
        self._started.set()
        await self._stop.wait()
        for server in servers:
            server.close()

    async def _connected(self, reader, writer):
        port, writers = writer.get_extra_info("sockname")[1], [writer]
        try:
            with suppress(OSError, asyncio.CancelledError):
                behind, onward = await asyncio.open_connection("127.0.0.1", self.targets[port])
                writers.append(onward)
                # Only the client's side is cut, so a request that was delayed still arrives afterwards.
                self._writers[port].add(writer)
                await asyncio.gather(
                    self._pump(port, reader, onward), self._pump(port, behind, writer)
                )
        finally:
            self._writers[port].discard(writer)
            for each in writers:
                each.close()

    async def _pump(self, port, reader, writer):
        with suppress(OSError):
            while data := await reader.read(2**20):
                if self.delay_s[port]:
                    await asyncio.sleep(self.delay_s[port])
                writer.write(data)
                await writer.drain()
        writer.close()
