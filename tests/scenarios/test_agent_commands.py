"""An agent run waits for approval or an answer, and obeys approve, revise, stop and retry."""

from contextlib import suppress
from dataclasses import replace

import psutil
import pytest

from tests.scenarios.helpers import (
    BRANCH,
    agent_requests,
    bot_comments,
    git_pushes,
    kill_worker,
    prepare_for_agent,
    wait_for_agent_requests,
    with_agent_config,
)
from tests.support.calculator import FILES, FIX, FIXED, GIVE_UP, PLAN, finish
from tests.support.model_server import HANG, call, calls, text_of
from tests.support.polling import until

SOLVE = calls(PLAN, FIX, finish())


@pytest.fixture(autouse=True)
def _prepare(app):
    prepare_for_agent(app)


def risky(goal):
    return call("plan", goal=goal, edits=["calc.py"], tests=["A sum."], risks=["Totals change."], risk="high")


@pytest.mark.slow
def test_a_risky_plan_waits_without_a_worker_and_a_stale_approval_is_refused(app, project):
    app.model.script(risky("Rewrite add."), risky("Change one sign."), calls(FIX, finish()))
    shop = project()
    issue = shop.label_issue()
    for part in "plan needs approval", "Rewrite add.", "Totals change.", "`/agent approve`":
        assert part in bot_comments(issue)[-1]
    (run,) = shop.runs("agent")
    assert run.status == "waiting"
    until(lambda: not app.redis.keys("arq:job:*") and not app.redis.keys("pullwright:lease:agent:*"))
    assert list((app.folder / "data/work").iterdir()) == []

    shop.comment(issue, "/agent approve", by="mallory")
    assert "write access" in bot_comments(issue)[-1]
    url, app.github.webhook_url = app.github.webhook_url, app.stack.url + "/nowhere"
    issue.comment("/agent approve", by="alice")
    late, app.github.webhook_url = app.github.deliveries[-1], url
    assert len(agent_requests(app)) == 1

    shop.comment(issue, "/agent revise Keep it small.")
    assert "Keep it small." in text_of(agent_requests(app)[1])
    assert "Change one sign." in bot_comments(issue)[-1]
    app.github.redeliver(late)
    app.wait_until_idle()
    assert "no longer what is waiting" in bot_comments(issue)[-1]
    assert (len(agent_requests(app)), git_pushes(app)) == (2, [])

    kill_worker(app)
    shop.comment(issue, "/agent approve")
    assert "Opened draft pull request #2" in bot_comments(issue)[-1]
    assert [(each.id, each.status) for each in shop.runs("agent")] == [(run.id, "succeeded")]
    shop.comment(issue, "/agent approve")
    assert "No run is under way" in bot_comments(issue)[-1]


def test_a_plan_within_auto_approve_does_not_wait(app, project):
    app.model.script(calls(risky("Change one sign."), FIX, finish()))
    (said,) = bot_comments(project(with_agent_config('auto_approve: ["*.py"]')).label_issue())
    assert "Opened draft pull request" in said


def test_a_maintainers_answer_resumes_the_run_and_an_external_comment_makes_the_diff_need_approval(
    app, project
):
    app.model.script(call("ask", question="Integers or floats, @carol?"), SOLVE)
    shop = project()
    issue = shop.label_issue()
    assert "Integers or floats" in bot_comments(issue)[-1]
    shop.comment(issue, "/agent approve")
    assert "waiting for an answer" in bot_comments(issue)[-1]
    shop.comment(issue, "Only integers.", by="bob")
    assert "write access" in bot_comments(issue)[-1]
    shop.comment(issue, "@bob are you sure?")
    assert len(agent_requests(app)) == 1

    app.github.advance_clock(1)  # what others wrote in an answer's own second is left out
    shop.comment(issue, "As Bob says.")
    prompt = text_of(agent_requests(app)[1])
    assert "As Bob says." in prompt and "bob wrote:\nOnly integers." in prompt
    assert "needs approval before it is pushed" in bot_comments(issue)[-1]
    shop.comment(issue, "/agent stop")
    assert (shop.runs("agent")[0].status, git_pushes(app)) == ("skipped", [])


def test_an_external_contributors_task_is_pushed_only_once_its_diff_is_approved(app, project):
    app.model.script(SOLVE)
    shop = project(with_agent_config("approval: never", files=FILES))
    issue = shop.label_issue(author="bob")
    for part in "without write access", "+    return a + b", "**Proven:**":
        assert part in bot_comments(issue)[-1]
    shop.comment(issue, "/agent approve", by="bob")
    assert git_pushes(app) == []

    app.github.fail("POST", "/comments$", 502, after_effect=True)
    shop.comment(issue, "/agent approve")
    assert shop.git("show", f"{BRANCH}:calc.py") == FIXED.strip()
    said = bot_comments(issue)
    approval = [sent for sent in app.github.deliveries if "/agent approve" in sent_text(sent)]
    app.github.redeliver(replace(approval[-1], guid="another"))
    app.wait_until_idle()
    assert bot_comments(issue) == said
    assert sum("Opened draft pull request" in each for each in said) == len(agent_requests(app)) == 1


def sent_text(delivery):
    comment = delivery.payload.get("comment")
    return comment["body"] if comment and comment["user"]["type"] == "User" else ""


@pytest.mark.slow
def test_the_step_limit_asks_for_approval_once_even_if_the_worker_crashes(app, project):
    app.model.script(PLAN)
    shop = project(with_agent_config("max_steps: 2"))

    def last_step(_):
        app.github.fail("POST", "/comments$", 429, after_effect=True, headers={"retry-after": "3600"})
        return FIX

    app.model.respond = last_step
    issue = shop.repo.open_issue("Adding is wrong", author="alice")
    issue.label("agent")
    until(lambda: len(bot_comments(issue)) == 2, 120)
    kill_worker(app)
    (run,) = shop.runs("agent")
    until(lambda: app.skip_backoff(run) or shop.runs("agent")[0].finished, 120)
    app.wait_until_idle()
    _, request = bot_comments(issue)
    assert "limit of 2 steps" in request and "+    return a + b" in request

    app.model.script(finish())
    shop.comment(issue, "/agent approve")
    assert (len(agent_requests(app)), len(shop.repo.pulls)) == (3, 1)


def test_an_issue_that_is_already_solved_succeeds_without_a_push(app, project):
    app.model.script(call("already_done", reason="calc.py adds.", tests=["test_add"]))
    shop = project(FILES | {"calc.py": FIXED})
    (said,) = bot_comments(shop.label_issue())
    assert "looks done already" in said and "1 passed" in said
    assert (shop.runs("agent")[0].status, git_pushes(app)) == ("succeeded", [])


def test_a_revise_command_reaches_a_run_in_progress(app, project):
    shop = project()

    def interrupt(_):
        shop.repo.issues[0].comment("/agent revise Leave add alone.")
        until(lambda: shop.runs("command")[0].finished, 120)
        app.model.script(GIVE_UP)
        return SOLVE

    app.model.respond = interrupt
    shop.label_issue()
    assert "Leave add alone." in text_of(agent_requests(app)[-1])
    assert git_pushes(app) == []


def sleeping():
    for child in psutil.Process().children(recursive=True):
        with suppress(psutil.Error):
            if child.cmdline() == ["sleep", "31415"]:
                return child
    return None


def test_stop_unlabelling_and_closing_each_cancel_a_run_and_retry_starts_a_new_one(app, project):
    app.model.script(calls(PLAN, FIX, call("run_command", command="sleep 31415")), HANG, HANG, SOLVE)
    shop = project()
    issue = shop.repo.open_issue("Adding is wrong", author="alice")
    issue.label("agent")
    command = until(sleeping, 120)
    shop.comment(issue, "/agent stop")
    assert (
        "alice asked for it to stop" in bot_comments(issue)[0]
        and "+    return a + b" in bot_comments(issue)[0]
    )
    assert not command.is_running() or command.status() == psutil.STATUS_ZOMBIE

    issue.comment("/agent retry")
    wait_for_agent_requests(app, 2)
    assert "Make add add." not in text_of(agent_requests(app)[1])
    issue.unlabel("agent")
    app.wait_until_idle()
    assert "The label was removed." in bot_comments(issue)[-1]
    shop.comment(issue, "/agent retry")
    assert "only on an open issue with the `agent` label" in bot_comments(issue)[-1]

    issue.label("agent")
    wait_for_agent_requests(app, 3)
    issue.close()
    app.wait_until_idle()
    assert "The issue was closed." in bot_comments(issue)[-1]
    assert git_pushes(app) == []

    issue.reopen()
    shop.comment(issue, "/agent retry")
    assert "Opened draft pull request" in bot_comments(issue)[-1]


def test_removing_the_label_cancels_a_waiting_run_so_it_cannot_be_approved(app, project):
    app.model.script(risky("Rewrite add."))
    shop = project()
    issue = shop.label_issue()
    issue.unlabel("agent")
    app.wait_until_idle()
    assert "The label was removed." in bot_comments(issue)[-1]
    shop.comment(issue, "/agent approve")
    assert "No run is under way" in bot_comments(issue)[-1]
