"""What the browser tests share. Importing this module's fixtures makes them a test module's own."""

import os
import re
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

BROWSERS = ("chromium", "chromium-browser", "google-chrome")
FLAGS = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-gpu",
    "--disable-quic",
    "--disable-sync",
]
DROP = """([name, text]) => {
  const dataTransfer = new DataTransfer();
  dataTransfer.items.add(new File([text], name));
  const drop = new DragEvent("drop", { dataTransfer, bubbles: true, cancelable: true });
  document.querySelector(".drop").dispatchEvent(drop);
}"""
COLOURED_PIXELS = """canvas => {
  const { data } = canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height);
  return data.filter((red, i) => i % 4 === 0 && Math.abs(red - data[i + 2]) > 80).length;
}"""


@pytest.fixture(scope="module")
def browser():
    path = next(filter(None, map(shutil.which, BROWSERS)), None)
    if path is None:
        stop = pytest.fail if os.environ.get("SMC_REQUIRE_BROWSER") == "1" else pytest.skip
        stop(f"The browser tests need one of these on PATH: {', '.join(BROWSERS)}.")
    expect.set_options(timeout=60_000)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=FLAGS)


@pytest.fixture
def page(browser):
    """It fails the test on a script error, a breach of the security policy or a foreign request."""
    faults = []
    with browser.new_context() as context:
        page = context.new_page()
        page.on("pageerror", lambda error: faults.append(error.stack))
        page.on("console", lambda note: "Security Policy" in note.text and faults.append(note.text))
        page.route(re.compile(r"^http(?!://127\.0\.0\.1:)"), lambda route: faults.append(route))
        yield page
    assert faults == []


@pytest.fixture
def playground(page, server):
    page.goto(server.url)
    expect(heading(page, "Filter and forecast: eur-sek")).to_be_visible()
    return page


def heading(page, name):
    return page.get_by_role("heading", name=name, exact=True)


def press(page, name):
    page.get_by_role("button", name=name, exact=True).first.press("Enter")


def tile(page, name):
    return page.locator(".tiles div:visible", has_text=name).locator(".value")


def assert_drawn(page, title):
    canvas = page.get_by_role("img", name=f"Chart: {title}").locator("canvas")
    assert canvas.evaluate(COLOURED_PIXELS) > 300


def upload(page, name, text):
    page.set_input_files("#file", {"name": name, "mimeType": "", "buffer": text.encode()})
