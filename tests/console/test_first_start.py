import re
from pathlib import Path

from playwright.sync_api import expect

from tests.servers.deployment import fanin
from tests.servers.processes import free_port
from tests.servers.site import embedded_site

from .driver import Console


def test_the_demo_has_a_past_and_waits_for_a_person_in_a_store_that_it_removes(page, tmp_path):
    with embedded_site(tmp_path, "--demo", "--data", tmp_path / "mine", tokens=None) as site:
        try:
            assert f"Open the console at {site.server.url}/" in site.server.output()
            token_file = Path(re.search(r"with the token in '?(.*?)'?\n", site.server.output())[1])
            token = token_file.read_text().strip()
            assert token not in site.server.output()

            page.goto(f"{site.server.url}/#token={token}")
            console = Console(page, site.server.url)
            expect(console.on_canvas("checkout")).to_contain_text(re.compile(r"\d\d timed out"))
            console.visit("values")
            expect(console.row("revenue")).to_contain_text(re.compile(r"\d\.\d"))

            console.search("order-1001")
            console.row("Waiting for inventory").get_by_role("link").click()
            expect(console.verdict).to_contain_text("It times out in 23 h")
            console.press("Send…")
            console.submit("Send")
            expect(console.card("Bundles")).to_contain_text(re.compile(r'"sku":"[A-Z]'))
            console.search("order-1001")
            expect(console.row("Ready to ship")).to_contain_text("Merged with")
            page.close()
        finally:
            status = site.server.stop()
    assert status == 0
    assert not token_file.parent.exists()
    assert [path.name for path in tmp_path.iterdir()] == ["serve.log"]


def test_the_demo_refuses_to_run_on_kafka(tmp_path):
    done = fanin("serve", "--demo", env={"FANIN_KAFKA": f"127.0.0.1:{free_port()}"}, cwd=tmp_path)
    assert done.returncode == 2
    assert "unset FANIN_KAFKA" in done.stderr
