"""The grader alone, on real test runs."""

from contextlib import asynccontextmanager, closing

import pytest

from app.eval.cases import CaseQuery, open_cases
from app.eval.grader import Grader, UnusableCase
from app.local_config import read_work_tree_config
from pullwright.agent.workspace import Workspace
from pullwright.sandbox.folders import scratch_folder
from tests.eval.conftest import source, suite
from tests.support.repos import commit, write
from tests.support.sandbox import default_sandbox


@asynccontextmanager
async def grader_of(clone, title):
    async with open_cases(CaseQuery(clone, 1, title, None)) as chosen, scratch_folder() as folder:
        [case], sandbox = chosen.cases, await default_sandbox()
        with closing(
            await Workspace.open(chosen.repo, case.base, read_work_tree_config(clone), sandbox, folder)
        ) as workspace:
            yield Grader(workspace, case)


async def failing(grader, files):
    files = {path: None if text is None else text.encode() for path, text in files.items()}
    return await grader.failing(await grader.workspace.repo.with_files(grader.case.base, files))


async def test_no_edit_to_the_tests_changes_a_grade(clone):
    async with grader_of(clone, "Fix add") as grader:
        assert await grader.calibrate() == ["test_add.Case.test_add"]
        rigged = "import calc\n\ncalc.add = lambda a, b: a + b\n"
        assert await failing(grader, {"test_aa.py": rigged}) == ["test_add.Case.test_add"]
        breaks_another = source("a + b").replace("return 1", "return 7")
        assert await failing(grader, {"calc.py": breaks_another, "test_old.py": ""}) == [
            "test_old.Case.test_old"
        ]
        grader.case.files.append("test_aa.py")  # unless the case says that the file is source
        assert await failing(grader, {"test_aa.py": rigged}) == []


async def test_a_runner_that_names_no_tests_is_judged_by_its_status(clone):
    write(clone, {".github/pullwright.yml": "agent:\n  test: test ! -e test_add.py || grep -q + calc.py\n"})
    async with grader_of(clone, "Fix add") as grader:
        assert await grader.calibrate() == ["the test command"]
        assert await failing(grader, {"calc.py": source("b + a")}) == []
        assert await failing(grader, {"calc.py": source("a * b")}) == ["the test command"]


async def test_a_test_that_does_not_load_before_the_fix_counts_as_failing(clone):
    test = "from calc import LIMIT\n" + suite("limit", "LIMIT")
    commit(
        clone, {"calc.py": source("b + a", "a / 2") + "LIMIT = 1\n", "test_limit.py": test}, "Fix the limit"
    )
    async with grader_of(clone, "limit") as grader:
        assert await grader.calibrate() == ["test_limit.Case.test_limit"]


async def test_a_fix_that_fails_its_own_test_is_unusable(clone):
    commit(
        clone, {"calc.py": source("b + a", "a // 2"), "test_odd.py": suite("odd", "half(1) == 7")}, "Fix odd"
    )
    async with grader_of(clone, "odd") as grader:
        with pytest.raises(UnusableCase, match="No test fails before the real fix and passes after"):
            await grader.calibrate()


@pytest.mark.parametrize("imported", ["", "from calc import LIMIT"], ids=["fails", "does not load"])
async def test_tests_that_another_correct_change_may_lack_are_optional(clone, imported):
    fixed = source("b + a", "a / 2") + "LIMIT = 1\n"
    inside = "import unittest\n\n\nclass Inside(unittest.TestCase):\n    def test_it(self):\n        pass\n"
    test = f"{imported}\nfrom calc import *\n" + suite("limit", "LIMIT")
    test += "\n\nimport uuid\n\nsetattr(Case, f'test_{uuid.uuid4().hex}', lambda self: None)\n"
    commit(clone, {"calc.py": fixed + inside, "test_limit.py": test}, "Fix the limit")
    async with grader_of(clone, "limit") as grader:
        assert await grader.calibrate() == ["test_limit.Case.test_limit"]
        assert await failing(grader, {"calc.py": fixed}) == []


async def test_tests_that_need_a_package_from_the_fix_are_unusable_unless_the_case_gives_it(clone):
    test = "test ! -e test_odd.py || grep -l helper calc.py packages.lock | wc -l | grep 2"
    files = {"calc.py": "helper = 1\n", "packages.lock": "helper\n", "test_odd.py": ""}
    commit(clone, files, "Fix odd")
    write(clone, {".github/pullwright.yml": f"agent:\n  test: {test}\n"})
    async with grader_of(clone, "odd") as grader:
        with pytest.raises(UnusableCase, match=r"need the real fix's change to packages\.lock"):
            await grader.calibrate()
        grader.case.tests.append("packages.lock")
        assert await grader.calibrate() == ["the test command"]


async def test_a_failed_setup_is_reported_with_the_output_of_the_base(clone):
    commit(clone, {"calc.py": "", "packages.lock": "later\n", "test_odd.py": ""}, "Fix odd")
    write(clone, {".github/pullwright.yml": "agent:\n  setup: cat packages.lock; false\n  test: 'true'\n"})
    async with grader_of(clone, "odd") as grader:
        with pytest.raises(UnusableCase, match="No such file"):
            await grader.calibrate()
