"""An event loop whose clock jumps to the next timer."""

import asyncio
import selectors

EPOCH_MS = 1_800_000_000_000


class _Jumping(selectors.SelectSelector):
    now = 0.0

    def select(self, timeout=None):
        assert timeout is not None, "everything waits, and nothing will wake it"
        self.now += timeout
        return []


class VirtualLoop(asyncio.SelectorEventLoop):
    def __init__(self):
        self._clock = _Jumping()
        super().__init__(self._clock)

    def time(self):
        return self._clock.now


def true_ms():
    return EPOCH_MS + int(asyncio.get_running_loop().time() * 1000)
