"""A project whose history holds two real fixes, and one whose test shows nothing."""

import json
import shutil

import pytest
from typer.testing import CliRunner

from app.cli.eval import command
from tests.agent.conftest import server
from tests.support.repos import commit, make_repo

__all__ = ["server"]

LATER = "written-after-the-base"
FILLER = "".join(f"\n\ndef constant_{n}():\n    return {n}\n" for n in range(3))


def source(add="a - b", half="a * 2"):
    """`add` returns in line 2, and `half` in line 18."""
    return f"def add(a, b):\n    return {add}\n{FILLER}\n\ndef half(a):\n    return {half}\n"


def suite(name, check):
    return (
        "import unittest\n\nimport calc\n\n\nclass Case(unittest.TestCase):\n"
        f"    def test_{name}(self):\n        assert calc.{check}\n"
    )


@pytest.fixture(scope="package")
def history(tmp_path_factory):
    config = "agent:\n  test: python -m unittest\n"
    files = {"calc.py": source(), "test_old.py": suite("old", "constant_1() == 1")}
    clone = make_repo(tmp_path_factory.mktemp("history") / "clone", files)
    test = suite("add", f"add(2, 3) == 5  # {LATER}")
    commit(clone, {"calc.py": source("a + b"), "test_add.py": test, "CHANGELOG.md": LATER}, "Fix add")
    commit(
        clone, {"calc.py": source("b + a"), "test_zero.py": suite("zero", "add(0, 0) == 0")}, "Fix nothing"
    )
    commit(
        clone,
        {"calc.py": source("b + a", "a / 2"), "test_half.py": suite("half", "half(4) == 2")},
        "Fix half",
    )
    commit(clone, {".github/pullwright.yml": config, "AGENTS.md": LATER}, "Configure")
    return clone


@pytest.fixture
def clone(history, tmp_path):
    """Return the test's own copy of the project."""
    return shutil.copytree(history, tmp_path / "clone")


@pytest.fixture
def evaluate(server, clone, monkeypatch):
    """Run `pullwright eval` in this process, which saves its startup time, and return its JSON."""
    for name, value in server.env.items():
        monkeypatch.setenv(name, value)

    def evaluate(*arguments):
        line = [*map(str, arguments), "--repo", str(clone), "--format", "json"]
        done = CliRunner().invoke(command, line, catch_exceptions=False)
        assert done.exit_code == 0, done.stderr
        return json.loads(done.stdout)

    return evaluate


def outcomes(report):
    return [case["outcome"] for case in report["cases"]]


def rates(report):
    return {name: (rate["count"], rate["of"]) for name, rate in report["summary"]["rates"].items()}
