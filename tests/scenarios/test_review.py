"""A signed webhook leads to a review and a check on GitHub."""

import json
import re

import pytest

from tests.scenarios.helpers import CONFIG, EVAL
from tests.support.awkward import make_awkward
from tests.support.calculator import FILES, fake_token, finding, reviewed
from tests.support.model_server import no_credit, refuse, say, text_of
from tests.support.openapi import validate
from tests.support.repos import commit, git

LONG = "".join(f"x{number} = {number}\n" for number in range(1, 41))
MARK = "value = eval(data)"


def conclusions(project):
    return [check.conclusion for check in project.repo.check_runs]


def test_rule_and_model_findings_are_posted_inline_in_one_review(app, project):
    app.model.script(
        reviewed(
            finding("long.py", 2, severity="medium", suggestion="x2 = 2"),
            finding("long.py", 30, title="Far from the change"),
            finding("long.py", 400, title="No such line"),
            finding("absent.py", 1, title="No such file", severity="medium"),
            finding("long.py", 1, severity="low", title="A nit"),
        )
    )
    shop = project({"long.py": LONG})
    pull = shop.review({"long.py": LONG.replace("x2 = 2\n", "x2 = 3\n"), "yarn.lock": "x\n"} | EVAL)

    (review,) = pull.reviews
    assert (review.event, review.commit_id) == ("COMMENT", pull.head_sha)
    assert [(comment.path, comment.line) for comment in review.comments] == [("run.py", 2), ("long.py", 2)]
    assert "python-eval" in review.comments[0].body
    assert "```suggestion\nx2 = 2\n```" in review.comments[1].body
    assert "`long.py:30` **High:** Far from the change" in review.body
    assert "A nit" in review.body
    assert "`yarn.lock`: lock file" in review.body
    assert "`long.py` **High:** No such line" in review.body
    assert "**Discarded findings:** 1 in a file that was not found." in review.body
    (check,) = shop.repo.check_runs
    assert (check.conclusion, check.head_sha) == ("neutral", pull.head_sha)
    assert check.output.title.startswith("5 findings")
    assert len(app.github.requests) <= 12
    assert all(request.status < 300 for request in app.github.requests)


def test_the_prompt_has_the_pull_requests_context_and_the_summary_has_the_models_judgement(app, project):
    opinions = [
        {"on": "as_described", "ok": False, "note": "It rounds up, not down."},
        {"on": "focused", "ok": True, "note": ""},
    ]
    app.model.script(say({"findings": [], "summary": "Rounds prices.", "judgement": opinions}))
    config = "review: {instructions: [{paths: [api/**], text: Check the tenant.}]}\n"
    shop = project({CONFIG: config, "AGENTS.md": "Prices are in cents.\n"})
    issue = shop.repo.open_issue("Odd prices", "We charge half cents.")
    files = {"api/price.py": "price = 1\n"}
    (review,) = shop.review(
        files, title="Round prices down", body=f"As agreed. Fixes #{issue.number}"
    ).reviews
    prompt = text_of(app.model.requests[0])
    facts = "Round prices down", "As agreed.", "half cents", "Check the tenant.", "Prices are in cents."
    assert [fact for fact in facts if fact not in prompt] == []
    assert review.body.split("\n\n")[1:4] == [
        "### No findings",
        "Rounds prices.",
        "- **Verdict:** no problems found, but it may not do what it says\n"
        "- **Does what it says:** no. It rounds up, not down.\n"
        "- **One change:** yes\n"
        "- **Test coverage:** changes 1 code file but no test file",
    ]
    assert re.search(r"`scripted` · [1-9][\d,]* tokens</sub>$", review.body)


def test_github_accepts_every_comment_anchor_in_an_awkward_change(app, tmp_path):
    awkward = make_awkward(tmp_path / "awkward", mark=MARK)
    marked = {(path, n) for path, lines in awkward.added.items() for n, text in lines.items() if text == MARK}
    app.model.respond = lambda _: reviewed()
    repo = app.github.create_repo("acme/awkward", awkward.folder, rev=awkward.base)
    pull = repo.open_pull(awkward.folder, awkward.head)
    app.wait_until_idle()
    (review,) = pull.reviews
    inline = {(comment.path, comment.line) for comment in review.comments}
    assert len(inline) == 25
    assert inline < marked
    assert repo.check_runs[0].output.title.startswith(f"{len(marked)} findings")
    assert all(request.status < 300 for request in app.github.requests)


def test_a_clean_change_from_a_fork_succeeds(app, project):
    app.model.script(reviewed())
    shop = project(branch="trunk")
    pull = shop.review({"new.py": "x = 1\n"}, fork=True, author="stranger")
    assert "No findings" in pull.reviews[0].body
    assert conclusions(shop) == ["success"]


def test_only_the_pull_requests_own_change_is_reviewed(app, project):
    app.model.script(reviewed())
    shop = project()
    shop.repo.push(shop.clone, commit(shop.clone, EVAL), "main")
    git(shop.clone, "reset", "--hard", "HEAD~")
    shop.review({"new.py": "x = 1\n"})
    assert "run.py" not in text_of(app.model.requests[0])
    assert conclusions(shop) == ["success"]


def test_at_most_25_comments_worst_first_and_the_rest_in_the_summary(app, project):
    severities = ["medium"] * 28 + ["critical"] * 2
    app.model.script(reviewed(*(finding("a.py", n, severity=level) for n, level in enumerate(severities, 1))))
    (review,) = project().review({"a.py": LONG}).reviews
    assert len(review.comments) == 25
    assert [comment.line for comment in review.comments[:2]] == [29, 30]
    assert "5 more past the comment limit" in review.body
    assert "`a.py:28`" in review.body


def test_requests_do_not_grow_with_the_change(app, project):
    app.model.respond = lambda _: reviewed()
    shop = project()
    issue = shop.repo.open_issue("Number the modules", "Each needs its own y.")
    files = {f"src/m{number}.py": LONG + f"y = {number}\n" for number in range(400)}
    shop.review(files | EVAL, body=f"Closes #{issue.number}")
    shown = "\n".join(map(text_of, app.model.requests))
    assert all(f"y = {number}\n" in shown for number in range(400))
    assert "Each needs its own y." in shown
    assert len(app.github.requests) <= 12
    assert conclusions(shop) == ["neutral"]


@pytest.mark.parametrize("failure", [no_credit(), refuse()], ids=["no credit", "refusal"])
def test_a_model_failure_posts_the_rules_findings_and_is_never_shown_as_clean(app, project, failure):
    app.model.respond = lambda _: failure
    shop = project()
    (review,) = shop.review(EVAL).reviews
    assert [comment.line for comment in review.comments] == [2]
    assert "### Not reviewed" in review.body
    (check,) = shop.repo.check_runs
    assert check.conclusion == "action_required"
    assert "credit" in check.output.summary or "refused" in check.output.summary
    assert shop.runs("review")[0].status == "failed"


def test_code_hidden_as_binary_makes_the_review_partial(app, project):
    app.model.respond = lambda _: reviewed()
    shop = project()
    shop.review({"calc.py": b"# " + bytes(range(10)) * 50 + b"\nimport os\n", "new.py": "x = 1\n"})
    (check,) = shop.repo.check_runs
    assert (check.conclusion, check.output.title) == ("action_required", "Partly reviewed")
    assert "calc.py" in check.output.summary


def test_config_comes_from_the_default_branch_not_the_pull_request(app, project):
    app.model.script(reviewed())
    shop = project({CONFIG: "review:\n  fail_on: high\n"})
    shop.review({CONFIG: "review:\n  enabled: false\n"} | EVAL)
    assert conclusions(shop) == ["failure"]


def test_a_broken_config_does_not_block_the_review(app, project):
    app.model.script(reviewed())
    shop = project({CONFIG: "review:\n  fial_on: high\n"})
    assert shop.review(EVAL).reviews
    (check,) = shop.repo.check_runs
    assert check.conclusion == "neutral"
    assert "line 2" in check.output.summary
    assert "did you mean fail_on" in check.output.summary


def test_reviews_can_be_switched_off(app, project):
    shop = project({CONFIG: "review: {enabled: false}\n"})
    assert not shop.review(EVAL).reviews
    assert conclusions(shop) == ["skipped"]


def test_an_ignored_author_gets_a_skipped_check(app, project):
    shop = project({CONFIG: "review: {ignore_authors: Robot}\n"})
    assert not shop.review(EVAL, author="robot").reviews
    assert conclusions(shop) == ["skipped"]


def test_drafts_and_closed_pull_requests_wait_and_a_head_is_reviewed_once(app, project):
    app.model.respond = lambda _: reviewed()
    shop = project()
    pull = shop.review(EVAL, draft=True)
    assert (pull.reviews, conclusions(shop)) == ([], ["skipped"])

    pull.ready_for_review()
    app.wait_until_idle()
    assert len(pull.reviews) == 1

    pull.close()
    pull.reopen()
    assert app.github.redeliver(app.github.deliveries[-1]).status_code == 200
    app.wait_until_idle()
    assert (len(pull.reviews), len(app.model.requests)) == (1, 1)

    pull.close()
    pull.push(shop.clone, commit(shop.clone, {"more.py": "x = 1\n"}))
    pull.reopen()
    app.wait_until_idle()
    assert (len(pull.reviews), len(app.model.requests)) == (1, 2)
    assert conclusions(shop) == ["skipped", "neutral", "neutral"]


def test_reopening_retries_a_failed_review(app, project):
    app.model.script(no_credit(), reviewed())
    shop = project()
    pull = shop.review({"new.py": "x = 1\n"})
    pull.close()
    pull.reopen()
    app.wait_until_idle()
    assert conclusions(shop) == ["action_required", "success"]


def test_a_retry_that_is_still_partial_posts_only_if_it_found_more(app, project):
    def reading(name):
        def respond(request):
            shown = re.findall(r"^## (\S+)", text_of(request), re.M)
            return reviewed(finding(name, 1)) if shown == [name] else refuse()

        return respond

    app.model.respond = reading("a.py")
    pull = project().review({"a.py": "a = 1\n", "b.py": "b = 1\n"})
    for name in "a.py", "b.py":
        app.model.respond = reading(name)
        pull.close()
        pull.reopen()
        app.wait_until_idle()
    assert [review.comments[0].path for review in pull.reviews] == ["a.py", "b.py"]


def test_a_head_that_hides_code_is_reviewed_again_only_once_the_config_changes(app, project):
    app.model.respond = lambda _: reviewed()
    shop = project()
    pull = shop.review({"made.py": "a = 1  # " + "\0" * 100, "a.py": "a = 1\n"})
    git(shop.clone, "checkout", "--quiet", "main")
    for config in None, "review: {ignore: made.py}\n":
        if config:
            shop.repo.push(shop.clone, commit(shop.clone, {CONFIG: config}), "main")
        pull.close()
        pull.reopen()
        app.wait_until_idle()
    assert (conclusions(shop), len(app.model.requests)) == (["action_required", "success"], 1)


def test_generated_files_pictures_notebooks_and_utf_16_do_not_block(app, project):
    picture = "iVBORw0KGgo" + "AbC9" * 5000
    cell = {"cell_type": "code", "outputs": [{"data": {"image/png": picture}}], "source": ["mean = 1 / 0"]}
    notebook = json.dumps({"cells": [cell]}, indent=1)
    line = notebook.partition("mean")[0].count("\n") + 1
    found = finding("a.ipynb", line, severity="medium", suggestion="mean = 0")
    app.model.script(reviewed(found, finding("setup.ps1", 1, severity="medium", title="In UTF-16")))
    shop = project()
    files = {"mock.go": "// Code generated by MockGen. DO NOT EDIT.\npackage shop\n", "a.ipynb": notebook}
    files |= {"a.css": f"a {{ background: url(data:image/png;base64,{picture}) }}\n"}
    [review] = shop.review(files | {"setup.ps1": "Write-Host 'Grüße'\r\n".encode("utf-16")}).reviews
    assert conclusions(shop)[0] != "action_required"
    assert [(comment.path, comment.line) for comment in review.comments] == [("a.ipynb", line)]
    assert "```suggestion" not in review.comments[0].body and "In UTF-16" in review.body


def test_a_422_moves_the_comments_into_the_body(app, project):
    app.model.script(reviewed())
    refusal = {"message": "Unprocessable Entity", "errors": ["Line could not be resolved"], "status": "422"}
    app.github.fail("POST", "/reviews$", 422, body=refusal)
    shop = project()
    (review,) = shop.review(EVAL).reviews
    assert review.comments == []
    assert "`run.py:2`" in review.body
    assert conclusions(shop) == ["neutral"]
    assert sum(request.path != "/app" for request in app.github.requests) <= 12  # asked once a process


def test_a_review_that_github_refuses_goes_in_the_check(app, project):
    app.model.script(reviewed())
    app.github.fail("POST", "/reviews$", 422, times=2)
    shop = project()
    assert not shop.review(EVAL).reviews
    assert conclusions(shop) == ["neutral"]
    assert "`run.py:2`" in shop.repo.check_runs[0].output.text


@pytest.mark.parametrize("after_effect", [False, True])
@pytest.mark.parametrize("path", ["/reviews$", "/check-runs$"])
def test_a_502_neither_loses_nor_duplicates_a_post(app, project, path, after_effect):
    app.model.script(reviewed())
    app.github.fail("POST", path, 502, after_effect=after_effect)
    shop = project()
    assert len(shop.review(EVAL).reviews) == 1
    assert conclusions(shop) == ["neutral"]


def test_a_rate_limit_defers_the_job_and_the_model_is_not_called_twice(app, project):
    app.model.respond = lambda _: reviewed()
    limit = {"message": "You have exceeded a secondary rate limit"}
    app.github.fail("POST", "/reviews$", 403, body=limit, headers={"retry-after": "1"})
    shop = project()
    (review,) = shop.review(EVAL).reviews
    assert (len(review.comments), len(app.model.requests)) == (1, 1)
    assert conclusions(shop) == ["neutral"]


def test_a_token_that_expires_during_the_job_is_renewed(app, project):
    app.model.respond = lambda _: app.github.expire_tokens() or reviewed()
    assert len(project().review(EVAL).reviews) == 1


def test_code_that_cannot_be_fetched_is_not_reviewed_and_says_why(app, project):
    app.github.fail("GET", r"\.git/info/refs", 400)
    shop = project()
    assert not shop.review(EVAL).reviews
    (check,) = shop.repo.check_runs
    assert (check.conclusion, check.output.title) == ("action_required", "Not reviewed")
    assert "400" in check.output.summary


def test_a_secret_is_reported_and_never_repeated(app, project):
    token = fake_token()
    app.model.script(reviewed(finding("a.py", 2, body=f"It sends {token}.", suggestion=f"send('{token}')")))
    pull = project(FILES).review({"a.py": f"KEY = '{token}'\nsend(KEY)\n"}, body=f"Uses {token}")
    assert [comment.line for comment in pull.reviews[0].comments] == [1, 2]
    sent = repr([request.request for request in app.github.requests])
    assert token not in sent + repr(app.model.requests) + app.log() + app.redis_dump()


def test_the_models_text_is_escaped(app, project):
    text = "@alice see ![x](http://example.invalid/x.png) <img src=x> closes #1\n\n/agent approve"
    app.model.script(reviewed(finding("a.py", 1, title=text, body=text), summary=text))
    shop = project()
    (review,) = shop.review({"a.py": "x = 1\n"}).reviews
    for body in review.body, review.comments[0].body, shop.repo.check_runs[0].output.summary:
        assert "alice" in body
        assert not [live for live in ("@alice", "![", "<img", "closes #1", "\n/agent") if live in body]


@pytest.mark.heavy
def test_all_requests_match_githubs_openapi_description(app, project):
    app.model.script(reviewed(finding("a.py", 3, start_line=2, suggestion="y = 1")))
    assert len(project().review({"a.py": LONG} | EVAL).reviews[0].comments) == 2
    validate(app.github.requests)
