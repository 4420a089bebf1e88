"""What each combination of test results means. Nothing is run here."""

import pytest

from pullwright.sandbox.base import CommandResult
from pullwright.sandbox.results import AFTER_A_FAILURE, FailureDetail, StepResult, TestRun
from pullwright.verify.compare import Comparison, TreeResults, align_names, matches_test_name
from pullwright.verify.trials import Trial

NAME = "a.py::t"


def results(outcomes):
    """Return the results of a run for each letter, which says what the test `NAME` did in that run.

    It passes (p), fails (f), is skipped (s) or is absent (-), or its file (i) or another (o) fails at import.
    """
    runs = []
    for outcome in outcomes:
        failed = {"f": [NAME], "i": ["a.py"], "o": ["b.py"]}.get(outcome, [])
        run = TestRun(
            result=CommandResult(command="", exit_code=len(failed), output="", seconds=0),
            named=True,
            passed=["c.py::other", *[NAME] * (outcome == "p")],
            skipped=[NAME] * (outcome == "s"),
            failed=failed,
            failures={name: FailureDetail(at_load=outcome != "f") for name in failed},
            files={NAME: "a.py", "a.py": "a.py", "b.py": "b.py", "c.py::other": "c.py"},
        )
        runs.append(run)
    return TreeResults(runs)


@pytest.mark.parametrize(
    ("base", "before", "after", "meaning"),
    [
        ("-", "f", "p", "proof"),
        ("-", "i", "p", "proof"),
        ("f", "f", "p", "proof"),
        ("i", "i", "p", "proof"),
        ("-", "p", "p", "passes either way"),
        ("f", "p", "p", "passes either way"),
        ("-", "-", "p", "unverified"),
        ("-", "o", "p", "unverified"),
        ("-", "s", "p", "unverified"),
        ("-", "f", "s", "unverified"),
        ("-", "f", "ff", "new failure"),
        ("s", "s", "ff", "new failure"),
        ("-", "fp", "p", "flaky"),
        ("-", "f", "pf", "new failure"),
        ("p", "p", "fp", "regression"),
        ("pf", "p", "fp", "flaky"),
        ("f", "f", "fp", "already failing"),
        ("p", "p", "ff", "regression"),
        ("p", "p", "fs", "regression"),
        ("p", "p", "s", "regression"),
        ("p", "p", "-", "regression"),
        ("p", "p", "i", "regression"),
        ("f", "f", "f", "already failing"),
        ("f", "-", "-", "removed while failing"),
        ("p", "p", "p", None),
        ("p", "i", "p", None),
        ("s", "s", "s", None),
    ],
)
def test_meaning_follows_from_the_three_outcomes(base, before, after, meaning):
    rows = {
        row.name: row.meaning for row in Comparison(results(base), results(before), results(after)).rows()
    }
    assert rows.get(NAME) == meaning


@pytest.mark.parametrize("before", ["-", "i"])
def test_an_old_failure_shows_the_base_outcome_even_if_a_new_test_kept_it_from_running(before):
    (row,) = Comparison(results("f"), results(before), results("f")).rows()
    assert (row.before, row.meaning) == ("fails", "already failing")


def test_an_edited_test_is_never_given_the_result_of_its_old_text():
    rows = Comparison(results("p"), results("i"), results("p"), edited_tests={NAME}).rows()
    assert [(row.kind, row.before) for row in rows] == [("edited", "fails at import")]


@pytest.mark.parametrize(("still_broken", "meaning"), [(True, "unverified"), (False, "proof")])
def test_a_package_that_never_builds_explains_no_other_tests_absence(still_broken, meaning):
    before, after = results("o"), results("p")
    for run in *before.runs, *after.runs:
        run.files.clear()  # as in Go and Rust
    if still_broken:
        after.runs[0].failed, after.runs[0].failures = before.runs[0].failed, before.runs[0].failures
    assert {row.name: row.meaning for row in Comparison(before, before, after).rows()}[NAME] == meaning


@pytest.mark.parametrize(("limit", "meaning"), [("time", "unverified"), (None, "proof")])
def test_a_killed_build_does_not_count_as_a_compile_failure(limit, meaning):
    build = CommandResult(command="", exit_code=1, output="", seconds=0, limit=limit)
    [row] = Comparison(results("-"), TreeResults(Trial(build).runs), results("p")).rows()
    assert row.meaning == meaning


@pytest.mark.parametrize(
    ("with_dependencies", "meaning"),
    [
        ("f", "proof"),
        ("i", "proof"),
        ("p", "passes without the code"),
        ("-", "unverified"),
        ("s", "unverified"),
    ],
)
def test_a_proof_must_also_fail_with_the_new_dependencies(with_dependencies, meaning):
    [row] = Comparison(
        results("-"), results("i"), results("p"), with_dependencies=results(with_dependencies)
    ).rows()
    assert row.meaning == meaning


def test_a_name_that_differs_from_run_to_run_is_not_a_lost_test():
    [row] = Comparison(results("p"), results("-"), results("-"), unstable_names={NAME}).rows()
    assert row.meaning == "flaky"


@pytest.mark.parametrize(
    ("name", "own"),
    [
        ("tests/a.py::T::test_x[1.5-a::b]", "test_x"),
        ("a.T.test_x", "test_x"),
        ("a.test.js > group > test of x.y", "test of x.y"),
        ("example.com/m/pkg::TestX", "TestX"),
        ("pkg.T#testX", "testX"),
    ],
)
def test_a_declared_test_must_match_a_whole_name(name, own):
    assert [matches_test_name(name, "tests/a.py", given) for given in (name, own, "tests/a.py")] == [True] * 3
    assert not any(
        matches_test_name(name, "tests/a.py", given) for given in ("", "test", "tests", "x", "*", "py")
    )


@pytest.mark.parametrize(
    ("base", "original", "declared", "meaning"),
    [
        ("p", "p", [], "proof"),
        ("p", "f", [], "undeclared change of behaviour"),
        ("f", "f", [], "undeclared change of behaviour"),
        ("i", "f", [], "undeclared change of behaviour"),
        ("p", "i", ["other"], "undeclared change of behaviour"),
        ("p", "-", [], "undeclared change of behaviour"),
        ("p", "f", ["t"], "change of behaviour"),
        ("p", "i", ["a.py"], "change of behaviour"),
        ("p", "fp", ["t"], "regression"),
        ("-", "-", [], "proof"),
    ],
)
def test_an_edited_test_is_judged_by_its_original_too(base, original, declared, meaning):
    comparison = Comparison(
        results(base),
        results("f"),
        results("p"),
        {NAME},
        original=results(original),
        declared_changed=declared,
    )
    assert {row.name: row.meaning for row in comparison.rows()}[NAME] == meaning


def ran(passed=(), failed=(), steps=()):
    result = CommandResult(command="", exit_code=len(failed), output="", seconds=0)
    return TestRun(result=result, named=True, passed=passed, failed=failed, steps=steps)


@pytest.mark.parametrize("case", ["a.py::t[{}]", "a.T.t (n={})", "m/p::t/{}"])
def test_a_new_case_that_replaces_an_old_one_is_no_proof(case):
    old, new = case.format(1), case.format(2)
    sides = [TreeResults([run]) for run in (ran([old]), ran([], [new]), ran([new]))]
    rows = Comparison(*sides, original=TreeResults([ran([], [old])]), declared_changed=["t"]).rows()
    assert [(row.meaning, row.original) for row in rows] == [
        ("change of behaviour", None),
        ("removed as planned", "fails"),
    ]


@pytest.mark.parametrize(
    ("now", "edited", "original_passes", "meaning"),
    [
        (["t[rows0-3]", "t[rows1-0]"], True, True, None),
        (["t[rows0-3]", "t[rows1-0]"], True, False, "undeclared change of behaviour"),
        (["t[rows0-3]", "t[rows1-0]"], False, True, "regression"),
        (["other"], True, True, "regression"),
    ],
)
def test_a_renumbered_case_is_judged_by_its_original(now, edited, original_passes, meaning):
    old = ["t[rows0-0]"]
    base, after = TreeResults([ran(old)]), TreeResults([ran(now)])
    original = base if original_passes else TreeResults([ran([], old)])
    rows = Comparison(base, after, after, old if edited else (), original=original).rows()
    assert {row.name: row.meaning for row in rows}.get(old[0]) == meaning


@pytest.mark.parametrize(
    ("base", "after", "meaning"),
    [
        ("passed", "failed", "regression"),
        ("passed", "not run", "regression"),
        ("failed", "unfinished", "regression"),
        ("passed", None, "regression"),
        ("failed", "failed", "already failing"),
        ("not run", "not run", "unverified"),
        ("not run", "failed", "new failure"),
        ("failed", "passed", None),
    ],
)
def test_a_step_without_individual_results_is_compared_by_its_exit_status(base, after, meaning):
    old, new = (
        TreeResults([ran([NAME], steps=[StepResult(command="lint", state=state)] if state else [])])
        for state in (base, after)
    )
    assert [row.meaning for row in Comparison(old, old, new).rows()] == [meaning] * bool(meaning)


def test_tests_that_a_step_may_have_skipped_are_unknown_and_no_change_of_behaviour():
    rest = [StepResult(command=f"just test{AFTER_A_FAILURE}", state="not run", required=False)]
    whole, stopped = TreeResults([ran([NAME, "later"])]), TreeResults([ran([], [NAME], rest)])
    assert "may stop at a failure" in Comparison(stopped, stopped, stopped).incomplete
    assert Comparison(stopped, stopped, whole).incomplete is None
    comparison = Comparison(whole, whole, whole, original=stopped, declared_changed=[NAME])
    assert [row.name for row in comparison.rows() if row.original] == [NAME]
    assert "may stop at a failure" in comparison.incomplete


def test_a_new_test_does_not_take_the_name_of_an_old_one_in_a_later_step():
    def steps(first, second):
        return [
            StepResult(command="a", state="failed", tests=first),
            StepResult(command="b", state="failed", tests=second),
        ]

    base, after = ran([], ["t"], steps([], ["t"])), ran(["t (step 2)"], ["t"], steps(["t"], ["t (step 2)"]))
    run = align_names(after, base)
    assert (run.passed, run.failed) == (["t"], ["t (step 1)"])
