"""What a user does in the console, and sees; and what the tests prepare through the API."""

from urllib.parse import urlencode

import pytest
from playwright.sync_api import expect

from tests.servers.processes import until

NODES = "/api/merge-nodes"
EXACT = '{"9":12345678901234567890123,"1":19.90,"e":"\\u00e9"}'

# For what happens in the browser alone, one back end is enough.
embedded_only = pytest.mark.parametrize("site", ["embedded"], indirect=True)
kafka_only = pytest.mark.parametrize("site", ["kafka"], indirect=True)


def create(api, *nodes):
    api.put(NODES, json=nodes).raise_for_status()


def send(api, *events):
    api.post("/api/events", json=events).raise_for_status()


def join_of(api, node_id, execution, state="waiting"):
    """Waits until it is in that state."""

    def found():
        join = api.get(f"{NODES}/{node_id}/executions/{execution}").json()
        return join.get("state") == state and join

    return until(found, f"{execution} to be {state}")


class Console:
    def __init__(self, page, url):
        self.page, self.url = page, url
        self.dialog = page.get_by_role("dialog")
        self.alert = self.dialog.get_by_role("alert")
        self.verdict = page.locator(".verdict")
        self.health = page.locator(".health")
        self.rows = page.locator("tbody tr")

    def sign_in(self, token):
        self.page.goto(f"{self.url}/#/values")
        self.page.get_by_label("Token").fill(token)
        self.page.keyboard.press("Enter")
        expect(self.health).to_have_text("Live")
        return self

    def visit(self, view="", **parameters):
        self.page.goto(f"{self.url}/#/{view}?{urlencode(parameters)}")

    def search(self, execution):
        self.page.get_by_label("Find an execution id").fill(execution)
        self.page.keyboard.press("Enter")

    def button(self, label):
        return self.page.get_by_role("button", name=label, exact=True)

    def press(self, label):
        self.button(label).click()

    def new_node(self, name, *branches):
        self.visit()
        self.page.get_by_role("button", name="New node").or_(self.button("Create a node")).click()
        self.fill({"Name": name})
        for place, branch in enumerate(branches):
            self.field("Branch name").nth(place).fill(branch)

    def edit(self, node_id):
        self.visit(node=node_id)
        expect(self.page.locator(".chosen .id")).to_have_text(node_id)
        self.press("Edit")

    def field(self, label):
        return self.dialog.get_by_label(label, exact=True)

    def fill(self, values):
        """Of several fields with one label, the last."""
        for label, value in values.items():
            self.field(label).last.fill(value)

    def unfold(self, title):
        self.dialog.get_by_text(title, exact=True).last.click()

    def submit(self, label):
        self.press(label)
        expect(self.page.locator("dialog")).to_have_count(0)

    def card(self, title):
        return self.page.get_by_role("region", name=title, exact=True)

    def row(self, text):
        return self.rows.filter(has_text=text)

    def logged(self, title):
        return self.card("Run log").get_by_role("listitem").filter(has_text=title)

    def on_canvas(self, node_id):
        return self.page.locator(f'.node[data-node="{node_id}"]')

    def drag(self, node_id, to):
        """Until the middle of its card is at that point of the page."""
        self.on_canvas(node_id).locator(".hub").hover()
        self.page.mouse.down()
        self.page.mouse.move(*to, steps=4)
        with self.page.expect_response("**/position"):
            self.page.mouse.up()
