"""A pull request is never shown as clean or approved because a finding was lost."""

from tests.support.calculator import finding, reviewed
from tests.support.model_server import text_of
from tests.support.repos import commit, git

APPROVING = {".github/pullwright.yml": "review: {verdicts: true, reproduce: false}\n"}
PAY = "def charge(cents):\n    return send(cents)\n"
IGNORED = {"run.py": "def run(text):\n    return eval(text)  # pullwright: ignore[python-eval]\n"}


def active_verdicts(pull):
    """Return the approvals and requests for changes that have not been dismissed."""
    return [review.event for review in pull.reviews if review.event != "COMMENT" and not review.dismissed_by]


def test_a_push_that_breaks_a_caller_from_an_earlier_push_loses_the_approval(app, project):
    app.model.script(reviewed(), reviewed(finding("cart.py", 1, severity="critical", title="Charges $1999")))
    shop = project(APPROVING | {"pay.py": PAY})
    pull = shop.review({"cart.py": "charge(1999)\n"})
    assert active_verdicts(pull) == ["APPROVE"]
    shop.push(pull, {"pay.py": "def charge(dollars):\n    return send(dollars * 100)\n"})
    assert [(thread.first.path, thread.first.line) for thread in pull.threads] == [("cart.py", 1)]
    assert (active_verdicts(pull), shop.check.output.title) == (["REQUEST_CHANGES"], "1 finding (critical)")


def test_reverting_a_guard_is_reviewed_but_a_change_merged_into_the_base_costs_no_model_call(app, project):
    app.model.script(reviewed(), reviewed(finding("routes.py", 1, title="Anyone can delete a user")))
    shop = project(APPROVING | {"auth.py": "guards = []\n"})
    guarded = {"auth.py": "guards = []\nguards.append(require_admin)\n"}
    pull = shop.review(guarded | {"routes.py": "route(delete_user)\n", "pay.py": PAY})

    git(shop.clone, "checkout", "--quiet", "main")
    shop.repo.push(shop.clone, commit(shop.clone, {"pay.py": PAY}), "main")
    git(shop.clone, "checkout", "--quiet", "feature")
    git(shop.clone, "rebase", "--quiet", "main")
    shop.push(pull)
    assert (len(app.model.requests), active_verdicts(pull)) == (1, ["APPROVE"])

    shop.push(pull, {"auth.py": "guards = []\n"})
    shown = text_of(app.model.asked("review")[-1])
    assert "In auth.py:\n+guards.append(require_admin)" in shown
    assert "1 +route(delete_user)" in shown
    assert ([thread.first.path for thread in pull.threads], active_verdicts(pull)) == (
        ["routes.py"],
        ["REQUEST_CHANGES"],
    )


def test_a_serious_finding_with_no_anchor_is_shown_and_a_rerun_reviews_the_change_again(app, project):
    unsure = finding("a.py", 1, severity="low", confidence=0.1)
    app.model.script(
        reviewed(finding("absent.py", 1, title="Drops the table"), unsure),
        reviewed(finding("a.py", 99, title="Loses data")),
    )
    shop = project(APPROVING)
    pull = shop.review({"a.py": "a = 1\n"})
    assert (shop.check.conclusion, active_verdicts(pull)) == ("action_required", [])
    for text in pull.reviews[0].body, shop.check.output.summary:
        assert "1 in a file that was not found, 1 that the model was unsure of" in text
        assert "`absent.py` **High:** Drops the table" in text

    shop.repo.rerun(shop.check)
    app.wait_until_idle()
    assert "**About a file as a whole**\n\n- `a.py` **High:** Loses data" in pull.reviews[-1].body
    assert (shop.check.conclusion, active_verdicts(pull), pull.threads) == (
        "neutral",
        ["REQUEST_CHANGES"],
        [],
    )


def test_an_added_ignore_comment_is_listed_even_in_a_later_push(app, project):
    app.model.respond = lambda _: reviewed()
    shop = project()
    pull = shop.review({"a.py": "a = 1\n"})
    shop.push(pull, IGNORED)
    assert (shop.check.conclusion, pull.threads) == ("success", [])
    for text in pull.reviews[-1].body, shop.check.output.summary:
        assert "**This change adds 1 ignore comment**\n\n- `run.py:2` for `python-eval`" in text


def test_an_external_contributors_ignore_comment_suppresses_nothing(app, project):
    app.model.respond = lambda _: reviewed()
    pull = project().review(IGNORED, author="stranger", fork=True)
    assert [(thread.first.path, thread.first.line) for thread in pull.threads] == [("run.py", 2)]
    assert "not honoured, as the author has no write access" in pull.reviews[0].body
