"""Jobs timed in alternating turns, so that a change in the machine's speed hits them all alike."""

import os
import signal
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from tests.servers.processes import until

from .bench import FILLING, GIVE_UP_S, send_all

# Far below a worker's session timeout, and its limit on the time of a commit.
TURN_S = 0.5


class Cost(NamedTuple):
    rate: float
    # For each event: the job's processes, the brokers and Redis together.
    cpu_us: float


@dataclass
class Job:
    processes: list
    events: int
    is_done: Callable[[], bool]
    # Afterwards, whether it has done the right thing.
    is_right: Callable[[], bool]
    release: Callable[[], None] = lambda: None
    # Longer for a job that is known to be slower, so that all end at about the same time.
    turn_s: float = TURN_S
    seconds: float = 0
    cpu_s: float = 0

    def signal(self, number):
        # Not through `Popen`, which would reap one that has ended before its CPU time is read.
        for process in self.processes:
            os.kill(process.child.pid, number)


def hold_back(deployment, records, **options):
    """Write a backlog in a transaction, and return the call that lets the workers see it."""
    settings = {"transactional.id": deployment.prefix, "transaction.timeout.ms": 600_000}
    producer = deployment.producer(**FILLING | settings)
    producer.init_transactions()
    producer.begin_transaction()
    send_all(producer, deployment, records, **options)
    return producer.commit_transaction


def race(bench, *jobs):
    give_up_at = time.monotonic() + GIVE_UP_S
    for job in jobs:
        job.signal(signal.SIGSTOP)
    for job in jobs:
        job.release()
    running = jobs
    while running := [job for job in running if not _take_turn(bench, job)]:
        assert time.monotonic() < give_up_at, "a job was not finished"
    for job in jobs:
        job.signal(signal.SIGCONT)
    for job in jobs:
        until(job.is_right, "a job's results")
    return [Cost(job.events / job.seconds, 1e6 * job.cpu_s / job.events) for job in jobs]


def _take_turn(bench, job):
    """True if the job is done."""
    began, *cpu_before = bench.clocks(job.processes)
    job.signal(signal.SIGCONT)
    while not (is_done := job.is_done()) and time.monotonic() < began + job.turn_s:
        time.sleep(0.05)
    job.signal(signal.SIGSTOP)
    ended, *cpu_after = bench.clocks(job.processes)
    job.seconds += ended - began
    job.cpu_s += sum(cpu_after) - sum(cpu_before)
    return is_done
