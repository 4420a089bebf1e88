"""The result of running a repository's tests."""

import re
from collections.abc import Callable, Sequence
from functools import cache
from typing import Literal

from pydantic import BaseModel

from pullwright.masking import mask
from pullwright.sandbox.base import CommandResult

# Ends the name of a step that stands for whatever a program may have skipped.
AFTER_A_FAILURE = " (after its failure)"
NO_NAMES_WARNING = (
    "The test command named no tests, so only its exit status is known, and no change can be proven. Make it "
    "print TAP or write JUnit XML, and name the files in agent.test_report."
)


class FailureDetail(BaseModel):
    """Why one test failed."""

    message: str = ""
    at_load: bool = False  # it failed at import, collection or compile time, so no test body ran


class StepResult(BaseModel):
    """One command of a test command that has several."""

    command: str  # a repeated command has its number after it
    state: Literal["passed", "failed", "unfinished", "not run"]
    exit_code: int | None = None
    required: bool = True  # it is not under a condition
    tolerated: bool = False  # the test command handles its failure, as in `lint || true`
    tests: list[str] = []  # the names that it reported


class TestRun(BaseModel):
    """The result of one run of a test command. If the runner names no tests, `result` alone decides."""

    __test__ = False  # not a test, whatever pytest makes of the name

    result: CommandResult
    named: bool = False  # the runner reported its tests by name
    passed: list[str] = []
    failed: list[str] = []
    skipped: list[str] = []
    failures: dict[str, FailureDetail] = {}  # for each name in `failed`
    files: dict[str, str] = {}  # a test's file, where the runner tells it
    runner: str | None = None
    steps: list[StepResult] = []  # none if the command is a single step
    warnings: list[str] = []  # why names are missing, each with its remedy

    @property
    def problem(self) -> str | None:
        """Why this run does not count as a pass, or None if it does."""
        if not self.result.ok:
            return f"The tests failed: {self.result.describe()}."
        if self.failed:
            return "The test command exited with status 0, but reported failed tests."
        if self.steps_not_run:
            return f"A step of the test command did not run to its end: {self.steps_not_run[0].command}"
        if self.named and not self.passed:
            return "The test command found no test to run, or skipped them all."
        return None

    @property
    def ended_early(self) -> bool:
        """Whether it hit a limit, or failed with no failed test or other step to explain that."""
        if self.result.limit:
            return True
        step_without_tests_failed = any(step.state == "failed" and not step.tests for step in self.steps)
        is_explained = bool(self.failed) or (self.named and step_without_tests_failed)
        return not self.result.ok and not is_explained

    @property
    def steps_not_run(self) -> list[StepResult]:
        return [step for step in self.steps if step.state in ("unfinished", "not run")]

    def renamed(self, rename: Callable[[str], str]) -> "TestRun":
        """Return a copy in which every test's name has passed through `rename`."""
        lists = {kind: [*map(rename, getattr(self, kind))] for kind in ("passed", "failed", "skipped")}
        failures = {rename(name): failure for name, failure in self.failures.items()}
        files = {rename(name): file for name, file in self.files.items()}
        steps = [step.model_copy(update={"tests": [*map(rename, step.tests)]}) for step in self.steps]
        return self.model_copy(update={"failures": failures, "files": files, "steps": steps, **lists})

    def masked(self, hide: Callable[[str], str] = mask) -> "TestRun":
        """Return a copy with secrets masked, also in the tests' names, since parameters end up in them."""
        run = self.renamed(cache(hide))
        failures = {
            name: failure.model_copy(update={"message": hide(failure.message)})
            for name, failure in run.failures.items()
        }
        steps = [step.model_copy(update={"command": hide(step.command)}) for step in run.steps]
        shown = {field: hide(getattr(self.result, field)) for field in ("command", "output", "refusal")}
        texts = {"result": self.result.model_copy(update=shown), "warnings": [*map(hide, self.warnings)]}
        return run.model_copy(update={"failures": failures, "steps": steps, **texts})

    def counts(self) -> str:
        """Count the named tests, as in "3 passed, 1 failed". The text is empty if there are none."""
        groups = {"passed": self.passed, "failed": self.failed, "skipped": self.skipped}
        return ", ".join(f"{len(names)} {word}" for word, names in groups.items() if names)

    def tally(self) -> str:
        """Summarize the run as "3 passed, 1 failed", or just "passed" or "failed" if no test is named."""
        counts = self.counts()
        if counts and self.result.limit:
            return f"incomplete: {counts}"
        if counts or self.named:
            return counts or "no tests ran"
        return "passed" if self.result.ok else "failed"


def strip_dedup_suffixes(name: str) -> str:
    """Return a test's name without the suffixes that tell it from another test of the same name."""
    return re.sub(r"(?: \(\d+\))?(?: \(step \d+\))?$", "", name, count=1)


def join_results(results: Sequence[CommandResult]) -> CommandResult:
    """Combine the results of several commands into one, with the status of the first that failed.

    The output of failed commands comes last, where clipping does not remove it.
    """
    if len(results) == 1:
        return results[0]
    ordered = sorted(results, key=lambda result: not result.ok)
    worst = next((result for result in results if not result.ok), results[0])
    return worst.model_copy(
        update={
            "command": "; ".join(f"({result.command})" for result in results),
            "output": "\n".join(f"$ {result.command}\n{result.output.rstrip()}\n" for result in ordered),
            "seconds": sum(result.seconds for result in results),
        }
    )
