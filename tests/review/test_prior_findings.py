"""A follow-up review, which reads only some hunks and is told what earlier reviews found."""

import pytest

from pullwright.review.inputs import PriorFinding
from tests.review.support import answer, change_of, locations, numbered, prompts, raw_finding, run_review
from tests.support.model_server import fail, say, text_of

BEFORE = numbered(60)
AFTER = BEFORE.replace("value_5 = 5", "old_hunk = eval(text)").replace("value_50 = 50", "new_hunk = 1")
PRIOR = [
    PriorFinding("thread-1", "a.py", 45, "The count is wrong", "It starts at one."),
    PriorFinding("thread-2", "a.py", None, "Too slow", state="dismissed"),
    PriorFinding("thread-3", "b.py", 1, "Never closed"),
    PriorFinding("thread-4", "b.py", 2, "A bad name", state="dismissed"),
]


@pytest.fixture
async def change(tmp_path):
    return await change_of(tmp_path, {"a.py": BEFORE}, {"a.py": AFTER, "b.py": numbered(3, "other")})


async def test_only_the_given_hunks_go_to_the_model_but_it_may_report_on_any(change, server):
    opinions = [{"on": "tested", "ok": False, "note": "No."}]
    server.script(
        answer(raw_finding("a.py", 50), raw_finding("a.py", 5), raw_finding("b.py", 1), judgement=opinions)
    )
    review = await run_review(change, server, hunks_to_read={"a.py": {1}})
    prompt = text_of(server.requests[0])
    assert ("new_hunk" in prompt, "old_hunk" in prompt, "other_1" in prompt) == (True, False, False)
    assert sorted((each.line, each.source) for each in review.findings) == [
        (1, "model"),
        (5, "model"),
        (5, "rule"),
        (50, "model"),
    ]
    assert review.dropped == []
    assert (review.status, review.skipped, review.judgement.labelled()) == ("complete", [], [])


async def test_with_no_new_hunk_the_model_is_not_called(change, server):
    review = await run_review(change, server, hunks_to_read={}, prior_findings=PRIOR)
    assert (review.status, locations(review), server.requests) == ("complete", [("a.py", 5)], [])


async def test_a_file_that_the_model_could_not_read_is_listed_as_unread(change, server):
    server.respond = lambda _: fail(400, "No.")
    assert (await run_review(change, server, hunks_to_read={"a.py": {1}})).unread == ["a.py"]


async def test_the_model_can_mark_prior_findings_as_repeated_or_fixed(change, server):
    repeats = {50: "E1", 49: "e2", 48: "E3", 47: "E9", 46: 1}
    findings = [raw_finding("a.py", line, repeats=name) for line, name in repeats.items()]
    server.script(answer(*findings, fixed=["E1", "E2", "E3", "E4", "E9", None]))
    review = await run_review(change, server, hunks_to_read={"a.py": {1}}, prior_findings=PRIOR)
    known = {each.line: each.repeats for each in review.findings if each.source == "model"}
    assert known == {50: "thread-1", 49: "thread-2", 48: None, 47: None, 46: None}
    assert review.fixed == ["thread-3"]
    prompt = text_of(server.requests[0])
    assert (
        "E1 (open) a.py:45 The count is wrong. It starts at one.\nE2 (dismissed) a.py Too slow.\nE3" in prompt
    )
    assert ("thread-" in prompts(server), "A bad name" in prompt) == (False, False)
    assert text_of(server.asked("refutation")[0]).count("Claim ") == 3


async def test_a_finding_whose_lines_are_gone_can_be_repeated_in_another_file(change, server):
    server.script(answer(raw_finding("b.py", 1, repeats="E1")))
    prior = [PriorFinding("moved", "a.py", None, "Wrong", state="dismissed")]
    review = await run_review(change, server, hunks_to_read={"b.py": {0}}, prior_findings=prior)
    assert [each.repeats for each in review.findings if each.source == "model"] == ["moved"]
    assert "E1 (dismissed) a.py Wrong" in text_of(server.requests[0])
    assert "report it again, or it counts as fixed" in text_of(server.requests[0])
    assert len(server.asked("refutation")) == 1


async def test_a_dissimilar_finding_far_away_is_not_a_repeat(change, server):
    alike = raw_finding("a.py", 2, title="The count starts too high", repeats="E1")
    server.script(answer(raw_finding("a.py", 1, repeats="E1"), alike))
    review = await run_review(change, server, prior_findings=PRIOR)
    assert [each.repeats for each in review.findings if each.source == "model"] == [None, "thread-1"]


@pytest.mark.parametrize(
    ("reply", "fixed"),
    [
        ({"checks": [{"id": 1, "mended": True, "quote": "new_hunk = 1"}]}, ["gone", "thread-3"]),
        ({"checks": [{"id": 1, "mended": True, "quote": "file.close()"}]}, ["gone"]),
        ({"checks": [{"id": 1, "mended": False, "quote": "new_hunk = 1"}]}, ["gone"]),
        ("Yes.", ["gone"]),
    ],
)
async def test_a_finding_whose_lines_remain_is_fixed_only_if_a_second_check_quotes_the_fix(
    change, server, reply, fixed
):
    server.script(answer(fixed=["E3", "E5"]))
    server.handlers["mending"] = lambda _: say(reply)
    prior = [*PRIOR, PriorFinding("gone", "a.py", None, "A typo")]
    assert (
        await run_review(change, server, hunks_to_read={"a.py": {1}}, prior_findings=prior)
    ).fixed == fixed
    assert "1 +other_1 = 1" in text_of(server.asked("mending")[0])


async def test_a_model_that_ignores_prior_findings_fixes_none(change, server):
    server.script(answer(raw_finding("a.py", 50)))
    review = await run_review(change, server, prior_findings=PRIOR)
    assert (review.status, review.fixed, len(review.findings)) == ("complete", [], 2)


@pytest.mark.parametrize(
    ("details", "needs_test"), [({}, True), ({"tested": True}, False), ({"state": "dismissed"}, False)]
)
async def test_a_repeat_needs_a_test_only_if_it_is_open_and_untested(change, server, details, needs_test):
    server.script(answer(raw_finding("a.py", 50, repeats="E1")))
    review = await run_review(
        change, server, prior_findings=[PriorFinding("1", "a.py", 50, "Wrong", **details)]
    )
    assert [each.name for each in review.passes] == ["reproduction"] * needs_test
