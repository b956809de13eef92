"""Child processes, free ports, and waiting for conditions."""

import os
import random
import signal
import socket
import subprocess
import time
from contextlib import suppress

_handed_out = set()
# Below the ephemeral range, so that no outgoing connection takes a port before it is used.
# Each of pytest's processes has its own share, for the same reason.
_PORTS = range(
    20000 + int(os.environ.get("PYTEST_XDIST_WORKER", "gw0").removeprefix("gw")),
    32000,
    int(os.environ.get("PYTEST_XDIST_WORKER_COUNT", "1")),
)


def free_port():
    while True:
        port = random.SystemRandom().choice(_PORTS)
        with socket.socket() as probe, suppress(OSError):
            probe.bind(("127.0.0.1", port))
            if port not in _handed_out:
                _handed_out.add(port)
                return port


def until(condition, what="the condition", timeout_s=60, every_s=0.05):
    """The first true value of `condition()`."""
    give_up_at = time.monotonic() + timeout_s
    while not (value := condition()):
        if time.monotonic() > give_up_at:
            raise AssertionError(f"waited {timeout_s} s for {what}")
        time.sleep(every_s)
    return value


def listens(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


class Process:
    """A program that can be killed and started again, with its output in a file."""

    def __init__(self, command, log, **options):
        self.command, self.log, self._options = list(map(str, command)), log, options
        self.child = None

    def start(self):
        with self.log.open("ab") as log:
            self.child = subprocess.Popen(
                self.command, stdin=subprocess.DEVNULL, stdout=log, stderr=log, **self._options
            )
        return self

    @property
    def running(self):
        return self.child is not None and self.child.poll() is None

    def output(self):
        return self.log.read_text(errors="replace")

    def wait_for(self, condition, what):
        def check():
            assert self.running, f"{self.command[0]} ended before {what}:\n{self.output()[-3000:]}"
            return condition()

        return until(check, what, timeout_s=120)

    def signal(self, number):
        self.child.send_signal(number)

    def stop(self):
        """SIGTERM. Returns the exit status."""
        self.signal(signal.SIGTERM)
        return self.child.wait(60)

    def kill(self):
        if self.child is not None:
            self.child.kill()
            self.child.wait()
