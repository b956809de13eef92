"""`fanin redrive` and `fanin inspect`, on both back ends."""

import json

from tests.servers.processes import until
from tests.support import event, node


def test_redrive_picks_counts_prints_and_sends(site, api, name):
    events = [event(branch, "e", name, payload=order) for order, branch in enumerate("AAB")]
    api.post("/api/events", json=[*events, event("A", "e", f"{name}-other")])
    until(
        lambda: (
            "would send 3 dead letters: 3 unknown_node"
            in site.fanin("redrive", "--node", name, "--dry-run").stderr
        )
    )
    assert "sent 0" in site.fanin("redrive", "--node", name, "--reason", "gap").stderr
    assert (
        "sent 0" in site.fanin("redrive", "--node", name, "--until", "2020-01-01T00:00:00Z").stderr
    )
    printed = site.fanin("redrive", "--node", name, "--since", "1h", "--print").stdout
    assert list(map(json.loads, printed.splitlines())) == events

    api.post("/api/merge-nodes", json=node(name))
    assert "sent 3" in site.fanin("redrive", "--node", name, "--reason", "UNKNOWN_NODE").stderr
    result = api.get(f"/api/merge-nodes/{name}/executions/e?wait=30").json()["result"]
    assert [branch["payload"] for branch in result["branches"]] == [0, 2]


def test_inspect_shows_why_an_event_is_not_in_its_join(site, api, name):
    api.post("/api/merge-nodes", json=node(name))
    api.post("/api/events", json=[event("A", name, name), event("b", name, name)])
    until(lambda: api.get(f"/api/executions/{name}/rejected").json())
    until(lambda: api.get(f"/api/merge-nodes/{name}/executions/{name}").is_success)
    shown = site.fanin("inspect", name, name).stdout
    assert f"{name}/b  unknown_branch: the node has no input 'b'" in shown
    assert "records to read" in shown
