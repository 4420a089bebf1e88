"""The pages in a real Chromium."""

import pytest

from tests.support.browser import PHONE, chromium, fits, sign_in, tab
from tests.support.calculator import finding
from worker.store.repos import NoteStore, RepoNote
from worker.store.run_context import RunContext, save_details

pytestmark = pytest.mark.heavy

MARKUP = "<img src=x onerror=alert(1)>`<script>x</script>`" + "w" * 150


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


def test_a_run_is_followed_live_by_keyboard_through_an_outage(site, browser):
    run_id = site.add_run(status="running")
    site.step(run_id, "first", "line\nmore")
    with tab(browser, site.url) as page:
        page.goto(f"/runs/{run_id}")
        page.get_by_label("Admin token").fill(site.token)
        page.keyboard.press("Enter")
        page.locator("#steps summary").press("Enter")
        page.get_by_role("button", name="Cancel run").focus()

        site.step(run_id, "second")
        site.do(lambda redis: save_details(RunContext(redis, run_id), title="Named"))
        page.get_by_role("heading", name="Named").wait_for()
        assert page.locator(":focus").inner_text() == "Cancel run"

        site.server.kill()
        try:
            page.locator("#stale").wait_for()
        finally:
            site.server.start()
        site.step(run_id, "third")
        site.change(run_id, status="succeeded")
        page.get_by_role("button", name="Retry").wait_for()
        assert page.locator("#steps .badge").all_inner_texts() == ["first", "second", "third"]
        assert page.locator("#steps pre").is_visible()
        assert page.locator("#stale").is_hidden()
        assert page.locator("#spoken").text_content() == "Succeeded"


def test_untrusted_text_is_escaped_and_fits_a_phone(site, browser):
    run_id = site.add_run(f"{'o' * 39}/{'n' * 100}", status="skipped", reason=MARKUP)
    one = finding(MARKUP, 1, title=MARKUP, body=MARKUP, suggestion=MARKUP, rule=None, evidence=None)
    review = {"status": "partial", "what_changed": MARKUP, "findings": [one], "skipped": []}
    review |= {"dropped": [{"finding": one, "reason": MARKUP}], "not_reproduced": []}
    plan = {"goal": MARKUP, "edits": [{"path": MARKUP, "change": MARKUP}]}
    plan |= {"tests": [MARKUP], "removed_tests": [], "risks": []}
    diff = f"diff --git a/{MARKUP} b/{MARKUP}\n@@ -0,0 +1 @@\n+{MARKUP}\n"
    site.do(
        lambda redis: save_details(
            RunContext(redis, run_id), title=MARKUP, review=review, plan=plan, diff=diff
        )
    )
    site.step(run_id, "publish", f"javascript:alert(1)//{MARKUP}\n{MARKUP}")
    about = dict.fromkeys(("repo", "text", "path", "author"), MARKUP)
    site.do(
        lambda redis: NoteStore(redis).add(RepoNote(id="1-1", repo_id=1, url="javascript:alert(1)", **about))
    )

    with tab(browser, site.url, viewport=PHONE) as page:
        requests = []
        page.on("request", lambda request: requests.append(request.url))
        sign_in(page, site.token)
        assert fits(page)
        for path in f"/runs/{run_id}", "/runs", "/ignored", "/notes":
            page.goto(path)
            assert "<img src=x" in page.inner_text("main")
            assert page.locator("main :is(img, script, [href^=javascript])").count() == 0
            assert fits(page), path
        assert all(url.startswith(site.url) for url in requests)
        page.on("dialog", lambda dialog: dialog.accept())
        page.get_by_role("button", name="Remove").click()
        page.get_by_text("No notes yet").wait_for()
