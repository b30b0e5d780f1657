"""Chromium for the tests of the chat page, and the actions on the page that they share."""

import contextlib
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.support.http import TIMEOUT_SECONDS

DESKTOP_VIEWPORT = {"width": 1280, "height": 720}
PHONE_VIEWPORT = {"width": 390, "height": 664}
SCRIPT_INJECTION = "<script>window.hacked=1</script><img src=x onerror=window.hacked=1>"

_LOOPBACK_ONLY_FLAG = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"


@contextlib.contextmanager
def launch_browser():
    """Yields a Chromium that resolves no host except 127.0.0.1, or skips the test if Chromium is not installed."""
    executable_path = shutil.which("chromium")
    if not executable_path:
        pytest.skip("requires chromium on the PATH")
    expect.set_options(timeout=TIMEOUT_SECONDS * 1000)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=executable_path, args=[_LOOPBACK_ONLY_FLAG])


@contextlib.contextmanager
def open_page(browser, server_url):
    """Yields the page in a new browser context, and asserts that it raised no error and requested no other host."""
    request_urls = []
    script_errors = []
    with browser.new_context(viewport=DESKTOP_VIEWPORT) as context:
        page = context.new_page()
        page.on("request", lambda request: request_urls.append(request.url))
        page.on("pageerror", lambda error: script_errors.append(error))
        page.goto(server_url)
        yield page
    assert not script_errors
    assert all(url.startswith(f"{server_url}/") for url in request_urls)


def get_button(page, name):
    return page.get_by_role("button", name=name)


def get_message_input(page):
    return page.get_by_role("textbox", name="Message")


def send_message(page, text):
    get_message_input(page).fill(text)
    get_button(page, "Send").click()
