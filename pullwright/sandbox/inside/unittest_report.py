"""Stands in for `python -m unittest`, or wraps `manage.py test`.

Runs the selected tests and writes their results beside itself.
"""

from __future__ import annotations

import functools
import importlib.util
import json
import os
import re
import runpy
import sys
import traceback
import unittest
from collections.abc import Iterator
from pathlib import Path
from typing import Any

FOLDER = Path(__file__).parent
SELECTION = FOLDER / "selection.json"
NO_TESTS = 5
# Memory addresses and temporary paths differ from run to run.
UNSTABLE = re.compile(r" at 0x[0-9a-f]+|(?<=/tmp/)[\w.-]+")


class ReportingResult(unittest.TextTestResult):
    """Collects each test's and subtest's outcome, and writes them as JSON when the run ends."""

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self.started: list[unittest.TestCase] = []
        self.subtests: list[dict[str, object]] = []

    def startTest(self, test: unittest.TestCase) -> None:
        self.started.append(test)
        super().startTest(test)

    def addSubTest(self, test: unittest.TestCase, subtest: unittest.TestCase, err: Any) -> None:
        super().addSubTest(test, subtest, err)
        message = "".join(traceback.format_exception(*err)) if err else ""
        self.subtests.append(describe_subtest(subtest, "failed" if err else "passed", message))

    def stopTestRun(self) -> None:
        super().stopTestRun()
        found = {name_of(test): describe(test, "passed") for test in self.started}
        for test, _ in self.skipped + self.expectedFailures:
            if hasattr(test, "test_case"):
                self.subtests.append(describe_subtest(test, "skipped"))
            else:
                found[name_of(test)] = describe(test, "skipped")
        surprises = [(test, "It was expected to fail, but passed.") for test in self.unexpectedSuccesses]
        for test, message in self.errors + self.failures + surprises:
            found[name_of(test)] = describe(test, "failed", message)
        (FOLDER / f"unittest-{os.getpid()}.json").write_text(json.dumps([*found.values(), *self.subtests]))


class ReportingRunner(unittest.TextTestRunner):
    """Runs only the selected tests, if there is a selection, and does not stop at a failure."""

    resultclass = ReportingResult

    def run(self, test: unittest.TestSuite | unittest.TestCase) -> Any:
        self.failfast = False  # an old failure must not hide the tests after it
        if SELECTION.exists():
            selection = json.loads(SELECTION.read_text())
            test = unittest.TestSuite(case for case in cases(test) if is_selected(case, **selection))
            if not test.countTestCases():
                print("No test matches.", file=sys.stderr)
                sys.exit(NO_TESTS)
        return super().run(test)


def name_of(test: unittest.TestCase) -> str:
    """Return a test's name, or for a subtest its test's. A module that cannot be loaded goes by its own."""
    return re.sub(r"^unittest\.loader\.\w+\.", "", getattr(test, "test_case", test).id())


def cases(test: unittest.TestSuite | unittest.TestCase) -> Iterator[unittest.TestCase]:
    if isinstance(test, unittest.TestSuite):
        for child in test:
            yield from cases(child)
    else:
        yield test


def describe(test: unittest.TestCase, outcome: str, message: str = "") -> dict[str, object]:
    source = file_of(test)
    return {
        "name": name_of(test),
        "outcome": outcome,
        "message": message,
        "at_load": not is_loaded(test),
        "file": os.path.relpath(source, "/workspace") if source and "/workspace/" in str(source) else None,
    }


def describe_subtest(subtest: unittest.TestCase, outcome: str, message: str = "") -> dict[str, object]:
    label = UNSTABLE.sub("", subtest.id()[len(name_of(subtest)) :])
    name = name_of(subtest) + " ".join(["", *label.split()])[:200]
    return {**describe(subtest, outcome, message), "name": name}


def is_selected(test: unittest.TestCase, paths: list[str], name: str | None, names: list[str]) -> bool:
    if name and is_loaded(test) and name not in name_of(test):
        return False
    if any(each.startswith(f"{name_of(test)} ") for each in names):  # one of its subtests
        return True
    # A class's or module's setup that failed goes by a name such as "setUpClass (test_a.A)".
    if any(f"{name_of(test)}.".startswith(each.rpartition("(")[2].rstrip(")") + ".") for each in names):
        return True
    if not paths:
        return not names
    source = file_of(test)
    return source is None or any(f"{source}/".startswith(path) for path in paths)


def is_loaded(test: unittest.TestCase) -> bool:
    return type(test).__module__ != "unittest.loader"


def file_of(test: unittest.TestCase) -> Path | None:
    test = getattr(test, "test_case", test)
    return source_of(type(test).__module__ if is_loaded(test) else name_of(test))


@functools.cache
def source_of(module: str) -> Path | None:
    try:
        spec = importlib.util.find_spec(module)
    except Exception:  # whatever a broken package raises on import
        return None
    return Path(spec.origin).absolute() if spec and spec.origin else None


def main() -> None:
    if sys.argv[2:3] == ["test"] and Path(sys.argv[1]).name == "manage.py":
        del sys.argv[0]
        sys.path[0] = str(Path(sys.argv[0]).absolute().parent)
        vars(unittest)["TextTestRunner"] = ReportingRunner  # which Django takes when it is imported
        runpy.run_path(sys.argv[0], run_name="__main__")
    else:
        sys.path[0] = str(Path.cwd())
        sys.argv[0] = "python -m unittest"
        unittest.main(module=None, testRunner=ReportingRunner)


if __name__ == "__main__":
    main()
