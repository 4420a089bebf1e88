"""`/agent fix`, a request for changes and failed CI each lead to a verified commit."""

import pytest

from tests.scenarios.helpers import BRANCH, agent_requests, bot_comments, git_pushes, prepare_for_agent
from tests.support.calculator import FILES, FIX, FIXED, GIVE_UP, PLAN, fake_token, finish
from tests.support.model_server import call, calls, text_of
from tests.support.repos import commit, git


@pytest.fixture(autouse=True)
def _prepare(app):
    prepare_for_agent(app)


@pytest.fixture
def agent_pull(app, project):
    """A project, and the pull request that the agent has opened in it."""
    app.model.script(calls(PLAN, FIX, finish()))
    shop = project(FILES)
    shop.label_issue()
    prepare_for_agent(app)
    return shop, shop.repo.pulls[0]


def adding(name):
    """Return one model reply that does a whole follow-up: it adds a module and its test."""
    test = (
        f"import unittest\n\nimport {name}\n\n\nclass T(unittest.TestCase):\n"
        f"    def test_it(self):\n        self.assertEqual({name}.VALUE, 1)\n"
    )
    return calls(
        call("plan", goal=f"Add {name}.", edits=[f"test_{name}.py", f"{name}.py"]),
        call("create_file", path=f"test_{name}.py", content=test),
        call("create_file", path=f"{name}.py", content="VALUE = 1\n"),
        finish(type="feat", subject=f"add {name}", why="It was missing.", changes=[f"Add {name}."]),
    )


def push_to(shop, pull, files):
    git(shop.clone, "fetch", "--quiet", str(shop.repo.git_dir), pull.head)
    git(shop.clone, "checkout", "--quiet", "--detach", "FETCH_HEAD")
    return pull.push(shop.clone, commit(shop.clone, files), by="alice")


def test_a_fix_on_the_agents_branch_fast_forwards_and_keeps_commits_pushed_during_the_run(app, agent_pull):
    shop, pull = agent_pull
    theirs = [push_to(shop, pull, {"early.txt": "x\n"})]

    def meanwhile(_):
        theirs.append(push_to(shop, pull, {"late.txt": "x\n"}))
        app.model.script(finish(type="feat", subject="add tax"))
        return adding("tax")

    app.model.respond = meanwhile
    shop.comment(pull, "/agent fix Nothing.", by="mallory")
    shop.comment(pull, "/agent fix Add the tax.")
    assert "Add the tax." in text_of(agent_requests(app)[0])
    assert shop.git("rev-list", "-2", f"{BRANCH}^").split() == theirs[::-1]
    assert shop.git("diff", "--name-only", theirs[1], BRANCH).split() == ["tax.py", "test_tax.py"]
    assert (
        f"**Pushed {pull.head_sha}:**" in bot_comments(pull)[-1] and "**Proven:**" in bot_comments(pull)[-1]
    )
    assert (len(shop.repo.pulls), len(shop.runs("agent"))) == (1, 2)


def test_a_maintainers_request_for_changes_starts_a_fix_and_retry_reuses_its_comments(app, agent_pull):
    shop, pull = agent_pull
    first = pull.head_sha
    pull.review("Mine the coins.", "REQUEST_CHANGES", by="mallory")
    pull.review("Only a thought.", "COMMENT")
    app.wait_until_idle()
    assert (agent_requests(app), bot_comments(pull)) == ([], [])

    app.model.script(GIVE_UP, adding("tax"))
    pull.review("Tax is missing.", "REQUEST_CHANGES", comments=[("calc.py", 2, "Not here, though.")])
    app.wait_until_idle()
    assert "No fix was made" in bot_comments(pull)[-1]
    shop.comment(pull, "/agent retry")
    for request in agent_requests(app)[:2]:
        assert "Tax is missing." in text_of(request)
        assert "alice wrote on calc.py, line 2:\nNot here, though." in text_of(request)
    assert shop.git("rev-parse", f"{BRANCH}^") == first


def test_failed_ci_is_fixed_from_the_jobs_log_at_most_twice(app, agent_pull):
    shop, pull = agent_pull
    first, token = pull.head_sha, fake_token()
    log = f"TOKEN={token}\n\x1b[31mNo module named tax\x1b[0m\n##[error]Exit code 1.\nCleaning up"
    app.model.script(adding("tax"), adding("toll"))
    shop.repo.ci.run(first, {"lint": "All is well."}, name="Lint")
    shop.repo.ci.run(first, {"docs": "Docs are built.", "unit": log})
    shop.repo.ci.run(first, {"unit": log}, name="Nightly")
    app.wait_until_idle()
    prompt = text_of(agent_requests(app)[0])
    assert "CI / unit" in prompt and "\nNo module named tax\n" in prompt
    assert not [text for text in (token, "Docs are built", "Cleaning up", "0000000Z") if text in prompt]
    assert shop.git("rev-parse", f"{BRANCH}^") == first
    assert len(bot_comments(pull)) == 1 and f"CI failed on {first}" in bot_comments(pull)[0]

    shop.repo.ci.check(pull.head_sha, "Other CI", "No module named toll")
    app.wait_until_idle()
    assert "No module named toll" in text_of(agent_requests(app)[-1])
    assert shop.git("rev-parse", f"{BRANCH}^^") == first

    prepare_for_agent(app)
    for name in "CI", "Nightly":
        shop.repo.ci.run(pull.head_sha, {"unit": log}, name=name)
    app.wait_until_idle()
    assert len(bot_comments(pull)) == 3 and "still red after 2 tries" in bot_comments(pull)[-1]
    assert agent_requests(app) == []

    app.model.script(GIVE_UP)
    shop.comment(pull, "/agent fix")
    assert "No module named tax" in text_of(agent_requests(app)[0])


def test_a_fix_on_a_persons_branch_opens_a_pull_request_even_if_it_is_named_like_the_agents(app, project):
    shop = project()
    pull = shop.review({"notes.txt": "x\n"}, branch="agent/mine")
    head = pull.head_sha
    shop.repo.ci.run(head, {"unit": "##[error]It failed."})
    pull.review("Please fix add.", "REQUEST_CHANGES")
    app.wait_until_idle()
    assert bot_comments(pull) == []

    app.model.script(calls(PLAN, FIX, finish()))
    pull.review("", comments=[("notes.txt", 1, "add subtracts.")])
    pull.threads[-1].reply("/agent fix", by="alice")
    app.wait_until_idle()
    assert "add subtracts." in text_of(agent_requests(app)[-1])
    _, offer = shop.repo.pulls
    assert (offer.base, offer.draft, pull.head_sha) == ("agent/mine", True, head)
    assert shop.git("rev-parse", f"{offer.head}^") == head
    assert shop.git("show", f"{offer.head}:calc.py") == FIXED.strip()
    assert "Follows up #1" in offer.body and "Closes" not in offer.body
    assert "It goes into `agent/mine`" in bot_comments(pull)[-1]


def test_a_fix_on_a_fork_is_refused_with_the_reason(app, project):
    shop = project()
    pull = shop.open_pull({"notes.txt": "x\n"}, author="bob", fork=True, draft=True)
    shop.comment(pull, "/agent fix Add the tax.")
    assert "This branch is in a fork" in bot_comments(pull)[-1]
    assert (agent_requests(app), git_pushes(app)) == ([], [])


def test_a_follow_up_is_pushed_and_reported_once_despite_a_502_and_a_rate_limit(app, agent_pull):
    shop, pull = agent_pull
    first = pull.head_sha

    def then_fail(_):
        app.github.fail("POST", "git-receive-pack$", 502, after_effect=True)
        app.github.fail("PATCH", "/comments/", 429, headers={"retry-after": "1"}, times=3)
        return adding("tax")

    app.model.respond = then_fail
    shop.comment(pull, "/agent fix Add the tax.")
    assert shop.git("rev-parse", f"{BRANCH}^") == first
    (said,) = bot_comments(pull)
    assert f"Pushed {pull.head_sha}" in said


def test_follow_ups_queue_up_survive_a_failed_predecessor_and_end_when_the_pull_request_closes(app, project):
    app.model.script(call("ask", question="Which tax?"), GIVE_UP, call("ask", question="Which fee?"))
    shop = project()
    pull = shop.open_pull({"notes.txt": "x\n"}, draft=True)
    shop.comment(pull, "/agent fix Add the tax.")
    shop.comment(pull, "/agent fix Add the toll.")
    assert "**Queued.**" in bot_comments(pull)[-1]

    first = shop.runs("agent")[0]
    app.with_store(lambda store: store.put(first.model_copy(update={"status": "failed"})))
    shop.comment(pull, "/agent fix Add the fee.")
    assert "Add the toll." in text_of(agent_requests(app)[1])
    assert "Which fee?" in bot_comments(pull)[-1]
    pull.close()
    app.wait_until_idle()
    assert "The pull request was closed." in bot_comments(pull)[-1]
