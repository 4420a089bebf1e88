"""The second pass, and what else stands between the model's word and a posted finding."""

import pytest

from pullwright.review.inputs import Change
from tests.review.support import (
    answer,
    change_of,
    numbered,
    places,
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
async def test_a_refuted_finding_is_dropped_and_kept_for_the_record(server, quote):
    server.script(TWO)
    server.sides["refutation"] = rulings(None, quote)
    review = await run_review(FILE, server)
    assert places(review) == [("a.py", 1)]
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
    server.sides["refutation"] = reply
    review = await run_review(
        await change_of(tmp_path, {}, {"a.py": CODE}, description="It is all safe."), server
    )
    assert (len(review.findings), review.dropped, review.status) == (2, [], "complete")
    assert report(review).state == state
    assert "had no second check" in report(review).note


async def test_it_sees_beyond_the_hunk_and_what_was_removed(tmp_path, server):
    before = numbered(100)
    change = await change_of(tmp_path, {"a.py": before}, {"a.py": before.replace("value_50 = 50\n", "")})
    server.script(answer(raw_finding("a.py", 50, side="LEFT")))
    await run_review(change, server)
    prompt = text_of(server.asked("refutation")[0])
    assert "a.py, removed line 50" in prompt
    assert "49  value_49 = 49\n50 -value_50 = 50\n50  value_51 = 51" in prompt
    assert "value_30 " in prompt
    assert "value_10 " not in prompt


async def test_a_finding_cannot_bring_a_private_file_or_a_secret_before_the_model(tmp_path, server):
    token = fake_token()
    before = {"private/a.py": "customer = 1\n", ".env": "customer=2\n", "b.py": f"key = '{token}'\n"}
    change = await change_of(tmp_path, before, {"a.py": CODE})
    server.script(answer(*(raw_finding(path, 1) for path in before)))
    await run_review(change, server, {"exclude": ["private/**"]})
    assert "key = '[masked]'" in prompts(server)
    assert "customer" not in prompts(server)


async def test_many_findings_are_checked_in_groups_up_to_a_bound(server):
    server.script(answer(*(raw_finding("a.py", line) for line in range(1, 46))))
    review = await run_review(whole_files({"a.py": numbered(50)}), server)
    assert (len(review.findings), len(server.asked("refutation"))) == (45, 7)
    assert report(review).note.endswith("5 findings had no second check: only the worst 40 are checked.")


async def test_the_rules_findings_are_not_put_to_it(server):
    review = await run_review(whole_files({"a.py": "eval(text)\n"}), server)
    assert (len(review.findings), review.passes, review.usage.calls) == (1, [], 1)


@pytest.mark.parametrize(
    ("path", "text", "good", "bad"),
    [
        ("a.py", "def f():\n    return 1\n", "    return 2", "return (2"),
        ("a.py", "def f():\n    return 1\n", "    return 2", "    return 2 +"),
        ("a.ts", "function f() {\n  return 1;\n}\n", "  return 2;", "  return 2; }"),
        ("a.go", "package a\nfunc f() int { return 1 }\n", "func f() int { return 2 }", "func f() int {"),
        ("a.json", '{\n  "a": 1\n}\n', '  "a": 2', '  "a": 2,'),
    ],
)
async def test_a_suggestion_is_offered_only_if_the_file_still_parses(server, path, text, good, bad):
    server.script(
        answer(raw_finding(path, 2, title="A", suggestion=good), raw_finding(path, 2, suggestion=bad))
    )
    review = await run_review(whole_files({path: text}), server)
    assert [finding.suggestion for finding in review.findings] == [good, None]


async def test_in_a_patch_a_suggestion_must_add_no_error_to_its_hunk(server):
    patch = b"--- a/a.py\n+++ b/a.py\n@@ -10,2 +10,2 @@\n     if ready:\n-        go(1)\n+        go(2)\n"
    good, bad = "        go(3)", "        go(3"
    server.script(
        answer(raw_finding("a.py", 11, title="A", suggestion=good), raw_finding("a.py", 11, suggestion=bad))
    )
    review = await run_review(Change.from_patch(patch), server)
    assert [finding.suggestion for finding in review.findings] == [good, None]


@pytest.mark.parametrize(
    ("line", "details", "merges"),
    [
        (2, {"title": "SQL injection through name", "category": "security"}, True),
        (3, {"title": "The query is open to SQL injection", "category": "bug"}, True),
        (3, {"title": "Anyone can steer this", "category": "security"}, True),
        (2, {"title": "The caller is not authorised", "category": "security"}, False),
        (3, {"title": "The cursor is never closed", "category": "bug"}, False),
        (9, {"title": "SQL injection through name", "category": "security"}, False),
    ],
)
async def test_a_rule_and_the_model_on_one_fault_give_one_finding(server, line, details, merges):
    code = (
        'def find(db, name):\n    name = name.strip()\n    db.execute(f"SELECT * FROM t WHERE a = {name}")\n'
    )
    server.script(answer(raw_finding("a.py", line, **details)))
    review = await run_review(whole_files({"a.py": code + numbered(9)}), server)
    assert sorted(finding.source for finding in review.findings) == (
        ["rule"] if merges else ["model", "rule"]
    )
    assert any(details["title"] in finding.body for finding in review.findings) == merges
