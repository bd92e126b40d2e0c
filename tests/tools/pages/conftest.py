import shutil

import pytest
from playwright.sync_api import sync_playwright

QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]


@pytest.fixture(scope="module")
def browser():
    path = shutil.which("google-chrome") or shutil.which("chromium")
    assert path, "run `make browser`"
    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=path, args=QUIET) as browser:
        yield browser


@pytest.fixture
def opened(browser):
    """Opens a file offline, and waits for its script. An error, a dialog or a request fails the test."""
    contexts, faults = [], []

    def open_page(path, theme="light"):
        contexts.append(browser.new_context(offline=True, color_scheme=theme, viewport={"width": 1300, "height": 900}))
        page, address = contexts[-1].new_page(), path.resolve().as_uri()
        page.on("pageerror", faults.append)
        page.on("dialog", lambda dialog: (faults.append(dialog.message), dialog.dismiss()))
        page.on("console", lambda message: message.type == "error" and faults.append(message.text))
        page.on("request", lambda each: each.url.startswith((address, "data:", "blob:")) or faults.append(each.url))
        page.goto(address)
        page.wait_for_selector("body[data-ready]")
        return page

    yield open_page
    for context in contexts:
        context.close()
    assert not faults
