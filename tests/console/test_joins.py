"""A join's page: what it says, and what comes of the events that are sent from it."""

import json
import re

from playwright.sync_api import expect

from tests.api.test_shapes import next_warning
from tests.support import chained, event, node, time_is_up

from .driver import EXACT, NODES, create, embedded_only, join_of, kafka_only, send


def test_two_test_events_meet_in_a_new_node_and_merge(console, page, name):
    console.new_node(f" {name} ", "payment ", " inventory")
    console.submit("Create")
    expect(console.on_canvas(name).locator(".sources li")).to_have_text(["payment", "inventory"])

    console.press("Send test event")
    console.fill({"Payload": EXACT})
    console.submit("Send")
    expect(console.verdict).to_contain_text("Waiting for inventory. It times out in")
    expect(console.logged("payment").locator("pre")).to_have_text(EXACT)
    execution = page.locator("h1").inner_text()

    page.go_back()
    console.press("Send test event")
    console.submit("Send")
    expect(console.verdict).to_contain_text("Merged with payment and inventory.")
    expect(page).to_have_title(f"{execution} · {name} · fanin")

    page.go_back()
    expect(console.on_canvas(name)).to_contain_text("1 merged")
    console.press("Send test event")
    expect(console.field("Execution id")).not_to_have_value(execution)


def test_an_event_that_is_not_used_says_what_became_of_it(console, api, name):
    create(api, node(name))
    send(api, event("A", name, name))
    console.visit("join", node=name, execution=name)
    expect(console.verdict).to_contain_text("Waiting for B")
    console.press("Send event")
    console.field("Branch").select_option("A")
    console.press("Send")
    expect(console.alert).to_have_text("Not used (duplicate): this branch has already reported.")
    console.press("Close")
    console.press("Discard")

    console.press("Cancel")
    send(api, event("B", name, name))
    join_of(api, name, name, "ended")
    console.press("Cancel join")
    expect(console.alert).to_have_text("Not sent: the join had already ended: merged.")
    console.press("Close")
    console.press("Send event")
    console.press("Send")
    expect(console.alert).to_contain_text("Not used (late)")


@embedded_only
def test_a_missing_branch_starts_from_its_own_misspelt_event(console, api, name):
    create(api, node(name, ["payment", "inventory", "fraud"]))
    stray = json.dumps(event("inventroy", name, name))[:-1] + f',"payload":{EXACT}}}'
    api.post("/api/events", content=stray).raise_for_status()
    send(
        api,
        event("payment", name, name),
        event("carrier", name, "typo", status="failure", payload=1),
    )
    console.visit("join", node=name, execution=name)

    console.logged("fraud").get_by_role("button").click()
    expect(console.field("Take the payload from")).to_contain_text("inventroy")
    expect(console.field("Payload")).to_have_value("")
    console.submit("Close")
    console.logged("inventory").get_by_role("button").click()
    console.submit("Send")
    expect(console.verdict).to_contain_text("Waiting for fraud.")
    console.press("Send…")
    expect(console.field("Payload")).to_have_value("")
    console.submit("Send")
    expect(console.verdict).to_contain_text("Merged")
    assert f'"payload":{EXACT}' in api.get(f"{NODES}/{name}/executions/{name}").text


@embedded_only
def test_a_missing_branch_of_an_open_node_is_sent_as_its_join_goes(console, api, name):
    create(api, node(name, "", expectedBranchCount=2))
    firsts = {
        "names": event("part-2", "names", name),
        "positions": event(1, "positions", name),
        "both": event(0, "both", name, nodeId="page"),
        "count": event(None, "count", name, type="open", expectedBranchCount=1),
        "list": event(None, "list", name, type="open", expectedBranches=["ams"]),
    }
    send(api, *firsts.values())
    for execution in firsts:
        console.visit("join", node=name, execution=execution)
        expect(console.verdict).to_contain_text("Waiting")
        console.press("Send…")
        console.submit("Send")
        expect(console.verdict).to_contain_text("Merged")
    assert join_of(api, name, "count", "ended")["result"]["branches"][0]["webhookId"] is None


@embedded_only
def test_the_verdict_follows_the_nodes_rule(console, api, name):
    conditions = [{"nodeId": branch, "statuses": ["success"]} for branch in "ab"]
    strict = {"mode": "conditions", "conditions": conditions, "conditionRelation": "and"}
    rules = {
        "first": node(inputs=["air", "rail", "road"], mode="first"),
        "quorum": node(inputs="abc", expectedBranchCount=2),
        "strict": node(inputs="ab", **strict),
        "patient": node(inputs="ab", failFast=False),
        "gated": node(inputs="a", requireOpen=True),
        "chain": node(inputs=[chained(f"{name}-first")]),
    }
    create(api, *(own | {"_id": f"{name}-{kind}", "name": kind} for kind, own in rules.items()))
    cases = [
        (
            "first",
            "air:failure rail:success",
            "Merged with rail. Before that, air reported failure.",
        ),
        ("first", "air:failure", "Waiting for rail or road."),
        ("quorum", "a:success", "Waiting for b or c."),
        ("quorum", "a:pending", "Waiting for 2 of a, b and c."),
        ("quorum", "a:failure b:skipped", "2 successes, but a reported failure and b was skipped."),
        ("strict", "a:skipped b:success", "Failed: a was skipped, but its condition is success."),
        ("patient", "a:failure", "It can no longer merge, but waits to hear from b."),
        ("gated", "a:success", "Waiting for its open event."),
    ]
    for number, (kind, reports, verdict) in enumerate(cases):
        pairs = (report.split(":") for report in reports.split())
        send(api, *(event(own, number, f"{name}-{kind}", status=status) for own, status in pairs))
        console.visit("join", node=f"{name}-{kind}", execution=number)
        expect(console.verdict).to_contain_text(verdict)

    send(api, time_is_up(name, f"{name}-first"))
    console.search(f"  {name} ")
    expect(console.row("chain")).to_contain_text("Failed: first timed out.")


@embedded_only
def test_a_join_that_has_ended_is_timed_from_its_open(console, api, name):
    create(api, node(name, timeoutSeconds=0.6))
    send(api, event(None, "e", name, type="open"))
    opened_at = api.get(f"{NODES}/{name}/executions/e").json()["openedAt"]
    send(api, event("A", "e", name))
    console.visit("join", node=name, execution="e")
    expect(console.card("Run log")).to_contain_text("Ended after 600 ms")
    expect(console.logged("Opened").locator("time")).to_have_attribute("datetime", opened_at)
    console.visit("results", node=name)
    expect(console.rows).to_have_text([re.compile("600 ms")])


@embedded_only
def test_a_join_shows_the_conditions_it_opened_with_and_can_be_ended(console, api, name):
    conditions = [{"nodeId": branch, "statuses": ["success"]} for branch in "AB"]
    create(api, node(name, mode="conditions", conditions=conditions, conditionRelation="and"))
    send(api, event("A", "one", name), event("A", "two", name))
    create(api, node(name))

    console.visit("join", node=name, execution="one")
    shown = console.card("Conditions").get_by_role("listitem")
    expect(shown).to_have_text(["A is successmet", "B is successwaiting"])
    console.press("Release")
    console.submit("Release join")
    expect(console.verdict).to_contain_text("Released without B.")

    console.visit("join", node=name, execution="two")
    console.press("Cancel")
    console.submit("Cancel join")
    expect(console.verdict).to_contain_text("Cancelled without B.")


@embedded_only
def test_a_listed_join_with_a_warning_a_pending_branch_and_a_cancellation(console, api, name):
    create(api, node(name, "", warnAt=[0.01], warningTopic="fanin.merged"))
    opening = event(None, name, name, type="open", expectedBranches=["ams", "ber"], attempt=2)
    send(api, opening, event("ber", name, name, status="pending"))
    next_warning(api, name)
    console.visit("join", node=name, execution=name)
    expect(console.verdict).to_contain_text("Waiting for ams and ber.")
    expect(console.logged("pending")).to_contain_text("ber")
    expect(console.card("Details")).to_contain_text("Attempt2")
    console.logged("ams").get_by_role("button").click()
    console.field("Status").select_option("pending")
    console.submit("Send")
    expect(console.logged("pending")).to_have_count(2)

    cancel = json.dumps(event(None, name, name, type="cancel"))[:-1] + f',"payload":{EXACT}}}'
    api.post("/api/events", content=cancel).raise_for_status()
    expect(console.card("Cancellation").locator("pre")).to_have_text(EXACT)
    console.visit("results", node=name)
    expect(console.rows).to_have_text([re.compile("cancelled")])


@embedded_only
def test_ids_and_payloads_stay_text(console, page, api, name):
    markup = f"<img src=x onerror=alert(1)>/?#%2F&{name}"
    create(api, node(name, [markup, "B"]) | {"name": markup})
    stray = event(f"{markup}!", markup, name, payload=markup)
    send(api, event(markup, markup, name, payload={markup: "</pre><script>"}), stray)
    value = {"op": "set", "databaseId": name, "key": markup, "value": markup}
    api.post("/api/commands", json=value).raise_for_status()

    def shows_as_text(part):
        expect(part).to_contain_text(markup)
        expect(page.locator("main img[src=x], main script")).to_have_count(0)

    console.visit(node=name)
    shows_as_text(console.on_canvas(name))
    console.visit("waiting", node=name)
    console.rows.get_by_role("link").click()
    shows_as_text(console.logged("</pre><script>"))
    shows_as_text(console.card("Rejected events"))
    console.search(markup)
    expect(console.row(name)).to_contain_text("Waiting for B")
    console.visit("dead-letters", node=name)
    shows_as_text(console.row("unknown branch"))
    console.visit("values")
    page.get_by_label("Starts with").fill(f"{name}/")
    shows_as_text(console.row(name))


@kafka_only
def test_events_that_wait_for_their_turn_are_shown_and_counted(console, site, api, name):
    create(api, node(name, [site.deployment.reading(name, graceSeconds=3600), "B"]))
    send(api, event(None, name, name, type="open"))
    queue = console.card("Events that wait for their turn")

    console.search(name)
    expect(console.row(name)).to_contain_text("1 event waits for its turn")
    console.row(name).get_by_role("link").click()
    expect(console.verdict).to_contain_text("It has not opened yet")
    expect(queue).to_contain_text(f"Waiting for the graceSeconds of {name} (3,600 s), until")
    console.press("Send event")
    console.field("Branch").select_option("B")
    console.submit("Send")
    expect(console.page.locator(".toast")).to_have_text(
        "The event is sent, and waits for its turn."
    )
    expect(queue.locator("strong")).to_have_text(["open", "B"])

    console.visit("waiting", node=name)
    expect(queue).to_contain_text("2 events wait for their turn, the oldest from")
    console.visit(node=name)
    expect(console.on_canvas(name)).to_contain_text("0 waiting · 2 queued")
    for action in ("Edit", "Delete"):
        console.press(action)
        expect(console.dialog).to_contain_text("0 joins are waiting. 2 events wait for their turn.")
        console.press("Close")


@embedded_only
def test_a_join_is_reopened_and_its_earlier_result_can_still_be_seen(console, page, api, name):
    create(api, node(name))
    send(api, event("A", "e", name), time_is_up("e", name))
    join_of(api, name, "e", "ended")
    console.visit("results", node=name)
    console.rows.get_by_role("link").click()
    console.press("Reopen")
    console.press("Reopen 1 join")
    expect(console.dialog).to_contain_text("1 join reopened")
    console.submit("Close")
    expect(console.verdict).to_contain_text("Waiting for B")

    page.go_back()
    console.rows.get_by_role("link").click()
    expect(console.verdict).to_contain_text("Timed out without B")
    expect(page.locator("main")).to_contain_text("The id has had another join since: waiting.")
    expect(console.button("Reopen")).to_have_count(0)
