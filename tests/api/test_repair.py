"""`fanin redrive`, `inspect`, `cancel`, `release` and `reopen`, on both back ends."""

import json

import pytest

from fanin.client import BlockingClient, Invalid
from tests.servers.processes import until
from tests.support import chained, event, node, time_is_up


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


class Joins:
    def __init__(self, api, name):
        self.api, self.name = api, name

    def define(self, inputs="AB", **fields):
        self.api.put(
            "/api/merge-nodes", json=[node(self.name, inputs, **fields)]
        ).raise_for_status()

    def send(self, execution, *branches, **fields):
        events = [event(own, execution, self.name, **fields) for own in branches or [None]]
        self.api.post("/api/events", json=events).raise_for_status()

    def look(self, execution, **query):
        return self.api.get(
            f"/api/merge-nodes/{self.name}/executions/{execution}", params=query
        ).json()

    def waiting(self, execution, attempt=1):
        def waits():
            found = self.look(execution)
            return found.get("state") == "waiting" and found.get("attempt", 1) == attempt and found

        return until(waits)

    def result(self, execution, attempt=1):
        result = self.look(execution, wait=30, attempt=attempt)["result"]
        assert result.get("attempt", 1) == attempt
        return result

    def rejected(self, execution, count):
        def mine():
            found = self.api.get(f"/api/executions/{execution}/rejected").json()
            return [own["reason"] for own in found if own["mergeNodeId"] == self.name]

        until(lambda: len(mine()) >= count)
        return mine()

    def repair(self, action, dry_run=False, **pick):
        path = f"/api/merge-nodes/{self.name}/{action}"
        return self.api.post(path, json=pick, params={"dryRun": dry_run}).raise_for_status().json()


@pytest.fixture
def joins(api, name):
    return Joins(api, name)


def payloads(result):
    return {own["webhookId"] or own["branchIndex"]: own["payload"] for own in result["branches"]}


@pytest.mark.parametrize("remember", [3600, 0])
def test_redrive_leaves_out_what_is_for_a_join_that_has_ended(site, joins, name, remember):
    joins.send("e", "A", payload=1)
    joins.rejected("e", 1)
    joins.define(timeoutSeconds=0.1, rememberSeconds=remember)
    joins.send("e", "B")
    assert joins.result("e")["outcome"] == "timed_out"
    said = site.fanin("redrive", "--node", name, status=1).stderr
    assert "sent 0 dead letters" in said and "joins that have ended: 1 timed_out" in said

    joins.define(rememberSeconds=remember)
    joins.repair("reopen", executionIds=["e"])
    joins.waiting("e", attempt=2)
    assert joins.api.post("/api/dead-letters/redrive", json={"node": name}).json()["sent"]
    assert payloads(joins.result("e", attempt=2)) == {"A": 1, "B": None}
    again = joins.api.post("/api/dead-letters/redrive", json={"node": name}).json()
    assert (again["sent"], again["ended"]) == ({}, {"merged": 1})
    assert joins.rejected("e", 1) == ["unknown_node"]


def test_cancel_and_release_take_ids_or_pick(site, joins, name):
    joins.define("ABC")
    for execution, branches in {"a": "A", "b": "AB", "c": "AB", "d": "B", "e": "ABC"}.items():
        joins.send(execution, *branches)
    joins.result("e")
    for execution in "abcd":
        joins.waiting(execution)

    assert joins.repair("cancel", olderThan="1h")["sent"] == []
    assert sorted(joins.repair("cancel", True, olderThan="0s", missing="C")["sent"]) == [*"abcd"]
    planned = site.fanin("release", name, "--missing", "B", "--dry-run")
    assert (planned.stdout, planned.stderr) == ("a\n", "would release 1 join\n")

    done = site.fanin("cancel", name, "b", "b", "e", "typo", status=1)
    assert done.stdout == "b\n"
    assert "e: has ended: merged" in done.stderr and "typo: has no join that waits" in done.stderr
    assert joins.result("b")["outcome"] == "cancelled"
    assert joins.repair("cancel", executionIds=["b"])["done"] == {"b": "has ended: cancelled"}

    with BlockingClient(site.server.url, token="a-token") as client:
        assert client.release_joins(name, missing="A").sent == ["d"]
        assert joins.result("d")["released"]
        assert client.cancel_joins(name, []).sent == []
        with pytest.raises(Invalid, match="name the executions, or pick them"):
            client.cancel_joins(name)
        client.delete_node(name)
        assert sorted(client.cancel_joins(name, all=True).sent) == ["a", "c"]
    assert [joins.result(own)["outcome"] for own in "ac"] == ["cancelled"] * 2
    assert joins.look("typo")["status"] == 404


def test_repairs_need_their_roles_and_a_pick(site, joins, name):
    joins.define()
    for action, pick in {
        "cancel": {"all": True},
        "release": {"all": True},
        "reopen": {"since": "1d"},
    }.items():
        path = f"/api/merge-nodes/{name}/{action}"
        with site.http("r-token") as reader, site.http("w-token") as writer:
            assert reader.post(path + "?dryRun=true", json=pick).status_code == 200
            assert reader.post(path, json=pick).status_code == 403
            assert writer.post(path, json=pick).status_code == (403 if action == "release" else 200)
        for wrong in ({}, pick | {"executionIds": ["e"]}, pick | {"dryRun": True}):
            assert joins.api.post(path, json=wrong).status_code == 422
        assert joins.api.post(f"/api/merge-nodes/nobody/{action}", json=pick).status_code == 404


def test_reopen_carries_what_was_had_or_came_late(site, joins, name):
    joins.define("ABC")
    for execution in ("late", "lacking", "failed", "cancelled"):
        events = [event(None, execution, name, type="open", payload={"of": execution})]
        events.append(event("A", execution, name, payload=1.50))
        events.append(
            event("B", execution, name, status="failure" if execution == "failed" else "skipped")
        )
        events += [] if execution == "failed" else [time_is_up(execution, name)]
        joins.api.post("/api/events", json=events)
    for execution in ("late", "lacking", "failed", "cancelled"):
        joins.result(execution)
    joins.send("late", "C", payload="first")
    joins.send("late", "C", payload="second")
    joins.send("lacking", "C", status="failure")
    joins.send("cancelled", type="cancel")
    for execution, count in {"late": 2, "lacking": 1, "cancelled": 1}.items():
        joins.rejected(execution, count)

    assert joins.repair("reopen", True, missing="A")["sent"] == []
    assert joins.repair("reopen", True, until="1h")["sent"] == []
    assert joins.repair("reopen", True, outcome="failed")["sent"] == ["failed"]
    done = site.fanin("reopen", name, "--since", "1h", status=1)
    assert sorted(done.stdout.split()) == ["failed", "lacking", "late"]
    assert "cancelled: a cancel came after it had ended" in done.stderr
    merged = joins.result("late", attempt=2)
    assert (merged["outcome"], merged["context"]) == ("merged", {"of": "late"})
    assert payloads(merged) == {"A": 1.5, "B": None, "C": "first"}
    until(lambda: payloads(joins.waiting("lacking", 2)) == {"A": 1.5, "B": None})
    until(lambda: payloads(joins.waiting("failed", 2)) == {"A": 1.5})

    again = joins.repair("reopen", since="1h")
    assert (again["sent"], sorted(again["done"])) == ([], ["failed", "lacking", "late"])
    joins.send("failed", "B", "C", status="failure")
    joins.result("failed", attempt=2)
    assert joins.repair("reopen", True, attempt=2)["sent"] == ["failed"]
    named = joins.repair("reopen", executionIds=["failed", "cancelled", "late", "typo"])
    assert sorted(named["sent"]) == ["cancelled", "failed"]
    assert (list(named["done"]), list(named["refused"])) == (["late"], ["typo"])
    joins.waiting("failed", attempt=3)


def test_reopen_keeps_the_shape_of_an_open_nodes_join(joins):
    joins.define([])
    failed = {"status": "failure"}
    first = {
        "listed": [
            {"type": "open", "expectedBranches": ["z", "y"]},
            {"nodeId": "y"},
            {"nodeId": "z"} | failed,
        ],
        "placed": [{"nodeId": "p", "branchIndex": 0, "expectedBranchCount": 2}],
        "named": [{"nodeId": "p", "expectedBranchCount": 2}],
        # Its result has two branches and none missing, like that of the first.
        "uncounted": [{"nodeId": "y"}, {"nodeId": "z"} | failed],
        "counted-late": [{"branchIndex": 1}],
    }
    for execution, events in first.items():
        joins.api.post(
            "/api/events", json=[event(None, execution, joins.name) | own for own in events]
        )
    for execution in ("placed", "named", "counted-late"):
        joins.api.post("/api/events", json=time_is_up(execution, joins.name))
    for execution in first:
        joins.result(execution)
    joins.send("counted-late", 0, expectedBranchCount=2)
    joins.rejected("counted-late", 1)
    assert sorted(joins.repair("reopen", since="1h")["sent"]) == sorted(first)

    joins.send("listed", "z")
    joins.send("placed", "q", branchIndex=1)
    joins.send("named", "q")
    joins.send("uncounted", "z", "x")
    joins.send("uncounted", type="open", expectedBranchCount=3)
    assert {own: list(payloads(joins.result(own, attempt=2))) for own in first} == {
        "listed": ["z", "y"],
        "placed": ["p", "q"],
        "named": ["p", "q"],
        "uncounted": ["y", "z", "x"],
        "counted-late": [0, 1],
    }


def test_a_chain_is_reopened_from_the_top_down(api, joins, name):
    below = Joins(api, f"{name}-below")
    joins.define()
    below.define([chained(name)])
    api.post("/api/events", json=[event("A", name, name), time_is_up(name, name)])
    assert below.result(name)["outcome"] == "failed"
    joins.send(name, "B")
    joins.rejected(name, 1)
    joins.repair("reopen", executionIds=[name])
    below.rejected(name, 1)
    below.repair("reopen", executionIds=[name])
    assert payloads(below.result(name, attempt=2))[name] == joins.result(name, attempt=2)


def test_letters_that_a_failed_redrive_has_doubled_give_one_result(api, joins, name):
    joins.send("e", "A", "B")
    joins.rejected("e", 2)
    api.post("/api/dead-letters/redrive", json={"node": name, "since": 1_700_000_000})
    joins.rejected("e", 4)
    joins.define(rememberSeconds=0)
    done = api.post("/api/dead-letters/redrive", json={"node": name}).json()
    assert (done["sent"], done["repeated"]) == ({"unknown_node": 2}, 2)


def test_reopen_gives_old_branches_to_no_join_but_the_next_attempt(joins):
    joins.define(timeoutSeconds=0.1, rememberSeconds=0)
    for execution in ("begun", "redone", "reused", "merged"):
        joins.send(execution, "A", payload="old")
    for execution in ("begun", "redone", "reused", "merged"):
        joins.result(execution)
    joins.define(rememberSeconds=0)
    joins.send("begun", type="open", attempt=2)
    joins.send("redone", type="open", attempt=3)
    joins.send("reused", "B")
    joins.send("merged", "A", "B")
    for execution, attempt in {"begun": 2, "redone": 3, "reused": 1}.items():
        joins.waiting(execution, attempt)
    until(lambda: joins.look("merged").get("outcome") == "merged")
    done = joins.repair("reopen", since="1h")
    assert (done["sent"], list(done["refused"])) == (["begun"], ["reused"])
    assert done["done"] == {
        "redone": "waits already, at attempt 3",
        "merged": "has ended since: merged",
    }


def test_a_wrong_argument_is_named(site, name):
    assert "--older-than, --missing or --all" in site.fanin("cancel", name, status=2).stderr
    assert "is not UTF-8" in site.fanin("reopen", name, "\udcff", status=2).stderr
