"""History, dead letters and waiting joins: finding them, and mending many at once."""

import re

from playwright.sync_api import expect

from tests.support import event, node, time_is_up

from .driver import NODES, create, embedded_only, join_of, kafka_only, send


def time_out(api, name, executions, had="A"):
    send(api, *(own for e in executions for own in (event(had, e, name), time_is_up(e, name))))
    for execution in executions:
        join_of(api, name, execution, "ended")


def test_past_results_are_counted_charted_filtered_and_reopened(console, page, api, name):
    create(api, node(name))
    time_out(api, name, [f"a{number}" for number in range(28)])
    time_out(api, name, ["b0", "b1"], had="B")
    console.visit(node=name)
    expect(console.on_canvas(name)).to_contain_text("30 timed out")
    expect(page.locator(".legend")).to_contain_text(re.compile(r"counted since [\d: -]+ UTC"))

    console.on_canvas(name).get_by_role("link", name="30 timed out").click()
    expect(console.rows).to_have_count(30)
    expect(console.card("Outcomes").locator(".bars .timed_out")).not_to_have_count(0)
    expect(console.card("Waits")).to_contain_text("median")
    missing = console.card("Most often missing")
    expect(missing.get_by_role("listitem")).to_have_text([f"B{name}28", f"A{name}2"])
    missing.get_by_role("link", name="A").click()
    expect(console.rows).to_have_count(2)

    page.get_by_label("Outcome", exact=True).select_option("timed out")
    console.press("Reopen all that timed out…")
    console.press("Reopen 2 joins")
    expect(console.dialog).to_contain_text("2 joins reopened")
    console.submit("Close")
    assert join_of(api, name, "b1")["attempt"] == 2

    console.visit("results", node=name, missing="B")
    page.get_by_label("Pick a3").check()
    console.press("Reopen…")
    console.press("Reopen 1 join")
    expect(console.dialog).to_contain_text("1 join reopened")
    assert api.get("/api/waiting").json()[name] == 3


@embedded_only
def test_dead_letters_are_counted_filtered_edited_and_sent_again(console, page, api, name):
    create(api, node(name, "A"), node(f"{name}-other"))
    send(api, event("a", "typo", name, payload=7), event("Z", "other", f"{name}-other"))
    create(api, node(name, "A", isActive=False))
    send(api, *(event("A", number, name) for number in range(3)))
    console.visit("dead-letters")
    page.get_by_label("Node", exact=True).select_option(name)
    reasons = page.get_by_role("navigation", name="Reasons").get_by_role("link")
    expect(reasons).to_have_text(["All 4", "inactive node 3", "unknown branch 1"])

    page.get_by_label("Pick 0").check()
    console.press("Send again…")
    console.press("Send 1 dead letter")
    expect(console.dialog).to_contain_text("Since the sending: 1 inactive node.")
    console.submit("Close")

    create(api, node(name, "A"))
    reasons.filter(has_text="unknown branch").click()
    expect(console.rows).to_have_count(1)
    console.press("Edit and send…")
    console.fill({"Event": console.field("Event").input_value().replace('"a"', '"A"')})
    console.submit("Send")
    assert join_of(api, name, "typo", "ended")["result"]["branches"][0]["payload"] == 7

    reasons.filter(has_text="inactive node").click()
    console.press("Send all of these again…")
    console.press("Send 4 dead letters")
    expect(console.dialog).to_contain_text("None has so far.")
    assert [join_of(api, name, n, "ended")["outcome"] for n in range(3)] == ["merged"] * 3


@kafka_only
def test_a_binary_dead_letter_says_why_it_is_not_decoded(console, site, name):
    headers = {"fanin.mergeNodeId": name, "fanin.reason": "invalid_event"}
    site.deployment.produce([b"\0\0\0\0\7\xff"], "dead-letters", lambda _: b"\0\1", headers=headers)
    console.visit("dead-letters", node=name)
    for text in ('"base64:AAAAAAf/"', "7: FANIN_SCHEMA_REGISTRY is not set.", "base64:AAE="):
        expect(console.row(name)).to_contain_text(text)


def test_many_joins_are_ended_and_each_ones_fate_is_told(console, page, api, name):
    create(api, node(name))
    firsts = {"a0": "A", "a1": "A", "a2": "A", "b0": "B", "b1": "B"}
    send(api, *(event(branch, execution, name) for execution, branch in firsts.items()))
    console.visit("waiting", node=name)
    expect(console.rows).to_have_count(5)

    console.press("Cancel many…")
    console.fill({"Missing the branch": "B"})
    expect(console.dialog).to_contain_text("3 joins to cancel")
    # One merges and another opens, after the user has seen which they are.
    send(api, event("B", "a2", name), event("A", "new", name))
    join_of(api, name, "new")
    console.press("Cancel 3 joins")
    expect(console.dialog).to_contain_text("2 joins cancelled")
    expect(console.dialog).to_contain_text("1 join not cancelled by this (has ended: merged)a2")
    console.submit("Close")

    expect(console.rows).to_have_count(3)
    page.get_by_label("Pick all on this page").check()
    page.get_by_label("Pick new").uncheck()
    console.press("Release…")
    console.press("Release 2 joins")
    expect(console.dialog).to_contain_text("2 joins merged")
    expect(console.rows).to_have_text([re.compile("new")])


@embedded_only
def test_waiting_starts_at_the_nearest_deadline_of_any_node_even_a_deleted_one(console, api, name):
    create(api, node(f"{name}-slow", timeoutSeconds=15), node(name, timeoutSeconds=14))
    send(api, event("A", f"{name}-2", f"{name}-slow"), event("A", f"{name}-1", name))
    api.delete(f"{NODES}/{name}").raise_for_status()
    console.visit("waiting")
    expect(console.row(name)).to_have_text([re.compile("-1.*deleted"), re.compile("-2")])
    console.search(f"{name}-1")
    console.row("deleted").get_by_role("link").click()
    console.press("Cancel")
    console.submit("Cancel join")
    expect(console.verdict).to_contain_text("Cancelled")


@embedded_only
def test_filters_pages_and_scroll_survive_back_and_a_reload(console, page, api, name):
    create(api, node(name, "A"))
    send(api, *(event("A", f"e{number:03}", name) for number in range(140)))
    console.visit("results", node=name)
    page.get_by_label("Outcome", exact=True).select_option("merged")
    console.press("Next")
    link = page.get_by_role("link", name="e045")
    link.scroll_into_view_if_needed()
    link.click()
    expect(console.verdict).to_be_visible()

    for come_back in (page.go_back, page.reload):
        come_back()
        expect(link).to_be_in_viewport()
        expect(page.get_by_label("Outcome", exact=True)).to_have_value("merged")
        expect(page).to_have_title(f"Results · {name} · fanin")
    console.press("Previous")
    expect(console.row("e139")).to_be_visible()


@embedded_only
def test_live_updates_leave_the_focus_and_what_was_opened(console, page, api, name):
    create(api, node(name, "ABC"))
    send(api, event("A", name, name), event("Z", name, name))
    console.visit("join", node=name, execution=name)
    letter = console.card("Rejected events").locator("details").filter(has_text="'Z'")
    letter.locator("summary").click()
    button = console.logged("missing").last.get_by_role("button")
    button.focus()
    send(api, event("B", name, name), event("Y", name, name))
    expect(console.verdict).to_contain_text("Waiting for C.")
    expect(console.card("Rejected events")).to_contain_text("'Y'")
    expect(button).to_be_focused()
    expect(letter).to_have_attribute("open", "")

    # Enough to push its row off the page.
    console.visit("dead-letters", node=name)
    letter = console.row("'Z'").locator("details")
    letter.locator("summary").click()
    send(api, *(event("X", number, name) for number in range(60)))
    expect(page.locator(".held")).to_be_visible()
    expect(letter).to_have_attribute("open", "")
    console.press("Update it")
    expect(console.rows).to_have_count(50)


# The texts that are beyond the screen's edge, and the numbers that are broken across lines.
_MISFITS = """() => {
  const found = [], texts = document.createTreeWalker(document.body, NodeFilter.SHOW_TEXT);
  for (let text; (text = texts.nextNode()); ) {
    if (!text.parentElement.checkVisibility()) continue;
    for (const word of text.data.matchAll(/[\\d.]+|[a-z]+/gi)) {
      const range = new Range();
      range.setStart(text, word.index);
      range.setEnd(text, word.index + word[0].length);
      const lines = [...range.getClientRects()];
      const isBroken = lines.length > 1 && /^[\\d.]{6}/.test(word[0]);
      if (isBroken || lines.some((line) => line.right > innerWidth)) found.push(word[0]);
    }
  }
  return found;
}"""


@embedded_only
def test_a_phone_shows_every_column_and_breaks_no_number(console, page, api, name):
    page.set_viewport_size({"width": 390, "height": 800})
    create(api, node(name, ["payment", "inventory-service"]))
    numbers = {"total": 1234567890.25, "units": [9876543210123, 1234567890123, 555555555555]}
    send(api, event("payment", "waits", name, payload=numbers), event("inventroy", "waits", name))
    time_out(api, name, ["timed-out"], had="payment")
    value = {"op": "set", "databaseId": name, "key": "k", "value": numbers}
    api.post("/api/commands", json=value).raise_for_status()
    for view, parameters, shown in (
        ("waiting", {"node": name}, "in 4 min"),
        ("results", {"node": name}, "inventory-service"),
        ("dead-letters", {"node": name}, "the node has no input"),
        ("values", {"prefix": name}, "9876543210123"),
        ("join", {"node": name, "execution": "waits"}, "9876543210123"),
    ):
        console.visit(view, **parameters)
        expect(console.rows.or_(console.card("Run log"))).to_contain_text(shown)
        assert (view, page.evaluate(_MISFITS)) == (view, [])
