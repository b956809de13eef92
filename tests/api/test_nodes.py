"""One suite, on both back ends."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.servers.processes import until
from tests.support import chained, event, node

NODES = "/api/merge-nodes"


def waiting(api, name, execution="e"):
    return until(
        lambda: (
            (r := api.get(f"{NODES}/{name}/executions/{execution}")).status_code == 200 and r.json()
        )
    )


def test_create_a_node_post_both_events_and_read_the_result(api):
    inputs = [{"nodeType": "webhook", "nodeId": name} for name in ("payment", "inventory")]
    created = api.post(NODES, json={"name": "Checkout", "inputNodes": inputs})
    made = created.json()
    assert (created.status_code, len(made["_id"]), made["mode"], made["timeoutSeconds"]) == (
        201,
        24,
        "wait_all",
        300,
    )
    assert api.get(created.headers["Location"]).json() == made
    assert made in api.get(NODES).json()

    assert (
        api.post("/api/events", json=event("payment", to=made["_id"], payload=5)).status_code == 202
    )
    join = waiting(api, made["_id"])
    assert (join["state"], join["missingBranches"]) == (
        "waiting",
        [{"branchIndex": 1, "webhookId": "inventory"}],
    )
    assert api.post("/api/events", json=[event("inventory", to=made["_id"])]).status_code == 202
    ended = api.get(f"{NODES}/{made['_id']}/executions/e", params={"wait": 30}).json()
    assert (ended["state"], ended["result"]["outcome"]) == ("ended", "merged")
    assert [branch["payload"] for branch in ended["result"]["branches"]] == [5, None]


@pytest.mark.parametrize("to_pending", [False, True])
def test_patch_to_first_with_a_join_waiting(api, name, to_pending):
    api.post(NODES, json=node(name))
    api.post("/api/events", json=event("A", to=name))
    waiting(api, name)
    patched = api.patch(
        f"{NODES}/{name}", json={"mode": "First"}, params={"applyToPending": to_pending}
    )
    assert (patched.json()["mode"], patched.json()["version"]) == ("first", 2)
    if not to_pending:
        api.post("/api/events", json=event("A", "new", name))
        assert api.get(f"{NODES}/{name}/executions/new?wait=30").json()["result"]["mode"] == "first"
        assert waiting(api, name)["state"] == "waiting"
        api.post("/api/events", json=event("B", to=name))
    result = api.get(f"{NODES}/{name}/executions/e?wait=30").json()["result"]
    assert (result["mode"], len(result["branches"])) == (
        ("first", 1) if to_pending else ("wait_all", 2)
    )


def test_refusals_are_problems_that_name_the_field(api, name):
    api.post(NODES, json=node(name))
    for response, status, field in [
        (api.post(NODES, json=node(name)), 409, "_id"),
        (api.post(NODES, json={"timeoutSecs": 1}), 422, "timeoutSecs"),
        (api.patch(f"{NODES}/{name}", json={"selectedBranches": ["Z"]}), 422, "selectedBranches"),
        (api.patch(f"{NODES}/{name}", json={"_id": "other"}), 422, "_id"),
        (
            api.patch(f"{NODES}/{name}?applyToPending=true", json=node(name, "BA")),
            422,
            "inputNodes",
        ),
        (api.patch(f"{NODES}/{name}?applyToPending=maybe", json={}), 422, "applyToPending"),
        (api.put(NODES, json=[node(name), {"mode": 1}]), 422, "[1].mode"),
        (api.post(NODES, content=b"{"), 422, None),
        (api.get(f"{NODES}/absent"), 404, None),
        (api.get("/api/absent"), 404, None),
        (api.delete(NODES), 405, None),
    ]:
        assert (response.status_code, response.json().get("field")) == (status, field)
        assert response.headers["Content-Type"] == "application/problem+json"
    assert api.get(f"{NODES}/{name}").json()["version"] == 1


def test_of_racing_writers_with_if_match_one_wins_and_without_it_none_is_lost(api, name):
    tag = api.post(NODES, json=node(name)).headers["ETag"]
    fields = [
        {"name": "x"},
        {"timeoutSeconds": 9},
        {"failFast": False},
        {"combine": "zip"},
        {"isActive": False},
    ]
    with ThreadPoolExecutor(5) as threads:
        guarded = threads.map(
            lambda n: api.patch(
                f"{NODES}/{name}", json={"name": str(n)}, headers={"If-Match": tag}
            ),
            range(5),
        )
        assert sorted(response.status_code for response in guarded) == [200, 412, 412, 412, 412]
        list(
            threads.map(
                lambda own: api.patch(f"{NODES}/{name}", json=own).raise_for_status(), fields
            )
        )
    final = api.get(f"{NODES}/{name}").json()
    assert all(own.items() <= final.items() for own in fields)
    assert final["version"] == 7


def test_deleting(api, name):
    api.put(NODES, json=[node(name), node(f"{name}-down", [chained(name)])])
    api.post("/api/events", json=event("A", to=name))
    waiting(api, name)
    assert api.delete(f"{NODES}/{name}").status_code == 409
    assert api.delete(f"{NODES}/{name}-down", headers={"If-Match": '"9"'}).status_code == 412
    assert [api.delete(f"{NODES}/{own}").status_code for own in (f"{name}-down", name, name)] == [
        204,
        204,
        404,
    ]
    api.post("/api/events", json=event("B", to=name))
    assert api.get(f"{NODES}/{name}/executions/e?wait=30").json()["result"]["outcome"] == "merged"


def test_the_canvas_keeps_positions(api, name):
    api.post(NODES, json=node(name, "ABC", name="Label"))
    assert api.put(f"{NODES}/{name}/position", json={"x": 10, "y": -20.5}).status_code == 204
    assert api.get(f"{NODES}/{name}/canvas").json() == {
        "id": f"merge-{name}",
        "type": "merge-node",
        "position": {"x": 10, "y": -20.5},
        "data": {
            "label": "Label",
            "mergeNodeId": name,
            "mode": "wait_all",
            "expectedBranchCount": 3,
            "isActive": True,
        },
    }
    assert api.get(f"{NODES}/{name}").json()["version"] == 1
