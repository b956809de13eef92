"""The form for a node: every setting, and no work lost."""

import re

import pytest
from msgspec import inspect
from playwright.sync_api import expect

from fanin.schemas import nodes as schema
from tests.support import event, node

from .driver import NODES, create, embedded_only, join_of, kafka_only, send

TRIGGER = {"topic": "t", "executionIdFrom": "value.id", "where": {"value.n": [2**70 + 1, "x"]}}
TIMED = {"timeFrom": "value.at", "graceSeconds": 2.5, "payloadFrom": "value.p", "keyFormat": "json"}
STATUS = {"statusFrom": "value.state", "statuses": {"value": "success", "key": "pending"}}
COMMAND = {"databaseId": 7, "key": "{{ executionId }}", "operationType": "increment", "values": [1]}
EVERYTHING = {
    "openOn": [{**TRIGGER, "topic": "a", "deadlineFrom": "value.by", **TIMED}],
    "cancelOn": {**TRIGGER, "topic": "b", "tombstones": True},
    "branchesOn": {**TRIGGER, "branchIndexFrom": "value.page", "firstIndex": 1, **STATUS},
    "expectedBranchCount": 3,
    "warnAt": [1.5, "80%"],
    "warningTopic": "slow",
    "requireOpen": True,
    "ordering": "time",
    "businessHours": {
        "days": {"mon": ["09:00-12:00"], "2030-12-24": []},
        "holidays": ["2030-01-01"],
    },
    "fieldMapping": {"9": 2**70 + 1, "1": "x"},
    "publish": [
        {"topic": "out", "value": None, "key": 5, "headers": {"tenant": "{{ context.tenant }}"}},
        {"accumulate": COMMAND | {"min": 0, "expireSeconds": 60}},
    ],
}


def stored(api, node_id):
    return api.get(f"{NODES}/{node_id}").json()


def names_in(*shapes):
    return {field.encode_name for shape in shapes for field in inspect.type_info(shape).fields}


@embedded_only
def test_every_setting_has_a_field_and_an_edit_changes_only_its_own(console, api, name):
    bound = {"nodeId": "A", "nodeType": "kafka", **TRIGGER, **TIMED, **STATUS}
    create(api, node(name, "", **EVERYTHING), node(f"{name}-bound", [bound], mode="conditions"))
    shown = set()
    for node_id in (name, f"{name}-bound"):
        before = stored(api, node_id)
        console.edit(node_id)
        expect(console.field("Filter value").first).to_have_value(str(2**70 + 1))
        paths = console.dialog.locator("[data-path]").evaluate_all(
            "all => all.map(e => e.dataset.path)"
        )
        shown |= {step for path in paths for step in re.findall(r"\w+", path)}
        console.fill({"Name": "renamed"})
        console.submit("Save")
        after = stored(api, node_id)
        assert after == before | {"name": "renamed", "version": 2, "updatedAt": after["updatedAt"]}

    shapes = [getattr(schema, own) for own in ("Input", "OpenOn", "CancelOn", "BranchesOn")]
    wanted = names_in(schema.Node, schema.BusinessHours, schema.Publish, schema.Accumulate, *shapes)
    # Each input has its own part of these two.
    assert wanted - shown == {*schema.SET_BY_FANIN, "conditions", "selectedBranches"}


@embedded_only
def test_business_hours_are_edited_by_the_day_and_show_on_the_canvas(console, api, name):
    console.new_node(name, "A", "B")
    console.field("Count only business hours").check()
    console.fill({"Timeout": "48h", "Time zone": "Asia/Tokyo", "Friday": "", "Saturday": "9-5"})
    console.press("Add a holiday")
    console.press("Add a date")
    console.fill({"Holiday": "2030-01-01", "Date": "2030-12-24", "Hours": "09:00-12:00"})
    console.press("Create")
    expect(console.field("Saturday")).to_be_focused()
    console.fill({"Saturday": "10:00\N{EN DASH}12:00, 22:00-06:00"})
    console.submit("Create")

    week = {day: ["09:00-17:00"] for day in ("mon", "tue", "wed", "thu")}
    days = week | {"fri": [], "sat": ["10:00-12:00", "22:00-06:00"], "2030-12-24": ["09:00-12:00"]}
    hours = {"timezone": "Asia/Tokyo", "days": days, "holidays": ["2030-01-01"], "country": None}
    assert stored(api, name)["businessHours"] == hours
    expect(console.on_canvas(name)).to_contain_text("48 h of business hours")
    console.press("Edit")
    expect(console.field("Saturday")).to_be_visible()
    expect(console.field("Timeout")).to_have_value("48h")


@kafka_only
def test_a_node_made_in_the_form_previews_and_reads_a_real_topic(console, site, api, name):
    site.deployment.create_topic(name, partitions=2)
    paid = {"order": "o-1", "type": "paid", "state": "OK"}
    site.deployment.produce([paid, paid | {"type": "other"}, {"type": "paid"}], name)
    console.new_node(name, "payment")
    console.dialog.get_by_label("Remove input").last.click()
    console.field("Comes from").select_option("A Kafka topic")
    console.press("Create")
    expect(console.alert).to_have_text("name the topic to read")

    console.press("Add a filter")
    console.fill({"Topic": site.deployment.topic(name), "Execution id from": "value.order"})
    console.fill({"Filter path": "value.type", "Filter value": "paid"})
    console.unfold("Status, payload and time")
    console.press("Add a status")
    console.fill({"Status from": "value.state", "Value": "OK"})
    console.press("Preview the latest records")
    records = console.card("Preview").get_by_role("listitem")
    for text in ("successpaymentforo-1", "passed over", "dead letter"):
        expect(records.filter(has_text=text)).to_have_count(1)
    console.submit("Create")

    site.deployment.produce([paid | {"order": "o-2"}], name)
    expect(console.on_canvas(name)).to_contain_text("1 merged")
    assert join_of(api, name, "o-2", "ended")["outcome"] == "merged"


def test_a_change_moves_waiting_joins_and_names_those_that_it_cannot(console, api, name):
    create(api, node(name))
    send(api, event("A", "old", name))
    join_of(api, name, "old")
    create(api, node(name, "AC"))
    send(api, event("A", "new", name))
    join_of(api, name, "new")
    console.edit(name)
    console.fill({"Timeout": "3h"})
    console.field("Apply to waiting joins too").check()
    console.press("Save")
    expect(console.dialog).to_contain_text("1 waiting join stays on version 1")
    console.dialog.get_by_role("link", name="old").click()
    expect(console.verdict).to_contain_text("Waiting for B. It times out in 4 min")
    console.visit("join", node=name, execution="new")
    expect(console.verdict).to_contain_text("Waiting for C. It times out in 2 h 59 min")


@embedded_only
def test_the_form_follows_the_mode_and_shows_errors_at_their_fields(console, api, name):
    def refused(field, message):
        console.press("Create")
        expect(field).to_have_attribute("aria-invalid", "true")
        expect(field).to_be_focused()
        expect(console.alert).to_contain_text(message)

    console.new_node(name, "A")
    refused(console.field("Branch name").last, "give the branch a name")
    console.fill({"Branch name": "B", "Timeout": "-1"})
    refused(console.field("Timeout"), "above 0")
    console.fill({"Timeout": "", "Failures allowed": "200%"})
    refused(console.field("Failures allowed"), "is more than 100%")

    console.fill({"Branches needed": "2"})
    for mode in (1, 2, 3):
        console.field("Mode").select_option(index=mode)
        expect(
            console.field("Branches needed").or_(console.field("Failures allowed"))
        ).to_have_count(0)
    console.field("Conditions to meet").select_option("and: all of them")
    console.field("skipped").first.uncheck()
    console.submit("Create")

    made = stored(api, name)
    assert not made.keys() & {"expectedBranchCount", "requireOpen", "branchesOn", "ordering"}
    assert (made["conditionRelation"], made["maxFailures"], made["timeoutSeconds"]) == (
        "and",
        0,
        None,
    )
    assert [own["statuses"] for own in made["conditions"]] == [["success"], ["success", "skipped"]]


@embedded_only
def test_a_count_becomes_a_quorum_once_confirmed_and_goes_with_its_mode(console, api, name):
    create(api, node(name, expectedBranchCount=2))
    console.edit(name)
    console.press("Add input")
    console.fill({"Branch name": "C"})
    console.press("Save")
    expect(console.alert).to_contain_text("would become a quorum")
    console.submit("Save as a quorum")
    expect(console.on_canvas(name)).to_contain_text("2 of 3")

    console.press("Edit")
    console.field("Mode").select_option(index=1)
    console.submit("Save")
    assert stored(api, name)["expectedBranchCount"] is None


@embedded_only
def test_a_chain_is_chosen_and_shown_by_its_nodes_name(console, api, name):
    upstream = api.post(NODES, json={"name": f"Up {name}", "inputNodes": ["A"]}).json()["_id"]
    console.new_node(name, "B")
    console.field("Comes from").last.select_option("Another node's result")
    console.field("Node").select_option(f"Up {name}")
    console.submit("Create")
    expect(console.on_canvas(name).locator(".sources li")).to_have_text(["B", f"Up {name}"])
    console.press("Send test event")
    console.submit("Send")
    expect(console.verdict).to_contain_text(f"Waiting for Up {name}.")
    expect(console.page.locator("main")).not_to_contain_text(upstream)


@embedded_only
def test_a_filled_form_outlasts_escape_back_and_a_conflict(console, page, api, name):
    create(api, node(name))
    console.edit(name)
    console.fill({"Timeout": "7m"})
    for _ in range(3):
        page.keyboard.press("Escape")
    expect(console.alert).to_have_text("Discard what you have entered?")
    console.press("Keep editing")
    page.go_back()
    expect(page).to_have_title("Values · fanin")

    api.patch(f"{NODES}/{name}", json={"failFast": False}).raise_for_status()
    console.press("Save")
    expect(console.alert).to_contain_text("version 2, changing failFast")
    console.submit("Save")
    saved = stored(api, name)
    assert (saved["timeoutSeconds"], saved["failFast"]) == (420, False)


def lose_answer(console, action, *, arrives=True):
    """The form is closed while it waits, and comes back to say so."""
    held, page = [], console.page

    def hold(route):
        route.fallback() if held or route.request.method == "GET" else held.append(route)

    page.route(re.compile(r"/api/merge-nodes(/\w+)?$"), hold)
    with page.expect_request(lambda request: request.method != "GET"):
        console.press(action)
    console.press("Close")
    expect(console.dialog).to_have_count(0)
    if arrives:
        held[0].fetch()
    held[0].abort()
    expect(console.alert).to_contain_text("may or may not be saved")


@embedded_only
@pytest.mark.parametrize("action", ["Create", "Save"])
def test_after_a_lost_answer_one_node_is_as_the_form_has_it(console, api, name, action):
    if action == "Create":
        console.new_node(name, "A", "B")
    else:
        create(api, node(name))
        console.edit(name)
    console.fill({"Timeout": "1 h 30 min", "Failures allowed": "1"})
    lose_answer(console, action)
    console.fill({"Failures allowed": "0"})
    console.submit(action)
    (made,) = [own for own in api.get(NODES).json() if own["name"] == name]
    assert (made["timeoutSeconds"], made["maxFailures"]) == (5400, 0)


@embedded_only
def test_after_a_lost_request_nobody_elses_work_is_taken_for_ones_own(console, api, name):
    console.new_node(name, "mine", "B")
    lose_answer(console, "Create", arrives=False)
    create(api, node(name))
    console.press("Create")
    expect(console.alert).to_contain_text("there is already a node")
    console.press("Close")
    console.press("Discard")

    console.edit(name)
    console.field("Mode").select_option(index=1)
    lose_answer(console, "Save", arrives=False)
    api.patch(f"{NODES}/{name}", json={"maxFailures": 1}).raise_for_status()
    console.press("Save")
    expect(console.alert).to_contain_text("replaces their maxFailures with yours")
    console.submit("Save")
    saved = stored(api, name)
    assert (saved["mode"], saved["maxFailures"], saved["version"]) == ("first", 0, 3)
