"""One call to a server on behalf of all who want its answer at the same time."""

import asyncio
from collections.abc import Awaitable, Callable


class SharedCall:
    """Each caller returns after a call that began once it had asked, so no answer is too old."""

    def __init__(self, call: Callable[[], Awaitable[object]]) -> None:
        self._call = call
        self._calling = asyncio.Lock()
        self._begun = self._done = 0

    async def __call__(self) -> None:
        wanted = self._begun + 1
        async with self._calling:
            if self._done < wanted:
                self._begun += 1
                await self._call()
                self._done = self._begun
