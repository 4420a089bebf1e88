import pytest

from pullwright.agent.description import Description
from pullwright.agent.report import AgentReport
from pullwright.agent.state import Plan, Verification
from pullwright.config.loader import LoadedConfig
from pullwright.config.models import RepoConfig
from pullwright.model.messages import Usage
from pullwright.review.findings import (
    Assessment,
    Evidence,
    Finding,
    Judgement,
    PassReport,
    Review,
    SkippedFile,
)
from pullwright.review.history.state import ReviewHistory, TrackedFinding
from pullwright.review.history.update import HistoryUpdate
from pullwright.review.placement import Placement
from pullwright.sandbox.base import CommandResult
from tests.support.calculator import finding
from worker.github import agent_wording, check_wording, finding_wording, gate_wording, review_wording
from worker.github.markers import has_marker, marker, with_markers

HIGH = Finding(source="model", **finding("a.py", 1))


def review(status="complete", findings=(), **changes):
    fields = {"model": "m", "summary": "Adds a.", "skipped": [], "usage": Usage(), "reviewed": 1} | changes
    known = [TrackedFinding(id=str(number), finding=found, text=[]) for number, found in enumerate(findings)]
    return ReviewHistory(head="a" * 40, last=Review(status=status, findings=[], **fields), findings=known)


@pytest.mark.parametrize(
    ("result", "config", "conclusion", "title"),
    [
        (review(), {}, "success", "No findings"),
        (review(model=None), {}, "success", "No findings, security rules only"),
        (review(reviewed=0), {}, "skipped", "Nothing to review"),
        (review(findings=[HIGH]), {}, "neutral", "1 finding (high)"),
        (review(findings=[HIGH]), {"fail_on": "critical"}, "neutral", "1 finding (high)"),
        (review(findings=[HIGH]), {"fail_on": "high"}, "failure", "1 finding (high)"),
        (review("partial"), {}, "action_required", "Partly reviewed"),
        (review("failed"), {}, "action_required", "Not reviewed"),
        (review("failed"), {"on_incomplete": "neutral"}, "neutral", "Not reviewed"),
        (
            review("partial", [HIGH]),
            {"on_incomplete": "neutral", "fail_on": "low"},
            "failure",
            "Partly reviewed, with 1 finding (high)",
        ),
    ],
)
def test_the_check_tells_the_truth(result, config, conclusion, title):
    check = check_wording.check_result(result, LoadedConfig(RepoConfig(review=config)), "url")
    assert (check["conclusion"], check["output"]["title"]) == (conclusion, title)


@pytest.mark.parametrize("filler", ["&", "語", "😀", "`\n", "> - x\n", "@a"])
def test_no_post_outgrows_githubs_limit(filler):
    text = filler * 5000
    evidence = Evidence(path=text, test=text, command=text, output=text, passes_on="fix", fix=text)
    found = [
        HIGH.model_copy(update={"title": text, "body": text, "suggestion": text, "evidence": evidence})
    ] * 40
    skipped = [SkippedFile(path="p" * 200, reason="generated")] * 300
    judgement = Judgement(**dict.fromkeys(Judgement.model_fields, Assessment(ok=False, note=text)))
    passes = [PassReport(name="reproduction", state="ran", note=text)] * 3
    result = review(
        "partial",
        found,
        what_changed=text,
        causes=[text] * 10,
        skipped=skipped,
        judgement=judgement,
        passes=passes,
    )
    round = review_wording.Round(HistoryUpdate(result, not_reproduced=result.findings), result.last)
    body = review_wording.review_body(
        round, Placement(found[:25], found, found, found), "COMMENT", inline=False
    )
    plan = Plan(goal=text, edits=[{"path": "p", "change": text}] * 20)
    failure = CommandResult(command=text, exit_code=1, output=text, seconds=1)
    report = AgentReport(
        status="failed",
        reason=text,
        patch=text * 5,
        plan=plan,
        actions=[text[:400]] * 100,
        failure=failure,
        verification=Verification(problems=[text] * 20),
    )
    description = Description(
        type="fix", subject=text, why=text, changes=[text] * 20, breaking=text, not_done=text
    )
    posts = [
        body,
        finding_wording.inline_comment(found[0], "id")["body"],
        check_wording.check_result(result, LoadedConfig(errors=[text] * 20), "url")["output"]["summary"],
        agent_wording.failed(report, "run"),
        agent_wording.pull_body(description, report, "Closes #1", "run"),
    ]
    assert [len(post.encode()) < 65_000 for post in posts] == [True] * 5


def test_a_merge_groups_check_has_room_for_the_longest_result():
    text = "&" * 1200
    found = [HIGH.model_copy(update={"title": text[:200]})] * 40
    skipped = [SkippedFile(path="p" * 200, reason="generated")] * 20
    history = review("partial", found, what_changed=text, causes=[text[:99]] * 7, skipped=skipped)
    for known in history.findings[30:]:
        known.dismiss("resolved", "alice")
    own = check_wording.check_result(history, LoadedConfig(errors=[text[:99]] * 13), "url")
    results = dict.fromkeys(range(150), gate_wording.overridden(own, "alice", text, "url"))
    assert 60_000 < len(gate_wording.group_result(results)["output"]["summary"].encode()) < 65_000


def test_a_suggestion_that_holds_an_order_is_left_out():
    def body(suggestion):
        return finding_wording.inline_comment(HIGH.model_copy(update={"suggestion": suggestion}), "id")[
            "body"
        ]

    assert "```suggestion\n@cache\n```" in body("@cache")
    assert "suggestion" not in body("/agent approve")


def test_a_pull_request_with_no_tests_says_so():
    description = Description(type="docs", subject="explain it", why="w", changes=["c"])
    report = AgentReport(status="solved", verification=Verification())
    assert "**No tests were run:**" in agent_wording.pull_body(description, report, "Closes #1", "run")


def test_a_marker_counts_only_on_the_first_line():
    mark = marker("run", "1")
    assert has_marker(with_markers("text", marker("order", "2"), mark).replace("\n", "\r\n"), mark)
    assert not has_marker(with_markers(f"quoted: {mark}", marker("run", "2")), mark)
