import re
from pathlib import Path

from playwright.sync_api import expect

from tests.servers.deployment import fanin
from tests.servers.processes import free_port
from tests.servers.site import embedded_site

from .driver import Console


def test_a_server_with_no_nodes_offers_to_create_one(page, tmp_path):
    with embedded_site(tmp_path) as site:
        assert f"Open the console at {site.server.url}/" in site.server.output()
        console = Console(page, site.server.url).sign_in("a-token")
        console.press("Create a node")
        expect(console.dialog).to_contain_text("New merge node")
        page.close()


def test_the_demo_makes_traffic_in_a_store_that_it_removes(page, tmp_path):
    with embedded_site(tmp_path, "--demo", "--data", tmp_path / "mine", tokens=None) as site:
        try:
            token_file = Path(re.search(r"with the token in '?(.*?)'?\n", site.server.output())[1])
            token = token_file.read_text().strip()
            assert token not in site.server.output()

            page.goto(f"{site.server.url}/#token={token}")
            console = Console(page, site.server.url)
            assert len(console.on_canvas("shipping")["sources"]) == 2
            assert token not in page.url
            expect(page.locator(".result-list")).to_contain_text("merged")
            console.visit("dead-letters")
            expect(console.row("order-1001")).to_contain_text("unknown_branch")
            console.visit("values")
            expect(console.row("revenue")).to_contain_text(re.compile(r"\d\.\d"))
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
