"""A push that would start CI with secrets waits for a person."""

import pytest

from tests.scenarios.helpers import (
    BRANCH,
    FAST_FILES,
    bot_comments,
    git_pushes,
    prepare_for_agent,
    with_agent_config,
)
from tests.support.calculator import FIX, FIXED, PLAN, finish
from tests.support.model_server import call, calls
from tests.support.openapi import validate

WORKFLOW = ".github/workflows/ci.yml"
PLAIN = (
    "on: [push, pull_request]\njobs:\n  test:\n    runs-on: ubuntu-latest\n    steps:\n      - run: make\n"
)
WITH_SECRET = PLAIN + "        env:\n          KEY: ${{ secrets.DEPLOY_KEY }}\n"
REASON = f"- `{WORKFLOW}`, job `test`, runs on `push` and `pull_request` with the secret `DEPLOY_KEY`."
UNAPPROVED = "earlier commits by the agent that nobody approved"


@pytest.fixture(autouse=True)
def _prepare(app):
    prepare_for_agent(app)


def fixing():
    return calls(PLAN, FIX, finish())


def documenting(text):
    plan = call("plan", goal="Document it.", edits=[{"path": "README.md", "change": "Say it."}], tests=[])
    write = call("run_command", command=f"echo {text} > README.md")
    return calls(plan, write, finish(type="docs", no_proof="It is only prose."))


def test_every_diff_needs_approval_and_names_the_reason_despite_auto_approve(app, project):
    shop = project(with_agent_config("auto_approve: ['**']") | {WORKFLOW: WITH_SECRET})
    app.model.script(fixing())
    issue = shop.label_issue()
    assert (shop.runs("agent")[0].status, git_pushes(app)) == ("waiting", [])
    assert all(
        text in bot_comments(issue)[-1] for text in (REASON, "+    return a + b", "`agent.trust_ci: true`")
    )

    app.model.script(documenting("Revised"))
    shop.comment(issue, "/agent revise Add a README.")
    assert (git_pushes(app), "+Revised" in bot_comments(issue)[-1], REASON in bot_comments(issue)[-1]) == (
        [],
        True,
        True,
    )
    shop.comment(issue, "/agent approve")
    (pull,) = shop.repo.pulls
    assert shop.git("show", f"{BRANCH}:calc.py") == FIXED.strip()

    first = pull.head_sha
    app.model.script(documenting("Again"))
    shop.repo.ci.status(first, "ci/docs", "failure", "The README is wrong.")
    app.wait_until_idle()
    assert (pull.head_sha, REASON in bot_comments(pull)[-1], UNAPPROVED in bot_comments(pull)[-1]) == (
        first,
        True,
        False,
    )
    shop.comment(pull, "/agent approve")
    assert shop.git("show", f"{BRANCH}:README.md") == "Again"
    validate(app.github.requests)


def test_ci_without_secrets_needs_no_approval_until_an_update_would_add_one(app, project):
    shop = project(FAST_FILES | {WORKFLOW: PLAIN})
    app.model.script(fixing())
    shop.label_issue()
    (pull,) = shop.repo.pulls
    first = pull.head_sha

    shop.push_to_main({WORKFLOW: WITH_SECRET})
    shop.comment(pull, "/agent update")
    assert (pull.head_sha, REASON in bot_comments(pull)[-1], UNAPPROVED in bot_comments(pull)[-1]) == (
        first,
        True,
        True,
    )
    shop.comment(pull, "/agent revise Do it otherwise.")
    assert "nothing to revise" in bot_comments(pull)[-1]
    shop.comment(pull, "/agent approve")
    assert shop.git("rev-parse", f"{BRANCH}^") == first

    shop.push_to_main({"notes.txt": "x\n"})  # all that a model wrote on the branch is approved now
    shop.comment(pull, "/agent update")
    assert shop.git("show", f"{BRANCH}:notes.txt") == "x"


def test_an_external_contributors_diff_also_names_the_ci_risk_and_needs_only_one_approval(app, project):
    hostile = WITH_SECRET + '  "a` @everyone <img src=x>\\n# b":\n    runs-on: self-hosted\n'
    shop = project(FAST_FILES | {WORKFLOW: hostile})
    app.model.script(fixing())
    issue = shop.label_issue(author="mallory")
    request = bot_comments(issue)[-1]
    assert ("without write access" in request, REASON in request) == (True, True)
    assert "self-hosted" in request
    assert not any(text in request for text in (" @everyone", " <img", "\n# b"))
    shop.comment(issue, "/agent approve")
    assert len(shop.repo.pulls) == 1


@pytest.mark.parametrize(
    "setting", ["trust_ci: true", pytest.param("approval: never", marks=pytest.mark.thorough)]
)
def test_the_config_can_turn_the_approval_off(app, project, setting):
    shop = project(with_agent_config(setting) | {".circleci/config.yml": "version: 2.1\n"})
    app.model.script(fixing())
    shop.label_issue()
    assert len(shop.repo.pulls) == 1
