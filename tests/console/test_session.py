"""Tokens, roles, and whether the page is live."""

import signal
from urllib.parse import quote

from playwright.sync_api import expect

from tests.servers.site import TOKENS, embedded_site
from tests.support import event, node

from .driver import Console, create, embedded_only, send


@embedded_only
def test_the_page_needs_no_token_and_says_what_is_wrong_with_one(page, site):
    policy = page.goto(site.server.url).headers["content-security-policy"]
    assert "default-src 'none'" in policy and "unsafe" not in policy
    for token, message in (
        ("wrong", "This server does not know that token."),
        ("\N{LEFT DOUBLE QUOTATION MARK}a-token\N{RIGHT DOUBLE QUOTATION MARK}", "curly quotes"),
        ("a-token\N{ZERO WIDTH SPACE}", "U+200B"),
    ):
        page.get_by_label("Token").fill(token)
        page.keyboard.press("Enter")
        expect(page.get_by_role("alert")).to_contain_text(message)

    for token, message in (("wrong", "does not know the link's token"), ("", "token is empty")):
        page.goto(f"{site.server.url}/#token={token}")
        expect(page.get_by_role("alert")).to_contain_text(message)
    page.goto(f"{site.server.url}/#token={quote(' a-token')}")
    console = Console(page, site.server.url)
    expect(console.health).to_have_text("Live")
    assert "a-token" not in page.url
    console.press("Sign out")
    expect(page.get_by_label("Token")).to_be_visible()


@embedded_only
def test_a_role_is_offered_only_what_it_may_do(page, site, api, name):
    create(api, node(name))
    send(api, event("A", name, name), event("Z", name, name))
    console, looking = Console(page, site.server.url), {"+", "\N{MINUS SIGN}", "Fit", ""}
    writing = {"Send test event", "Cancel many…", "Send event", "Send…", "Cancel", "Edit and send…"}
    for token, offered in (("r-token", set()), ("w-token", writing)):
        console.sign_in(token)
        found = set()
        for view, loaded in (("", ".chosen"), ("waiting", ".chips ~ * td"), ("join", ".rows")):
            console.visit(view, node=name, execution=name)
            expect(page.locator(loaded).first).to_be_visible()
            if view == "join":
                expect(console.verdict).to_be_visible()
            found |= set(page.locator("main button:not(.hub, [aria-expanded])").all_inner_texts())
        assert found - looking == offered
        console.press("Sign out")
        expect(page.get_by_label("Token")).to_be_visible()


def test_a_server_that_hangs_or_has_another_store_is_not_live(page, own_site, tmp_path):
    server = own_site.server
    with own_site.http() as api:
        create(api, node("old"))
    console = Console(page, server.url).sign_in("a-token")
    console.visit()
    server.signal(signal.SIGSTOP)
    expect(page.get_by_role("alert")).to_contain_text("The server does not answer. What you see")
    expect(console.health).to_have_text("Not live")
    server.signal(signal.SIGCONT)
    expect(console.health).to_have_text("Live")

    console.edit("old")
    console.fill({"Name": "Still here"})
    server.kill()
    (tmp_path / "empty").mkdir()
    with embedded_site(tmp_path / "empty", port=server.port, tokens="new:admin"):
        page.get_by_label("Token").fill("new")
        page.keyboard.press("Enter")
        expect(page.locator(".outage")).to_contain_text("another store")
        expect(console.health).to_have_text("Not live")
        expect(console.field("Name")).to_have_value("Still here")
        console.press("Close")
        console.press("Discard")
        console.press("Show the new store")
        expect(console.button("Create a node")).to_be_visible()


def test_a_redis_that_is_down_shows_as_such_and_so_does_an_event_that_no_worker_reads(
    page, deployment, own_redis
):
    deployment.apply(node())
    console = Console(page, deployment.serve(FANIN_TOKENS=TOKENS).url).sign_in("a-token")
    own_redis.kill()
    expect(page.locator(".outage")).to_contain_text("Redis")
    expect(console.health).to_have_text("Not live")

    own_redis.start()
    worker = deployment.worker().wait_until_ready()
    console.visit(node="n")
    expect(console.health).to_have_text("Live")
    console.press("Send test event")
    with worker.paused():
        console.press("Send")
        expect(console.dialog).to_contain_text("no worker has read it yet")
    expect(console.verdict).to_contain_text("Waiting for B")
