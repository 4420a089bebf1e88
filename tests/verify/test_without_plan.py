"""What a person's edits to the tests mean. They have no plan in which to declare them."""

import pytest

from pullwright.sandbox.base import CommandResult
from pullwright.sandbox.results import TestRun
from pullwright.verify.compare import Comparison, TreeResults
from pullwright.verify.problems import blocking_problem
from tests.verify.test_compare import results


@pytest.mark.parametrize(
    ("before", "after", "original", "meaning", "blocks"),
    [
        pytest.param("f", "p", "p", "proof", False, id="gains an assertion"),
        pytest.param("p", "p", "p", "passes either way", False, id="is weakened needlessly"),
        pytest.param("p", "p", "f", "change of behaviour", False, id="is weakened to pass"),
        pytest.param("f", "p", "f", "change of behaviour", False, id="expects something else"),
        pytest.param("-", "-", "p", "removed", False, id="is deleted"),
        pytest.param("-", "-", "f", "removed", False, id="is deleted with its feature"),
        pytest.param("s", "s", "p", "newly skipped", False, id="is skipped, but would pass"),
        pytest.param("s", "s", "f", "regression", True, id="is skipped, and would fail"),
        pytest.param("p", "s", "s", "regression", True, id="is skipped by the code"),
        pytest.param("p", "-", "-", "regression", True, id="is lost through the code"),
        pytest.param("p", "i", "i", "regression", True, id="no longer loads"),
    ],
)
def test_a_test_that_passed_on_the_base(before, after, original, meaning, blocks):
    comparison = Comparison(
        base=results("p"),
        before=results(before),
        after=results(after),
        original=results(original),
        edited_tests=["a.py::t"] if after == "p" else [],
        edited_paths=["conftest.py"],
        has_plan=False,
    )
    (row,) = (row for row in comparison.rows() if row.name == "a.py::t")
    problem = blocking_problem(row, has_plan=False)
    assert (row.meaning, bool(problem)) == (meaning, blocks)
    assert "plan" not in (problem or "")


def cases(passed, failed=""):
    """Return the results of a parametrised test, with a letter for each case."""
    names = [[f"a.py::t[{case}]" for case in group] for group in (passed, failed)]
    result = CommandResult(command="", exit_code=len(failed), output="", seconds=0)
    files = dict.fromkeys([*names[0], *names[1]], "a.py")
    return TreeResults([TestRun(result=result, named=True, passed=names[0], failed=names[1], files=files)])


@pytest.mark.parametrize(("new_cases", "proofs"), [("x", 0), ("xy", 1), ("b", 0), ("by", 1)])
def test_in_a_table_with_one_changed_case_only_a_further_case_is_proof(new_cases, proofs):
    comparison = Comparison(
        base=cases("ab"),
        before=cases("a", failed=new_cases),
        after=cases("a" + new_cases),
        original=cases("a", failed="b"),
        edited_paths=["a.py"],
        has_plan=False,
    )
    assert [row.meaning for row in comparison.rows()].count("proof") == proofs
