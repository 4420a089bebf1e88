"""Reviews reproduce findings with tests, and answer commands and replies in threads."""

import httpx
import pytest

from tests.review.support import reproduction_reply, rulings
from tests.support.calculator import FILES, FIXED, finding, reviewed
from tests.support.model_server import no_credit, say, text_of
from tests.support.needs import need_program

MEAN = "def mean(values):\n    return sum(values) / (len(values) - 1)\n"
FIX = "    return sum(values) / len(values)"
LARGEST = "def largest(values):\n    return max(values, default=None)\n"
REAL = finding("mean.py", 2, title="Divides by one too few", body="The mean is too large.", suggestion=FIX)
FALSE = finding("largest.py", 2, title="Raises on an empty list", body="max has nothing to pick.")
TEST = """import unittest

from {0} import {0}


class Shown(unittest.TestCase):
    def test_shown(self):
        self.assertEqual({0}({1}), {2})
"""


def write_test(request):
    if REAL["title"] in text_of(request):
        return reproduction_reply(TEST.format("mean", [2, 4], 3), fails_with="AssertionError")
    return reproduction_reply(TEST.format("largest", [], None), fails_with="ValueError")


def replies(pull):
    return [comment.body for comment in pull.comments if comment.user.endswith("[bot]")]


@pytest.fixture
def two_findings(app, project):
    """A project whose model reports a real bug and a false one, and writes a test for each."""
    need_program("bwrap", "bubblewrap")
    app.model.respond = lambda _: reviewed(REAL, FALSE)
    app.model.handlers["reproduction"] = write_test
    return project(FILES | {"calc.py": FIXED})


def test_a_real_bug_is_reproduced_and_a_false_one_is_listed_as_not_reproduced(two_findings):
    pull = two_findings.review({"mean.py": MEAN, "largest.py": LARGEST})
    (review,) = pull.reviews
    (comment,) = review.comments
    assert comment.path == "mean.py"
    assert "**Reproduced.**" in comment.body
    assert "passes with the suggestion" in comment.body
    assert "self.assertEqual(mean([2, 4]), 3)" in comment.body
    assert "6.0 != 3" in comment.body  # which only running it can tell
    assert "1 suspected bug not reproduced" in review.body
    assert "self.assertEqual(largest([]), None)" in review.body
    assert "`largest.py:2` **High:** Raises on an empty list" in review.body
    assert two_findings.check.output.title == "1 finding (high)"


def test_an_external_contributors_code_runs_only_when_a_maintainer_asks(app, two_findings):
    pull = two_findings.review({"mean.py": MEAN, "largest.py": LARGEST}, author="stranger", fork=True)
    assert "tested with `/agent review`" in pull.reviews[0].body
    two_findings.comment(pull, "/agent review", by="stranger")
    assert (len(pull.threads), app.model.asked("reproduction")) == (2, [])

    app.model.respond = lambda _: reviewed(FALSE)  # and it does not bring the other up again
    two_findings.comment(pull, "/agent review")
    false, real = sorted(pull.threads, key=lambda thread: thread.first.path)
    assert ("**Reproduced.**" in real.first.body, real.resolved_by) == (True, None)
    assert "**High · Reproduced:**" in real.first.body
    assert (real.first.body.count(FIX), real.first.body.endswith("</sub>")) == (1, True)
    assert ("**Not reproduced.**" in false.first.body, false.resolved_by) == (True, app.github.bot_login)
    assert two_findings.check.output.title == "1 finding (high)"
    assert two_findings.check.output.summary.count(FALSE["title"]) == 1


def test_an_external_fork_is_not_run_just_because_a_maintainer_opened_the_pull_request(app, two_findings):
    pull = two_findings.review({"mean.py": MEAN, "largest.py": LARGEST}, author="alice", fork="stranger")
    assert "**Not tested:**" in pull.reviews[0].body
    assert (len(pull.threads), app.model.asked("reproduction")) == (2, [])


def test_a_refuted_finding_is_only_in_the_runs_record(app, project):
    app.model.script(reviewed(FALSE))
    app.model.handlers["refutation"] = rulings("return max(values, default=None)")
    shop = project()
    (review,) = shop.review({"largest.py": LARGEST}).reviews
    assert (review.comments, FALSE["title"] in review.body, shop.check.conclusion) == ([], False, "success")
    steps = app.api("GET", f"/api/runs/{shop.runs('review')[0].id}").json()["steps"]
    (dropped,) = (step["detail"] for step in steps if step["name"] == "dropped")
    assert FALSE["title"] in dropped
    assert "The code says so." in dropped


def test_help_invalid_commands_and_users_without_access_each_get_the_right_reply(app, project):
    shop = project({".github/pullwright.yml": "review: {enabled: false}\n"})
    pull, issue = shop.review({"a.py": "a = 1\n"}), shop.repo.open_issue("Slow")
    quoted = [pull.comment(text) for text in ("> /agent help", "```\n/agent help\n```")]
    for text in "/AGENT  Help", "/agent reveiw", "/agent ask", "/review", "/agent ask Why?":
        assert [reaction.content for reaction in shop.comment(pull, text).reactions] == ["eyes"]
    for _ in range(2):
        shop.comment(pull, "/agent review", by="mallory")
    shop.comment(issue, "/agent review")
    asked, unknown, empty, off, also_off, refused = replies(pull)
    assert "| `/agent review full` |" in asked
    assert "There is no command `reveiw`" in unknown
    assert "| `/agent ask QUESTION` |" in unknown
    assert "Write the question" in empty
    assert ("switched off" in off, "switched off" in also_off) == (True, True)
    assert "`mallory` does not have" in refused
    assert "only on a pull request" in replies(issue)[0]
    assert ([comment.reactions for comment in quoted], app.model.requests) == ([[], []], [])


def test_a_question_is_answered_once_and_a_model_failure_is_reported(app, project):
    app.model.script(say({"answer": "@alice In `calc.py`.\n\n/agent approve"}), no_credit())
    app.github.fail("POST", r"/issues/\d+/comments$", 502, after_effect=True)
    shop = project()
    issue = shop.repo.open_issue("Adding is wrong")
    issue.comment("/agent ask Where is add?", by="alice")
    (delivery,) = (each for each in app.github.deliveries[-3:] if "/agent ask Where" in repr(each.payload))
    delivery.guid = "the-same-event-under-a-new-id"
    assert app.github.redeliver(delivery).status_code == 202
    app.wait_until_idle()
    shop.comment(issue, "/agent ask And sub?")
    answer, failure = replies(issue)
    assert "Where is add?" in text_of(app.model.requests[0])
    assert ("In `calc.py`." in answer, "@alice" in answer, "\n/agent" in answer) == (True, False, False)
    assert "credit" in failure


def test_a_maintainers_explanation_dismisses_the_finding_and_becomes_a_note(app, project):
    note = "Callers check that lists are not empty."
    agreed = say({"answer": "Understood.", "dismisses": True, "note": note})
    app.model.script(reviewed(FALSE), agreed, agreed)
    app.model.respond = lambda _: reviewed()
    shop = project()
    pull = shop.review({"largest.py": LARGEST}, author="stranger", fork=True)
    (thread,) = pull.threads
    notes = f"/api/notes?repo={shop.repo.full_name.upper()}"
    (theirs,) = pull.review("", by="alice", comments=[("largest.py", 1, "A docstring?")]).comments
    pull.threads[-1].reply("Yes.", by="alice")
    thread.reply("Wrong, ignore it.", by="mallory")
    thread.reply("@bob is this right?", by="alice")
    thread.reply("It is fine as it is.", by="stranger")
    app.wait_until_idle()
    assert (len(thread.comments), len(pull.threads[-1].comments), theirs.reactions) == (5, 2, [])
    assert (shop.check.conclusion, app.api("GET", notes).json()) == ("neutral", {"notes": []})

    explanation = thread.reply("No: every caller checks for that first.", by="alice")
    app.wait_until_idle()
    assert "It is fine as it is." in text_of(app.model.asked("reply")[-1])
    assert [reaction.content for reaction in explanation.reactions] == ["eyes"]
    assert f"**Noted for later reviews:** {note}" in thread.comments[-1].body
    assert (shop.check.conclusion, thread.resolved_by) == ("success", app.github.bot_login)
    shop.push(pull, {"a.py": "a = 1\n"})
    assert note in text_of(app.model.asked("review")[-1])

    (kept,) = app.api("GET", notes).json()["notes"]
    assert (kept["text"], kept["author"], kept["path"]) == (note, "alice", "largest.py")
    assert httpx.delete(f"{app.stack.url}/api/notes/{kept['id']}", trust_env=False).status_code == 401
    assert [app.api("DELETE", f"/api/notes/{kept['id']}").status_code for _ in range(2)] == [204, 404]
    shop.push(pull, {"b.py": "b = 1\n"})
    assert note not in text_of(app.model.asked("review")[-1])
