"""A running `fanin serve`, on either back end."""

from contextlib import contextmanager
from dataclasses import dataclass

import httpx

from .deployment import FANIN, Deployment, clean_environment, fanin, start_server
from .processes import Process

TOKENS = "r-token:read, w-token:write, a-token:Admin"


@dataclass
class Site:
    server: Process
    deployment: Deployment | None = None

    def http(self, token="a-token"):
        headers = {"Authorization": f"Bearer {token}"} if token else {}
        return httpx.Client(base_url=self.server.url, headers=headers, timeout=60, trust_env=False)

    def fanin(self, *arguments, stdin=None, status=0):
        done = fanin(
            *arguments, "--url", self.server.url, stdin=stdin, env={"FANIN_TOKEN": "a-token"}
        )
        assert done.returncode == status, done.stdout + done.stderr
        return done


@contextmanager
def embedded_site(folder, *flags, tokens=TOKENS, port=None):
    env = clean_environment() | ({"FANIN_TOKENS": tokens} if tokens else {})
    started = []

    def spawn(*arguments):
        started.append(
            Process([*FANIN, *arguments], folder / "serve.log", env=env, cwd=folder).start()
        )
        return started[0]

    try:
        yield Site(start_server(spawn, *flags, port=port))
    finally:
        started[0].kill()
    assert "Traceback" not in started[0].output(), started[0].output()[-5000:]


@contextmanager
def kafka_site(request, folder):
    servers = request.getfixturevalue("kafka"), request.getfixturevalue("redis_url")
    with Deployment(*servers, folder) as deployment:
        workers = [deployment.worker("join"), deployment.worker("accumulator")]
        server = deployment.serve(FANIN_TOKENS=TOKENS)
        for worker in workers:
            worker.wait_until_ready()
        yield Site(server, deployment)
    deployment.remove()
    for process in deployment.processes:
        assert "Traceback" not in process.output(), process.output()[-5000:]
