"""What is in the node log, and what is kept out of it."""

import json

from tests.servers.processes import until
from tests.servers.site import TOKENS, Site
from tests.support import node


def test_drags_on_the_canvas_outlast_a_server_and_add_nothing_to_the_node_log(deployment):
    deployment.apply(node())
    before = deployment.ends_of("internal.nodes")
    with Site(deployment.serve(FANIN_TOKENS=TOKENS)).http() as api:
        for x in range(5):
            api.put("/api/merge-nodes/n/position", json={"x": x, "y": 7}).raise_for_status()
    with Site(deployment.serve(FANIN_TOKENS=TOKENS)).http() as api:
        assert [found["position"] for found in api.get("/api/canvas").json()] == [{"x": 4, "y": 7}]
    assert deployment.ends_of("internal.nodes") == before
    assert deployment.config("internal.canvas")["cleanup.policy"] == "compact"


def test_a_node_from_a_later_release_stops_a_worker_with_a_clear_line(deployment):
    deployment.apply(node())
    (worker,) = deployment.workers(1)
    write = json.loads(deployment.follow("internal.nodes").to_the_end()[-1].raw)
    write["edits"][0]["node"]["notYetInvented"] = True
    deployment.produce([write], "internal.nodes")
    until(lambda: not worker.running, "the worker to exit")
    last_line = worker.output().splitlines()[-1]
    assert worker.child.returncode == 2
    assert "notYetInvented" in last_line
    assert "upgrade fanin" in last_line
