"""Records the results of unittest's tests, and runs only the selected ones, under any runner.

Runners and result classes are the project's own choice, but each hands a result object to a suite or a test.
That is where the hooks sit, in whichever process runs the tests.
"""

from __future__ import annotations

import functools
import importlib.util
import inspect
import re
import sys
import traceback
import unittest
from collections.abc import Callable
from pathlib import Path
from typing import Any

from .report import (
    WORKSPACE,
    Report,
    is_inside_suite,
    is_started_by_script,
    read_selection,
    running_suite,
    subtest_name,
)

NO_TESTS = 5  # the exit status
OUTCOMES = {
    "addSuccess": "passed",
    "addError": "failed",
    "addFailure": "failed",
    "addUnexpectedSuccess": "failed",
    "addSkip": "skipped",
    "addExpectedFailure": "skipped",
}
EVENTS = ("startTest", "stopTest", "addSubTest", *OUTCOMES)

__unittest = True  # keeps these frames out of a failure's traceback
_recorders: dict[int, Recorder] = {}  # by the id of the result object
_watched_classes: set[type] = set()


def instrument_unittest(module: Any) -> None:
    for kind in (module.TestSuite, module.TestCase):
        kind.run = recorded(kind.run)
    run_tests = module.TestProgram.runTests

    @functools.wraps(run_tests)
    def run_selected(program: Any) -> Any:
        if program.exit and not is_inside_suite() and not keep_selected(program.test, read_selection()):
            print("No test matches.", file=sys.stderr)
            sys.exit(NO_TESTS)
        return run_tests(program)

    module.TestProgram.runTests = run_selected


def instrument_suites(module: Any) -> None:
    """Instrument a runner's own kinds of suite, which do not call unittest's `run`."""
    for kind in list(vars(module).values()):
        is_suite = isinstance(kind, type) and issubclass(kind, unittest.TestSuite)
        if is_suite and kind.__module__ == module.__name__ and "run" in vars(kind):
            kind.run = recorded(kind.run)


def instrument_django(module: Any) -> None:
    build_suite = module.DiscoverRunner.build_suite

    @functools.wraps(build_suite)
    def build_whole_suite(runner: Any, *arguments: Any, **options: Any) -> Any:
        if not is_inside_suite():
            runner.failfast = False
            # Without tblib, the first failure in a worker process ends the whole run.
            if read_selection() or not importlib.util.find_spec("tblib"):
                runner.parallel = min(runner.parallel, 1)
        return build_suite(runner, *arguments, **options)

    module.DiscoverRunner.build_suite = build_whole_suite


def recorded(run: Callable[..., Any]) -> Callable[..., Any]:
    """Wrap the `run` method of a suite or a test, so that the outermost call is recorded."""

    @functools.wraps(run)
    def run_recorded(test: Any, *arguments: Any, **options: Any) -> Any:
        result = arguments[0] if arguments else options.get("result")
        if result is None or is_inside_suite():
            return run(test, *arguments, **options)
        watch(type(result))
        if getattr(result, "failfast", False):
            result.failfast = False  # an old failure must not hide the tests after it
        recorder = _recorders[id(result)] = Recorder()
        try:
            is_wanted = keep_selected(test, read_selection()) or isinstance(test, unittest.BaseTestSuite)
            with running_suite():
                return run(test, *arguments, **options) if is_wanted else result
        finally:
            del _recorders[id(result)]
            recorder.close()

    return run_recorded


def watch(kind: type) -> None:
    """Have a result class tell the recorder of each event. The objects stay as they are, to be pickled."""
    if kind not in _watched_classes:
        _watched_classes.add(kind)
        for event in EVENTS:
            if inspect.isfunction(inspect.getattr_static(kind, event, None)):
                setattr(kind, event, announced(event, getattr(kind, event)))


def announced(event: str, method: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(method)
    def announce(result: Any, *arguments: Any, **options: Any) -> Any:
        recorder = _recorders.get(id(result))
        if not recorder or recorder.is_busy:  # one event may lead to others, or to a base class's method
            return method(result, *arguments, **options)
        recorder.handle(event, *arguments, *options.values())
        recorder.is_busy = True
        try:
            return method(result, *arguments, **options)
        finally:
            recorder.is_busy = False

    return announce


class Recorder:
    """Turns the events of one result object into a report."""

    def __init__(self) -> None:
        self.report = Report("unittest")
        self.is_busy = False
        # A script may start more runs, and give up on them once this one has failed.
        self.may_stop_others = is_started_by_script()
        self.test: Any = None  # the one that is running
        self.outcomes: list[tuple[str, str]] = []  # its own so far, each with a message
        self.subtests: list[tuple[str, str, str]] = []

    def handle(self, event: str, test: Any, *details: Any) -> None:
        if event in ("startTest", "stopTest"):
            self.finish_test()
            self.test = test if event == "startTest" else None
        elif event == "addSubTest":
            self.add_subtest(details[0], "failed" if details[1] else "passed", describe_error(details[1]))
        elif self.test is not None and getattr(test, "test_case", None) is self.test:
            self.add_subtest(test, OUTCOMES[event], "")
        else:
            message = describe_error(details[0]) if event in ("addError", "addFailure") and details else ""
            if event == "addUnexpectedSuccess":
                message = "It was expected to fail, but passed."
            if self.test is None:  # such as the setup of a class
                self.add(test, name_of(test), OUTCOMES[event], message)
            else:
                self.outcomes.append((OUTCOMES[event], message))

    def add_subtest(self, subtest: Any, outcome: str, message: str) -> None:
        try:
            label = subtest.id()[len(subtest.test_case.id()) :]
        except Exception:  # whatever a parameter's `repr` raises
            label = "(<subtest>)"
        self.subtests.append((label, outcome, message))
        if outcome != "skipped":
            self.outcomes.append((outcome, message))

    def finish_test(self) -> None:
        test, self.test = self.test, None
        if test is not None and (self.outcomes or self.subtests):
            seen = {outcome for outcome, _ in self.outcomes}
            outcome = next((each for each in ("failed", "skipped") if each in seen), "passed")
            self.add(
                test, name_of(test), outcome, "\n".join(filter(None, (text for _, text in self.outcomes)))
            )
            for label, outcome, message in self.subtests:
                self.add(test, subtest_name(name_of(test), label), outcome, message)
        self.outcomes, self.subtests = [], []

    def add(self, test: Any, name: str, outcome: str, message: str) -> None:
        source = file_of(test) or ""
        file = source[len(WORKSPACE) :] if source.startswith(WORKSPACE) else None
        crashed = self.may_stop_others and outcome == "failed"
        self.report.add(name, outcome, message, at_load=not is_loaded(test), file=file, crashed=crashed)

    def close(self) -> None:
        self.finish_test()
        self.report.close()


def describe_error(error: Any) -> str:
    """Return the traceback of an error, without unittest's own frames."""
    if not isinstance(error, tuple):
        return str(error or "")
    try:
        parts = traceback.format_exception(*error)
    except Exception:  # a runner has put something else in place of the traceback
        return f"{error[0]}: {error[1]}"
    return "".join(part for part in parts if not re.match(r' *File "[^"]*/unittest/\w+\.py"', part))


def name_of(test: Any) -> str:
    """Return a test's name. A module that cannot be loaded goes by its own, and a script by its file's."""
    name = re.sub(r"^unittest\.loader\.\w+\.", "", test.id() if hasattr(test, "id") else str(test))
    return re.sub(r"\b__(?:mp_)?main__\b", lambda _: script_name(), name)


def script_name() -> str:
    main = sys.modules["__main__"]
    spec = getattr(main, "__spec__", None)
    return str(spec.name) if spec else Path(getattr(main, "__file__", "__main__")).stem


def keep_selected(test: Any, selection: dict[str, Any] | None) -> bool:
    """Remove from a suite the tests that are not selected, and return whether any remain."""
    if not selection:
        return True
    if not isinstance(test, unittest.BaseTestSuite):
        return is_selected(test, **selection)
    # In place, since a project's own kind of suite may set things up for its tests.
    test._tests = [child for child in test._tests if child and keep_selected(child, selection)]
    return bool(test._tests)


def is_selected(test: Any, paths: list[str], name: str | None, names: list[str]) -> bool:
    if not hasattr(test, "id"):  # a wrapper, whose tests cannot be seen
        return True
    own = name_of(test)
    if name and is_loaded(test) and name not in own:
        return False
    if any(each.startswith(f"{own} ") for each in names):  # one of its subtests
        return True
    # A class's or module's setup that failed goes by a name such as "setUpClass (test_a.A)".
    if own in names or any(f"{own}.".startswith(each.rpartition("(")[2].rstrip(")") + ".") for each in names):
        return True
    if not paths:
        return not names
    source = file_of(test)
    return source is None or f"{source}/".startswith(tuple(paths))


def is_loaded(test: Any) -> bool:
    return type(test).__module__ != "unittest.loader"


def file_of(test: Any) -> str | None:
    if hasattr(test, "_dt_test"):  # a doctest
        return absolute(test._dt_test.filename)
    return source_of(type(test).__module__ if is_loaded(test) else name_of(test))


@functools.lru_cache(maxsize=None)  # noqa: UP033 (Python 3.8 has no `cache`)
def source_of(module: str) -> str | None:
    if module in sys.modules:
        return absolute(getattr(sys.modules[module], "__file__", None))
    try:
        spec = importlib.util.find_spec(module)
    except Exception:  # whatever a broken package raises on import
        return None
    return absolute(spec.origin if spec else None)


def absolute(path: str | None) -> str | None:
    return str(Path(path).resolve()) if path else None
