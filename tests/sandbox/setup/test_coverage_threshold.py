"""Whether a coverage threshold in a workflow's test command applies to a change."""

import json

import pytest

from tests.sandbox.setup.test_recipe_choice import workflow
from tests.support.cli import pullwright
from tests.support.repos import make_repo, write

CODE = "def one():\n    return 1\n\n\ndef two():\n    return 2\n"
TEST = "import calc\n\n\ndef test_one():\n    assert calc.one() == 1\n"


@pytest.mark.heavy
@pytest.mark.parametrize(
    ("threshold", "status", "verdict"),
    [(75, 1, "unverified"), pytest.param(100, 0, "unproven", marks=pytest.mark.thorough)],
)
def test_a_threshold_holds_if_the_base_reaches_it(tmp_path, threshold, status, verdict):
    repo, env = tmp_path / "repo", {"PULLWRIGHT_DATA_DIR": str(tmp_path / "data")}
    job = workflow("pip install pytest-cov", f"pytest --cov=calc --cov-fail-under {threshold}")
    make_repo(repo, {"calc.py": CODE, "test_calc.py": TEST} | job)
    write(repo, {"calc.py": f"{CODE}\n\ndef three():\n    return 3\n"})
    done = pullwright("verify", "--repo", repo, "--format", "json", env=env)
    assert (done.returncode, json.loads(done.stdout)["proof"]["verdict"]) == (status, verdict)
