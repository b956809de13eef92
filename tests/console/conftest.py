import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.servers.site import embedded_site

from .driver import Console

WAIT_MS = 20_000
# Emulating a GPU is slower than painting without one.
FLAGS = ["--disable-gpu", "--disable-software-rasterizer"]


def find_chromium(playwright):
    for program in ("chromium", "chromium-browser", "google-chrome"):
        if found := shutil.which(program):
            return found
    own = Path(playwright.chromium.executable_path)
    if not own.exists():
        install = [sys.executable, "-m", "playwright", "install", "chromium"]
        done = subprocess.run(install, capture_output=True, text=True)
        if done.returncode:
            pytest.fail(
                "The console's tests need Chromium. None is on PATH, and `playwright install "
                f"chromium` failed:\n{(done.stdout + done.stderr)[-2000:]}",
                pytrace=False,
            )
    return own


# Not for the whole run: Playwright keeps an event loop running, which async tests cannot share.
@pytest.fixture(scope="package")
def context():
    expect.set_options(timeout=WAIT_MS)
    with (
        sync_playwright() as playwright,
        playwright.chromium.launch(
            executable_path=find_chromium(playwright), args=FLAGS
        ) as browser,
    ):
        # One context will do, since the console keeps nothing beyond a tab.
        context = browser.new_context(viewport={"width": 1280, "height": 900})
        context.set_default_timeout(WAIT_MS)
        context.add_init_script(
            "addEventListener('securitypolicyviolation', (e) => console.error(e.violatedDirective))"
        )
        yield context


@pytest.fixture
def page(context):
    """Fails the test on any script error, logged error or warning, or breach of the policy."""
    faults = []

    def on_message(message):
        # Chromium logs each request that fails too, such as the 404 for a join that has not opened.
        url = message.location["url"]
        refusal = "Failed to load" in message.text and "/api/" in url and "500" not in message.text
        if message.type in ("error", "warning") and not refusal:
            faults.append(message.text)

    with context.new_page() as page:
        page.on("console", on_message)
        page.on("pageerror", lambda error: faults.append(error.stack))
        yield page
    assert faults == []


@pytest.fixture
def console(page, site):
    return Console(page, site.server.url).sign_in("a-token")


@pytest.fixture
def own_site(tmp_path):
    """For a test that needs to know all the nodes, or stops the server."""
    with embedded_site(tmp_path) as site:
        yield site
