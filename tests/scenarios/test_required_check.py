"""A team that requires the check: nothing waits for ever, and nothing passes in silence."""

import threading
import time

import pytest
from redis import Redis

from tests.scenarios.conftest import running_app
from tests.support.calculator import fake_token, finding, reviewed
from tests.support.model_server import fail, no_credit, refuse, text_of
from tests.support.openapi import validate
from tests.support.polling import until
from tests.support.repos import commit, git
from worker.jobs.retry import next_review_retry
from worker.limits.daily import seconds_to_reset
from worker.queue.producer import enqueue_due_reviews
from worker.store.keys import SCHEDULED_REVIEWS_KEY, daily_usage_key

CONFIG = ".github/pullwright.yml"
EVAL = {"run.py": "def run(text):\n    return eval(text)\n"}
DAILY_RUNS = 20


@pytest.fixture(scope="module")
def running(tmp_path_factory):
    folder = tmp_path_factory.mktemp("app")
    with running_app(folder, daily_runs=DAILY_RUNS) as app, Redis.from_url(app.stack.redis_url) as app.redis:
        yield app


def check_on(shop, sha):
    """The one that GitHub goes by."""
    return [check for check in shop.repo.check_runs if check.head_sha == sha][-1]


def shown(shop, sha):
    check = check_on(shop, sha)
    return check.conclusion, check.output.title


def propose(shop, branch, files, **options):
    git(shop.clone, "checkout", "--quiet", "-b", branch, "main")
    pull = shop.repo.open_pull(shop.clone, commit(shop.clone, files), branch, **options)
    shop.app.settle()
    return pull


def configure(shop, text):
    git(shop.clone, "checkout", "--quiet", "main")
    shop.repo.push(shop.clone, commit(shop.clone, {CONFIG: text}), "main")
    git(shop.clone, "checkout", "--quiet", "-")


def enqueue(shop, pull, **options):
    group = shop.repo.merge_queue.add(pull, **options)
    shop.app.settle()
    return group


def waits(app):
    """The seconds until each review that is to be tried again."""
    return [due - time.time() for _, due in app.redis.zrange(SCHEDULED_REVIEWS_KEY, 0, -1, withscores=True)]


def let_time_pass(app, wait_for_worker=False):
    app.redis.zadd(
        SCHEDULED_REVIEWS_KEY, dict.fromkeys(due := app.redis.zrange(SCHEDULED_REVIEWS_KEY, 0, -1), 0)
    )
    if not wait_for_worker:
        app.stored(lambda store: enqueue_due_reviews(store.redis))
    until(lambda: all(app.redis.zscore(SCHEDULED_REVIEWS_KEY, job) is None for job in due), 60)
    app.settle()


def writes(app):
    sent = (each for each in app.github.requests if each.method != "GET")
    return [each.path for each in sent if not each.path.endswith("/access_tokens")]


def test_a_head_that_is_not_reviewed_gets_a_skipped_check_with_the_reason(app, project):
    app.model.respond = lambda _: reviewed(summary="Adds a.")
    shop = project({CONFIG: "review: {ignore: notes/**, ignore_authors: robot}\n"})
    draft = propose(shop, "draft", {"a.py": "a = 1\n"}, draft=True)
    skipped = {
        "is a draft": draft,
        "ignores pull requests by robot": propose(shop, "robot", EVAL, author="robot"),
        "changes nothing": propose(shop, "empty", {}),
        "Every changed file is ignored": (docs := propose(shop, "docs", {"notes/a.md": "Words.\n"})),
    }
    for reason, pull in skipped.items():
        check = check_on(shop, pull.head_sha)
        assert (check.conclusion, reason in check.output.summary, pull.reviews) == ("skipped", True, [])
    assert app.model.requests == []

    draft.ready_for_review()
    app.settle()
    shop.push(docs, {"b.py": "b = 1\n"})
    for pull in draft, docs:
        assert shown(shop, pull.head_sha) == ("success", "No findings")
        assert ["Adds a." in review.body for review in pull.reviews] == [True]
    shop.push(docs, {"notes/run.py": EVAL["run.py"], "b.py": None})  # the rules scan what is ignored
    assert shown(shop, docs.head_sha) == ("neutral", "1 finding (high)")


def test_the_latest_check_is_true_after_a_new_base_a_reopening_and_reviews_being_switched_off(app, project):
    app.model.respond = lambda _: reviewed()
    shop = project({CONFIG: "review: {fail_on: high}\n"})
    git(shop.clone, "checkout", "--quiet", "-b", "stack")
    shop.repo.push(shop.clone, commit(shop.clone, EVAL), "stack")
    pull = shop.review({"a.py": "a = 1\n"}, base="stack")
    assert shown(shop, pull.head_sha) == ("success", "No findings")
    pull.retarget("main")
    app.settle()
    assert shown(shop, pull.head_sha) == ("failure", "1 finding (high)")

    calls, posts = len(app.model.requests), len(pull.reviews)
    for config, conclusion in ("enabled: false", "skipped"), ("fail_on: high", "failure"):
        configure(shop, f"review: {{{config}}}\n")
        pull.close()
        pull.reopen()
        app.settle()
        assert shown(shop, pull.head_sha)[0] == shown(shop, enqueue(shop, pull))[0] == conclusion
    assert "switched off" in shop.repo.check_runs[2].output.summary
    assert (len(app.model.requests), len(pull.reviews)) == (calls, posts)


def test_a_merge_group_gets_the_worst_stored_result_of_all_its_pull_requests(app, project):
    app.model.respond = lambda _: reviewed()
    shop = project({CONFIG: "review: {fail_on: high}\n"})
    clean, bad = propose(shop, "clean", {"a.py": "a = 1\n"}), propose(shop, "bad", EVAL)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(app.github, "webhook_url", None)
        unseen = propose(shop, "unseen", {"b.py": "b = 1\n"})
    app.model.reset()

    assert shown(shop, enqueue(shop, clean)) == ("success", "#1: No findings")
    assert shown(shop, enqueue(shop, bad, squash=True)) == (
        "failure",
        "#2: 1 finding (high) (and 1 other pull request)",
    )
    group = enqueue(shop, unseen)
    assert shown(shop, group)[0] == "failure"
    assert check_on(shop, group).output.summary.split("\n\n")[1].split("\n") == [
        "- #1: No findings (`success`)",
        "- #2: 1 finding (high) (`failure`)",
        "- #3: Not reviewed (`action_required`)",
    ]

    shop.say(bad, "/agent override The text is our own.")
    shop.repo.rerun(check_on(shop, group))
    app.settle()
    assert shown(shop, group) == ("action_required", "#3: Not reviewed (and 2 other pull requests)")
    assert "No result is stored" in check_on(shop, group).output.summary
    assert "overridden by alice (`neutral`)" in check_on(shop, group).output.summary

    configure(shop, "review: {fail_on: high, on_incomplete: neutral}\n")
    shop.repo.rerun(check_on(shop, group), suite=True)
    app.settle()
    assert shown(shop, group) == ("neutral", "#3: Not reviewed (and 2 other pull requests)")
    assert [check.head_sha for check in shop.repo.check_runs].count(group) == 1
    assert app.model.requests == []


def test_after_an_outage_only_what_is_missing_is_reviewed_and_merging_is_never_held_up(app, project):
    app.model.respond = lambda _: fail(503, "Overloaded")
    shop = project({CONFIG: "review: {on_incomplete: neutral}\n"})
    pull = shop.review({"a.py": "first = 1\n"})
    assert shown(shop, pull.head_sha) == ("neutral", "Not reviewed")
    assert "will be tried again at" in shop.check.output.summary
    assert waits(app) == [pytest.approx(120, abs=60)]

    let_time_pass(app)
    assert (shown(shop, pull.head_sha), len(pull.reviews)) == (("neutral", "Not reviewed"), 1)
    assert waits(app) == [pytest.approx(300, abs=60)]

    during = []
    app.model.respond = lambda _: during.append(shop.check.conclusion) or reviewed(finding("a.py", 1))
    let_time_pass(app, wait_for_worker=True)
    assert (shown(shop, pull.head_sha), during) == (("neutral", "1 finding (high)"), ["neutral"])
    assert (len(shop.repo.check_runs), waits(app)) == (1, [])
    assert "tried again" not in shop.check.output.summary
    assert app.redis.hget(daily_usage_key(shop.repo.id), "runs") == b"1"

    app.model.respond = lambda _: no_credit()
    shop.push(pull, {"b.py": "second = 2\n"})
    shop.push(pull, {"c.py": "third = 3\n"})
    app.model.reset()
    app.model.script(reviewed())
    let_time_pass(app)
    (asked,) = map(text_of, app.model.requests)
    assert ["first = 1" in asked, "second = 2" in asked, "third = 3" in asked] == [False, True, True]
    assert shown(shop, pull.head_sha) == ("neutral", "1 finding (high)")
    assert sum(len(review.comments) for review in pull.reviews) == 1
    assert sorted(run.status for run in shop.runs("review")[-2:]) == ["skipped", "succeeded"]

    app.github.fail("GET", r"\.git/info/refs", 404, times=2)  # so the config cannot be read either
    shop.push(pull, {"d.py": "d = 1\n"})
    assert shown(shop, pull.head_sha) == ("neutral", "Not reviewed")


def test_the_tries_after_an_outage_end_in_about_a_day():
    retry, hours = None, []
    while len(hours) < 100 and (
        retry := next_review_retry("outage", retry, "run", asked=False, may_run=True)
    ):
        hours.append((retry.due.timestamp() - time.time()) / 3600)
    assert (len(hours), round(sum(hours))) == (28, 24)


def test_a_spent_budget_is_waited_out_for_three_days_at_most_and_a_refusal_not_at_all(app, project):
    app.model.respond = lambda _: reviewed()
    shop = project()
    app.redis.hset(daily_usage_key(shop.repo.id), "runs", DAILY_RUNS)
    pull = shop.review({"a.py": "a = 1\n"})
    for _ in range(3):
        assert waits(app) == [pytest.approx(seconds_to_reset(), abs=5)]
        let_time_pass(app)
    assert (waits(app), len(pull.reviews), shop.check.conclusion) == ([], 1, "action_required")
    assert "tried again" not in shop.check.output.summary

    shop.push(pull, {"b.py": "b = 1\n"})
    app.redis.delete(daily_usage_key(shop.repo.id))
    let_time_pass(app)
    assert (shown(shop, pull.head_sha), len(app.model.requests)) == (("success", "No findings"), 1)

    app.model.respond = lambda _: refuse()
    shop.push(pull, {"c.py": "c = 1\n"})
    assert (shop.check.conclusion, waits(app)) == ("action_required", [])


def test_an_override_takes_write_access_and_a_reason_and_holds_for_one_head(app, project):
    app.model.respond = lambda _: reviewed()
    shop = project({CONFIG: "review: {fail_on: high}\n"})
    pull, token = shop.review(EVAL, author="mallory", fork=True), fake_token()

    def answer(text, by="alice"):
        shop.say(pull, text, by)
        return pull.comments[-1].body

    assert "`/agent override REASON`" in answer("/agent help")
    assert "`mallory` does not have" in answer("/agent override It is fine.", by="mallory")
    assert "Give the reason" in answer("/agent override")
    assert shop.check.conclusion == "failure"

    assert "**Overridden.**" in answer(f"/agent override Agreed with @bob. {token}")
    assert shown(shop, pull.head_sha) == ("neutral", "1 finding (high); overridden by alice")
    summary = shop.check.output.summary
    assert ("Agreed with" in summary, "run.py:2" in summary, "@bob" in summary) == (True, True, False)
    run = app.api("GET", f"/api/runs/{shop.runs('command')[-1].id}").json()
    assert run["reason"].startswith(f"alice overrode the check on {pull.head_sha[:7]}: Agreed with @bob.")
    assert token not in summary + repr(run)
    shop.repo.rerun(shop.check)
    app.settle()
    assert shown(shop, pull.head_sha) == ("neutral", "1 finding (high); overridden by alice")

    with pytest.MonkeyPatch.context() as patch:  # a comment that a push overtakes
        patch.setattr(app.github, "webhook_url", f"{app.stack.url}/nowhere")
        pull.comment("/agent override Still fine.", by="alice")
    late = app.github.deliveries[-1]
    time.sleep(1)  # GitHub's times are in whole seconds
    shop.push(pull, {"a.py": "a = 1\n"})
    app.github.redeliver(late)
    app.settle()
    assert "newer than the comment" in pull.comments[-1].body
    assert shown(shop, pull.head_sha) == ("failure", "1 finding (high)")

    shop.push(pull, {"run.py": None})
    assert "nothing to override" in answer("/agent override Just in case.")
    assert shop.check.conclusion == "success"


def test_an_override_does_not_wait_for_a_review_that_hangs(app, project):
    released = threading.Event()
    app.model.respond = lambda _: released.wait(120) and reviewed(finding("a.py", 1))
    shop = project({CONFIG: "review: {fail_on: high}\n"})
    pull = shop.change({"a.py": "a = 1\n"})
    try:
        until(lambda: app.model.requests, 60)
        pull.comment("/agent override The model hangs.", by="alice")
        until(lambda: shop.check.conclusion, 60)
        assert shown(shop, pull.head_sha) == ("neutral", "Not reviewed; overridden by alice")
    finally:
        released.set()
    app.settle()
    assert shown(shop, enqueue(shop, pull)) == ("neutral", "#1: 1 finding (high); overridden by alice")
    assert len(pull.reviews[0].comments) == 1


def test_a_draft_with_the_same_head_does_not_hide_a_failure(app, project):
    app.model.respond = lambda _: reviewed()
    shop = project({CONFIG: "review: {fail_on: high}\n"})
    pull = shop.review(EVAL)
    shop.repo.open_pull(shop.clone, pull.head_sha, "twin", draft=True)
    app.settle()
    assert shown(shop, pull.head_sha) == ("failure", "#1 has the same commit: 1 finding (high)")
    shop.say(pull, "/agent override The text is our own.")
    assert [check.conclusion for check in shop.repo.check_runs] == ["neutral", "skipped"]


def test_a_broken_config_or_fetch_neither_opens_the_gate_nor_shows_a_private_file(app, project):
    app.model.respond = lambda _: reviewed()
    shop = project({CONFIG: "review: {fail_on: high, on_incomplete: neutral}\n"})
    pull = shop.review(EVAL)
    app.github.fail("GET", r"\.git/info/refs", 404, times=2)
    shop.push(pull, {"a.py": "a = 1\n"})
    assert shown(shop, pull.head_sha) == ("failure", "Not reviewed")
    assert "run.py:2" in shop.check.output.summary

    configure(shop, "exlude: [data/]\nreview: {fail_on: high, on_incomplete: neutral}\n")
    app.model.reset()
    shop.push(pull, {"data/rows.py": "planted = 1\n"})
    assert shop.check.conclusion == "failure"
    shop.push(pull, {"run.py": None})
    assert (shown(shop, pull.head_sha), app.model.requests) == (("neutral", "Not reviewed"), [])
    assert "did you mean exclude" in shop.check.output.summary

    configure(shop, "exclude: [data/]\n")
    app.model.script(reviewed())
    shop.repo.rerun(shop.check)
    app.settle()
    (asked,) = map(text_of, app.model.requests)
    assert ("a = 1" in asked, "planted" in asked, shop.check.conclusion) == (True, False, "success")


def test_a_review_that_is_given_up_ends_a_drafts_skipped_and_keeps_an_override_and_shadow_mode(app, project):
    def given_up(act, method="GET", path=r"/pulls/1$", times=1):
        app.github.fail(method, path, 422, times=times)
        act()
        app.settle()
        until(lambda: not app.redis.keys("arq:job:*"), 60)  # GitHub is told after the run has ended
        assert shop.runs("review")[-1].status == "failed"

    app.model.respond = lambda _: refuse()
    shop = project()
    pull = shop.review({"a.py": "a = 1\n"}, draft=True)
    given_up(pull.ready_for_review)
    assert shown(shop, pull.head_sha) == ("action_required", "Not reviewed")
    shop.say(pull, "/agent override I read it.")
    given_up(lambda: shop.repo.rerun(shop.check), "PATCH", "/check-runs/", times=2)
    assert shown(shop, enqueue(shop, pull)) == ("neutral", "#1: Not reviewed; overridden by alice")
    assert shown(shop, pull.head_sha) == ("neutral", "Not reviewed; overridden by alice")

    policy = f"pullwright:pull:{shop.repo.id}:policy"
    for number, (last_read, conclusions) in enumerate(
        {
            '"on_incomplete": "neutral"': ["neutral"],
            '"enabled": false': ["skipped"],
            '"shadow": true': [],
        }.items()
    ):
        app.redis.set(policy, f"{{{last_read}}}")
        given_up(lambda: pull.push(shop.clone, commit(shop.clone, {"b.py": f"b = {number}\n"})))  # noqa: B023
        assert [c.conclusion for c in shop.repo.check_runs if c.head_sha == pull.head_sha] == conclusions


def test_a_merge_group_waits_for_a_review_that_is_put_off(app, project):
    app.model.respond = lambda _: reviewed()
    shop = project({CONFIG: "review: {fail_on: high, on_incomplete: neutral}\n"})
    app.github.fail("POST", r"/pulls/1/reviews$", 429, headers={"Retry-After": "3600"})
    pull = shop.change(EVAL)

    def put_off(count):
        runs = shop.runs("review")
        return len(runs) == count and runs[-1].started_at and runs[-1].status != "running"

    until(lambda: put_off(1), 60)
    group = shop.repo.merge_queue.add(pull)
    until(lambda: put_off(2), 60)
    assert [check.conclusion for check in shop.repo.check_runs] == [None]
    until(lambda: all(run.finished or (app.skip_pause(run) and False) for run in shop.runs("review")), 60)
    assert shown(shop, group) == ("failure", "#1: 1 finding (high)")


def test_a_blocking_check_of_which_nothing_is_stored_can_be_overridden(app, project):
    app.model.respond = lambda _: refuse()
    shop = project()
    pull = shop.review({"a.py": "a = 1\n"})
    assert app.redis.delete(f"pullwright:pull:{shop.repo.id}:{pull.number}:check")
    shop.say(pull, "/agent override I read it.")
    assert shown(shop, pull.head_sha) == ("neutral", "Not reviewed; overridden by alice")


def test_shadow_mode_records_reviews_and_posts_nothing_until_it_is_left(app, project):
    app.model.respond = lambda _: reviewed(finding("a.py", 1, title="Wrong sum"))
    shop = project({CONFIG: "review: {shadow: true, fail_on: high}\n"})
    app.settle()
    app.github.requests.clear()
    pull = shop.review({"a.py": "first = 1\n"} | EVAL)
    run = app.api("GET", f"/api/runs/{shop.runs('review')[0].id}").json()
    assert (
        run["reason"]
        == "Shadow mode, so nothing was posted. 2 findings (high). The check would be `failure`."
    )
    assert "Wrong sum" in repr(run)

    app.model.reset()
    app.model.respond = lambda _: reviewed()
    shop.push(pull, {"b.py": "second = 2\n"})
    assert ["first = 1" in text_of(request) for request in app.model.requests] == [False]
    for text in "/agent review", "/agent ask Why?", "/agent override Because.":
        shop.say(pull, text)
    assert shop.runs("review")[-1].trigger == "Review asked for"
    enqueue(shop, pull)
    app.github.fail("GET", r"\.git/info/refs", 404, times=2)
    shop.push(pull, {"c.py": "c = 1\n"})
    configure(shop, "review: {shadow: true, fial_on: high}\n")
    shop.push(pull, {"d.py": "d = 1\n"})
    assert "did you mean fail_on" in shop.runs("review")[-1].reason
    assert writes(app) == []

    configure(shop, "review: {fail_on: high}\n")
    app.model.respond = lambda _: reviewed(finding("a.py", 1, title="Wrong sum"))
    assert [reaction.content for reaction in shop.say(pull, "/agent review").reactions] == ["eyes"]
    (review,) = pull.reviews
    assert sorted(comment.path for comment in review.comments) == ["a.py", "run.py"]
    assert shown(shop, pull.head_sha) == ("failure", "2 findings (high)")


@pytest.mark.heavy
def test_an_override_and_a_merge_group_fit_githubs_description(app, project):
    app.model.respond = lambda _: no_credit()
    shop = project()
    pull = shop.review(EVAL)
    shop.say(pull, "/agent override No credit.")
    assert shown(shop, enqueue(shop, pull))[0] == "neutral"
    validate(app.github.requests)
