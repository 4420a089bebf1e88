"""An agent run that waits for people, and their orders to it."""

from contextlib import suppress
from dataclasses import replace

import psutil
import pytest
from redis import Redis

from tests.scenarios.agent import BRANCH, asked, configured, kill_worker, posts, prepare, pushes, turns
from tests.support.calculator import FIX, FIXED, GIVE_UP, PLAN, finish
from tests.support.model_server import HANG, call, calls, text_of
from tests.support.polling import until

SOLVE = calls(PLAN, FIX, finish())


@pytest.fixture(autouse=True)
def _prepared(app):
    prepare(app)


def risky(goal):
    return call("plan", goal=goal, edits=["calc.py"], tests=["A sum."], risks=["Totals change."], risk="high")


def test_a_risky_plan_waits_without_a_worker_for_approval_of_that_very_plan(app, project):
    app.model.script(risky("Rewrite add."), risky("Change one sign."), calls(FIX, finish()))
    shop = project()
    issue = shop.ask()
    for part in "plan needs approval", "Rewrite add.", "Totals change.", "`/agent approve`":
        assert part in posts(issue)[-1]
    (run,) = shop.runs("agent")
    assert run.status == "waiting"
    with Redis.from_url(app.stack.redis_url) as redis:
        until(lambda: not redis.keys("arq:job:*") and not redis.keys("pullwright:lease:agent:*"))
    assert list((app.folder / "data/work").iterdir()) == []

    shop.say(issue, "/agent approve", by="mallory")
    assert "write access" in posts(issue)[-1]
    url, app.github.webhook_url = app.github.webhook_url, app.stack.url + "/nowhere"
    issue.comment("/agent approve", by="alice")
    late, app.github.webhook_url = app.github.deliveries[-1], url
    assert len(turns(app)) == 1

    shop.say(issue, "/agent revise Keep it small.")
    assert "Keep it small." in text_of(turns(app)[1])
    assert "Change one sign." in posts(issue)[-1]
    app.github.redeliver(late)
    app.settle()
    assert "no longer what is waiting" in posts(issue)[-1]
    assert (len(turns(app)), pushes(app)) == (2, [])

    kill_worker(app)
    shop.say(issue, "/agent approve")
    assert "Opened draft pull request #2" in posts(issue)[-1]
    assert [(each.id, each.status) for each in shop.runs("agent")] == [(run.id, "succeeded")]
    shop.say(issue, "/agent approve")
    assert "No run is under way" in posts(issue)[-1]


def test_a_plan_within_auto_approve_does_not_wait(app, project):
    app.model.script(calls(risky("Change one sign."), FIX, finish()))
    (said,) = posts(project(configured('auto_approve: ["*.py"]')).ask())
    assert "Opened draft pull request" in said


def test_a_maintainers_answer_continues_the_run_and_an_outsiders_words_make_the_diff_wait(app, project):
    app.model.script(call("ask", question="Integers or floats, @carol?"), SOLVE)
    shop = project()
    issue = shop.ask()
    assert "Integers or floats" in posts(issue)[-1]
    shop.say(issue, "/agent approve")
    assert "waiting for an answer" in posts(issue)[-1]
    shop.say(issue, "Only integers.", by="bob")
    assert "write access" in posts(issue)[-1]
    shop.say(issue, "@bob are you sure?")
    assert len(turns(app)) == 1

    app.github.advance_clock(1)  # what others wrote in an answer's own second is left out
    shop.say(issue, "As Bob says.")
    told = text_of(turns(app)[1])
    assert "As Bob says." in told and "bob wrote:\nOnly integers." in told
    assert "needs approval before it is pushed" in posts(issue)[-1]
    shop.say(issue, "/agent stop")
    assert (shop.runs("agent")[0].status, pushes(app)) == ("skipped", [])


def test_an_outsiders_task_is_pushed_only_once_its_diff_is_approved(app, project):
    app.model.script(SOLVE)
    shop = project(configured("approval: never"))
    issue = shop.ask(author="bob")
    for part in "without write access", "+    return a + b", "**Proven:**":
        assert part in posts(issue)[-1]
    shop.say(issue, "/agent approve", by="bob")
    assert pushes(app) == []

    app.github.fail("POST", "/comments$", 502, after_effect=True)
    shop.say(issue, "/agent approve")
    assert shop.show("show", f"{BRANCH}:calc.py") == FIXED.strip()
    said, approval = (
        posts(issue),
        [sent for sent in app.github.deliveries if "/agent approve" in sent_text(sent)],
    )
    app.github.redeliver(replace(approval[-1], guid="another"))
    app.settle()
    assert posts(issue) == said
    assert sum("Opened draft pull request" in each for each in said) == len(turns(app)) == 1


def sent_text(delivery):
    comment = delivery.payload.get("comment")
    return comment["body"] if comment and comment["user"]["type"] == "User" else ""


def test_at_the_step_limit_it_reports_and_a_crash_there_posts_nothing_twice(app, project):
    app.model.script(PLAN)
    shop = project(configured("max_steps: 2"))

    def last_step(_):
        app.github.fail("POST", "/comments$", 429, after_effect=True, headers={"retry-after": "3600"})
        return FIX

    app.model.respond = last_step
    issue = shop.repo.open_issue("Adding is wrong", author="alice")
    issue.label("agent")
    until(lambda: len(posts(issue)) == 2, 120)
    kill_worker(app)
    (run,) = shop.runs("agent")
    until(lambda: app.skip_pause(run) or shop.runs("agent")[0].finished, 120)
    app.settle()
    _, request = posts(issue)
    assert "limit of 2 steps" in request and "+    return a + b" in request

    app.model.script(finish())
    shop.say(issue, "/agent approve")
    assert (len(turns(app)), len(shop.repo.pulls)) == (3, 1)


def test_already_done_is_an_outcome(app, project):
    app.model.script(call("already_done", reason="calc.py adds.", tests=["test_add"]))
    shop = project(configured() | {"calc.py": FIXED})
    (said,) = posts(shop.ask())
    assert "looks done already" in said and "1 passed" in said
    assert (shop.runs("agent")[0].status, pushes(app)) == ("succeeded", [])


def test_a_revision_reaches_a_run_at_work(app, project):
    shop = project()

    def interrupt(_):
        shop.repo.issues[0].comment("/agent revise Leave add alone.")
        until(lambda: shop.runs("command")[0].finished, 120)
        app.model.script(GIVE_UP)
        return SOLVE

    app.model.respond = interrupt
    shop.ask()
    assert "Leave add alone." in text_of(turns(app)[-1])
    assert pushes(app) == []


def sleeping():
    for child in psutil.Process().children(recursive=True):
        with suppress(psutil.Error):
            if child.cmdline() == ["sleep", "31415"]:
                return child
    return None


def test_stop_the_label_and_closing_each_end_a_run_and_retry_starts_afresh(app, project):
    app.model.script(calls(PLAN, FIX, call("run_command", command="sleep 31415")), HANG, HANG, SOLVE)
    shop = project()
    issue = shop.repo.open_issue("Adding is wrong", author="alice")
    issue.label("agent")
    command = until(sleeping, 120)
    shop.say(issue, "/agent stop")
    assert "alice asked for it to stop" in posts(issue)[0] and "+    return a + b" in posts(issue)[0]
    assert not command.is_running() or command.status() == psutil.STATUS_ZOMBIE

    issue.comment("/agent retry")
    asked(app, 2)
    assert "Make add add." not in text_of(turns(app)[1])
    issue.unlabel("agent")
    app.settle()
    assert "The label was removed." in posts(issue)[-1]
    shop.say(issue, "/agent retry")
    assert "only on an open issue with the `agent` label" in posts(issue)[-1]

    issue.label("agent")
    asked(app, 3)
    issue.close()
    app.settle()
    assert "The issue was closed." in posts(issue)[-1]
    assert pushes(app) == []

    issue.reopen()
    shop.say(issue, "/agent retry")
    assert "Opened draft pull request" in posts(issue)[-1]


def test_a_waiting_run_ends_with_its_label_and_cannot_be_approved_after(app, project):
    app.model.script(risky("Rewrite add."))
    shop = project()
    issue = shop.ask()
    issue.unlabel("agent")
    app.settle()
    assert "The label was removed." in posts(issue)[-1]
    shop.say(issue, "/agent approve")
    assert "No run is under way" in posts(issue)[-1]
