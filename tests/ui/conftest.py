"""A headless Chromium. Any test fails on a console error, or on a request that leaves its servers."""

import os
import shutil
from urllib.parse import urlsplit

import pytest
from playwright.sync_api import expect, sync_playwright

QUIET = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--disable-quic",
    "--no-first-run",
]
PATIENCE_MS = 60_000


@pytest.fixture(scope="session")
def browser():
    name = os.environ.get("CHROMIUM", "chromium")
    if not (path := shutil.which(name)):
        pytest.fail(
            f"the UI tests need Chromium, but found no {name!r}; install it, or set CHROMIUM to its path",
            pytrace=False,
        )
    expect.set_options(timeout=PATIENCE_MS)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=QUIET)


@pytest.fixture
def visit(browser, launch):
    """Opens a server's page. Needing `launch` closes the pages before the servers stop."""
    opened = []

    def open_page(server, path="/ui", *, others=(), failing_loads=False, **options):
        context = browser.new_context(base_url=server.url, **options)
        context.set_default_timeout(PATIENCE_MS)
        page, faults = context.new_page(), []
        opened.append((context, faults))
        hosts = {urlsplit(each.url).netloc for each in (server, *others)}

        def on_console(message):
            if not (failing_loads and message.text.startswith("Failed to load resource")):
                faults.append(message.text)

        page.on("console", on_console)
        page.on("pageerror", faults.append)
        page.on("request", lambda sent: urlsplit(sent.url).netloc in hosts or faults.append(sent.url))
        page.goto(path)
        return page

    yield open_page
    for context, _ in opened:
        context.close()
    assert [fault for _, faults in opened for fault in faults] == []
