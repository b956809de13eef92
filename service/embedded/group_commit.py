"""Requests that come while the disk is being synced share the next transaction, and so its sync."""

import asyncio
from collections.abc import Awaitable, Callable

from .core import Batch


class GroupCommit:
    """`take_all` commits batches together, and gives the offset of each one's first record."""

    def __init__(self, take_all: Callable[[list[Batch]], Awaitable[list[int]]]) -> None:
        self._take_all = take_all
        self._turn = asyncio.Lock()
        self._gathered: list[Batch] = []
        self._last: asyncio.Task[list[int]] | None = None

    async def take(self, batch: Batch) -> int:
        if self._last is None or not self._gathered:
            self._last = asyncio.create_task(self._commit())
        place = len(self._gathered)
        self._gathered.append(batch)
        # A caller that goes away must not take the others' transaction with it.
        return (await asyncio.shield(self._last))[place]

    async def finish(self) -> None:
        if self._last:
            await asyncio.wait([self._last])

    async def _commit(self) -> list[int]:
        async with self._turn:
            batches, self._gathered = self._gathered, []
            return await self._take_all(batches)
