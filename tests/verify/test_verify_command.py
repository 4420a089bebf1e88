"""`pullwright verify`, on a person's change in their own clone."""

import json
import re

import pytest

from pullwright.sandbox.results import NO_NAMES_WARNING
from tests.support.calculator import FIXED
from tests.support.cli import pullwright
from tests.support.monorepo import unit_test
from tests.support.needs import need_program
from tests.support.repos import commit, git, make_repo, write
from tests.verify.helpers import CONFIG, SUM, UNTESTED_BUG, ZERO, suite

PROVEN_FIX = {"calc.py": FIXED, "test_calc.py": suite(test_zero=ZERO, test_sum=SUM)}


@pytest.fixture
def verify(tmp_path):
    need_program("bwrap", "bubblewrap")

    def verify(*arguments):
        env = {"PULLWRIGHT_DATA_DIR": str(tmp_path / "data")}
        done = pullwright("verify", "--repo", tmp_path / "clone", *arguments, env=env)
        assert not re.search(r"\b(?:finish|plan|give_up|[Tt]he agent)\b", done.stdout)
        return done

    return verify


def test_an_uncommitted_fix_is_proven_with_no_model_and_the_clone_is_left_alone(tmp_path, verify):
    clone = make_repo(tmp_path / "clone", UNTESTED_BUG)
    write(clone, PROVEN_FIX)
    status = git(clone, "status", "--porcelain", "--ignored")
    done = verify("--format", "json")
    report = json.loads(done.stdout)
    assert (done.returncode, report["problems"], report["proof"]["verdict"]) == (0, [], "proven")
    assert {"kind": "test", "command": "python -m unittest", "source": "the config"} in report["commands"]
    assert git(clone, "status", "--porcelain", "--ignored") == status


def test_a_branch_that_breaks_a_test_exits_with_1_whatever_its_own_config_says(tmp_path, verify):
    clone = make_repo(tmp_path / "clone", UNTESTED_BUG)
    git(clone, "switch", "--quiet", "--create", "topic")
    commit(clone, {"calc.py": "def add(a, b):\n    return 7\n", CONFIG: "agent:\n  test: 'true'\n"})
    done = verify("--base", "main", "--head", "topic")
    assert done.returncode == 1
    assert "test_calc.T.test_zero passed on the base and now fails." in done.stdout
    assert "AssertionError" in done.stdout
    assert "The default branch's config is used." in done.stderr


def test_no_change_is_unverified_and_a_wrong_revision_is_a_usage_error(tmp_path, verify):
    make_repo(tmp_path / "clone", UNTESTED_BUG)
    empty, wrong = verify(), verify("--base", "nowhere")
    assert (empty.returncode, wrong.returncode) == (0, 2)
    assert empty.stdout.startswith("Unverified: nothing differs from the base")
    assert "'nowhere' names no commit" in wrong.stderr


def test_a_setup_that_fails_on_the_base_is_shown_and_is_not_blamed_on_the_change(tmp_path, verify):
    config = UNTESTED_BUG[CONFIG] + "  setup: echo no $((6 * 7)); false\n  checks: ['true']\n"
    write(make_repo(tmp_path / "clone", UNTESTED_BUG | {CONFIG: config}), PROVEN_FIX)
    done = verify()
    assert done.returncode == 0
    assert "no 42" in done.stdout
    assert "not run: setup fails on the base" in done.stdout
    assert "Unverified: the repository's setup fails on the base." in done.stdout


def test_a_suite_that_names_no_tests_is_unverified_with_the_remedy(tmp_path, verify):
    write(
        make_repo(tmp_path / "clone", UNTESTED_BUG | {CONFIG: "agent: {setup: '', test: 'true'}"}),
        {"calc.py": FIXED},
    )
    done = verify()
    assert (done.returncode, NO_NAMES_WARNING in done.stdout, "Unverified: " in done.stdout) == (
        0,
        True,
        True,
    )


@pytest.mark.thorough
def test_in_a_monorepo_only_the_affected_projects_and_their_checks_run(tmp_path, verify):
    projects = [{"path": "lib", "checks": ["! grep -Hn TODO *.py"]}, {"path": "other", "checks": ["false"]}]
    config = json.dumps({"agent": {"projects": projects}})
    files = {CONFIG: config, "lib/calc.py": FIXED, "lib/test_a.py": suite(test_zero=ZERO)}
    clone = make_repo(tmp_path / "clone", files | {"other/test_b.py": unit_test("os", "sep")})
    write(clone, {"lib/calc.py": FIXED + "    # TODO\n"})
    done = verify("--format", "json")
    (check,) = json.loads(done.stdout)["checks"]
    assert (done.returncode, check["command"]) == (1, "cd lib && ! grep -Hn TODO *.py")
    assert check["new_errors"][0].startswith("lib/calc.py:")


def test_a_failure_names_what_the_sandbox_did_not_take_from_the_change(tmp_path, verify):
    def workflow(command):
        job = {"runs-on": "ubuntu-latest", "steps": [{"run": command}]}
        return {".github/workflows/ci.yml": json.dumps({"on": ["push"], "jobs": {"test": job}})}

    files = {"calc.py": FIXED, "old/test_calc.py": suite(test_zero=ZERO)}
    clone = make_repo(tmp_path / "clone", files | workflow("python -m unittest discover -s old"))
    git(clone, "mv", "old", "tests")
    write(clone, {"tests/.env": "A=b"} | workflow("python -m unittest discover -s tests"))
    done = verify()
    assert done.returncode == 1
    assert "The commands come from .github/workflows/ci.yml as it was" in done.stdout
    assert "kept out of the sandbox: tests/.env." in done.stdout
    assert NO_NAMES_WARNING not in done.stdout
