"""Test runners report their results by name, and run only the selected tests."""

import json

import pytest

from pullwright.errors import UsageError
from pullwright.sandbox.languages.runner import Selection
from pullwright.sandbox.testing.plan import plan_tests
from pullwright.sandbox.tree import SourceTree
from tests.support.needs import need_program
from tests.support.repos import write

UNITTEST = {
    "tests/test_a.py": """
import unittest
class A(unittest.TestCase):
    def test_good(self): print("test_fake (test_a.A.test_fake) ... ok")
    def test_bad(self): self.fail()
    @unittest.skip("later")
    def test_later(self): pass
    def test_parts(self):
        for n in 0, 1:
            with self.subTest(n): self.assertEqual(n, 0)
""",
    "tests/test_b.py": "import unittest\nclass B(unittest.TestCase):\n    def test_good(self): pass",
    "tests/test_broken.py": "import missing",
}
PYTEST = {
    "tests/test_a.py": """
import pytest
@pytest.mark.parametrize("n", [0, 1])
def test_zero(n): assert n == 0
class TestGroup:
    def test_good(self): pass
    @pytest.mark.skip
    def test_later(self): pass
@pytest.fixture
def messy():
    yield
    raise RuntimeError
def test_teardown(messy): pass
""",
    "tests/test_b.py": "def test_good(): pass",
}
NODE = {
    "test/a.test.js": """
const {test, describe, it} = require('node:test');
test('adds (1+1)', () => {});
describe('group', () => { it('breaks', () => { throw new Error('no'); }); it.skip('later', () => {}); });
test('planned', {todo: true}, () => { throw new Error('not yet'); });
""",
    "test/b.test.js": "require('node:test')('other', () => {});",
}


def names(run):
    return sorted(run.passed), sorted(run.failed), sorted(run.skipped)


@pytest.mark.parametrize("command", [None, "cd tests && python3 -m unittest -v"])
async def test_unittest_names_its_results_and_runs_a_selection(prepare, tree, command):
    environment = await prepare(UNITTEST, test=command)
    run = await environment.test(tree)
    assert names(run) == (
        ["test_a.A.test_good", "test_a.A.test_parts [0]", "test_b.B.test_good"],
        ["test_a.A.test_bad", "test_a.A.test_parts", "test_a.A.test_parts [1]", "test_broken"],
        ["test_a.A.test_later"],
    )
    assert (run.result.command, run.result.exit_code) == (environment.commands.test, 1)
    assert run.tally() == "3 passed, 4 failed, 1 skipped"
    assert [name for name in run.failed if run.failures[name].at_load] == ["test_broken"]
    assert "No module named 'missing'" in run.failures["test_broken"].message
    assert (run.files["test_broken"], run.files["test_a.A.test_parts"]) == (
        "tests/test_broken.py",
        "tests/test_a.py",
    )
    again = await environment.test(tree, names=["test_a.A.test_bad", "test_broken"])
    assert names(again) == ([], ["test_a.A.test_bad", "test_broken"], [])
    assert names(await environment.test(tree, ["./tests/test_a.py"], "good")) == (
        ["test_a.A.test_good"],
        [],
        [],
    )
    assert names(await environment.test(tree, ["tests/test_broken.py"])) == ([], ["test_broken"], [])
    nothing = await environment.test(tree, ["tests/test_b.py"], "absent")
    assert (nothing.result.ok, nothing.result.output) == (False, "No test matches.\n")


async def test_pytest_names_its_results_and_runs_a_selection(prepare_pytest, tree):
    environment = await prepare_pytest(PYTEST, "python -m pytest -q tests --junitxml=own.xml")
    assert names(await environment.test(tree)) == (
        [
            "tests/test_a.py::TestGroup::test_good",
            "tests/test_a.py::test_zero[0]",
            "tests/test_b.py::test_good",
        ],
        ["tests/test_a.py::test_teardown", "tests/test_a.py::test_zero[1]"],
        ["tests/test_a.py::TestGroup::test_later"],
    )
    narrowed = await environment.test(tree, ["tests/test_b.py"], "good")
    assert names(narrowed) == (["tests/test_b.py::test_good"], [], [])


async def test_pytest_behind_a_script_reports_modules_that_do_not_load(prepare_pytest, tree):
    files = {
        "check": "python -m pytest",
        "test_broken.py": "import missing",
        "test_c.py": "def test_c(): pass",
    }
    environment = await prepare_pytest(files, "sh check")
    run = await environment.test(tree)
    assert names(run) == (["test_c.py::test_c"], ["test_broken.py"], [])
    assert run.failures["test_broken.py"].at_load
    write(tree, {"conftest.py": "import missing"})
    run = await environment.test(tree)
    assert (run.failed, run.failures["conftest.py"].at_load) == (["conftest.py"], True)


async def test_node_test_names_its_results_and_runs_a_selection(prepare, tree):
    need_program("npm")
    environment = await prepare(
        {**NODE, "package.json": json.dumps({"scripts": {"test": "node --test test/*.js"}})}
    )
    run = await environment.test(tree)
    assert names(run) == (
        ["test/a.test.js > adds (1+1)", "test/b.test.js > other"],
        ["test/a.test.js > group > breaks"],
        ["test/a.test.js > group > later", "test/a.test.js > planned"],
    )
    assert "Error: no" in run.failures["test/a.test.js > group > breaks"].message
    narrowed = await environment.test(tree, ["test/a.test.js"], "adds (1+1)")
    assert (narrowed.passed, narrowed.failed, narrowed.skipped) == (["test/a.test.js > adds (1+1)"], [], [])


async def test_node_test_names_results_in_workspaces_with_their_own_reporter(prepare, tree):
    need_program("npm")
    files = {"package.json": json.dumps({"workspaces": ["*"]})}
    for name in "ab":
        manifest = {"name": name, "scripts": {"test": "node --test --test-reporter=tap"}}
        files |= {f"{name}/package.json": json.dumps(manifest), f"{name}/b.test.js": NODE["test/b.test.js"]}
    files["b/plain.test.js"] = "require('assert').ok(true);"
    run = await (await prepare(files, setup="")).test(tree)
    assert names(run) == (["a/b.test.js > other", "b/b.test.js > other", "b/plain.test.js"], [], [])
    assert "TAP version" in run.result.output


async def test_another_runner_gives_its_status_alone_and_no_report_can_harm_the_host(prepare, tree, scratch):
    write(scratch, {"outside.xml": '<testsuite><testcase name="outside"/></testsuite>'})
    reports = (
        f"ln -s {scratch}/outside.xml pytest.xml; mkfifo junit-a.xml; mkdir b.trx; echo '<a' >c.trx; "
        "echo '<a/>' >junit-d.xml; echo '[1]' | tee jest-1.json node-1.json >rspec.json"
    )
    environment = await prepare({}, test=f"cd /pullwright/reports && {reports}; exit 4")
    run = await environment.test(tree)
    assert (run.result.exit_code, run.result.output, names(run), run.tally()) == (
        4,
        "",
        ([], [], []),
        "failed",
    )


async def test_a_missing_test_command_is_a_usage_error(prepare, tree):
    with pytest.raises(UsageError, match=r"agent\.test"):
        await (await prepare({})).test(tree)


@pytest.mark.parametrize(
    ("command", "paths", "name", "narrowed"),
    [
        ("pytest -x tests/ --cov src", ["tests/a b.py"], None, "pytest -x --cov src 'tests/a b.py'"),
        (
            "A=1 uv run pytest tests -m 'not slow'",
            [],
            "x; y",
            "A=1 uv run pytest tests -m 'not slow' -k 'x; y'",
        ),
        ("python -m pytest .", [], "tests/a.py::test_a[1]", "python -m pytest 'tests/a.py::test_a[1]'"),
        ("node --test --import ./a.js test/", ["b.js"], None, "node --test --import ./a.js b.js"),
        ("tsc && node --test", ["b.js"], None, "tsc && node --test b.js"),
        ("go test -race ./...", ["a/a_test.go"], None, "go test -race ./a -run '^(TestA|ExampleB)$'"),
        ("go test ./...", [], "m::TestA/b c", "go test ./... -run TestA/b_c"),
        ("cargo test -- --include-ignored", ["src/a/mod.rs"], None, "cargo test -- --include-ignored a::"),
        ("cargo test", ["src/lib.rs", "tests/a.rs"], None, "cargo test"),
        ("cargo test", ["crates/a/tests/it/main.rs"], None, "cargo test --test it"),
        ("./gradlew test", [], "calc.CalcTest#adds", "./gradlew test --tests '*CalcTest*.*adds*'"),
        ("rspec -r ./a.rb tests", ["spec/a_spec.rb"], "x", "rspec -r ./a.rb spec/a_spec.rb --example x"),
        ("bin/rails test", ["test/a_test.rb"], None, "bin/rails test test/a_test.rb"),
        ("dotnet test", [], "A.B.C(n: 1)", "dotnet test --filter 'FullyQualifiedName~A.B.C'"),
    ],
)
def test_a_command_is_narrowed_to_the_selection(tree, command, paths, name, narrowed):
    go = "func TestA(t *testing.T) {}\nfunc helper() {}\nfunc ExampleB() {}"
    write(tree, {"tests/a.py": "", "src/a.py": "", "a/a_test.go": go})
    assert plan_tests(SourceTree(tree), command, Selection(paths, name)).invocation.shown == narrowed


@pytest.mark.parametrize("command", ["just test", "tox", "npm test", "./check"])
def test_a_command_that_cannot_be_narrowed_is_left_alone(tree, command):
    assert plan_tests(SourceTree(tree), command, Selection([], None)).invocation.command == command
    with pytest.raises(UsageError, match="cannot be narrowed"):
        plan_tests(SourceTree(tree), command, Selection(["tests"], None))


@pytest.mark.parametrize("path", ["--help", "../other", "/etc"])
def test_a_path_must_be_in_the_repository(tree, path):
    with pytest.raises(UsageError, match="not a path in the repository"):
        plan_tests(SourceTree(tree), "pytest", Selection([path], None))
