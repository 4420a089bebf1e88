"""What a run of the tests showed."""

import re
from collections import Counter
from collections.abc import Callable, Iterable
from functools import cache
from typing import Literal

from pydantic import BaseModel

from pullwright.masking.secrets import mask
from pullwright.sandbox.base import CommandResult
from pullwright.sandbox.reports import Found
from pullwright.text import clip

_MESSAGE_CHARACTERS = 2000
# Ends the name of a step that stands for whatever a program may have skipped.
AFTER_A_FAILURE = " (after its failure)"


class Failure(BaseModel):
    message: str = ""
    at_load: bool = False  # at import, collection or compile time: no test body ran


class StepResult(BaseModel):
    """One command of a test command that has several."""

    command: str  # a repeat has its number after it
    state: Literal["passed", "failed", "unfinished", "not run"]
    exit_code: int | None = None
    required: bool = True  # it is not under a condition
    tolerated: bool = False  # the test command handles its failure, as in `lint || true`
    tests: list[str] = []  # the names that it reported


class TestRun(BaseModel):
    """The lists are empty for a runner that names no tests: `result` decides."""

    __test__ = False  # not a test, whatever pytest makes of the name

    result: CommandResult
    named: bool = False  # the runner left a report
    passed: list[str] = []
    failed: list[str] = []
    skipped: list[str] = []
    failures: dict[str, Failure] = {}  # for each name in `failed`
    files: dict[str, str] = {}  # a test's file, where the runner tells it
    runner: str | None = None
    steps: list[StepResult] = []  # none if the command is a single step

    @property
    def problem(self) -> str | None:
        """Why this run does not count as a pass."""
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
    def broke_off(self) -> bool:
        """Whether it failed, and neither a named test nor a step without tests accounts for that."""
        other_step = self.named and any(step.state == "failed" and not step.tests for step in self.steps)
        return bool(self.result.limit) or not (self.result.ok or self.failed or other_step)

    @property
    def steps_not_run(self) -> list[StepResult]:
        return [step for step in self.steps if step.state in ("unfinished", "not run")]

    def renamed(self, name_of: Callable[[str], str]) -> "TestRun":
        lists = {kind: [*map(name_of, getattr(self, kind))] for kind in ("passed", "failed", "skipped")}
        failures = {name_of(name): failure for name, failure in self.failures.items()}
        files = {name_of(name): file for name, file in self.files.items()}
        steps = [step.model_copy(update={"tests": [*map(name_of, step.tests)]}) for step in self.steps]
        return self.model_copy(update={"failures": failures, "files": files, "steps": steps, **lists})

    def masked(self) -> "TestRun":
        """The names too, since parameters end up in them."""
        run = self.renamed(cache(mask))
        failures = {
            name: failure.model_copy(update={"message": mask(failure.message)})
            for name, failure in run.failures.items()
        }
        steps = [step.model_copy(update={"command": mask(step.command)}) for step in run.steps]
        return run.model_copy(update={"result": self.result.masked(), "failures": failures, "steps": steps})

    def tally(self) -> str:
        """Such as "3 passed, 1 failed"; just "passed" or "failed" if no test is named."""
        groups = {"passed": self.passed, "failed": self.failed, "skipped": self.skipped}
        counts = ", ".join(f"{len(names)} {word}" for word, names in groups.items() if names)
        if self.named and not counts:
            return "no tests ran"
        return counts or ("passed" if self.result.ok else "failed")


def runners_name(name: str) -> str:
    """Return a test's name without the suffixes that tell it from another test of the same name."""
    return re.sub(r"(?: \(\d+\))?(?: \(step \d+\))?$", "", name, count=1)


def run_of(result: CommandResult, reports: Iterable[tuple[StepResult | None, Found]]) -> TestRun:
    """Combine the reports of a command's steps. Those that belong to no step come with None."""
    run = TestRun(result=result)
    lists = {"passed": run.passed, "failed": run.failed, "skipped": run.skipped}
    runners: list[str] = []
    taken: set[str] = set()
    for number, (step, found) in enumerate(reports, 1):
        runners += found.runners
        seen: Counter[str] = Counter()
        names = []
        for case in found.cases:
            # Two tests of one name stay two, so that neither can stand in for the other.
            seen[case.name] += 1
            name = case.name if seen[case.name] == 1 else f"{case.name} ({seen[case.name]})"
            name += f" (step {number})" if name in taken else ""
            names.append(name)
            lists[case.outcome].append(name)
            if case.file:
                run.files[name] = case.file
            if case.outcome == "failed":
                message = clip(case.message.strip(), _MESSAGE_CHARACTERS)
                run.failures[name] = Failure(message=message, at_load=case.at_load)
        taken.update(names)
        if step:
            run.steps.append(step.model_copy(update={"tests": names}))
    run.named, run.runner = bool(runners), ", ".join(dict.fromkeys(runners)) or None
    return run
