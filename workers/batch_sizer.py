"""How many records a shard's transaction may take. It outlasts the shard's recoveries."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

LARGEST_BATCH = 32_000
# Far below the time after which the broker aborts a transaction.
SLOW_COMMIT_S = 2.0


class BatchSizer:
    def __init__(self) -> None:
        self.committing = asyncio.Lock()
        self.batch = LARGEST_BATCH

    @property
    def is_slow(self) -> bool:
        return self.batch < LARGEST_BATCH

    @asynccontextmanager
    async def commit(self) -> AsyncIterator[None]:
        """A batch can be too slow to commit, as when a topic refuses its records one by one."""
        loop = asyncio.get_running_loop()
        async with self.committing:
            began = loop.time()
            try:
                yield
            finally:
                seconds = loop.time() - began
                scale = min(2, SLOW_COMMIT_S / max(seconds, 0.001))
                self.batch = min(max(int(self.batch * scale), 1), LARGEST_BATCH)
