"""The operator's Retry on an old run leaves newer work alone."""

import re
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest
from redis import Redis

from tests.scenarios.agent import prepare
from tests.support.calculator import FIX, GIVE_UP, PLAN, finish
from tests.support.model_server import call, calls
from worker.queue import control
from worker.store.keys import run_key


@pytest.fixture
def dashboard(app):
    token = (app.folder / "data" / "admin-token").read_text().strip()
    with httpx.Client(base_url=app.stack.url, trust_env=False, timeout=60) as http:
        http.post("/login", data={"token": token})
        yield http


def submit(dashboard, page):
    """Return a function that posts the page's retry form."""
    action, csrf = re.search(
        r'action="(/runs/\w+/retry[^"]*)".*?name="csrf" value="(\w+)"', page, re.S
    ).groups()
    return lambda _=None: dashboard.post(action, data={"csrf": csrf})


def failed_then_waiting(app, shop):
    prepare(app)
    app.model.script(GIVE_UP, call("ask", question="Plus?"))
    issue = shop.ask()
    shop.say(issue, "/agent retry")
    old, newer = shop.runs("agent")
    assert (old.status, newer.status) == ("failed", "waiting")
    return issue, old, newer


def test_retry_spares_a_waiting_run_asks_before_a_second_pull_and_happens_once(app, project, dashboard):
    shop = project()
    issue, old, newer = failed_then_waiting(app, shop)
    click = submit(dashboard, dashboard.get(f"/runs/{old.id}").text)
    refused = app.api("POST", f"/api/runs/{old.id}/retry?force=true")
    assert (refused.status_code, refused.json()["run_id"]) == (409, newer.id)
    page = click()
    assert (page.status_code, f'href="/runs/{newer.id}"' in page.text) == (409, True)
    assert "Retry anyway" not in page.text

    app.model.script(calls(PLAN, FIX, finish()))
    shop.say(issue, "Yes.")
    for run in old, newer:
        refused = app.api("POST", f"/api/runs/{run.id}/retry").json()
        assert (refused["run_id"], "pull request #2" in refused["reason"]) == (newer.id, True)
    confirm = submit(dashboard, click().text)
    assert len(shop.runs("agent")) == 2

    app.model.script(GIVE_UP)
    with ThreadPoolExecutor() as threads:
        answers = list(threads.map(confirm, range(4)))
    app.settle()
    _, _, successor = shop.runs("agent")
    assert successor.reason == "The agent gave up: That is all."
    assert {each.headers["Location"] for each in [*answers, click()]} == {f"/runs/{successor.id}"}
    page = dashboard.get(f"/runs/{old.id}").text
    assert (f'href="/runs/{successor.id}"' in page, "/retry" in page) == (True, False)
    assert app.api("GET", f"/api/runs/{old.id}").json()["retried_as"] == successor.id
    assert app.api("POST", f"/api/runs/{old.id}/retry").headers["Location"] == f"/api/runs/{successor.id}"

    shop.repo.pulls[0].close()
    app.settle()
    app.model.script(GIVE_UP)
    assert app.api("POST", f"/api/runs/{successor.id}/retry").status_code == 202


def test_a_queued_retry_gives_way_to_a_run_that_began_meanwhile(app, project, monkeypatch):
    shop = project()
    _, old, newer = failed_then_waiting(app, shop)

    async def not_yet_seen(*_):
        return None

    with Redis.from_url(app.stack.redis_url) as redis:  # a link that a crash left without its run
        redis.set(f"{run_key(old.id)}:retried", "0" * 32)
    monkeypatch.setattr(control, "find_active_agent_run", not_yet_seen)
    app.stored(lambda store: control.retry_run(store.redis, old))
    app.settle()
    _, waiting, retried = shop.runs("agent")
    assert (waiting.status, retried.status, newer.id in retried.reason) == ("waiting", "skipped", True)
