"""The second pass, which drops a finding only if the model refutes it with a quote of the code."""

import pytest

from tests.review.support import (
    answer,
    change_of,
    locations,
    numbered,
    prompts,
    raw_finding,
    rulings,
    run_review,
    whole_files,
)
from tests.support.calculator import fake_token
from tests.support.model_server import no_credit, refuse, say, text_of

CODE = "def first(items):\n    if not items:\n        return None\n    return items[0]\n"
FILE = whole_files({"a.py": CODE})
TWO = answer(raw_finding("a.py", 1), raw_finding("a.py", 4, title="Crashes if empty"))


def report(review):
    return next(each for each in review.passes if each.name == "refutation")


@pytest.mark.parametrize(
    "quote", ["if not items:", "2 +    if not items:", "`if  not items:`", "```\nif not items:\n```"]
)
async def test_a_refuted_finding_is_dropped_with_its_reason(server, quote):
    server.script(TWO)
    server.handlers["refutation"] = rulings(None, quote)
    review = await run_review(FILE, server)
    assert locations(review) == [("a.py", 1)]
    [dropped] = review.dropped
    assert (dropped.finding.title, dropped.reason) == ("Crashes if empty", "Refuted: The code says so.")
    assert (report(review).state, review.usage.calls) == ("ran", 2)
    assert "2 +    if not items:" in text_of(server.asked("refutation")[0])


@pytest.mark.parametrize(
    ("reply", "state"),
    [
        (rulings(None, "assert items"), "partly ran"),
        (rulings("", "It is all safe."), "did not run"),
        (rulings(None), "partly ran"),
        (
            lambda _: say({"rulings": [{"id": 7, "refuted": True, "reason": "No.", "quote": CODE}]}),
            "did not run",
        ),
        (lambda _: say({"rulings": ["no"]}), "did not run"),
        (lambda _: say("Both are wrong."), "did not run"),
        (lambda _: TWO, "did not run"),
        (lambda _: refuse(), "did not run"),
        (lambda _: no_credit(), "did not run"),
    ],
)
async def test_without_a_ruling_that_quotes_the_code_a_finding_stays(tmp_path, server, reply, state):
    server.script(TWO)
    server.handlers["refutation"] = reply
    review = await run_review(
        await change_of(tmp_path, {}, {"a.py": CODE}, description="It is all safe."), server
    )
    assert (len(review.findings), review.dropped, review.status) == (2, [], "complete")
    assert report(review).state == state
    assert "had no second check" in report(review).note


async def test_the_second_pass_sees_removed_lines_and_code_beyond_the_hunk(tmp_path, server):
    before = numbered(100)
    change = await change_of(tmp_path, {"a.py": before}, {"a.py": before.replace("value_50 = 50\n", "")})
    server.script(answer(raw_finding("a.py", 50, side="LEFT")))
    await run_review(change, server)
    prompt = text_of(server.asked("refutation")[0])
    assert "a.py, removed line 50" in prompt
    assert "49  value_49 = 49\n50 -value_50 = 50\n50  value_51 = 51" in prompt
    assert "value_30 " in prompt
    assert "value_10 " not in prompt


async def test_a_finding_cannot_expose_a_private_file_or_a_secret_to_the_model(tmp_path, server):
    token = fake_token()
    before = {"private/a.py": "customer = 1\n", ".env": "customer=2\n", "b.py": f"key = '{token}'\n"}
    change = await change_of(tmp_path, before, {"a.py": CODE})
    server.script(answer(*(raw_finding(path, 1) for path in before)))
    await run_review(change, server, {"exclude": ["private/**"]})
    assert "key = '[masked]'" in prompts(server)
    assert "customer" not in prompts(server)


async def test_many_findings_are_checked_in_groups_up_to_a_limit(server):
    server.script(answer(*(raw_finding("a.py", line) for line in range(1, 46))))
    review = await run_review(whole_files({"a.py": numbered(50)}), server)
    assert (len(review.findings), len(server.asked("refutation"))) == (45, 7)
    assert report(review).note.endswith("5 findings had no second check: only the worst 40 are checked.")


async def test_rule_findings_get_no_second_pass(server):
    review = await run_review(whole_files({"a.py": "eval(text)\n"}), server)
    assert (len(review.findings), review.passes, review.usage.calls) == (1, [], 1)
