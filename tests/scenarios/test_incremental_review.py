"""Over many pushes no finding is posted twice, and the check covers the whole pull request."""

import threading

import pytest

from tests.scenarios.helpers import CONFIG, EVAL, kill_worker
from tests.support.calculator import finding, reviewed
from tests.support.model_server import no_credit, say, text_of
from tests.support.openapi import validate
from tests.support.polling import until
from tests.support.repos import commit, git

SHOP = "".join(f"def step_{n}(cart):\n    return cart[{n}]\n\n\n" for n in range(12))
LIMIT = {"message": "You have exceeded a secondary rate limit"}


def edited(text, **bodies):
    for name, body in bodies.items():
        text = text.replace(f"return cart[{name.removeprefix('step_')}]", f"return {body}")
    return text


def inline(pull):
    return [(thread.first.path, thread.first.line) for thread in pull.threads]


def resolved(pull):
    return [bool(thread.resolved_by) for thread in pull.threads]


def verdicts(pull):
    return [(review.event, "dismissed" if review.dismissed_by else "stands") for review in pull.reviews]


def run_lifecycle(app, project):
    """Open, fix, dismiss, rebase, question and close one pull request, checking each step."""
    model, shop = app.model, project({"shop.py": SHOP, CONFIG: "review: {fail_on: high, verdicts: true}\n"})
    first = edited(SHOP, step_1="total(cart) / len(cart)", step_5="cart[len(cart)]", step_9="sorted(cart)[0]")
    division = finding("shop.py", 6, title="Division by zero", body="An empty cart has no length.")
    index = finding("shop.py", 22, title="Index out of range", body="The last index is one less.")
    sorting = finding(
        "shop.py", 38, title="Sorts to find a minimum", severity="medium", category="performance"
    )

    # Open.
    model.script(reviewed(division, index, sorting))
    pull = shop.review({"shop.py": first} | EVAL)
    assert sorted(inline(pull)) == [("run.py", 2), ("shop.py", 6), ("shop.py", 22), ("shop.py", 38)]
    assert (shop.check.conclusion, verdicts(pull)) == ("failure", [("REQUEST_CHANGES", "stands")])
    threads = {thread.first.line: thread for thread in pull.threads}

    # Fix one, which moves the others. The model says one of those again, in other words.
    second = first.replace(
        "return total(cart) / len(cart)", "size = len(cart) or 1\n    return total(cart) / size"
    )
    model.script(reviewed(finding("shop.py", 23, title="IndexError for every cart", body="Off by one.")))
    before = len(app.github.requests)
    shop.push(pull, {"shop.py": second})
    assert len(app.github.requests) - before <= 9
    shown = text_of(model.asked("review")[-1])
    assert "+    size = len(cart) or 1" in shown
    assert "+    return cart[len(cart)]" not in shown
    assert threads[6].resolved_by == app.github.bot_login
    assert (shop.check.conclusion, shop.check.output.title[:10]) == ("failure", "3 findings")
    assert "`shop.py:23` **High:** Index out of range" in shop.check.output.summary

    # Dismiss one. A stranger's word does not count.
    threads[2].resolve(by="mallory")
    threads[22].resolve(by="alice")
    app.wait_until_idle()
    assert (len(shop.repo.check_runs), shop.check.output.title[:10]) == (2, "2 findings")
    assert "(resolved by `alice`)" in shop.check.output.summary
    assert "Text is run as code (still open: `mallory` resolved its thread" in shop.check.output.summary

    # Merge a base that has changed the hunks' places and context. Rebase instead, then squash and force-push.
    calls = len(model.requests)
    git(shop.clone, "checkout", "--quiet", "main")
    moved = "import os\n\n" + SHOP.replace("def step_6(cart)", "def step_6(cart, tax)")
    shop.repo.push(shop.clone, commit(shop.clone, {"shop.py": moved}), "main")
    git(shop.clone, "checkout", "--quiet", "feature")
    git(shop.clone, "merge", "--quiet", "--no-edit", "main")
    shop.push(pull)
    git(shop.clone, "reset", "--hard", "HEAD^")
    git(shop.clone, "rebase", "--quiet", "main")
    shop.push(pull)
    git(shop.clone, "reset", "--soft", "main")
    commit(shop.clone, {}, "All in one")
    shop.push(pull)
    assert len(model.requests) == calls
    assert (shop.check.head_sha, shop.check.conclusion) == (pull.head_sha, "failure")
    assert "`shop.py:41` **Medium:** Sorts" in shop.check.output.summary
    assert len(pull.reviews) == 1

    # Force-push a real change. It fixes the last serious finding, and the model brings up the dismissed one.
    git(shop.clone, "reset", "--soft", "main")
    third = (shop.clone / "shop.py").read_text().replace("def step_5(cart)", "def step_5(cart: list)")
    model.script(reviewed(finding("shop.py", 25, title="Reads past the end", category="security")))
    shop.push(pull, {"shop.py": third, "run.py": "def run(text):\n    return int(text)\n"})
    assert (shop.check.conclusion, shop.check.output.title) == ("neutral", "1 finding (medium)")
    assert verdicts(pull) == [("REQUEST_CHANGES", "dismissed")]

    # Ask, and ask for everything again.
    model.script(
        say({"answer": "It sorts the whole cart."}), reviewed(sorting | {"line": 41, "title": "Use min"})
    )
    question = shop.comment(pull, "/agent ask Why is step_9 slow?")
    assert [reaction.content for reaction in question.reactions] == ["eyes"]
    assert "It sorts the whole cart." in pull.comments[-1].body
    shop.comment(pull, "/agent review full")
    assert "nothing new, 1 still open" in pull.reviews[-1].body

    # Close.
    pull.close()
    shop.comment(pull, "/review")
    assert "closed" in pull.comments[-1].body
    assert [len(thread.comments) for thread in pull.threads] == [1] * 4
    assert (len(pull.reviews), len(pull.comments), model.unused) == (2, 5, 0)
    assert [request for request in app.github.requests if request.status >= 300] == []


def test_no_comment_is_repeated_over_a_pull_requests_lifecycle(app, project):
    run_lifecycle(app, project)


@pytest.mark.heavy
def test_the_lifecycles_requests_match_githubs_openapi_description(app, project):
    run_lifecycle(app, project)
    validate(app.github.requests)


def test_a_burst_of_pushes_cancels_stale_reviews_and_posts_only_the_last(app, project):
    done = threading.Event()
    app.model.respond = lambda request: ("x = 4" in text_of(request) or done.wait(120)) and reviewed()
    shop = project()
    pull = shop.open_pull(EVAL)
    until(lambda: app.model.requests)
    for number in range(5):
        pull.push(shop.clone, commit(shop.clone, {"new.py": f"x = {number}\n"}))
    until(lambda: pull.reviews, 100)  # while the model has yet to answer for the stale heads
    done.set()
    app.wait_until_idle()
    assert [review.commit_id for review in pull.reviews] == [pull.head_sha]
    *stale, last = (check.conclusion for check in shop.repo.check_runs)
    assert (set(stale), last) == ({"cancelled"}, "neutral")


def test_a_review_command_is_answered_if_the_pull_request_closes_first(app, project):
    done = threading.Event()
    app.model.respond = lambda _: done.wait(120) and reviewed()
    shop = project()
    pull = shop.open_pull(EVAL)
    until(lambda: app.model.requests)
    pull.comment("/agent review", by="alice")
    until(lambda: len(shop.runs("review")) == 2, 100)  # it waits behind the first
    pull.close()
    done.set()
    app.wait_until_idle()
    _, reply = pull.comments
    assert "The pull request is closed" in reply.body
    assert (pull.reviews, [check.conclusion for check in shop.repo.check_runs]) == ([], ["cancelled"])


def test_a_finding_that_comes_back_reopens_its_thread_unless_it_was_thumbed_down(app, project):
    app.model.respond = lambda _: reviewed()
    shop = project()
    both = EVAL | {"go.py": "def go(code):\n    exec(code)\n"}
    pull = shop.review(both)
    pull.threads[0].react("-1", by="alice")
    pull.threads[1].react("-1", by="mallory")
    shop.push(
        pull, {"run.py": "def run(text):\n    return text\n", "go.py": "def go(code):\n    print(code)\n"}
    )
    assert (resolved(pull), shop.check.conclusion) == ([True, True], "success")
    shop.push(pull, both | {"yarn.lock": "x\n"})
    assert "`yarn.lock`: lock file" in shop.check.output.summary
    assert "still open:" not in shop.check.output.summary
    assert (resolved(pull), shop.check.output.title[:9], len(pull.reviews)) == ([True, False], "1 finding", 1)

    pull.threads[1].resolve(by="alice")
    app.wait_until_idle()
    assert (shop.check.conclusion, shop.check.output.title) == ("success", "No open findings")
    pull.threads[1].unresolve(by="alice")
    app.wait_until_idle()
    assert (resolved(pull), shop.check.conclusion) == ([True, False], "neutral")


def test_a_thread_resolved_while_closed_counts_on_reopening(app, project):
    app.model.script(reviewed())
    shop = project({CONFIG: "review: {verdicts: true}\n"})
    pull = shop.review(EVAL)
    pull.close()
    pull.threads[0].resolve(by="alice")
    app.wait_until_idle()
    pull.reopen()
    app.wait_until_idle()
    assert [check.conclusion for check in shop.repo.check_runs] == ["success"]
    assert verdicts(pull) == [("REQUEST_CHANGES", "dismissed")]


def test_a_rebase_over_a_renamed_file_costs_no_model_call(app, project):
    app.model.script(reviewed(finding("shop.py", 6, severity="medium")))
    shop = project({"shop.py": SHOP})
    pull = shop.review({"shop.py": edited(SHOP, step_1="total(cart) / len(cart)")})
    calls = len(app.model.requests)
    git(shop.clone, "checkout", "--quiet", "main")
    shop.repo.push(shop.clone, commit(shop.clone, {"shop.py": None, "store.py": "\n" + SHOP}), "main")
    git(shop.clone, "checkout", "--quiet", "feature")
    git(shop.clone, "rebase", "--quiet", "main")
    shop.push(pull)
    assert (len(app.model.requests), len(pull.reviews), resolved(pull)) == (calls, 1, [False])
    assert "`store.py:7` **Medium:**" in shop.check.output.summary


def test_a_stale_approval_is_withdrawn_and_a_dismissed_request_for_changes_is_not_repeated(app, project):
    app.model.script(reviewed(), no_credit())
    app.model.respond = lambda _: reviewed()
    shop = project({CONFIG: "review: {verdicts: true}\n"})
    pull = shop.review({"a.py": "a = 1\n"})
    assert verdicts(pull) == [("APPROVE", "stands")]

    shop.push(pull, {"b.py": "b = 1\n"})
    assert verdicts(pull) == [("APPROVE", "dismissed"), ("COMMENT", "stands")]
    assert "### Partly reviewed" in pull.reviews[-1].body

    shop.push(pull, EVAL)
    shown = text_of(app.model.asked("review")[-1])
    assert ("+b = 1" in shown, "+a = 1" in shown) == (True, False)
    assert verdicts(pull)[-1] == ("REQUEST_CHANGES", "stands")

    pull.dismiss(pull.reviews[-1], by="alice")
    app.wait_until_idle()
    assert (shop.check.conclusion, resolved(pull)) == ("success", [True])
    shop.push(pull, {"run.py": "# Trusted input only.\n" + EVAL["run.py"]})
    assert (verdicts(pull)[3:], len(pull.threads)) == ([("APPROVE", "stands")], 1)


def test_a_thumbs_down_on_a_review_dismisses_the_findings_that_have_no_thread(app, project):
    app.model.script(reviewed(finding("shop.py", 40, title="Far from the change")))
    shop = project({"shop.py": SHOP})
    pull = shop.review({"shop.py": edited(SHOP, step_0="cart")} | EVAL)
    pull.react(pull.reviews[0], "-1", by="alice")
    shop.repo.rerun(shop.check)
    app.wait_until_idle()
    assert [check.output.title[:9] for check in shop.repo.check_runs] == ["2 finding", "1 finding"]
    assert "Far from the change (thumbed down by `alice`)" in shop.check.output.summary
    assert (len(pull.reviews), len(app.model.asked("review"))) == (1, 1)


def test_an_external_contributor_is_never_approved_and_a_rerun_finds_the_forks_pull_request(app, project):
    app.model.script(no_credit(), reviewed())
    shop = project({CONFIG: "review: {verdicts: true}\n"})
    pull = shop.review({"a.py": "a = 1\n"}, author="stranger", fork=True)
    for suite in False, True:
        shop.repo.rerun(shop.check, suite=suite)
        app.wait_until_idle()
    assert [check.conclusion for check in shop.repo.check_runs] == ["action_required", "success", "success"]
    assert [review.event for review in pull.reviews] == ["COMMENT", "COMMENT"]


def test_a_review_whose_response_was_lost_is_not_repeated_by_the_next_push(app, project):
    app.model.respond = lambda _: reviewed()
    app.github.fail("POST", "/reviews$", 403, after_effect=True, body=LIMIT, headers={"retry-after": "600"})
    shop = project()
    pull = shop.open_pull(EVAL)
    until(lambda: pull.reviews and shop.runs("review")[0].status == "queued")
    pull.push(shop.clone, commit(shop.clone, {"new.py": "x = 1\n"}))
    until(lambda: shop.runs("review")[1].finished)
    until(lambda: app.skip_backoff(shop.runs("review")[0]))
    app.wait_until_idle()
    assert (len(pull.reviews), inline(pull)) == (1, [("run.py", 2)])
    assert [check.conclusion for check in shop.repo.check_runs] == ["cancelled", "neutral"]


@pytest.mark.slow
def test_a_worker_that_is_killed_in_a_later_review_loses_and_repeats_nothing(app, project):
    def kill_the_worker(_):
        app.model.respond = lambda _: reviewed(finding("new.py", 1))
        kill_worker(app)
        return reviewed()

    app.model.script(reviewed())
    app.model.respond = kill_the_worker
    shop = project()
    pull = shop.review(EVAL)
    shop.push(pull, {"run.py": None, "new.py": "x = 1\n"})
    assert shop.runs("review")[1].crashes == 1
    assert (inline(pull), resolved(pull)) == ([("run.py", 2), ("new.py", 1)], [True, False])
    assert [check.conclusion for check in shop.repo.check_runs] == ["neutral", "neutral"]


def test_a_repeated_event_that_fails_does_not_hide_the_heads_result(app, project):
    app.model.script(reviewed())
    shop = project({"shop.py": SHOP})
    pull = shop.review({"shop.py": edited(SHOP, step_1="None")})
    pull.close()
    app.wait_until_idle()
    app.github.fail("GET", f"{shop.repo.full_name}.git/info/refs", 400, times=2)
    pull.reopen()
    app.wait_until_idle()
    assert shop.runs("review")[-1].status == "failed"
    assert [check.conclusion for check in shop.repo.check_runs] == ["success"]

    app.github.fail("GET", f"{shop.repo.full_name}.git/info/refs", 400, times=2)
    shop.comment(pull, "/agent review")  # whoever asks gets an answer
    assert [check.output.title for check in shop.repo.check_runs[1:]] == ["Not reviewed"]


def test_a_deferred_review_that_a_repeated_event_overtakes_is_posted_once(app, project):
    app.model.respond = lambda _: reviewed()
    shop = project({"shop.py": SHOP})

    def defer_next_review():
        app.github.fail("POST", f"{shop.repo.full_name}/pulls/1/reviews", 429, headers={"Retry-After": "600"})
        app.github.requests.clear()

    def overtake():
        until(lambda: any(sent.injected for sent in app.github.requests))
        late = shop.runs("review")[-1]
        pull.ready_for_review()
        until(lambda: shop.runs("review")[-1].finished)
        until(lambda: app.skip_backoff(late))
        app.wait_until_idle()
        return len(pull.reviews), [check.conclusion for check in shop.repo.check_runs]

    defer_next_review()
    pull = shop.open_pull({"shop.py": edited(SHOP, step_1="None")})
    assert overtake() == (1, ["success"])
    defer_next_review()
    pull.comment("/agent review", by="alice")
    assert overtake() == (2, ["success", "success"])


def test_a_push_that_the_api_does_not_show_yet_is_waited_for(app, project):
    shop = project()
    app.model.script(reviewed(), reviewed())
    pull = shop.review({"shop.py": SHOP})
    old, new = pull.head_sha, commit(shop.clone, EVAL)
    shown = iter([old, new])

    def lag(method, path):
        if method == "GET" and path.endswith(f"/{shop.repo.full_name}/pulls/{pull.number}"):
            pull.head_sha = next(shown, new)

    app.github.intercept(shop.repo.installation_id, lag)
    shop.push(pull)
    assert [check.head_sha for check in shop.repo.check_runs] == [old, new]
    assert inline(pull) == [("run.py", 2)]
