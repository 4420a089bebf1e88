"""A daily cap limits the model calls that people without write access can cause."""

from pullwright.settings import Settings
from tests.scenarios.harness import Project
from tests.support.calculator import finding, reviewed
from worker.store.keys import daily_usage_key

SETTING = "PULLWRIGHT_DAILY_EXTERNAL_RUNS"


def propose(shop, branch, text="a = 1\n", **options):
    """Open a pull request, and leave only its review's requests in the model's record."""
    shop.app.model.requests.clear()
    return shop.review_branch(branch, {f"{branch}.py": text}, **options)


def test_there_is_a_cap_by_default():
    assert Settings().daily_external_runs == 50


def test_past_the_cap_only_the_rules_run_until_a_maintainer_asks(app, project, tmp_path):
    app.model.respond = lambda _: reviewed(finding("first.py", 1))
    shop = project()
    app.redis.hset(daily_usage_key(shop.repo.id), "external_runs", app.settings.daily_external_runs - 1)
    first = propose(shop, "first", author="mallory", fork=True)
    assert app.model.requests and shop.check.conclusion == "neutral"

    app.model.respond = lambda _: reviewed()
    second = propose(shop, "second", "def run(text):\n    return eval(text)\n", author="trudy", fork=True)
    assert (app.model.requests, shop.check.conclusion) == ([], "action_required")
    assert SETTING in shop.check.output.summary.replace("\\", "")
    assert [comment.line for comment in second.reviews[0].comments] == [2]

    shop.comment(second, "/agent review", by="trudy")
    shop.repo.rerun(shop.check, by="trudy")
    first.threads[0].reply("Why?", by="mallory")
    app.wait_until_idle()
    assert app.model.requests == []
    assert SETTING in first.threads[0].comments[-1].body.replace("\\", "")

    shop.comment(second, "/agent review")
    assert app.model.requests and shop.check.conclusion == "neutral"

    for branch, author in ("own", "alice"), ("update", "dependabot[bot]"):
        propose(shop, branch, author=author)
        assert app.model.requests and shop.check.conclusion == "success"

    other = Project(app, tmp_path / "other")
    propose(other, "first", author="mallory", fork=True)
    assert other.check.conclusion == "success"
