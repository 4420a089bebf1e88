"""The operator's Retry on an old run does not disturb newer runs."""

import re
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

from tests.scenarios.helpers import prepare_for_agent
from tests.support.calculator import FIX, GIVE_UP, PLAN, finish
from tests.support.model_server import call, calls
from worker.queue import control
from worker.store.keys import run_key


@pytest.fixture
def dashboard(app):
    with httpx.Client(base_url=app.stack.url, trust_env=False, timeout=60) as http:
        http.post("/login", data={"token": app.admin_token})
        yield http


def submit(dashboard, page):
    """Return a function that posts the page's retry form."""
    action, csrf = re.search(
        r'action="(/runs/\w+/retry[^"]*)".*?name="csrf" value="(\w+)"', page, re.S
    ).groups()
    return lambda _=None: dashboard.post(action, data={"csrf": csrf})


def failed_then_waiting(app, shop):
    prepare_for_agent(app)
    app.model.script(GIVE_UP, call("ask", question="Plus?"))
    issue = shop.label_issue()
    shop.comment(issue, "/agent retry")
    old, newer = shop.runs("agent")
    assert (old.status, newer.status) == ("failed", "waiting")
    return issue, old, newer


def test_retry_yields_to_a_waiting_run_confirms_a_second_pull_request_and_is_idempotent(
    app, project, dashboard
):
    shop = project()
    issue, old, newer = failed_then_waiting(app, shop)
    click = submit(dashboard, dashboard.get(f"/runs/{old.id}").text)
    refused = app.api("POST", f"/api/runs/{old.id}/retry?force=true")
    assert (refused.status_code, refused.json()["run_id"]) == (409, newer.id)
    page = click()
    assert (page.status_code, f'href="/runs/{newer.id}"' in page.text) == (409, True)
    assert "Retry anyway" not in page.text

    app.model.script(calls(PLAN, FIX, finish()))
    shop.comment(issue, "Yes.")
    for run in old, newer:
        refused = app.api("POST", f"/api/runs/{run.id}/retry").json()
        assert (refused["run_id"], "pull request #2" in refused["reason"]) == (newer.id, True)
    confirm = submit(dashboard, click().text)
    assert len(shop.runs("agent")) == 2

    app.model.script(GIVE_UP)
    with ThreadPoolExecutor() as threads:
        answers = list(threads.map(confirm, range(4)))
    app.wait_until_idle()
    _, _, successor = shop.runs("agent")
    assert successor.reason == "The agent gave up: That is all."
    assert {each.headers["Location"] for each in [*answers, click()]} == {f"/runs/{successor.id}"}
    page = dashboard.get(f"/runs/{old.id}").text
    assert (f'href="/runs/{successor.id}"' in page, "/retry" in page) == (True, False)
    assert app.api("GET", f"/api/runs/{old.id}").json()["retried_as"] == successor.id
    assert app.api("POST", f"/api/runs/{old.id}/retry").headers["Location"] == f"/api/runs/{successor.id}"

    shop.repo.pulls[0].close()
    app.wait_until_idle()
    app.model.script(GIVE_UP)
    assert app.api("POST", f"/api/runs/{successor.id}/retry").status_code == 202


def test_a_queued_retry_is_skipped_if_another_run_began_meanwhile(app, project, monkeypatch):
    shop = project()
    _, old, newer = failed_then_waiting(app, shop)

    async def not_yet_seen(*_):
        return None

    # a link that a crash left without its run
    app.redis.set(f"{run_key(old.id)}:retried", "0" * 32)
    monkeypatch.setattr(control, "find_active_agent_run", not_yet_seen)
    app.with_store(lambda store: control.retry_run(store.redis, old))
    app.wait_until_idle()
    _, waiting, retried = shop.runs("agent")
    assert (waiting.status, retried.status, newer.id in retried.reason) == ("waiting", "skipped", True)
