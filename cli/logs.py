"""Logging for the commands that keep running: lines on a terminal, and JSON anywhere else."""

import logging
import sys
import time

from cachetools import TTLCache
from pythonjsonlogger.msgspec import MsgspecFormatter

REPEAT_AFTER_S = 30


class _Once(logging.Filter):
    """A retry loop says the same thing many times a second."""

    def __init__(self) -> None:
        super().__init__()
        self._said: TTLCache[str, bool] = TTLCache(maxsize=1000, ttl=REPEAT_AFTER_S)

    def filter(self, record: logging.LogRecord) -> bool:
        message = record.getMessage()
        if record.levelno < logging.WARNING or message not in self._said:
            self._said[message] = True
            return True
        return False


def start_logging() -> None:
    handler = logging.StreamHandler()
    layout, stamp = "%(asctime)s %(levelname)s %(name)s %(message)s", "%Y-%m-%dT%H:%M:%SZ"
    names = {"asctime": "time", "levelname": "level", "name": "logger"}
    formatter = (
        logging.Formatter(layout, stamp)
        if sys.stderr.isatty()
        else MsgspecFormatter(layout, stamp, rename_fields=names)
    )
    formatter.converter = time.gmtime
    handler.setFormatter(formatter)
    handler.addFilter(_Once())
    logging.basicConfig(level=logging.INFO, handlers=[handler])
    silence_libraries()


def silence_libraries() -> None:
    # aiokafka logs each retry; fanin says once what failed and what it does about it.
    for name in ("aiokafka", "httpx"):
        logging.getLogger(name).setLevel(logging.CRITICAL)
