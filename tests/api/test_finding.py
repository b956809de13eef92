"""Finding joins across nodes, what they still need, and when they opened."""

from tests.servers.processes import until
from tests.support import event, node, time_is_up

from .test_history import every_item


def waiting(api, node_id, execution, branches):
    def found():
        join = api.get(f"/api/merge-nodes/{node_id}/executions/{execution}").json()
        return join.get("state") == "waiting" and len(join["branches"]) == branches and join

    return until(found)


def test_only_current_nodes_that_were_placed_have_positions(api, name):
    placed, unplaced, deleted = names = [f"{name}-{n}" for n in range(3)]
    api.put("/api/merge-nodes", json=[node(own) for own in names]).raise_for_status()
    for own in (placed, deleted):
        api.put(f"/api/merge-nodes/{own}/position", json={"x": 0, "y": 2}).raise_for_status()
    api.delete(f"/api/merge-nodes/{deleted}").raise_for_status()
    positions = api.get("/api/positions").json()
    assert [positions.get(own) for own in (placed, unplaced, deleted)] == [
        {"x": 0, "y": 2},
        None,
        None,
    ]


def test_joins_of_all_nodes_are_found_by_deadline_and_by_execution(api, name):
    late, soon, done = (f"{name}-{own}" for own in ("late", "soon", "done"))
    nodes = [
        node(late, "ABCDEFG", timeoutSeconds=2000),
        node(soon, timeoutSeconds=1000),
        node(done, "A"),
    ]
    api.put("/api/merge-nodes", json=nodes).raise_for_status()
    sent = [(late, name), (soon, name), (soon, f"{name}/2"), (done, name)]
    api.post("/api/events", json=[event("A", execution, to) for to, execution in sent])
    for to, execution in sent[:3]:
        waiting(api, to, execution.replace("/", "%2F"), 1)
    api.get(f"/api/merge-nodes/{done}/executions/{name}?wait=30").raise_for_status()
    api.delete(f"/api/merge-nodes/{soon}").raise_for_status()

    everything = every_item(api, "/api/executions", limit=2)
    own = [item for item in everything if item["mergeNodeId"].startswith(name)]
    assert [(item["mergeNodeId"], item["nodeVersion"], item["missing"]) for item in own] == [
        (soon, 1, ["B"]),
        (soon, 1, ["B"]),
        (late, 1, list("BCDEF")),
    ]
    assert every_item(api, "/api/executions", node=soon, limit=1) == own[:2]
    assert api.get("/api/executions?node=nobody").status_code == 404
    joins = api.get(f"/api/executions/{name}/joins").json()
    states = {own["mergeNodeId"]: own["join"]["state"] for own in joins}
    assert states == {late: "waiting", soon: "waiting", done: "ended"}
    assert joins[-1]["join"]["result"]["outcome"] == "merged"
    assert api.get(f"/api/executions/{name}-none/joins").json() == []


def test_a_list_names_what_is_missing_unless_the_join_is_large(api, name):
    api.post("/api/merge-nodes", json=node(name, "")).raise_for_status()
    events = [
        event(None, "listed", name, type="open", expectedBranches=["x", "y"]),
        event("x", "listed", name, payload="p" * 5000),
        event(1, "counted", name, expectedBranchCount=3),
        event(0, "long", name, expectedBranchCount=50_000),
        event(0, "heavy", name, expectedBranchCount=2, payload="p" * 100_000),
    ]
    api.post("/api/events", json=events).raise_for_status()
    wanted = {"listed": ["y"], "counted": ["#0", "#2"], "long": None, "heavy": None}
    for execution in wanted:
        waiting(api, name, execution, 1)
    items = every_item(api, f"/api/merge-nodes/{name}/executions")
    assert {item["executionId"]: item["missing"] for item in items} == wanted


def test_a_join_says_how_many_hits_it_needs_where_that_is_not_all_that_is_missing(api, name):
    either = [{"nodeId": own} for own in "ABC"]
    # The node, the status of its branch A, and what the join then needs.
    cases = [
        (node(inputs="ABC", expectedBranchCount=2), "success", 1),
        (node(inputs="ABC", expectedBranchCount=2), "failure", None),
        (node(inputs="ABC", mode="first"), "failure", 1),
        (node(inputs="", mode="first"), "failure", 1),
        (node(inputs="ABC", failFast=False), "failure", 3),
        (node(inputs="ABC", maxFailures=1), "failure", None),
        (node(inputs="ABC"), "skipped", None),
        (node(inputs=""), "success", None),
        (node(inputs="ABC", mode="conditions", conditions=either), "skipped", 1),
        (node(inputs="ABC", mode="first", requireOpen=True), "success", None),
    ]
    nodes = [own | {"_id": f"{name}-{n}"} for n, (own, _, _) in enumerate(cases)]
    api.put("/api/merge-nodes", json=nodes).raise_for_status()
    events = [event("A", name, f"{name}-{n}", status=case[1]) for n, case in enumerate(cases)]
    api.post("/api/events", json=events).raise_for_status()
    for own, (_, _, needs) in zip(nodes, cases, strict=True):
        assert waiting(api, own["_id"], name, 1).get("needs") == needs, own
        assert every_item(api, "/api/executions", node=own["_id"])[0].get("needs") == needs


def test_an_ended_join_says_when_it_opened_and_history_is_filtered_by_execution(site, api, name):
    api.post("/api/merge-nodes", json=node(name)).raise_for_status()
    firsts = {
        "opened": event(None, "opened", name, type="open"),
        "empty": event(None, "empty", name, type="open"),
        "pending": event("A", "pending", name, status="pending"),
        'pl"ain': event("A", 'pl"ain', name),
    }
    api.post("/api/events", json=list(firsts.values())).raise_for_status()
    openings = {own: waiting(api, name, own, own == 'pl"ain')["openedAt"] for own in firsts}
    rest = [event(branch, own, name) for own in firsts if own != "empty" for branch in "AB"]
    api.post("/api/events", json=[*rest, time_is_up("empty", name)]).raise_for_status()
    for execution, opened_at in openings.items():
        ended = api.get(f"/api/merge-nodes/{name}/executions/{execution}?wait=30").json()
        assert ended["openedAt"] == opened_at
        page = api.get("/api/history", params={"node": name, "executionId": execution}).json()
        assert (page["items"], page["openedAt"]) == ([ended["result"]], [opened_at])
    page = api.get("/api/history", params={"node": name}).json()
    assert page["openedAt"] == [openings[own["executionId"]] for own in page["items"]]
    printed = site.fanin("history", "--node", name, "--execution", "empty", "--summary").stdout
    assert printed.startswith(f"{name}: 1 result: 1 timed_out")
