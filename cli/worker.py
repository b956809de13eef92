"""`fanin worker`."""

import asyncio
import gc
import logging
import signal

from ..backends.settings import Settings
from ..schemas.errors import Misconfigured
from ..schemas.limits import MIB
from ..schemas.topics import WorkerKind
from ..workers.worker import Worker
from .logs import start_logging

log = logging.getLogger(__name__)

DEFAULT_METRICS_PORT = 9464


async def work(kind: WorkerKind, settings: Settings, metrics_port: int | None) -> None:
    stop = asyncio.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, stop.set)
    start_logging()
    worker = Worker(kind, settings)
    port = DEFAULT_METRICS_PORT if metrics_port is None else metrics_port
    try:
        if port:
            worker.probes.listen(port)
    except OSError as error:
        problem = f"FANIN_METRICS_PORT {port}: {error.strerror}"
        if metrics_port is not None:
            raise Misconfigured(problem) from None
        # Nobody asked for this port, and a second worker on one machine should simply start.
        log.warning("%s, so this worker serves no metrics; give it another port", problem)
    # A batch is many short-lived objects with no cycles; the default threshold would scan each one.
    gc.freeze()
    gc.set_threshold(500_000)
    # Once glibc has freed a block this large, it reuses the memory of batches, and does not map it anew.
    bytes(30 * MIB)
    await worker.run(stop)
