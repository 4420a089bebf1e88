"""Rating the risk of plans and diffs."""

import pytest

from pullwright.agent.risk import rate_diff, rate_plan
from pullwright.agent.state import Plan
from pullwright.git.diff import added_file


def deleting(number):
    return [{"path": f"{each}.py", "action": "delete"} for each in range(number)]


@pytest.mark.parametrize(
    ("edits", "stated", "level"),
    [
        (["a.py", "tests/test_a.py", "docs/migrations/guide.md"], "low", "low"),
        (["a.py"], "Critical", "high"),
        (deleting(1), "low", "medium"),
        (deleting(4), "low", "high"),
        (["requirements-dev.txt"], "low", "high"),
        (["package.json"], "low", "medium"),
        (["pyproject.toml"], "low", "medium"),
        (["shop/migrations/0002_price.py"], "low", "high"),
        (["jest.config.js"], "low", "high"),
        ([f"{each}.py" for each in range(9)], "low", "medium"),
        ([f"{each}.py" for each in range(21)], "medium", "high"),
    ],
)
def test_a_plans_risk_is_the_higher_of_the_models_and_the_computed(edits, stated, level):
    assert rate_plan(Plan(goal="G", edits=edits, risk=stated)).level == level


@pytest.mark.parametrize(("lines", "level"), [(300, "low"), (301, "medium"), (1001, "high")])
def test_a_large_diff_is_riskier(lines, level):
    assert rate_diff(Plan(goal="G", edits=["a.py"]), [added_file("a.py", b"x\n" * lines)], {}).level == level
