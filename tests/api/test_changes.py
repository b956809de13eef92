"""Changes of nodes that leave joins behind, or make a quorum."""

import json

import pytest

from fanin.client import BlockingClient, Invalid
from fanin.client.testing import Driver
from tests.servers.processes import until
from tests.support import event, node


def open_joins(api, name, executions):
    before = api.get("/api/waiting").json()[name]
    api.post("/api/events", json=[event("A", own, name) for own in executions]).raise_for_status()
    until(lambda: api.get("/api/waiting").json()[name] == before + len(executions))


def test_a_change_says_which_joins_it_cannot_move(site, api, name):
    path, moving = f"/api/merge-nodes/{name}", "?applyToPending=true"
    api.post("/api/merge-nodes", json=node(name)).raise_for_status()
    open_joins(api, name, stuck := [f"old{n}" for n in range(21)])
    for inputs in ("AX", "AC"):
        assert "leftBehind" not in api.patch(path, json={"inputNodes": list(inputs)}).json()
    open_joins(api, name, ["new"])

    patched = api.patch(path + moving, json={"timeoutSeconds": 999}).json()
    left = patched["leftBehind"]
    assert left | {"executionIds": 20} == {
        "versions": [1],
        "count": 21,
        "complete": True,
        "executionIds": 20,
    }
    assert len(set(left["executionIds"]) & set(stuck)) == 20
    until(lambda: api.get(f"{path}/executions/new").json()["nodeVersion"] == 4)
    (change,) = api.put(f"/api/merge-nodes{moving}&dryRun=true", json=[patched]).json()
    assert (change["action"], change["leftBehind"]) == ("unchanged", left)
    said = site.fanin("apply", "-", "--apply-to-pending", stdin=json.dumps(patched)).stderr
    assert (
        "21 waiting joins on version 1 cannot be moved, as its inputs have changed since: old"
        in said
    )
    if site.deployment:
        flags = "apply", "-", "--apply-to-pending"
        said = site.deployment.fanin(*flags, stdin=json.dumps(patched), FANIN_REDIS="").stderr
        assert "on versions 1, 2 cannot be moved" in said and "could not be counted" in said

    api.post(f"{path}/cancel", json={"executionIds": stuck}).raise_for_status()
    until(lambda: api.get("/api/waiting").json()[name] == 1)
    assert "leftBehind" not in api.patch(path + moving, json={"timeoutSeconds": 998}).json()
    api.delete(path).raise_for_status()
    (change,) = api.put(f"/api/merge-nodes{moving}", json=[node(name, "AC")]).json()
    assert change["leftBehind"]["executionIds"] == ["new"]


def test_an_input_that_makes_a_quorum_is_added_once_that_is_confirmed(site, api, name):
    def wider(way):
        return node(f"{name}-{way}", "ABC", expectedBranchCount=2)

    narrow = [wider(way) | {"inputNodes": ["A", "B"]} for way in ("patch", "command", "client")]
    api.put("/api/merge-nodes", json=narrow).raise_for_status()
    path = f"/api/merge-nodes/{name}-patch"
    refused = api.patch(path, json=wider("patch")).json()
    assert (refused["status"], refused["field"]) == (422, "expectedBranchCount")
    assert "allowQuorum" in refused["detail"]
    assert api.patch(f"{path}?allowQuorum=true", json=wider("patch")).json()["version"] == 2
    done = site.fanin("apply", "-", "--allow-quorum", stdin=json.dumps(wider("command")))
    assert "updated, version 2" in done.stdout
    with BlockingClient(site.server.url, token="a-token") as client:
        with pytest.raises(Invalid, match="allowQuorum"):
            client.define(wider("client"))
        assert client.define(wider("client"), allow_quorum=True)[0].action == "update"


def test_the_driver_allows_a_quorum_too():
    driver = Driver(node(expectedBranchCount=2))
    driver.define(node("n", "ABC", expectedBranchCount=2), allow_quorum=True)
    assert [own.outcome for own in driver.send(event("A"), event("C"))] == ["merged"]
