"""Requests that come while the disk is being synced share the next transaction, and so its sync."""

import asyncio
from collections.abc import Awaitable, Callable

from .core import Request


class GroupCommit:
    """`take_all` commits requests together, and gives the offset of each one's first record."""

    def __init__(self, take_all: Callable[[list[Request]], Awaitable[list[int]]]) -> None:
        self._take_all = take_all
        self._turn = asyncio.Lock()
        self._gathered: list[Request] = []
        self._last: asyncio.Task[list[int]] | None = None

    async def take(self, request: Request) -> int:
        if self._last is None or not self._gathered:
            self._last = asyncio.create_task(self._commit())
        place = len(self._gathered)
        self._gathered.append(request)
        # A caller that goes away must not take the others' transaction with it.
        return (await asyncio.shield(self._last))[place]

    async def finish(self) -> None:
        if self._last:
            await asyncio.wait([self._last])

    async def _commit(self) -> list[int]:
        async with self._turn:
            requests, self._gathered = self._gathered, []
            return await self._take_all(requests)
