"""pytest and unittest give names and can be narrowed behind any wrapper, and tests do not notice that."""

import pytest

from pullwright.sandbox.languages.runner import Selection
from pullwright.sandbox.testing.plan import plan_tests
from pullwright.sandbox.tree import SourceTree
from tests.support.repos import write

CASES = """
import unittest
class A(unittest.TestCase):
    def test_bad(self): self.assertEqual(1, 2)
    def test_good(self): pass
class B(unittest.TestCase):
    @classmethod
    def setUpClass(cls): raise OSError("no server")
    def test_never(self): pass
if __name__ == "__main__": unittest.main(failfast=True)
"""
OWN_RUNNER = """
import sys, unittest
class Result(unittest.TestResult):
    def addFailure(self, test, error): self.addError(test, error)
result = Result()
result.failfast = True
unittest.defaultTestLoader.discover(".").run(result)
sys.exit(not result.wasSuccessful())
"""
STARTS_RUNNERS = """
import os, subprocess, sys, unittest
class Inner(unittest.TestCase):
    __test__ = False
    def fails(self): self.fail()
class Outer(unittest.TestCase):
    def test_in_process(self):
        result = unittest.TestResult()
        result.failfast = True
        unittest.TestSuite([Inner("fails"), Inner("fails")]).run(result)
        self.assertEqual(len(result.failures), 1)
    def test_in_another_process(self):
        done = subprocess.run([sys.executable, "-m", "unittest", "test_a.Inner.fails"], env={})
        self.assertEqual(done.returncode, 1)
"""
PYTESTER = """
import pytest
pytest_plugins = "pytester"
@pytest.mark.parametrize("how", ["runpytest_inprocess", "runpytest_subprocess"])
def test_plugin(pytester, how):
    pytester.makepyfile("def test_1(): assert 0\\ndef test_2(): assert 0")
    getattr(pytester, how)("-x").assert_outcomes(failed=1)
"""


@pytest.mark.parametrize("command", ["python run-tests.py", "python -I -W error test_a.py"])
async def test_any_wrapper_around_unittest_gives_names_and_can_be_narrowed(prepare, tree, command):
    environment = await prepare({"test_a.py": CASES, "run-tests.py": OWN_RUNNER}, test=command)
    run = await environment.test(tree)
    assert (run.passed, run.failed) == (
        ["test_a.A.test_good"],
        ["test_a.A.test_bad", "setUpClass (test_a.B)"],
    )
    assert (run.files["test_a.A.test_bad"], run.steps_not_run) == ("test_a.py", [])
    assert "1 != 2" in run.failures["test_a.A.test_bad"].message
    narrowed = await environment.test(tree, names=["test_a.A.test_good"])
    assert (narrowed.passed, narrowed.failed, narrowed.result.ok) == (["test_a.A.test_good"], [], True)


async def test_a_script_that_starts_unittest_may_have_given_up_after_a_failure(prepare, tree):
    script = "import subprocess\nfor _ in 'ab': subprocess.run(['python', '-m', 'unittest'], check=True)"
    run = await (await prepare({"test_a.py": CASES, "both.py": script}, test="python both.py")).test(tree)
    assert (run.passed, len(run.steps_not_run)) == (["test_a.A.test_good"], 1)


async def test_a_runner_that_a_test_starts_is_no_part_of_the_suite(prepare, tree):
    run = await (await prepare({"test_a.py": STARTS_RUNNERS})).test(tree)
    assert (run.passed, run.failed) == (
        ["test_a.Outer.test_in_another_process", "test_a.Outer.test_in_process"],
        [],
    )


async def test_a_python_outside_the_venv_gives_names_and_keeps_its_own_sitecustomize(prepare, tree):
    test = "import builtins, unittest\nclass A(unittest.TestCase):\n    def test_it(self): builtins.custom"
    files = {"test_a.py": test, "own/sitecustomize.py": "import builtins\nbuiltins.custom = 1"}
    command = 'export PYTHONPATH="$PYTHONPATH:/workspace/own"; "$(readlink -f "$(which python)")" -m unittest'
    assert (await (await prepare(files, test=command)).test(tree)).passed == ["test_a.A.test_it"]


async def test_the_hooks_are_no_files_that_coverage_would_count_as_the_projects(prepare, tree):
    script = """
import sys
traced = set()
sys.settrace(lambda frame, *_: traced.add(frame.f_code.co_filename))
import unittest
class A(unittest.TestCase):
    def test_it(self):
        assert {name[0] for name in traced if "pullwright_testing" in name} == {"<"}, traced
unittest.main()
"""
    run = await (await prepare({"test_a.py": script}, test="python test_a.py")).test(tree)
    assert run.passed == ["test_a.A.test_it"]


async def test_pytest_gives_names_without_autoloading_and_leaves_pytester_alone(prepare_pytest, tree):
    command = "PYTEST_DISABLE_PLUGIN_AUTOLOAD=1 python -W error -m pytest -W error -p no:junitxml"
    run = await (await prepare_pytest({"test_a.py": PYTESTER}, command)).test(tree)
    assert (len(run.passed), run.failed, run.result.ok) == (2, [], True), run.result.output


async def test_pytest_behind_a_script_can_be_narrowed_and_names_inherited_tests(prepare_pytest, tree):
    files = {
        "runtests.py": "import pytest, sys\nsys.exit(pytest.main(['-x']))",
        "base.py": "class Base:\n    def test_shared(self): pass",
        "test_a.py": "from base import Base\nclass TestA(Base):\n    def test_own(self): pass",
        "test_broken.py": "import missing",
    }
    environment = await prepare_pytest(files, "python runtests.py")
    run = await environment.test(tree, names=["test_a.py::TestA::test_shared"])
    assert (run.passed, run.failed) == (["test_a.py::TestA::test_shared"], [])
    assert run.files == {"test_a.py::TestA::test_shared": "base.py"}


@pytest.mark.parametrize(
    ("command", "narrowed"),
    [
        ("coverage run -m pytest tests --cov", "coverage run -m pytest tests/a.py --cov"),
        (".venv/bin/pytest tests", ".venv/bin/pytest tests/a.py"),
        ("uv run --with pytest python run.py tests", "uv run --with pytest python run.py tests"),
        ("scripts/pytest tests", "scripts/pytest tests"),
    ],
)
def test_only_pytests_own_arguments_are_replaced(tree, command, narrowed):
    write(tree, {"tests/a.py": "", "run.py": ""})
    assert plan_tests(SourceTree(tree), command, Selection(["tests/a.py"])).invocation.shown == narrowed


async def test_names_start_at_the_project_when_pytests_settings_lie_among_the_tests(prepare_pytest, tree):
    files = {"tests/pytest.ini": "", "tests/test_a.py": "def test_1(): pass\ndef test_2(): pass"}
    environment = await prepare_pytest(files | {"tests/test_b.py": "import absent"}, "python -m pytest tests")
    run = await environment.test(tree)
    assert run.failed == ["tests/test_b.py"]
    assert run.files["tests/test_a.py::test_1"] == "tests/test_a.py"
    assert (await environment.test(tree, names=run.passed[:1])).passed == ["tests/test_a.py::test_1"]
