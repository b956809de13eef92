"""Waiting for the replies to this process's commands."""

import asyncio
import secrets
from collections.abc import Awaitable, Callable
from contextlib import closing

from ...backends.kafka.broker import KafkaBroker
from ...backends.ports import Partition
from ...engine.records import Headers, header
from ...schemas.commands import CORRELATION_HEADER
from ...schemas.errors import Unavailable

REPLY_TIMEOUT_S = 20
# Following the replies costs more the busier they are, so it stops when nobody has asked for a while.
LINGER_S = 10


class Replies:
    def __init__(self, broker: KafkaBroker) -> None:
        self._broker = broker
        self._waiting: dict[bytes, asyncio.Future[bytes]] = {}
        self._following: asyncio.Task[None] | None = None
        self._starting = asyncio.Lock()

    async def ask(self, send: Callable[[Headers], Awaitable[None]]) -> bytes:
        name = secrets.token_hex(8).encode()
        reply: asyncio.Future[bytes] = asyncio.get_running_loop().create_future()
        self._waiting[name] = reply
        try:
            await self._start()
            await send([(CORRELATION_HEADER, name)])
            async with asyncio.timeout(REPLY_TIMEOUT_S):
                return await reply
        except TimeoutError:
            raise Unavailable(
                f"no reply within {REPLY_TIMEOUT_S} s: is `fanin worker accumulator` running? "
                "The command is on its topic, and will be executed when a worker reads it"
            ) from None
        finally:
            del self._waiting[name]

    def close(self) -> None:
        if self._following:
            self._following.cancel()

    async def _start(self) -> None:
        async with self._starting:
            if self._following is None or self._following.done():
                partitions = await self._broker.all_partitions([self._broker.topics.replies])
                positions = await self._broker.stable_offsets(partitions)
                self._following = asyncio.create_task(self._follow(positions))

    async def _follow(self, positions: dict[Partition, int]) -> None:
        loop = asyncio.get_running_loop()
        wanted_at = loop.time()
        with closing(self._broker.reader()) as reader:
            while self._waiting or loop.time() < wanted_at + LINGER_S:
                wanted_at = loop.time() if self._waiting else wanted_at
                for fetched in await reader.fetch(positions, 1, None):
                    positions[fetched.partition] = fetched.resume_at
                    for record in fetched.records:
                        reply = self._waiting.get(header(record.headers, CORRELATION_HEADER) or b"")
                        if reply and not reply.done():
                            reply.set_result(record.value or b"")
