"""Drives a real Chromium from PATH with Playwright."""

from contextlib import contextmanager

from playwright.sync_api import sync_playwright

from tests.support.needs import need_program

DESKTOP, PHONE = {"width": 1280, "height": 800}, {"width": 375, "height": 740}
_OFFLINE = ["--disable-quic", "--disable-background-networking", "--no-proxy-server"]


@contextmanager
def chromium():
    """Launch the browser.

    Playwright's event loop occupies this thread while the block is open, so `asyncio.run` needs another
    thread. Open it inside one test, or in a module with no async test.
    """
    program = need_program("chromium")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program, args=_OFFLINE)
        try:
            yield browser
        finally:
            browser.close()


@contextmanager
def tab(browser, url, **options):
    """Open a page with its own cookies. Fail on a script error or a Content Security Policy violation."""
    errors = []
    context = browser.new_context(base_url=url, **{"viewport": DESKTOP, **options})
    try:
        page = context.new_page()
        page.set_default_timeout(60_000)
        page.on("pageerror", lambda error: errors.append(str(error)))
        page.on("console", lambda said: "Content Security Policy" in said.text and errors.append(said.text))
        yield page
    finally:
        context.close()
    assert not errors


def sign_in(page, token):
    page.goto("/login")
    page.get_by_label("Admin token").fill(token)
    page.get_by_role("button", name="Sign in").click()
    page.get_by_role("button", name="Sign out").wait_for()


def fits(page):
    """Return whether the page needs no horizontal scrolling."""
    return page.evaluate("() => document.documentElement.scrollWidth <= innerWidth")
