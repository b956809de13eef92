"""Nothing in a request is passed over in silence."""

import re
from typing import Annotated, Literal

import pytest
from msgspec import Meta

from fanin.api.app import ROUTES
from fanin.api.parameters import Parameter, parse_query
from fanin.schemas.errors import Invalid
from tests.support import node

NODES = "/api/merge-nodes"


def test_every_route_refuses_an_unknown_parameter_and_an_unknown_field(api, name):
    api.post(NODES, json=node(name))
    for route in ROUTES:
        path = re.sub(r"\{\w+:\w+\}", name, route.path)
        refusal = api.request(route.method, path, params={"colour": "red"})
        assert (refusal.status_code, refusal.json()["field"]) == (422, "colour"), route.path
        body = [{"colour": 1}] if (route.method, path) == ("PUT", NODES) else {"colour": 1}
        refusal = api.request(route.method, path, json=body)
        assert refusal.status_code == 422, route.path
        assert "colour: unknown field" in refusal.json()["detail"], route.path
    assert api.get(f"{NODES}/{name}").json()["version"] == 1


@pytest.mark.parametrize(
    ("query", "detail"),
    [
        ("dry_run=true", "dry_run: unknown query parameter; did you mean dryRun?"),
        ("dryrun", "dryrun: unknown query parameter; did you mean dryRun?"),
        (
            "x=1",
            "x: unknown query parameter; this route takes applyToPending, allowQuorum, dryRun, prune",
        ),
        ("dryRun=false&dryRun=true", "dryRun: may be given only once"),
        ("dryRun", "dryRun: must be true or false"),
    ],
)
def test_a_mistyped_dry_run_writes_nothing(api, name, query, detail):
    refusal = api.put(f"{NODES}?{query}", json=[node(name)])
    assert refusal.status_code == 422
    assert refusal.json()["detail"].startswith(detail)
    assert api.get(f"{NODES}/{name}").status_code == 404


def test_a_read_token_will_do_for_a_dry_run_alone(site, name):
    with site.http("r-token") as api:
        assert api.put(f"{NODES}?dryRun=true", json=[node(name)]).json()[0]["action"] == "create"
        for query in ("", "?dryRun=false", "?prune=true"):
            assert api.put(NODES + query, json=[node(name)]).status_code == 403
        assert api.get(f"{NODES}/{name}").status_code == 404


def test_a_list_may_be_repeated():
    declared = {
        "outcome": Parameter(list[Literal["merged", "failed"]], (), ""),
        "size": Parameter(Annotated[list[int], Meta(max_length=2)] | None, None, ""),
    }
    assert parse_query([], declared) == {"outcome": (), "size": None}
    given = [("outcome", "failed"), ("size", "1"), ("outcome", "Merged")]
    assert parse_query(given, declared) == {"outcome": ["failed", "merged"], "size": [1]}
    with pytest.raises(Invalid, match="outcome: must be one of failed, merged"):
        parse_query([("outcome", "lost")], declared)
