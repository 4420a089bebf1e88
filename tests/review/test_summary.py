"""The model's summary and judgement of the whole change."""

import pytest

from tests.review.support import answer, change_of, numbered, raw_finding, run_review, whole_files
from tests.support.model_server import say, text_of

HEAD = {"a.py": numbered(3), "b.py": numbered(3), "tests/test_a.py": numbered(3), "README.md": "Hi\n"}
ASSESSMENTS = [
    {"on": "as_described", "ok": True, "note": "It adds values."},
    {"on": "tested", "ok": False, "note": "b.py has\nno test."},
    {"on": "focused", "ok": "true", "note": ""},
]


def assessments(review):
    return [(label, each.ok, each.note) for label, each in review.judgement.labelled()]


async def test_the_review_has_the_models_judgement_and_counts_the_changed_files(tmp_path, server):
    server.script(answer(raw_finding("a.py", 1), judgement=ASSESSMENTS))
    review = await run_review(await change_of(tmp_path, {}, HEAD, title="Add values"), server)
    assert assessments(review) == [
        ("Does what it says", True, "It adds values."),
        ("Tested", False, "b.py has no test."),
        ("One change", True, ""),
    ]
    assert (review.what_changed, review.verdict) == ("Adds a thing.", "needs changes")
    assert (review.changed.code, review.changed.tests) == (2, 1)


async def test_a_change_with_no_description_is_not_judged_against_it(tmp_path, server):
    server.script(answer(judgement=ASSESSMENTS))
    assert (await run_review(await change_of(tmp_path, {}, HEAD), server)).judgement.as_described is None


@pytest.mark.parametrize("judgement", [None, "Good", {"tested": True}, [{"on": "taste", "ok": True}], 7])
async def test_a_malformed_judgement_loses_no_finding(tmp_path, server, judgement):
    server.script(answer(raw_finding("a.py", 1), judgement=judgement))
    review = await run_review(await change_of(tmp_path, {}, HEAD), server)
    assert (review.status, len(review.findings), assessments(review)) == ("complete", 1, [])


async def test_whole_files_are_not_judged_as_a_change(server):
    server.script(answer(judgement=ASSESSMENTS))
    assert assessments(await run_review(whole_files(HEAD), server)) == []
    assert "as_described" not in text_of(server.requests[0])


@pytest.mark.parametrize("usable", [True, False])
async def test_a_change_read_in_batches_is_judged_from_all_of_them(tmp_path, server, usable):
    whole = {"summary": "Adds two.", "judgement": [{"on": "tested", "ok": True, "note": "Both are."}]}
    server.respond = lambda _: answer(judgement=ASSESSMENTS)
    server.handlers["overview"] = lambda _: say(whole if usable else "Fine.")
    change = await change_of(tmp_path, {}, {"a.py": numbered(150), "b.py": numbered(150)})
    review = await run_review(change, server, context=6000)
    prompt = text_of(server.asked("overview")[0])
    assert prompt.count("tested: no.") == len(server.asked("review")) > 1
    expected = ("Adds two.", [("Tested", True, "Both are.")]) if usable else ("Adds a thing.", [])
    assert (review.what_changed, assessments(review), review.status) == (*expected, "complete")
