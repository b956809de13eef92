"""Waiting for blocking input without stopping the event loop."""

import asyncio
from collections.abc import Iterator
from concurrent.futures import Future
from threading import Thread
from typing import TypeVar

T = TypeVar("T")


def next_in_thread(items: Iterator[T]) -> asyncio.Future[T | None]:
    """The next item, or None at the end."""
    found: Future[T | None] = Future()
    found.set_running_or_notify_cancel()

    def read() -> None:
        try:
            found.set_result(next(items, None))
        except Exception as error:
            found.set_exception(error)

    # Not `asyncio.to_thread`, whose threads are joined at exit: a silent pipe would prevent that.
    Thread(target=read, daemon=True).start()
    return asyncio.wrap_future(found)
