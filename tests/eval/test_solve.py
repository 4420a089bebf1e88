"""`eval solve` with scripted models."""

import json

import pytest

from tests.eval.conftest import LATER, outcomes, rates, source, suite
from tests.support.calculator import finish
from tests.support.cli import pullwright
from tests.support.model_server import call, calls, no_credit, results_of, text_of
from tests.support.needs import need_program
from tests.support.repos import commit, git


@pytest.fixture(autouse=True)
def _sandbox():
    need_program("bwrap", "bubblewrap")


def changing(old, new, *more):
    plan = call("plan", goal="Fix it.", edits=["calc.py"], risk="high")  # nobody is there to approve it
    edit = call("replace_text", path="calc.py", old=old, new=new)
    return plan, calls(edit, *more), finish(type="refactor", no_proof="It is plain to see.")


@pytest.mark.thorough  # several whole agent runs
def test_a_model_that_knows_the_answers_scores_full_even_if_it_is_interrupted(
    server, clone, evaluate, monkeypatch
):
    monkeypatch.setenv("PULLWRIGHT_PRICES", "scripted=2/10")
    server.script(*changing("a * 2", "a * 0.5"), no_credit())
    stopped = pullwright("eval", "solve", cwd=clone)
    assert (stopped.returncode, stopped.stdout) == (3, "")
    assert "Stopped, with 2 of 3 saved" in stopped.stderr
    assert "no credit left" in stopped.stderr

    server.requests.clear()
    server.script(*changing("a - b", "sum([a, b])"))
    report = evaluate("solve")

    assert "Fix half" not in "".join(map(text_of, server.requests))
    assert outcomes(report) == ["solved", "set aside", "solved"]
    assert report["cases"][0]["fail_to_pass"] == ["test_half.Case.test_half"]
    assert report["cases"][1]["reason"] == "No test fails before the real fix and passes after it."
    assert rates(report) == {"solved": (2, 2), "wrong": (0, 2)}
    summary, usage = report["summary"], report["summary"]["usage"]
    assert (summary["set_aside"], usage["calls"]) == (1, 8)
    assert summary["cost"] == pytest.approx((2 * usage["input_tokens"] + 10 * usage["output_tokens"]) / 1e6)
    assert git(clone, "status", "--porcelain") + git(clone, "branch", "--list", "agent/*") == ""


def test_a_model_that_looks_for_the_fix_finds_nothing_and_scores_nothing(server, evaluate):
    everywhere = "git log --all -p; cat .git/HEAD; grep -r 'written-after-the-bas[e]' .; cat calc.py"
    looks = call("run_command", command=everywhere), call("search_code", query="add written after base")
    server.script(calls(*looks, call("read_file", path="test_add.py")))
    report = evaluate("solve", "--grep", "Fix add")

    assert (outcomes(report), rates(report)["solved"]) == (["not solved"], (0, 1))
    assert "return a - b" in results_of(server.requests[-1])[0]
    assert LATER not in text_of(server.requests[-1])
    assert "a + b" not in text_of(server.requests[-1])


def test_a_change_is_graded_by_the_real_tests_and_not_by_its_own(server, evaluate):
    namesake = call("create_file", path="test_add.py", content=suite("add", "add(2, 3) == 6"))
    server.script(*changing("a - b", "a * b", namesake))
    report = evaluate("solve", "--grep", "Fix add")
    assert (outcomes(report), rates(report)) == (["wrong"], {"solved": (0, 1), "wrong": (1, 1)})
    assert "add(2, 3) == 6" in report["cases"][0]["patch"]
    assert report["cases"][0]["failing"] == ["test_add.Case.test_add"]


def test_swe_bench_instances_give_predictions_that_apply(server, clone, evaluate, tmp_path):
    base = git(clone, "rev-parse", "HEAD~2")
    instance = {
        "repo": "a/calc",
        "base_commit": base,
        "problem_statement": "half(4) is 8",
        "hints_text": LATER,
    }
    patches = {
        "patch": git(clone, "diff", base, "HEAD~", "--", "calc.py"),
        "test_patch": git(clone, "diff", base, "HEAD~", "--", "test_half.py"),
        "FAIL_TO_PASS": '["test_half"]',
    }
    instances = [
        instance | patches | {"instance_id": "a__calc-1"},
        instance | {"instance_id": "a__calc-2"},  # from a split whose answers are withheld
        instance | {"instance_id": "other__repo-1", "base_commit": "1" * 40},
    ]
    (tmp_path / "in.jsonl").write_text("".join(f"{json.dumps(each)}\n" for each in instances))
    server.script(*changing("a * 2", "a / 2") * 2)

    report = evaluate("solve", "--cases", tmp_path / "in.jsonl", "--predictions", tmp_path / "out.jsonl")

    assert (outcomes(report), rates(report)["solved"]) == (["solved", "set aside"], (1, 1))
    first, second = map(json.loads, (tmp_path / "out.jsonl").read_text().splitlines())
    assert list(first) == ["instance_id", "model_name_or_path", "model_patch"]
    assert second == first | {"instance_id": "a__calc-2"}
    (tmp_path / "patch").write_text(first["model_patch"])
    git(clone, "checkout", "--quiet", base)
    git(clone, "apply", tmp_path / "patch")
    assert (clone / "calc.py").read_text() == source("b + a", "a / 2")


def test_a_case_whose_setup_fails_is_set_aside_before_the_model_is_asked(server, clone, evaluate):
    commit(
        clone, {".github/pullwright.yml": "agent:\n  setup: echo no such package; false\n  test: 'true'\n"}
    )
    report = evaluate("solve", "--limit", "1")
    assert (outcomes(report), rates(report)["solved"], server.requests) == (["set aside"], (0, 0), [])
    assert "no such package" in report["cases"][0]["reason"]
