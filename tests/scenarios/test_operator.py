"""The operator starts, watches, cancels and retries real runs."""

import pytest
from pydantic import SecretStr

from app.demo import simulator_settings
from app.serve.stack import running_stack
from pullwright.settings import Settings
from tests.scenarios.helpers import bot_comments, prepare_for_agent
from tests.support.calculator import FILES, FIX, GIVE_UP, PLAN, fake_token, finding, finish, reviewed
from tests.support.model_server import HANG, call, say
from tests.support.openapi import validate
from tests.support.polling import until
from worker.queue.health import live_workers
from worker.store.stats import load_daily_totals, load_outcome_totals
from worker.webhooks.routing import NOT_SERVED


def start(operator, repo, number):
    url = f"{repo.world.url}/{repo.full_name.upper()}/issues/{number}"
    return operator.post("/api/issues", json={"issue_url": url})


def act(app, operator, run_id, action):
    """Cancel or retry a run, wait for the App, and return the run that the response points to."""
    answer = operator.post(f"/api/runs/{run_id}/{action}")
    assert answer.status_code == 202, answer.text
    path = answer.headers["Location"]
    until(lambda: operator.get(path).json()["status"] not in ("queued", "running"), 150)
    app.wait_until_idle()
    return operator.get(path).json()


def test_an_issue_from_the_api_is_cancelled_retried_solved_and_merged(app, project, operator):
    prepare_for_agent(app)
    shop, secret = project(FILES), fake_token()
    issue = shop.repo.open_issue("Adding is wrong", f"My key is {secret}", "alice")
    app.model.script(call("ask", question="Plus?"))
    answer = start(operator, shop.repo, 1)
    run_id = answer.json()["run_id"]
    assert (answer.status_code, answer.json()["status"]) == (202, "queued")
    assert start(operator, shop.repo, 1).status_code == 409
    app.wait_until_idle()
    busy = start(operator, shop.repo, 1)
    assert (busy.status_code, busy.json()["run_id"], issue.labels) == (409, run_id, ["agent"])
    assert "waiting" in busy.json()["reason"]

    assert act(app, operator, run_id, "cancel")["status"] == "cancelled"
    assert "The operator cancelled it." in "".join(bot_comments(issue))

    note = call("create_file", path="notes.txt", content=f"key {secret}\n")
    app.model.script(PLAN, note, call("undo"), FIX, finish())
    run = act(app, operator, run_id, "retry")
    assert (run["status"], run["retry_of"], run["title"]) == ("succeeded", run_id, "Adding is wrong")
    assert (run["plan"]["goal"], run["verification"]["proof"]["verdict"]) == ("Make add add.", "proven")
    assert run["usage"]["calls"] >= 5
    page = operator.get(f"/runs/{run['id']}").text
    for shown in "Make add add.", "+    return a + b", "test_add", "old: a - b", "content:\nkey ":
        assert shown in page
    assert secret not in page + app.redis_dump()

    app.model.script(GIVE_UP, GIVE_UP)
    shop.comment(shop.repo.pulls[0], "/agent fix Add a docstring.")
    again = act(app, operator, shop.runs("agent")[-1].id, "retry")
    assert (again["number"], again["status"], app.model.unused) == (2, "failed", 0)

    shop.repo.pulls[0].merge(by="alice")
    app.wait_until_idle()
    assert +app.with_store(lambda store: load_outcome_totals(store.redis, [shop.repo.id])) == {
        "pulls merged": 1
    }
    validate(app.github.requests)


def test_a_retry_gives_a_labeller_no_access_that_they_lacked(app, project, operator):
    app.model.respond = lambda _: GIVE_UP
    shop = project()
    shop.label_issue(by="mallory")
    run = act(app, operator, shop.runs("agent")[0].id, "retry")
    assert (run["status"], run["reason"]) == ("skipped", "mallory does not have write access.")


def test_the_api_says_why_it_will_not_start_an_issue(app, project, operator):
    shop = project()
    shop.repo.open_issue("Done", "", "alice").close()
    shop.open_pull({"a.txt": "a\n"}, draft=True)
    bare = app.github.create_repo("acme/bare", shop.clone, installed=False)
    asks = [(shop.repo, 1), (shop.repo, 2), (shop.repo, 3), (bare, 1)]
    assert [start(operator, *ask).status_code for ask in asks] == [422, 404, 404, 422]
    assert shop.runs("agent") == []


@pytest.mark.slow
def test_the_api_enforces_the_operators_limits(app, project, operator):
    shop = project()
    shop.repo.open_issue("Open", "", "alice")
    other = app.github.create_repo("acme/not-listed", shop.clone)
    limited = Settings(daily_tokens=1, repositories=[shop.repo.full_name])
    settings = simulator_settings(app.github, limited, app.folder / "data")
    with running_stack(
        settings.model_copy(update={"redis_url": SecretStr(app.stack.redis_url)}), workers=False
    ) as second:
        operator.base_url = second.url
        spent, unserved = start(operator, shop.repo, 1), start(operator, other, 1)
    assert (spent.status_code, int(spent.headers["Retry-After"]) > 0) == (429, True)
    assert (unserved.status_code, unserved.json()["reason"]) == (422, NOT_SERVED)


def test_a_review_is_cancelled_retried_and_its_findings_are_counted(app, project, operator):
    app.model.script(HANG)
    shop = project()
    pull = shop.open_pull(
        {"a.py": "first = 1\nsecond = 2\n", "run.py": "def run(text):\n    return eval(text)\n"}
    )
    until(lambda: app.model.requests)
    (run,) = shop.runs("review")
    assert act(app, operator, run.id, "cancel")["status"] == "cancelled"
    assert (shop.check.conclusion, pull.reviews) == ("cancelled", [])

    app.model.script(reviewed(finding("a.py", 1), finding("a.py", 2, title="A guess")))
    ruling = {"id": 2, "reason": "It cannot happen.", "refuted": True, "quote": "second = 2"}
    app.model.handlers["refutation"] = lambda _: say(
        {"rulings": [ruling | {"id": 1, "refuted": False}, ruling]}
    )
    again = act(app, operator, run.id, "retry")
    assert (again["status"], again["title"], len(pull.threads)) == ("succeeded", pull.title, 2)
    assert [each["finding"]["title"] for each in again["review"]["dropped"]] == ["A guess"]
    assert "A guess" in operator.get(f"/runs/{again['id']}").text.partition("Dropped findings")[2]

    app.model.script(HANG)
    pull.comment("/agent ask Why?", by="alice")
    until(lambda: not app.model.unused)
    assert act(app, operator, shop.runs("command")[-1].id, "cancel")["status"] == "cancelled"

    next(thread for thread in pull.threads if thread.first.path == "a.py").resolve(by="alice")
    app.wait_until_idle()
    app.model.script(reviewed())
    shop.push(pull, {"run.py": "def run(text):\n    return int(text)\n"})
    counted = +app.with_store(lambda store: load_outcome_totals(store.redis, [shop.repo.id]))
    assert counted == {"findings fixed": 1, "findings dismissed": 1}
    _, totals = app.with_store(lambda store: load_daily_totals(store.redis, 2, [shop.repo.id]))
    assert (totals.runs["cancelled"], totals.tokens > 0, totals.review_times.total() > 0) == (2, True, True)

    def worker_lanes():
        return [one.lanes for one in app.with_store(lambda store: live_workers(store.redis))]

    # A worker that an earlier test killed is listed until its heartbeat expires.
    until(lambda: worker_lanes() == [["review", "agent", "command"]], 30)
