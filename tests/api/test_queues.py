from tests.support import node


def test_an_empty_queue_looks_the_same_on_each_back_end(site, api, name):
    path = f"/api/merge-nodes/{name}/queue"
    assert [api.get(own).status_code for own in (path, f"{path}/e")] == [404, 404]
    api.post("/api/merge-nodes", json=node(name)).raise_for_status()
    none = {"count": 0, "complete": True}
    assert api.get("/api/queued").json()[name] == none
    assert api.get(path).json() == none | {"oldestAt": None, "waitsFor": []}
    assert api.get(f"{path}/a%2Fb").json() == api.get(path).json() | {"events": []}
    assert api.get(f"{path}/e?searchBytes=0").json()["field"] == "searchBytes"
    assert site.fanin("inspect", name, "--queue").stdout == "no event waits for its turn\n"
