"""What became of an event."""

import httpx
import pytest

from tests.servers.processes import until
from tests.servers.site import TOKENS, Site, embedded_site
from tests.support import chained, event, node


def send(api, fields):
    answer = api.post("/api/events?receipt=true", json=fields)
    assert (answer.status_code, answer.json()["accepted"]) == (202, 1)
    return answer.json()["receipt"]


def fate(api, receipt, wait=30):
    """Its state, or its rejection's reason."""
    found = api.get(f"/api/fates/{receipt}", params={"wait": wait}).raise_for_status().json()
    assert ("rejection" in found) == (found["state"] == "rejected")
    return found["rejection"]["reason"] if "rejection" in found else found["state"]


@pytest.mark.parametrize("ordering", ["auto", "time"])
def test_each_event_is_used_or_has_its_own_rejection(api, name, ordering):
    below = node(f"{name}-below", [chained(name)], isActive=False)
    api.put("/api/merge-nodes", json=[node(name, ordering=ordering), below]).raise_for_status()
    story = [
        (event("A", "e", name), "used"),
        (event("A", "e", name), "duplicate"),
        (event("Z", "e", name), "unknown_branch"),
        # The node below rejects the result, and that is not this event's fate.
        (event("B", "e", name), "used"),
        (event(None, "e", name, type="cancel"), "late"),
        (event("B", "e", name), "late"),
        (event("A", "e", f"{name}\0none"), "unknown_node"),
    ]
    receipts = [send(api, fields) for fields, _ in story]
    assert [fate(api, own) for own in reversed(receipts)] == [own for _, own in reversed(story)]


def test_a_branch_that_its_join_gives_back_is_rejected_after_all(api, name):
    api.post("/api/merge-nodes", json=node(name, "")).raise_for_status()
    early = send(api, event("stray", "e", name))
    assert fate(api, early) == "used"
    opening = send(api, event(None, "e", name, type="open", expectedBranches=["x"]))
    assert (fate(api, opening), fate(api, early)) == ("used", "unknown_branch")


def test_a_receipt_is_for_one_event_and_only_if_asked_for(api, name):
    assert api.post("/api/events", json=event("A", to=name)).json() == {"accepted": 1}
    for refused in (
        api.post("/api/events?receipt=true", json=[event("A")]),
        api.get("/api/fates/x"),
    ):
        assert (refused.status_code, refused.json()["field"]) == (422, "receipt")


@pytest.mark.parametrize("site", ["kafka"], indirect=True)
def test_an_event_that_waits_out_a_grace_is_queued(site, api, name):
    site.deployment.create_topic(name)
    slow = [site.deployment.reading(name, graceSeconds=3600), "B"]
    nodes = [node(name, slow), node(f"{name}-held", slow, ordering="arrival", timeoutSeconds=0.001)]
    api.put("/api/merge-nodes", json=nodes).raise_for_status()
    assert fate(api, send(api, event(None, "e", f"{name}-held", type="open"))) == "used"
    for to in (name, f"{name}-held"):
        receipt = send(api, event("B", "e", to))
        assert until(lambda own=receipt: {fate(api, own, 0)} - {"unread"}) == {"queued"}
        assert fate(api, receipt, 0.2) == "queued"
        queue = api.get(f"/api/merge-nodes/{to}/queue/e").json()
        assert [own["held"] for own in queue["events"]] == [to != name]


def test_an_event_is_unread_until_a_worker_runs_and_is_followed_to_its_home(deployment):
    # With one partition for four shards, most events go through an inbox.
    deployment.create_topic("events", message_timestamp_type="LogAppendTime")
    with Site(deployment.serve(FANIN_TOKENS=TOKENS)).http() as api:
        api.post("/api/merge-nodes", json=node(ordering="arrival")).raise_for_status()
        first = send(api, event("A", 0))
        assert fate(api, first, 0.1) == "unread"
        worker = deployment.worker().wait_until_ready()
        assert fate(api, first) == "used"
        with worker.paused():
            repeat = send(api, event("A", 0))
            assert fate(api, repeat, 0.1) == "unread"
        assert fate(api, repeat) == "duplicate"
        for execution in range(1, 9):
            assert fate(api, send(api, event("Z", execution))) == "unknown_branch"


@pytest.mark.parametrize("site", ["kafka"], indirect=True)
def test_a_rejection_behind_an_open_transaction_is_waited_for(site, api, name):
    api.post("/api/merge-nodes", json=node(name)).raise_for_status()
    deployment, producer = site.deployment, site.deployment.producer(**{"transactional.id": name})
    producer.init_transactions(60)
    producer.begin_transaction()
    producer.produce(deployment.topic("dead-letters"), b"never committed", key=name)
    assert producer.flush(60) == 0
    receipt = send(api, event("Z", name, name))
    until(lambda: api.get(f"/api/executions/{name}/shard").json()["lag"] == 0)
    with pytest.raises(httpx.ReadTimeout):
        api.get(f"/api/fates/{receipt}?wait=30", timeout=0.5)
    producer.abort_transaction(60)
    assert fate(api, receipt) == "unknown_branch"


@pytest.mark.parametrize("removed", ["events", "dead-letters"])
def test_what_retention_has_removed_is_not_taken_for_used(deployment, removed):
    deployment.workers(1)
    with Site(deployment.serve(FANIN_TOKENS=TOKENS)).http() as api:
        receipt = send(api, event("A"))
        assert fate(api, receipt) == "unknown_node"
        deployment.empty_topic(removed)
        answer = api.get(f"/api/fates/{receipt}")
        assert (answer.status_code, answer.json()["field"]) == (404, "receipt")


def test_another_stores_receipt_is_not_found(api, name, tmp_path):
    api.post("/api/merge-nodes", json=node(name)).raise_for_status()
    with embedded_site(tmp_path) as other, other.http() as its_api:
        its_api.post("/api/merge-nodes", json=node(name)).raise_for_status()
        receipt = send(its_api, event("A", "e", name))
    assert api.get(f"/api/fates/{receipt}").status_code == 404
