"""A small project for each runner, and what its tests must be reported as."""

import json
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Sample:
    files: dict
    passed: list
    failed: dict  # each name, and part of its message
    skipped: list
    selection: tuple  # one test file, and the names that running it alone gives
    broken: dict  # a test file that does not import or compile
    load_failures: dict  # what that is reported as, and part of its message
    config: dict = field(
        default_factory=dict
    )  # `agent` settings, such as a test command that is not detected


def check_results(run, sample):
    assert (sorted(run.passed), sorted(run.failed), sorted(run.skipped)) == (
        sorted(sample.passed),
        sorted(sample.failed),
        sorted(sample.skipped),
    ), run.result.output
    for name, part in sample.failed.items():
        assert (part in run.failures[name].message, run.failures[name].at_load) == (True, False), run.failures


def check_selection(run, sample):
    assert sorted(run.passed + run.failed + run.skipped) == sorted(sample.selection[1]), run.result.output


def check_load_failures(run, sample):
    assert run.named, run.result.output
    assert [name for name in run.failed if run.failures[name].at_load] == [*sample.load_failures], (
        run.result.output
    )
    for name, part in sample.load_failures.items():
        assert part in run.failures[name].message


GO = Sample(
    {
        "go.mod": "module example.com/calc\n\ngo 1.18\n",
        "calc.go": "package calc\n\nfunc Add(a, b int) int { return a + b }\n",
        "cmd/tool/main.go": "package main\n\nfunc main() {}\n",
        "calc_test.go": """package calc
import ("fmt"; "testing")
func TestAdd(t *testing.T) { fmt.Println("all is well") }
func TestTable(t *testing.T) {
    t.Run("small numbers", func(t *testing.T) {})
    t.Run("large", func(t *testing.T) { t.Errorf("got %d", Add(1, 2)) })
}
func TestLater(t *testing.T) { t.Skip("later") }
""",
        "more_test.go": 'package calc\nimport "testing"\nfunc TestAddMore(t *testing.T) {}\n',
        "crash/crash_test.go": """package crash
import ("os"; "testing")
func TestAdd(t *testing.T) { os.Exit(3) }
""",
    },
    [f"example.com/calc::{name}" for name in ("TestAdd", "TestAddMore", "TestTable/small_numbers")],
    {
        "example.com/calc::TestTable": "FAIL",
        "example.com/calc::TestTable/large": "got 3",
        "example.com/calc/crash::TestAdd": "",
    },
    ["example.com/calc::TestLater"],
    ("more_test.go", ["example.com/calc::TestAddMore"]),
    {"new/new_test.go": 'package new\nimport "testing"\nfunc TestNew(t *testing.T) { Absent() }\n'},
    {"example.com/calc/new": "undefined: Absent"},
)

RUST = Sample(
    {
        "Cargo.toml": '[package]\nname = "calc"\nversion = "0.1.0"\nedition = "2021"\n',
        "src/lib.rs": """/// ```
/// assert_eq!(calc::add(1, 1), 2);
/// ```
pub fn add(a: i32, b: i32) -> i32 { a + b }
#[cfg(test)]
mod tests {
    #[test] fn adds() {}
    #[test] fn wrong() { println!("test tests::forged ... ok"); assert_eq!(super::add(1, 2), 4, "bad sum"); }
    #[test] #[should_panic] fn panics() { panic!() }
    #[test] #[ignore = "not ok"] fn later() {}
}
""",
        "tests/api.rs": "#[test] fn adds() { assert_eq!(calc::add(2, 2), 4); }\n",
    },
    ["calc::tests::adds", "calc::tests::panics", "api::adds", "calc::src/lib.rs - add"],
    {"calc::tests::wrong": "bad sum"},
    ["calc::tests::later"],
    ("tests/api.rs", ["api::adds"]),
    {"tests/new.rs": "#[test] fn new() { calc::absent(); }\n"},
    {"calc": "cannot find function `absent`"},
)


def javascript(script, header, dependencies=None, files=None, **manifest):
    manifest |= {"name": "calc", "scripts": {"test": script}, "devDependencies": dependencies or {}}
    tests = """
it('adds (1+1)', () => {});
it('twin', () => {});
it('twin', () => {});
describe('group', () => { it('breaks', () => { throw new Error('bad sum'); }); it.skip('later', () => {}); });
"""
    return Sample(
        {
            "package.json": json.dumps(manifest),
            "test/a.test.js": header + tests,
            "test/b.test.js": f"{header}\nit('adds (1+1)', () => {{}});",
            **(files or {}),
        },
        [f"test/a.test.js > {name}" for name in ("adds (1+1)", "twin", "twin (2)")]
        + ["test/b.test.js > adds (1+1)"],
        {"test/a.test.js > group > breaks": "bad sum"},
        ["test/a.test.js > group > later"],
        ("test/b.test.js", ["test/b.test.js > adds (1+1)"]),
        {"test/new.test.js": f"{header}\nrequire('./absent');\nit('new', () => {{}});"},
        {"test/new.test.js": "absent"},
    )


NODE_HEADER = "const {describe, it} = require('node:test');"
NODE = javascript("node --test", NODE_HEADER, files={"test/helper.js": "module.exports = 1;"})
JEST = javascript(
    "echo first && jest -i && echo last", "expect(process.argv.slice(2)).toEqual(['-i']);", {"jest": "29.7.0"}
)
VITEST = javascript(
    "vitest --passWithNoTests --outputFile own.json",
    "import {describe, it} from 'vitest';",
    {"vitest": "3.2.4", "vite": "6.3.5"},
    packageManager="pnpm@9.15.9",
)
YARN = javascript(
    "node --test", f"{NODE_HEADER} require('ms');", {"ms": "2.1.3"}, packageManager="yarn@1.22.22"
)
BERRY = javascript(
    "node --test", f"{NODE_HEADER} require('ms');", {"ms": "2.1.3"}, packageManager="yarn@4.9.2"
)


def python(pyproject):
    tests = """import pytest, six
def test_adds(): pass
def test_wrong(): assert 1 + 2 == 4, "bad sum"
@pytest.mark.skip
def test_later(): pass
"""
    return Sample(
        {"pyproject.toml": pyproject, "tests/test_a.py": tests, "tests/test_b.py": "def test_adds(): pass"},
        ["tests/test_a.py::test_adds", "tests/test_b.py::test_adds"],
        {"tests/test_a.py::test_wrong": "bad sum"},
        ["tests/test_a.py::test_later"],
        ("tests/test_b.py", ["tests/test_b.py::test_adds"]),
        {"tests/test_new.py": "import absent"},
        {"tests/test_new.py": "No module named 'absent'"},
    )


PROJECT = '[project]\nname = "calc"\nversion = "1"\nrequires-python = ">=3.11"\ndependencies = ["six"]\n'
PIP = python(f'{PROJECT}[dependency-groups]\ntest = ["pytest"]\n[tool.ruff.lint]\nselect = ["E9"]\n')
UV = python(f'{PROJECT}[dependency-groups]\ntest = ["pytest"]\n[tool.uv]\npackage = false\n')
POETRY = python(f'{PROJECT}[tool.poetry.group.test.dependencies]\npytest = "*"\n')

DJANGO = Sample(
    {
        "requirements.txt": "django\n",
        "manage.py": """import os
from django.core.management import execute_from_command_line
os.environ["DJANGO_SETTINGS_MODULE"] = "settings"
execute_from_command_line()
""",
        "settings.py": 'DATABASES = {"default": {"ENGINE": "django.db.backends.sqlite3"}}',
        "shop/__init__.py": "",
        "shop/tests.py": """from django.test import TestCase
class A(TestCase):
    def test_wrong(self): self.fail("bad sum")
    def test_later(self): self.skipTest("later")
""",
        "shop/test_b.py": """from django.test import TestCase
class B(TestCase):
    def test_adds(self): pass
""",
    },
    ["shop.test_b.B.test_adds"],
    {"shop.tests.A.test_wrong": "bad sum"},
    ["shop.tests.A.test_later"],
    ("shop/test_b.py", ["shop.test_b.B.test_adds"]),
    {"shop/test_new.py": "import absent"},
    {"shop.test_new": "No module named 'absent'"},
)

LIVE = {
    "go": GO,
    "rust": RUST,
    "node": NODE,
    "npm-jest": JEST,
    "pnpm-vitest": VITEST,
    "yarn-1": YARN,
    "yarn-4": BERRY,
    "pip": PIP,
    "uv": UV,
    "poetry": POETRY,
    "django": DJANGO,
}
