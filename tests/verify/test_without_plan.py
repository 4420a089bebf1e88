"""What a person's edits to the tests mean. They have no plan in which to declare them."""

import pytest

from pullwright.verify.compare import Comparison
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
        edited_tests=["a.py::t"],
        edited_paths=["conftest.py"],
        has_plan=False,
    )
    (row,) = (row for row in comparison.rows() if row.name == "a.py::t")
    problem = blocking_problem(row, has_plan=False)
    assert (row.meaning, bool(problem)) == (meaning, blocks)
    assert "plan" not in (problem or "")
