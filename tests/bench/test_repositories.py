"""Checks how the benchmark on real repositories picks a fix, reads summaries and scores a result."""

import json
import shlex
import subprocess
import sys

import pytest

from bench.repositories.__main__ import main
from bench.repositories.fixes import git, newest_fix
from bench.repositories.runs import Record, Run, SandboxReport
from bench.repositories.scores import OwnResult, Score
from bench.repositories.summaries import count_tests

IDENTITY = ("-c", "user.name=A", "-c", "user.email=a@example.com")
NAMES = [f"t.py::test_{number}" for number in range(20)]


def commit(clone, title, *paths):
    for path in paths:
        (clone / path).parent.mkdir(parents=True, exist_ok=True)
        (clone / path).write_text(title)
    git(clone, "add", ".")
    git(clone, *IDENTITY, "commit", "-m", title)
    return git(clone, "rev-parse", "HEAD").strip()


@pytest.fixture
def clone(tmp_path):
    path = tmp_path / "clones" / "calc"
    subprocess.run(["git", "init", "-q", "-b", "main", path], check=True)
    commit(path, "Fix everything", "calc.py", "tests/test_calc.py")
    return path


def test_the_newest_fix_changes_source_and_tests(clone):
    assert newest_fix(clone) is None  # the first commit has no base
    base = commit(clone, "Fix an old bug", "calc.py", "tests/test_calc.py")
    head = commit(clone, "fix(sum): carry the one", "src/a b.ts", "src/a b.test.ts")
    commit(clone, "Fix the sign", "calc.py")
    commit(clone, "Fix the sample", "examples/a.py", "vitest.config.ts", "a.d.ts", "tests/test_calc.py")
    for title in (
        "Use a prefix fixture",
        "Add a mean (fixes #2)",
        "Fix typos",
        "chore: fix it",
        'Revert "Fix it"',
        "Fix failing tests",
    ):
        commit(clone, title, "calc.py", "tests/test_calc.py")
    fix = newest_fix(clone)
    assert (fix.base, fix.head, fix.title) == (base, head, "fix(sum): carry the one")


def test_a_merge_is_one_change_with_the_title_of_its_pull_request(clone):
    git(clone, "checkout", "-b", "topic")
    commit(clone, "Add a test", "tests/test_calc.py")
    commit(clone, "Carry the one", "calc.py")
    git(clone, "checkout", "main")
    base = commit(clone, "Other work", "README.md")
    git(clone, *IDENTITY, "merge", "topic", "-m", "Merge pull request #1 from a/topic\n\nFix the sum")
    fix = newest_fix(clone)
    assert (fix.base, fix.head, fix.title) == (base, git(clone, "rev-parse", "HEAD").strip(), "Fix the sum")


@pytest.mark.parametrize(
    ("output", "counts"),
    [
        (
            "=== 1 failed, 7 passed, 2 skipped, 1 xfailed, 3 warnings, 1 error in 61.20s (0:01:01) ===",
            (7, 2, 3),
        ),
        ("\x1b[32m7 passed\x1b[0m, 90 subtests passed, 4 deselected in 0.12s\r\n", (7, 0, 0)),
        ("Ran 10 tests in 0.1s\n\nFAILED (failures=1, errors=1, skipped=2, expected failures=1)", (5, 2, 3)),
        ("Ran 3 tests in 0.1s\n\nOK\nRan 1 test in 0.1s\n\nOK (skipped=1)", (3, 0, 1)),
        ("  7 passing (2s)\n  2 pending\n  1 failing", (7, 1, 2)),
        ("Test Suites: 3 passed, 3 total\nTests:       1 failed, 2 todo, 7 passed, 10 total", (7, 1, 2)),
        (" Test Files  3 passed (3)\n      Tests  1 failed | 7 passed | 2 skipped (10)", (7, 1, 2)),
        ("  7 tests passed\n  1 test failed", (7, 1, 0)),
        ("# tests 10\n# suites 4\n# pass 7\n# fail 1\n# cancelled 1\n# skipped 1\n# todo 0", (7, 2, 1)),
        ("# a\nok 1\nok 2\n# b\n# c\nok 3\nnot ok 4\n1..4\n# tests 4\n# pass  3\n# fail  1", (1, 1, 0)),
        ("  Total:     8\n  Passed:    7\n  Skipped:   2\n", (7, 1, 2)),
        ("=== RUN   TestA\n--- FAIL: TestA (0.00s)\n    --- PASS: TestA/b (0.00s)", (1, 1, 0)),
        ("test result: FAILED. 7 passed; 1 failed; 2 ignored; 0 measured; 5 filtered out", (7, 1, 2)),
        ("--- FAIL: TestA (0.00s)\nFAIL", None),
        ("Found 3 errors in 2 files\nall 7 passed, I think", None),
    ],
)
def test_summaries(output, counts):
    assert count_tests(output) == counts


def own(passed=20, failed=0, **fields):
    return OwnResult(command="pytest", exit_code=min(failed, 1), passed=passed, failed=failed, **fields)


def scored(own_result, **fields):
    usual = {"step": "test", "exit_code": 0, "runner": "pytest", "passed": NAMES, "failed": [], "skipped": []}
    record = Record(test=Run(exit_code=0, seconds=1))
    return Score(record, SandboxReport(**usual | fields), own_result, is_independent=True)


@pytest.mark.parametrize(
    ("own_result", "fields", "miss"),
    [
        (own(), {"passed": NAMES[:19]}, None),
        (own(), {"passed": NAMES[:18], "skipped": NAMES[18:]}, "too few tests named"),
        (own(), {"passed": [NAMES[0], *(f"{NAMES[0]} (n={n})" for n in range(30))]}, "too few tests named"),
        (own(40), {"passed": NAMES + [f"{name} (step 2)" for name in NAMES]}, None),
        (own(2), {"passed": ["adds", "adds (large)"], "runner": "Mocha"}, None),
        (None, {}, "own count unknown"),
        (own(0), {}, "own count unknown"),
        (own(), {"passed": []}, "no test named"),
        (own(), {"step": "setup", "passed": []}, "setup failed"),
        (own(), {"failed": ["t.py::test_x"]}, "tests fail only here"),
        (own(), {"exit_code": 1}, "the command fails only here"),
        (own(20, 1, failures=["test_x"]), {"failed": ["t.py::test_x"], "exit_code": 1}, None),
        (own(20, 1, failures=["test_x"]), {"failed": ["t.py::test_y"]}, "tests fail only here"),
        (
            own(20, 1, failures=["test_x"]),
            {"failed": ["t.py::test_x", "t.py::test_x2"]},
            "tests fail only here",
        ),
        (own(20, 1), {"failed": ["t.py::test_x"]}, "failures cannot be compared"),
    ],
)
def test_scores(own_result, fields, miss):
    assert scored(own_result, **fields).miss == miss


STAND_IN = """
import json, os, signal, sys
assert not {"OPENAI_BASE_URL", "PULLWRIGHT_MODEL"} & set(os.environ)
if "hang" in sys.argv:
    signal.pause()
elif "--test" in sys.argv:
    print(json.dumps({"step": "test", "exit_code": 0, "passed": ["a", "b"], "failed": [], "skipped": [],
                      "commands": {"test": "mocha"}, "sources": {"test": "a|b.yml"}}))
elif "verify" in sys.argv:
    print(json.dumps({"proof": {"verdict": "proven", "summary": "1 test"}, "problems": ["A regression."]}))
    sys.exit(1)
else:
    print("  2 passing (1ms)")
"""


def test_results_are_saved_and_can_be_scored_again(clone, tmp_path, capsys, monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", "http://localhost")
    monkeypatch.setenv("PULLWRIGHT_MODEL", "any")
    commit(clone, "Fix the sum", "calc.py", "tests/test_calc.py")
    arguments = [str(clone.parent), "--out", str(tmp_path / "out")]
    assert main([*arguments, "--program", shlex.join([sys.executable, "-c", STAND_IN])]) == 0
    printed = capsys.readouterr().out
    assert r"| worked | a\|b.yml | 2 | 2 | 0 | 2\* | 100% | 0 |" in printed
    assert "Fix the sum | refused | 1 |" in printed
    assert "proves the newest fix in 0 of 1" in printed

    (tmp_path / "own.json").write_text(json.dumps({"calc": own(4).model_dump()}), encoding="utf-16")
    assert main([*arguments, "--no-run", "--own", str(tmp_path / "own.json")]) == 1
    assert "| 2 | 2 | 0 | 4 | 50% | 0 |" in capsys.readouterr().out


def test_a_run_that_reaches_the_time_limit_is_a_miss(clone, capsys):
    program = shlex.join([sys.executable, "-c", STAND_IN, "hang"])
    assert main([str(clone.parent), "--program", program, "--no-verify", "--time-limit", "1"]) == 1
    assert "missed: time limit" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--only", "other"], "no clone named other"),
        (["--own", "absent.json"], "Cannot read absent.json"),
        (["--program", "absent-program"], "no program absent-program"),
        (["--no-run"], "no results"),
    ],
)
def test_bad_input_is_named(clone, capsys, arguments, message):
    with pytest.raises(SystemExit, match="2"):
        main([str(clone.parent), *arguments])
    assert message in capsys.readouterr().err
