import json
from itertools import islice
from urllib.parse import quote

from httpx_sse import connect_sse

from tests.servers.processes import until
from tests.support import event, node

NODES = "/api/merge-nodes"


def pages(api, path, **query):
    while True:
        page = api.get(path, params=query).json()
        yield page["items"]
        if not page["next"]:
            return
        query["cursor"] = page["next"]


def test_a_batch_with_an_invalid_event_is_not_taken(api, name):
    api.post(NODES, json=node(name, "A"))
    refused = api.post(
        "/api/events", json=[event("A", "e1", name), event("A", "e2", name, status="ok")]
    )
    assert (refused.status_code, refused.json()["field"]) == (422, "[1].status")
    api.post("/api/events", json=event("A", "e1", name, payload="second"))
    assert (
        api.get(f"{NODES}/{name}/executions/e1?wait=30").json()["result"]["branches"][0]["payload"]
        == "second"
    )


def test_a_timeout_fires_and_any_id_is_found(api, name):
    api.post(NODES, json=node(name, timeoutSeconds=0.2))
    odd = "a/b//c%2F?#é "
    raw = b'{"mergeNodeId":"%b","executionId":%b,"nodeId":"A","payload":1.10}' % (
        name.encode(),
        json.dumps(odd).encode(),
    )
    api.post("/api/events", content=raw)
    ended = api.get(f"{NODES}/{name}/executions/{quote(odd, safe='')}?wait=30")
    assert (ended.json()["result"]["executionId"], ended.json()["result"]["timedOut"]) == (
        odd,
        True,
    )
    assert '"payload":1.10' in ended.text
    assert api.get(f"{NODES}/{name}/executions/absent?wait=0.1").status_code == 404


def test_waiting_joins_are_paged_nearest_deadline_first(api, name):
    api.post(NODES, json=node(name, timeoutSeconds=None))
    api.post("/api/events", json=[event("A", f"never-{n}", name) for n in range(25)])
    until(lambda: api.get("/api/waiting").json()[name] == 25)
    api.patch(f"{NODES}/{name}", json={"timeoutSeconds": 900})
    api.post("/api/events", json=[event("A", f"soon-{n}", name) for n in range(10)])
    until(lambda: api.get("/api/waiting").json()[name] == 35)
    listed = [
        item["executionId"]
        for page in pages(api, f"{NODES}/{name}/executions", limit=7)
        for item in page
    ]
    assert [name.partition("-")[0] for name in listed] == ["soon"] * 10 + ["never"] * 25
    assert len(set(listed)) == 35
    assert api.get(f"{NODES}/{name}/executions?cursor=junk").status_code == 422


def test_the_stream_of_results_resumes_with_none_lost_or_repeated(api, name):
    api.post(NODES, json=node(name, "A"))

    def read(count, **headers):
        with connect_sse(api, "GET", "/api/results", headers=dict(headers)) as source:
            if not headers:
                api.post(
                    "/api/events",
                    content=json.dumps(
                        [event("A", n, name, payload=[n]) for n in range(30)], indent=1
                    ),
                )
            return list(
                islice(
                    (e for e in source.iter_sse() if e.data and e.json()["mergeNodeId"] == name),
                    count,
                )
            )

    first = read(10)
    api.post("/api/events", json=[event("A", n, name) for n in range(30, 40)])
    rest = read(30, **{"Last-Event-ID": first[-1].id})
    assert sorted(int(e.json()["executionId"]) for e in first + rest) == list(range(40))
    assert api.get("/api/results", headers={"Last-Event-ID": "junk"}).status_code == 422


def test_rejections_are_found_by_execution_and_dead_letters_are_paged(api, name):
    api.post(NODES, json=node(name))
    api.post("/api/events", json=[event("A", name, name)] * 2 + [event("Z", name, name)])
    api.post("/api/events", json=[event("Z", n, name) for n in range(20)])
    rejected = until(
        lambda: len(found := api.get(f"/api/executions/{name}/rejected").json()) == 2 and found
    )
    assert {(item["reason"], item["nodeId"]) for item in rejected} == {
        ("duplicate", "A"),
        ("unknown_branch", "Z"),
    }

    def own_letters():
        items = [item for page in pages(api, "/api/dead-letters", limit=6) for item in page]
        assert [item["at"] for item in items] == sorted(
            (item["at"] for item in items), reverse=True
        )
        return sorted(item["executionId"] for item in items if item["mergeNodeId"] == name)

    until(lambda: own_letters() == sorted([name, *map(str, range(20))]))
    until(lambda: api.get(f"/api/executions/{name}/shard").json()["lag"] == 0)


def test_the_commands_work_with_a_url(site, name, tmp_path):
    (tmp_path / "nodes.json").write_text(json.dumps(node(name)))
    assert "would be created" in site.fanin("apply", "--dry-run", tmp_path / "nodes.json").stdout
    assert site.fanin("apply", tmp_path / "nodes.json").stdout == f"{name}: created, version 1\n"
    lines = [event("A", "..", name), event("A", "e", name), event("B", "e", name)]
    lines.append({"op": "set", "databaseId": name, "key": "a/b", "value": [1]})
    site.fanin("send", "-", stdin="\n".join(map(json.dumps, lines)))
    assert (
        json.loads(site.fanin("tail", "--from-start", "--node", name, "-n", 1).stdout)[
            "executionId"
        ]
        == "e"
    )
    assert (
        json.loads(site.fanin("tail", "--from-start", "--all", "--node", name, "-n", 1).stdout)[
            "key"
        ]
        == "e"
    )
    until(lambda: "1 of 2" in site.fanin("inspect", name).stdout)
    assert "missing  B" in site.fanin("inspect", name, "..").stdout
    assert site.fanin("get", name, "a/b").stdout == "[1]\n"
