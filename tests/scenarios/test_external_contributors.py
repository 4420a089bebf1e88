"""The daily cap on what people without write access can make the model do."""

import pytest

from pullwright.settings import Settings
from tests.scenarios.conftest import Project, running_app
from tests.support.calculator import FILES, finding, reviewed
from tests.support.repos import commit, git

SETTING = "PULLWRIGHT_DAILY_EXTERNAL_RUNS"


@pytest.fixture(scope="module")
def running(tmp_path_factory):
    with running_app(tmp_path_factory.mktemp("app"), daily_external_runs=1) as app:
        yield app


def propose(shop, branch, text="a = 1\n", **options):
    shop.app.model.requests.clear()
    git(shop.clone, "checkout", "--quiet", "-b", branch, "main")
    pull = shop.repo.open_pull(shop.clone, commit(shop.clone, {f"{branch}.py": text}), branch, **options)
    shop.app.settle()
    return pull


def test_there_is_a_cap_by_default():
    assert Settings().daily_external_runs == 50


def test_past_the_cap_only_the_rules_run_until_a_maintainer_asks(app, project, tmp_path):
    app.model.respond = lambda _: reviewed(finding("first.py", 1))
    shop = project()
    first = propose(shop, "first", author="mallory", fork=True)
    assert app.model.requests and shop.check.conclusion == "neutral"

    app.model.respond = lambda _: reviewed()
    second = propose(shop, "second", "def run(text):\n    return eval(text)\n", author="trudy", fork=True)
    assert (app.model.requests, shop.check.conclusion) == ([], "action_required")
    assert SETTING in shop.check.output.summary.replace("\\", "")
    assert [comment.line for comment in second.reviews[0].comments] == [2]

    shop.say(second, "/agent review", by="trudy")
    shop.repo.rerun(shop.check, by="trudy")
    first.threads[0].reply("Why?", by="mallory")
    app.settle()
    assert app.model.requests == []
    assert SETTING in first.threads[0].comments[-1].body.replace("\\", "")

    shop.say(second, "/agent review")
    assert app.model.requests and shop.check.conclusion == "neutral"

    for branch, author in ("own", "alice"), ("update", "dependabot[bot]"):
        propose(shop, branch, author=author)
        assert app.model.requests and shop.check.conclusion == "success"

    other = Project(app, tmp_path / "other", FILES, "main")
    propose(other, "first", author="mallory", fork=True)
    assert other.check.conclusion == "success"
