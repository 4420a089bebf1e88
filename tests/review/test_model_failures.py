"""The review's status is accurate however the model fails."""

import re
import threading

import pytest

from tests.review.support import (
    answer,
    locations,
    numbered,
    raw_finding,
    run_review,
    skip_reasons,
    whole_files,
)
from tests.support.model_server import cut_off, filtered, no_credit, overflow, refuse, say, text_of

MANY = whole_files({f"f{n:02}.py": numbered(100, f"f{n}") for n in range(40)})


def lines_in(request):
    return [int(number) for number in re.findall(r"^(\d+) \+", text_of(request), re.MULTILINE)]


async def test_without_a_model_the_review_is_complete_and_says_what_ran():
    review = await run_review(whole_files({"a.py": "a = 1"}))
    assert (review.status, review.model, review.reviewed) == ("complete", None, 1)
    assert "Only the rules ran" in review.summary


@pytest.mark.parametrize(
    ("reply", "cause"),
    [
        (no_credit(), "quota"),
        (refuse(), "refused"),
        (say("Fine!"), "invalid"),
        (cut_off(answer()), "cut off at its output limit. Raise PULLWRIGHT_MODEL_OUTPUT"),
    ],
)
async def test_the_rule_findings_remain_when_the_model_fails(server, reply, cause):
    server.respond = lambda request: reply
    review = await run_review(whole_files({"a.py": "eval(x)"}), server)
    assert (review.status, review.reviewed, locations(review)) == ("failed", 0, [("a.py", 1)])
    assert review.summary.startswith("Not reviewed")
    assert cause in review.causes[0]
    assert skip_reasons(review) == {"a.py": "not reviewed: the model failed"}


@pytest.mark.parametrize(("said", "shown"), [("Adds a", "Adds a. "), ("Adds a.", "Adds a. "), ("", "")])
async def test_the_models_summary_gets_a_full_stop_before_the_totals(server, said, shown):
    server.script(answer(summary=said))
    review = await run_review(whole_files({"a.py": "a = 1"}), server)
    assert review.summary == f"{shown}Reviewed 1 file: 0 findings."


@pytest.mark.parametrize("reply", [overflow(), cut_off(answer())])
async def test_a_batch_that_is_too_large_is_split_until_it_fits(server, reply):
    def respond(request):
        if len(lines_in(request)) > 60:
            return reply
        return answer(*(raw_finding("big.py", line) for line in lines_in(request) if line > 5))

    server.respond = respond
    review = await run_review(whole_files({"a.py": numbered(5), "big.py": numbered(200)}), server)
    assert review.status == "complete"
    assert locations(review) == [("big.py", line) for line in range(6, 201)]


@pytest.mark.parametrize("reply", [refuse(), filtered()])
async def test_one_refused_file_does_not_stop_the_others(server, reply):
    server.respond = lambda request: reply if "poison" in text_of(request) else answer(summary="All is well.")
    review = await run_review(
        whole_files({f"f{n}.py": "poison" if n == 3 else "a = 1" for n in range(8)}), server
    )
    assert (review.status, review.reviewed, list(skip_reasons(review))) == ("partial", 7, ["f3.py"])
    assert review.summary == "Partly reviewed: the review of 1 file is incomplete."


async def test_a_file_that_was_read_in_part_is_listed_as_such(server):
    server.respond = lambda request: refuse() if 300 in lines_in(request) else answer(raw_finding("a.py", 1))
    review = await run_review(whole_files({"a.py": numbered(300)}), server, context=3000)
    assert (review.status, locations(review)) == ("partial", [("a.py", 1)])
    assert skip_reasons(review) == {"a.py": "partly reviewed: the model failed"}


async def test_calls_stop_once_the_model_is_unavailable(server):
    server.respond = lambda request: no_credit()
    review = await run_review(MANY, server, context=3000)
    assert (review.status, len(review.skipped), len(review.causes)) == ("failed", 40, 1)
    assert len(server.requests) <= 6


async def test_a_model_that_fails_at_any_size_costs_a_bounded_number_of_calls(server):
    server.respond = lambda request: cut_off(answer())
    review = await run_review(MANY, server)
    assert (review.status, len(review.skipped)) == ("failed", 40)
    assert len(server.requests) < 80


async def test_batches_are_read_concurrently(server):
    both = threading.Barrier(2, timeout=60)

    def respond(request):
        both.wait()
        return answer()

    server.respond = respond
    review = await run_review(whole_files({"a.py": numbered(1000), "b.py": numbered(1000)}), server)
    assert (review.status, review.usage.calls) == ("complete", 2)
