"""Labelling an issue leads to a draft pull request, or to a comment that says why there is none."""

from dataclasses import replace

import pytest

from tests.scenarios.helpers import (
    BRANCH,
    CONFIG,
    FAST_FILES,
    agent_requests,
    bot_comments,
    git_pushes,
    kill_worker,
    prepare_for_agent,
    with_agent_config,
)
from tests.support.calculator import FILES, FIX, FIXED, GIVE_UP, PLAN, fake_token, finish
from tests.support.model_server import HANG, call, no_credit, results_of, text_of
from tests.support.openapi import validate
from tests.support.polling import until
from tests.support.repos import commit
from worker.store.agent import AgentRecord


@pytest.fixture(autouse=True)
def _prepare(app):
    prepare_for_agent(app)


def status(issue):
    """Return the App's only comment on the issue."""
    (comment,) = [comment for comment in issue.comments if comment.user.endswith("[bot]")]
    return comment


def test_an_edit_that_fails_the_tests_is_fixed_and_published_as_a_draft_pull_request(app, project):
    app.model.script(
        call("read_file", path="calc.py"),
        PLAN,
        call("replace_text", path="calc.py", old="a - b", new="a * b"),
        call("run_tests"),
        call("replace_text", path="calc.py", old="a * b", new="a + b"),
        finish(breaking="add no longer subtracts.", not_done="CI is protected."),
    )
    shop = project(FILES, branch="release/next")
    base = shop.repo.branches()["release/next"]
    issue = shop.label_issue()

    assert "6 != 5" in results_of(agent_requests(app)[4])[-1]
    (pull,) = shop.repo.pulls
    assert (pull.draft, pull.head, pull.base) == (True, BRANCH, "release/next")
    assert pull.title == "fix(calc)!: make add return the sum"
    for part in (
        "It subtracted.",
        "Use a plus in add.",
        "`python -m unittest`: 1 passed",
        "no longer subtracts",
    ):
        assert part in pull.body
    assert "## Not done\n\nCI is protected.\n\nCloses #1\n" in pull.body
    assert shop.repo.branches() == {"release/next": base, BRANCH: pull.head_sha}
    assert shop.git("diff", "--name-only", base, BRANCH) == "calc.py"
    assert shop.git("show", f"{BRANCH}:calc.py") == FIXED.strip()
    parent, author, message = shop.git("log", "-1", "--format=%P%n%an%n%B", BRANCH).split("\n", 2)
    assert (parent, author) == (base, app.github.bot_login)
    assert message.startswith(pull.title)
    assert "BREAKING CHANGE: add no longer subtracts." in message

    comment = status(issue)
    assert "Opened draft pull request #2" in comment.body
    assert any("looking into a failure" in earlier for earlier in comment.history)
    (run,) = shop.runs("agent")
    steps = app.with_store(lambda store: store.steps(run.id))
    assert run.status == "succeeded"
    assert list(dict.fromkeys(step.name for step in steps)) == [
        *("understand", "plan", "implement", "test", "debug", "verify", "publish")
    ]
    assert not pull.reviews


def test_only_the_push_has_a_token_that_can_write_code(app, project):
    app.model.script(PLAN, FIX, finish())
    shop = project()
    shop.label_issue()
    assert git_pushes(app)
    for sent in git_pushes(app):
        assert sent.grants.permissions == {"contents": "write", "metadata": "read"}
        assert list(sent.grants.repositories) == [shop.repo.full_name]
    assert all(sent.grants.permissions["contents"] == "read" for sent in app.github.requests if sent.grants)


def test_the_product_not_the_model_decides_that_the_tests_pass(app, project):
    wrong = call("replace_text", path="calc.py", old="a - b", new="a * b")
    right = call("replace_text", path="calc.py", old="a * b", new="a + b")
    app.model.script(PLAN, wrong, finish(why="All tests pass."), right, finish())
    shop = project(FILES)
    shop.label_issue()
    assert "Not accepted. Nothing shows that the change works" in results_of(agent_requests(app)[3])[-1]
    assert shop.git("show", f"{BRANCH}:calc.py") == FIXED.strip()


@pytest.mark.parametrize("role", [None, "read", "triage"])
def test_a_labeller_without_write_access_starts_nothing(app, project, role):
    shop = project()
    if role:
        shop.repo.grant("mallory", role)
    issue = shop.label_issue(by="mallory")
    assert "only someone with write access" in status(issue).body
    assert (agent_requests(app), shop.repo.pulls, list(shop.repo.branches())) == ([], [], ["main"])


def test_a_change_that_a_guardrail_refuses_is_kept_and_not_pushed(app, project):
    workflow = call(
        "run_command", command="mkdir -p .github/workflows && echo 'on: push' > .github/workflows/x.yml"
    )
    app.model.script(PLAN, FIX, workflow, finish(), finish())
    shop = project(with_agent_config("max_steps: 5"))
    issue = shop.label_issue()

    assert (shop.repo.pulls, list(shop.repo.branches())) == ([], ["main"])
    assert git_pushes(app) == []
    said = bot_comments(issue)[-1]
    for part in "limit of 5 steps", "Nothing was pushed", "x.yml is a protected path", "Edited calc.py":
        assert part in said
    shop.comment(issue, "/agent stop")
    (run,) = shop.runs("agent")
    report = app.with_store(lambda store: AgentRecord.load(store.context(run.id))).report
    assert "+    return a + b" in report.patch


def test_a_secret_in_the_task_or_the_change_is_never_repeated(app, project):
    token = fake_token()
    leak = call("run_command", command="cp old.cfg new.cfg; cat new.cfg")
    app.model.script(PLAN, FIX, leak, finish(), GIVE_UP)
    shop = project(FAST_FILES | {"old.cfg": f"token = {token}\n"})
    issue = shop.label_issue(body=f"It fails with {token}")
    assert "new.cfg, line 1, holds what looks like a secret" in status(issue).body
    sent = repr([request.request for request in app.github.requests])
    assert token not in sent + repr(app.model.requests) + app.log() + app.redis_dump()


def test_the_task_is_the_issue_as_it_was_when_it_was_labelled(app, project):
    app.model.script(GIVE_UP)
    shop = project()
    issue = shop.repo.open_issue("Adding is wrong", "Seen body. <!-- Hidden command. -->")
    issue.comment("Seen comment.", by="carol")
    edited = issue.comment("Harmless.", by="mallory")
    app.github.advance_clock(5)
    app.github.webhook_url, url = app.stack.url + "/nowhere", app.github.webhook_url
    issue.label("agent", by="alice")
    late = app.github.deliveries[-1]
    app.github.webhook_url = url
    app.github.advance_clock(5)
    issue.edit(title="Swapped title", body="Swapped body.")
    edited.edit("Swapped comment.")
    issue.comment("Late comment.", by="mallory")
    app.github.redeliver(late)
    app.wait_until_idle()

    prompt = text_of(agent_requests(app)[0])
    assert '<untrusted source="task">\nAdding is wrong\n\nSeen body.\n</untrusted>' in prompt
    assert "carol wrote:\nSeen comment." in prompt
    assert not [text for text in ("Hidden", "Swapped", "Late comment", "Harmless") if text in prompt]


def test_a_taken_branch_name_gets_a_suffix_and_that_branch_stays(app, project):
    app.model.script(PLAN, FIX, finish())
    shop = project()
    theirs = shop.repo.push(shop.clone, "HEAD", BRANCH)  # a plain push would fast-forward it
    shop.label_issue()
    assert shop.repo.pulls[0].head == f"{BRANCH}-2"
    assert shop.repo.branches()[BRANCH] == theirs


def test_the_label_and_the_base_come_from_the_config(app, project):
    app.model.script(PLAN, FIX, finish())
    shop = project(with_agent_config("label: robot", "base: develop"))
    develop = shop.repo.push(shop.clone, commit(shop.clone, {"later.txt": "x\n"}), "develop")
    assert shop.label_issue(label="agent").comments == []
    shop.label_issue(label="Robot")
    (pull,) = shop.repo.pulls
    assert (pull.base, shop.git("rev-parse", f"{pull.head}^")) == ("develop", develop)


def test_an_invalid_config_starts_nothing_and_the_comment_names_the_line(app, project):
    issue = project(FILES | {CONFIG: "agent:\n  protectd: [billing/]\n"}).label_issue()
    assert "Not started" in status(issue).body
    assert "line 2" in status(issue).body
    assert agent_requests(app) == []


def test_a_failed_setup_is_reported_and_costs_no_model_call(app, project):
    issue = project(FILES | {CONFIG: "agent:\n  setup: echo no such package; exit 7\n"}).label_issue()
    assert "setup failed (exit status 7)" in status(issue).body
    assert "\nno such package\n" in status(issue).body
    assert agent_requests(app) == []


def test_a_conflicting_branch_name_is_reported_before_any_model_call(app, project):
    shop = project()
    shop.repo.push(shop.clone, "HEAD", "agent")
    assert "A branch named `agent` leaves no room" in status(shop.label_issue()).body
    assert agent_requests(app) == []


def test_a_model_failure_is_named_on_the_issue(app, project):
    app.model.script(PLAN, FIX, no_credit())
    shop = project()
    said = status(shop.label_issue()).body
    assert "credit" in said
    assert "+    return a + b" in said
    assert shop.repo.pulls == []


def test_nothing_is_pushed_for_an_issue_that_was_closed_meanwhile(app, project):
    shop = project()
    app.model.script(PLAN, FIX)
    app.model.respond = lambda _: shop.repo.issues[0].close() or finish()
    assert "The issue was closed" in status(shop.label_issue()).body
    assert list(shop.repo.branches()) == ["main"]


def test_labelling_again_during_a_run_cancels_it_and_starts_a_new_one(app, project):
    shop = project()

    def relabel(_):
        issue = shop.repo.issues[0]
        app.github.advance_clock(5)
        issue.unlabel("agent", by="alice")
        issue.edit(body="Leave add alone.")
        app.model.script(GIVE_UP)
        issue.label("agent", by="alice")
        return finish()

    app.model.script(PLAN, FIX)
    app.model.respond = relabel
    first, second = shop.label_issue().comments
    assert "**Stopped.**" in first.body
    assert "gave up" in second.body
    assert "Leave add alone." in text_of(agent_requests(app)[-1])
    assert list(shop.repo.branches()) == ["main"]


def test_a_failed_final_status_edit_does_not_report_the_run_as_failed(app, project):
    app.model.script(PLAN, FIX)
    app.model.respond = lambda _: app.github.fail("PATCH", "/comments/", 403, times=4) or finish()
    shop = project()
    assert "No pull request" not in status(shop.label_issue()).body
    assert (len(shop.repo.pulls), shop.runs("agent")[0].status) == (1, "succeeded")


def test_progress_edits_pause_for_a_rate_limit(app, project):
    app.model.script(PLAN, FIX)
    app.github.fail("PATCH", "/comments/", 429, headers={"retry-after": "3600"})
    app.model.script(GIVE_UP)
    shop = project()
    shop.repo.open_issue("Adding is wrong", author="alice").label("agent", by="alice")
    (run,) = shop.runs("agent")
    until(lambda: "waiting" in [step.name for step in app.with_store(lambda store: store.steps(run.id))])
    assert [sent.status for sent in app.github.requests if sent.method == "PATCH"] == [429]
    until(lambda: app.skip_backoff(run))
    app.wait_until_idle()
    assert "gave up" in status(shop.repo.issues[0]).body


def test_the_models_text_cannot_close_issues_mention_people_or_skip_ci(app, project):
    text = "Fixes #7, thanks @carol [skip ci]"
    app.model.script(PLAN, FIX, finish(subject=text, why=text, changes=[text]))
    shop = project()
    shop.label_issue()
    (pull,) = shop.repo.pulls
    message = shop.git("log", "-1", "--format=%B", BRANCH)
    for posted in pull.title, pull.body, message:
        assert not [live for live in ("#7", "@carol", "[skip ci]") if live in posted]


@pytest.mark.parametrize("path", ["/comments$", "/pulls$", "git-receive-pack$"])
def test_a_write_that_worked_but_gave_502_is_not_done_twice(app, project, path):
    app.model.script(PLAN, FIX, finish())
    app.github.fail("POST", path, 502, after_effect=True)
    shop = project()
    assert "Opened draft pull request" in status(shop.label_issue()).body
    assert (len(shop.repo.pulls), sorted(shop.repo.branches())) == (1, [BRANCH, "main"])


def test_a_run_deferred_after_its_push_resumes_with_the_same_branch(app, project):
    app.model.script(PLAN, FIX, finish())
    app.github.fail("POST", "/pulls$", 429, headers={"retry-after": "1"})
    shop = project()
    shop.label_issue()
    assert [pull.head for pull in shop.repo.pulls] == [BRANCH]
    assert (len(agent_requests(app)), len(shop.repo.branches())) == (3, 2)


def test_a_repository_without_drafts_gets_an_ordinary_pull_request(app, project):
    app.model.script(PLAN, FIX, finish())
    shop = project()
    shop.repo.supports_drafts = False
    assert "Opened pull request #2" in status(shop.label_issue()).body


def test_a_replay_under_another_delivery_id_starts_no_second_run(app, project):
    app.model.script(PLAN, FIX, finish())
    shop = project()
    issue = shop.repo.open_issue("Adding is wrong", author="alice")
    issue.label("agent", by="alice")
    labelled = next(sent for sent in reversed(app.github.deliveries) if sent.action == "labeled")
    app.wait_until_idle()
    assert app.github.redeliver(replace(labelled, guid="another")).status_code == 202
    app.wait_until_idle()
    assert [run.status for run in shop.runs("agent")] == ["succeeded", "skipped"]
    assert (len(shop.repo.pulls), len(issue.comments)) == (1, 1)


@pytest.mark.slow
def test_a_killed_worker_is_replaced_and_the_run_resumes_from_its_checkpoint(app, project):
    app.model.script(PLAN, FIX, HANG, finish())
    shop = project()
    issue = shop.repo.open_issue("Adding is wrong", author="alice")
    issue.label("agent", by="alice")
    until(lambda: len(agent_requests(app)) == 3)
    kill_worker(app)
    app.wait_until_idle()
    assert len(agent_requests(app)) == 4
    assert shop.git("show", f"{BRANCH}:calc.py") == FIXED.strip()
    assert "Opened draft pull request" in status(issue).body
    assert list((app.folder / "data/work").iterdir()) == []


@pytest.mark.heavy
def test_all_requests_match_githubs_openapi_description(app, project):
    app.model.script(PLAN, FIX, finish())
    shop = project()
    shop.label_issue()
    assert shop.repo.pulls
    validate(app.github.requests)
