"""Reproduction of findings. The tests really run in a sandbox; only the model is scripted."""

import pytest

from pullwright.sandbox.base import SandboxError
from tests.review.support import answer, change_of, raw_finding, reproduction_reply, run_review
from tests.support.calculator import fake_token
from tests.support.model_server import HANG, no_credit, say, text_of
from tests.support.needs import need_program
from tests.support.sandbox import default_sandbox

OLD = "def total(prices):\n    return sum(prices)\n"
NEW = "def total(prices):\n    return sum(prices[:-1])\n\n\ndef mean(prices):\n    return sum(prices) / 2\n"
TESTS = "import unittest\n\nimport shop\n\n\nclass Test(unittest.TestCase):\n    def {}(self):\n        {}\n"
BASE = {"shop.py": OLD, "test_shop.py": TESTS.format("test_empty", "self.assertEqual(shop.total([]), 0)")}
LOSES_LAST = raw_finding("shop.py", 2, title="The last price is lost")
FIX = "    return sum(prices)"


def unittest_reply(statement, **details):
    return reproduction_reply(TESTS.format("test_shown", statement), **details)


SHOWS_IT = unittest_reply("self.assertEqual(shop.total([1, 2]), 3)", fails_with="1 != 3")
PASSES = unittest_reply("self.assertEqual(shop.total([]), 0)")


@pytest.fixture
def reproduce(tmp_path, server):
    async def reproduce(finding, *tests, base=BASE, head=None, config=None, **options):
        replies = iter(tests)
        server.handlers["reproduction"] = lambda _: next(replies)
        server.script(answer(*finding) if isinstance(finding, list) else answer(finding))
        change = await change_of(tmp_path, base, head or {"shop.py": NEW})
        scratch = tmp_path / "scratch"
        review = await run_review(
            change, server, config, **{"sandbox": default_sandbox, "scratch": scratch} | options
        )
        assert not list(scratch.glob("*"))
        assert review.status == "complete"
        return review

    return reproduce


def inconclusive_reason(review):
    """Check that the one finding got no evidence, and return the reason."""
    [finding], [attempt] = review.findings, review.attempts
    assert (finding.evidence, attempt.outcome, review.not_reproduced) == (None, "inconclusive", [])
    return attempt.reason


async def test_a_real_bug_is_reproduced_and_a_false_one_is_disproved(reproduce, server):
    false = raw_finding("shop.py", 1, title="An empty list crashes", confidence=0.8)
    review = await reproduce([LOSES_LAST | {"suggestion": FIX}, false], SHOWS_IT, PASSES)

    [real], [disproved] = review.findings, review.not_reproduced
    assert (real.line, real.reproduction, real.suggestion) == (2, "reproduced", FIX)
    assert (real.evidence.passes_on, real.evidence.path) == ("fix", "test_shown.py")
    assert "shop.total([1, 2])" in real.evidence.test
    assert "AssertionError: 1 != 3" in real.evidence.output
    assert (disproved.title, disproved.reproduction, disproved.evidence) == (
        false["title"],
        "not reproduced",
        None,
    )
    assert review.passes[-1].note.endswith("2 serious findings with a test: 1 reproduced, 1 not reproduced.")
    assert not server.asked("confirmation")
    prompt = text_of(server.asked("reproduction")[0])
    assert "2 +    return sum(prices[:-1])" in prompt
    assert "test_shop.py\n1  import unittest" in prompt


async def test_a_test_that_passes_on_the_base_counts_and_a_suggestion_that_fails_it_is_dropped(reproduce):
    [finding] = (await reproduce(LOSES_LAST | {"suggestion": "    return 0"}, SHOWS_IT)).findings
    assert (finding.evidence.passes_on, finding.suggestion) == ("base", None)


async def test_a_bug_in_new_code_is_reproduced_with_the_test_writers_fix_in_a_project_without_tests(
    reproduce,
):
    fix = "    return sum(prices) / len(prices)"
    test = unittest_reply("self.assertEqual(shop.mean([3]), 3)", fails_with="1.5 != 3", fix=fix)
    head = {"shop.py": NEW.replace("\n", "\r\n")}
    [finding] = (await reproduce(raw_finding("shop.py", 6), test, base={"shop.py": OLD}, head=head)).findings
    assert (finding.evidence.passes_on, finding.evidence.fix, finding.suggestion) == ("fix", fix, fix)


async def test_a_test_that_fails_everywhere_proves_nothing(reproduce):
    test = unittest_reply("self.assertEqual(shop.total([1, 2]), 4)", fails_with="1 != 4")
    review = await reproduce(LOSES_LAST | {"suggestion": FIX}, test)
    assert "no fix or base made it pass" in inconclusive_reason(review)
    assert review.findings[0].suggestion == FIX


async def test_a_claim_whose_input_the_code_rejects_is_disproved_on_the_second_try(reproduce, server):
    guarded = "def mean(prices):\n    if not prices:\n        raise ValueError('No prices')\n"
    head = {"shop.py": f"{guarded}    return sum(prices) / len(prices)\n"}
    naive = unittest_reply("self.assertEqual(shop.mean([]), 0)", fails_with="ZeroDivisionError")
    corrected = unittest_reply("self.assertRaises(ValueError, shop.mean, [])")
    review = await reproduce(raw_finding("shop.py", 4, title="Divides by zero"), naive, corrected, head=head)
    assert (review.findings, [each.title for each in review.not_reproduced]) == ([], ["Divides by zero"])
    assert "ValueError: No prices" in text_of(server.asked("reproduction")[1])


@pytest.mark.parametrize(
    ("confirmation", "outcome"),
    [({"as_stated": True}, "reproduced"), ({"as_stated": False}, "inconclusive"), ("Hm.", "inconclusive")],
)
async def test_a_failure_that_was_not_predicted_needs_confirming(reproduce, server, confirmation, outcome):
    server.handlers["confirmation"] = lambda _: say(confirmation)
    test = unittest_reply("self.assertEqual(shop.total([1, 2]), 3)", fails_with="AssertionError")
    [finding] = (await reproduce(LOSES_LAST, test)).findings
    assert (finding.reproduction, bool(finding.evidence)) == (outcome, outcome == "reproduced")
    assert "1 != 3" in text_of(server.asked("confirmation")[0])


@pytest.mark.parametrize(
    ("test", "reason"),
    [
        (reproduction_reply("import absent\n"), "did not run"),
        (reproduction_reply("import shop\n"), "did not run"),
        (unittest_reply("self.skipTest('later')"), "skipped"),
        (unittest_reply("import absent"), "before it reached the code"),
        (
            reproduction_reply(TESTS.format("test_shown", "pass").replace("import shop\n", "")),
            "does not use the code",
        ),
    ],
)
async def test_a_test_that_cannot_run_is_inconclusive(reproduce, test, reason):
    assert reason in inconclusive_reason(await reproduce(LOSES_LAST, test, test))


async def test_the_model_may_fix_its_test_once(reproduce, server):
    review = await reproduce(LOSES_LAST, reproduction_reply("import absent\n"), SHOWS_IT)
    assert review.findings[0].reproduction == "reproduced"
    assert "No module named 'absent'" in text_of(server.asked("reproduction")[1])


async def test_a_security_finding_stays_when_its_test_passes(reproduce):
    review = await reproduce(LOSES_LAST | {"category": "security"}, PASSES)
    [finding] = review.findings
    assert (finding.reproduction, finding.evidence, review.not_reproduced) == ("not reproduced", None, [])


async def test_an_exit_status_alone_proves_nothing(reproduce):
    # Without the site module, Python loads none of our hooks.
    base = BASE | {"check": "python -S -c 'import unittest; unittest.main(None)' discover\n"}
    review = await reproduce(
        LOSES_LAST, SHOWS_IT, SHOWS_IT, base=base, config={"agent": {"test": "sh check"}}
    )
    assert "named no test" in inconclusive_reason(review)


async def test_excluded_files_are_absent_and_output_is_masked(reproduce):
    token = fake_token()
    base = BASE | {"private/a.txt": "x", "token.txt": token}
    look = "import os; print(os.path.exists('private'), open('token.txt').read()); "
    test = unittest_reply(f"{look}self.assertEqual(shop.total([1, 2]), 3)", fails_with="1 != 3")
    review = await reproduce(LOSES_LAST, test, base=base, config={"exclude": ["private/**"]})
    assert "False [masked]" in review.findings[0].evidence.output
    assert token not in review.model_dump_json()


async def test_a_bug_in_javascript_is_reproduced(reproduce):
    need_program("node", "nodejs")
    code = "exports.total = (prices) => prices{}.reduce((a, b) => a + b, 0);\n"
    test = (
        "const assert = require('node:assert');\nconst { total } = require('./shop');\n"
        "require('node:test')('keeps the last', () => assert.strictEqual(total([1, 2]), 3));\n"
    )
    review = await reproduce(
        raw_finding("shop.js", 1),
        reproduction_reply(test, "shop.test.js", "keeps the last", "1 !== 3"),
        base={"shop.js": code.format("")},
        head={"shop.js": code.format(".slice(0, -1)")},
    )
    assert review.findings[0].evidence.passes_on == "base"


@pytest.mark.heavy
async def test_a_bug_is_reproduced_with_pytest_and_the_projects_dependencies(reproduce, tmp_path):
    base = {
        "shop.py": OLD,
        "requirements.txt": "pytest\n",
        "tests/test_shop.py": "def test_a():\n    assert 0\n",
    }
    test = "from shop import total\n\n\ndef test_shown():\n    assert total([1, 2]) == 3\n"
    reply = reproduction_reply(test, "tests/test_last.py", fails_with="assert 1 == 3")
    review = await reproduce(LOSES_LAST | {"suggestion": FIX}, reply, base=base, cache=tmp_path / "cache")
    evidence = review.findings[0].evidence
    assert (evidence.passes_on, "test_a" in evidence.output) == ("fix", False)
    assert evidence.command.endswith("tests/test_last.py")


@pytest.mark.heavy
async def test_a_bug_in_go_is_reproduced_after_a_test_that_does_not_compile(reproduce, server):
    need_program("go", "golang-go")
    code = "package shop\n\nfunc Double(n int) int {{\n\treturn n {} 2\n}}\n"
    test = (
        'package shop\n\nimport "testing"\n\nfunc TestShown(t *testing.T) {\n'
        '\tif got := Double(3); got != 6 {\n\t\tt.Fatalf("got %d", got)\n\t}\n}\n'
    )
    replies = [reproduction_reply(text, "shown_test.go", "TestShown", "got 5") for text in (test + "}", test)]
    base = {"go.mod": "module example.com/shop\n\ngo 1.19\n", "shop.go": code.format("*")}
    review = await reproduce(
        raw_finding("shop.go", 4), *replies, base=base, head={"shop.go": code.format("+")}
    )
    assert review.findings[0].evidence.passes_on == "base"
    assert "did not run" in text_of(server.asked("reproduction")[1])


async def test_a_failed_setup_is_reported_and_not_retried(reproduce, server):
    findings = [LOSES_LAST, raw_finding("shop.py", 6)]
    review = await reproduce(findings, SHOWS_IT, config={"agent": {"setup": "exit 7"}})
    assert [finding.reproduction for finding in review.findings] == [None, None]
    assert review.passes[-1].state == "did not run"
    assert "setup failed (exit status 7)" in review.passes[-1].note


async def no_sandbox():
    pytest.fail("No sandbox is needed.")


@pytest.mark.parametrize(
    "reply",
    [
        *(
            unittest_reply("pass", path=path)
            for path in ("shop.py", "test_shop.py", "conftest.py", "../test_a.py", "/tmp/test_a.py", None)
        ),
        unittest_reply("pass", path=".git/test_a.py"),
        unittest_reply("pass", path="shop.py/test_a.py"),
        unittest_reply("pass" + " " * 7000 + "#"),
        say({"test": None}),
        say("Sure! Here is a test."),
        answer(LOSES_LAST),
    ],
)
async def test_an_unusable_answer_runs_nothing(reproduce, reply):
    assert inconclusive_reason(await reproduce(LOSES_LAST, reply, reply, sandbox=no_sandbox))


async def test_only_three_serious_bugs_are_tried(reproduce):
    findings = [raw_finding("shop.py", line) for line in (1, 2, 3, 4)]
    findings += [
        raw_finding("shop.py", 5, severity="medium"),
        raw_finding("shop.py", 6, category="performance"),
    ]
    review = await reproduce(findings, *[say({"test": None})] * 3, sandbox=no_sandbox)
    assert ([attempt.line for attempt in review.attempts], len(review.findings)) == ([1, 2, 3], 6)
    assert review.passes[-1].note.endswith("1 serious finding had no test: at most 3 are tried in a review.")


@pytest.mark.parametrize("slow", [HANG, unittest_reply("import time; time.sleep(600)")])
async def test_reproduction_stops_at_its_timeout(reproduce, slow):
    review = await reproduce(LOSES_LAST, slow, reproduction_seconds=2)
    assert (review.findings[0].reproduction, review.attempts) == (None, [])
    assert "(2 s) ran out" in review.passes[-1].note


async def broken_sandbox():
    raise SandboxError("There is no sandbox.")


@pytest.mark.parametrize(
    ("reply", "options", "note"),
    [
        (SHOWS_IT, {"sandbox": broken_sandbox}, "There is no sandbox."),
        (SHOWS_IT, {"sandbox": None}, "not asked for"),
        (no_credit(), {"sandbox": no_sandbox}, "no credit"),
    ],
)
async def test_the_report_says_why_no_test_was_run(reproduce, reply, options, note):
    review = await reproduce(LOSES_LAST, reply, **options)
    assert (len(review.findings), review.passes[-1].state) == (1, "did not run")
    assert note in review.passes[-1].note


async def test_the_config_turns_reproduction_off(reproduce, server):
    review = await reproduce(LOSES_LAST, config={"review": {"reproduce": False}}, sandbox=no_sandbox)
    assert [each.name for each in review.passes] == ["refutation"]
    assert not server.asked("reproduction")


async def test_in_a_monorepo_a_bug_is_reproduced_in_its_own_project(reproduce, server):
    base = {f"api/{path}": text for path, text in (BASE | {"pyproject.toml": ""}).items()}
    base |= {"admin/requirements.txt": "no such package !", "admin/test_a.py": "def test_a(): pass"}
    tests = [
        unittest_reply("self.assertEqual(shop.total([1, 2]), 3)", path=path, fails_with="1 != 3")
        for path in ("test_shown.py", "api/test_shown.py")
    ]
    review = await reproduce(
        LOSES_LAST | {"path": "api/shop.py"}, *tests, base=base, head={"api/shop.py": NEW}
    )
    [finding] = review.findings
    assert (finding.reproduction, finding.evidence.path) == ("reproduced", "api/test_shown.py")
    assert finding.evidence.command == "cd api && python -m unittest discover"
    assert "outside the folder in which the tests run" in text_of(server.asked("reproduction")[1])
