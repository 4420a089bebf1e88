"""Stands in for `python -m unittest`: runs the selected tests and writes JUnit XML beside itself."""

import functools
import importlib.util
import json
import os
import re
import sys
import unittest
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

FOLDER = Path(__file__).parent
NO_TESTS = 5


class Result(unittest.TextTestResult):
    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self.started: list[unittest.TestCase] = []

    def startTest(self, test: unittest.TestCase) -> None:
        self.started.append(test)
        super().startTest(test)

    def stopTestRun(self) -> None:
        super().stopTestRun()
        outcomes = {name_of(test): "" for test in self.started}
        for test, _ in self.skipped + self.expectedFailures:
            outcomes[name_of(test)] = "skipped"
        for test in [test for test, _ in self.errors + self.failures] + self.unexpectedSuccesses:
            outcomes[name_of(test)] = "failure"
        suite = ElementTree.Element("testsuite")
        for name, outcome in outcomes.items():
            case = ElementTree.SubElement(suite, "testcase", name=name)
            if outcome:
                ElementTree.SubElement(case, outcome)
        ElementTree.ElementTree(suite).write(FOLDER / f"unittest-{os.getpid()}.xml", encoding="utf-8")


class Runner(unittest.TextTestRunner):
    resultclass = Result

    def run(self, test: unittest.TestSuite | unittest.TestCase) -> Any:
        selection = json.loads((FOLDER / "selection.json").read_text())
        if selection["paths"] or selection["name"]:
            test = unittest.TestSuite(case for case in cases(test) if is_selected(case, **selection))
            if not test.countTestCases():
                print("No test matches.", file=sys.stderr)
                sys.exit(NO_TESTS)
        return super().run(test)


def name_of(test: unittest.TestCase) -> str:
    """A subtest counts as its test, and a module that cannot be loaded goes by its own name."""
    return re.sub(r"^unittest\.loader\.\w+\.", "", getattr(test, "test_case", test).id())


def cases(test: unittest.TestSuite | unittest.TestCase) -> Iterator[unittest.TestCase]:
    if isinstance(test, unittest.TestSuite):
        for child in test:
            yield from cases(child)
    else:
        yield test


def is_selected(test: unittest.TestCase, paths: list[str], name: str | None) -> bool:
    loaded = type(test).__module__ != "unittest.loader"
    if name and loaded and name not in name_of(test):
        return False
    source = source_of(type(test).__module__ if loaded else name_of(test))
    return not paths or source is None or any(source.is_relative_to(path) for path in paths)


@functools.cache
def source_of(module: str) -> Path | None:
    try:
        spec = importlib.util.find_spec(module)
    except Exception:  # whatever a broken package raises on import
        return None
    return Path(spec.origin).absolute() if spec and spec.origin else None


if __name__ == "__main__":
    sys.path[0] = str(Path.cwd())
    sys.argv[0] = "python -m unittest"
    unittest.main(module=None, testRunner=Runner)
