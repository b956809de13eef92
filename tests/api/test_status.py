"""What a page asks to learn that it is live, and of which store."""

import signal
import socket

from httpx_sse import connect_sse

from fanin.service.cursors import read_cursor, write_cursor
from fanin.service.kafka.streams import StreamOffsets
from tests.servers.site import TOKENS, Site, embedded_site
from tests.support import event, node


def test_the_status_has_the_role_and_the_topics(site, api, name):
    api.post("/api/merge-nodes", json=node(name)).raise_for_status()
    with site.http("w-token") as writer:
        status = writer.get("/api/status").json()
    prefix = site.deployment.prefix if site.deployment else "fanin"
    kinds = ("events", "merged", "timeouts", "failed", "warnings")
    assert status["topics"] == {kind: f"{prefix}.{kind}" for kind in kinds}
    assert (status["role"], status["readsTopics"]) == ("write", bool(site.deployment))
    assert status["now"] >= api.get(f"/api/merge-nodes/{name}").json()["createdAt"]
    api.delete(f"/api/merge-nodes/{name}").raise_for_status()
    assert status["store"] and api.get("/api/status").json()["store"] == status["store"]


def test_a_store_keeps_its_name_and_an_empty_one_has_another(tmp_path):
    def stores(folder):
        folder.mkdir(exist_ok=True)
        with embedded_site(folder) as site, site.http() as api:
            before = api.get("/api/status").json()["store"]
            api.post("/api/merge-nodes", json={}).raise_for_status()
            return before, api.get("/api/status").json()["store"]

    none, first = stores(tmp_path / "one")
    assert (none, stores(tmp_path / "one")) == (None, (first, first))
    assert stores(tmp_path / "other")[1] not in (None, first)


def test_a_store_that_hangs_or_is_down_is_named(deployment, own_redis):
    def trouble(api):
        answer = api.get("/api/status")
        assert answer.status_code == 503
        return answer.json()["detail"]

    with Site(deployment.serve(FANIN_TOKENS=TOKENS)).http() as api:
        own_redis.signal(signal.SIGSTOP)
        assert trouble(api) == "Redis: no answer in time"
        own_redis.signal(signal.SIGCONT)
        assert api.get("/api/status").is_success
        own_redis.kill()
        assert trouble(api).startswith("Redis at ")
    with socket.socket() as broker:
        broker.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{broker.getsockname()[1]}"
        with Site(deployment.serve(FANIN_TOKENS=TOKENS, FANIN_KAFKA=address)).http() as api:
            assert trouble(api).startswith("Kafka at ")
            # It now takes connections, and never answers.
            broker.listen()
            assert trouble(api) == "Kafka: no answer in time"


def test_a_stream_from_past_the_end_is_not_silent(site, api, name):
    api.post("/api/merge-nodes", json=node(name, "A")).raise_for_status()
    api.post("/api/events", json=event("A", name, name)).raise_for_status()
    path = f"/api/results?node={name}"
    if site.deployment is None:
        refused = api.get(path, headers={"Last-Event-ID": "999999999"})
        assert (refused.status_code, "past the end" in refused.text) == (422, True)
        return
    # On Kafka that is a topic which has been made again, so it is read from its start.
    with api.stream("GET", path) as stream:
        reached = read_cursor(stream.headers["Fanin-Cursor"], StreamOffsets)
    reached.offsets = {topic: [10**9] * len(own) for topic, own in reached.offsets.items()}
    with connect_sse(api, "GET", path, headers={"Last-Event-ID": write_cursor(reached)}) as source:
        assert next(own.json() for own in source.iter_sse() if own.data)["executionId"] == name
