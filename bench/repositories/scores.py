"""Compares Pullwright's results for one clone with those of the repository's own test command."""

import re
from dataclasses import dataclass

from pydantic import BaseModel, ConfigDict, NonNegativeInt

from bench.repositories.runs import Record, SandboxReport, Saved
from bench.repositories.summaries import count_tests

NAMED_PERCENT = 95
_PYTHON_RUNNER = re.compile(r"(?i)pytest|unittest|django")
_SUBTEST_LABEL = re.compile(r" [(\[]")
_REPEAT_SUFFIX = re.compile(r"(?: \(\d+\))?(?: \(step \d+\))?")


class OwnResult(BaseModel):
    """The result of a repository's own test command, by its runner's summary."""

    model_config = ConfigDict(extra="forbid")

    command: str
    exit_code: int
    passed: NonNegativeInt
    failed: NonNegativeInt
    skipped: NonNegativeInt = 0
    failures: list[str] = []  # for each failed test, a part of its name
    commit: str | None = None
    note: str | None = None

    @property
    def ran(self) -> int:
        return self.passed + self.failed


@dataclass(frozen=True)
class Score:
    """One clone's result. A figure that is None is not known."""

    record: Record
    report: SandboxReport | None
    own: OwnResult | None
    is_independent: bool  # the own result was measured without Pullwright

    @property
    def setup_worked(self) -> bool:
        return self.report is not None and self.report.step != "setup"

    @property
    def counts(self) -> tuple[int, int]:
        """The numbers of named tests that passed and that failed."""
        if not self.report:
            return 0, 0
        passed, failed = (self._tests(names) for names in (self.report.passed, self.report.failed))
        return len(passed - failed), len(failed)

    @property
    def percent_named(self) -> float | None:
        """Skipped tests count on neither side, so a test that only Pullwright skips lowers this."""
        return 100 * sum(self.counts) / self.own.ran if self.own and self.own.ran else None

    @property
    def extra_failures(self) -> int | None:
        """The number of failed tests that do not fail under the repository's own command."""
        if not self.report:
            return None
        failed = self._tests(self.report.failed)
        if not failed:
            return 0
        if not self.own:
            return None
        surplus = len(failed) - self.own.failed
        if self.own.failed and not self.own.failures:
            return surplus if surplus > 0 else None  # as many failures may still be other ones
        return max(surplus, sum(not any(part in name for part in self.own.failures) for name in failed))

    @property
    def miss(self) -> str | None:
        """Why this clone misses the target, or None if it meets it."""
        if not self.record.test:
            return "not run"
        if self.record.test.exit_code is None:
            return "time limit"
        if not self.report:
            return f"no report (exit status {self.record.test.exit_code})"
        if self.report.step != "test":
            return f"{self.report.step} failed"
        if not sum(self.counts):
            return "no test named"
        return self._difference(self.report)

    def _difference(self, report: SandboxReport) -> str | None:
        if not self.own or self.percent_named is None:
            return "own count unknown"
        if self.percent_named < NAMED_PERCENT:
            return "too few tests named"
        if self.extra_failures is None:
            return "failures cannot be compared"
        if self.extra_failures:
            return "tests fail only here"
        return "the command fails only here" if report.exit_code and not self.own.exit_code else None

    def _tests(self, names: list[str]) -> set[str]:
        """Replace each subtest by its test where the runner's summary does so, which is in Python."""
        report = self.report
        if not report or not _PYTHON_RUNNER.search(report.runner or ""):
            return set(names)
        known = {*report.passed, *report.failed, *report.skipped}
        return {_parent(name, known) or name for name in names}


def _parent(name: str, known: set[str]) -> str | None:
    for label in _SUBTEST_LABEL.finditer(name):
        if (test := name[: label.start()]) in known:
            return None if _REPEAT_SUFFIX.fullmatch(name, label.start()) else test
    return None


def score(saved: Saved, given: OwnResult | None) -> Score:
    record = saved.record
    report = saved.read("test.json", SandboxReport) if record.test else None
    if given and (record.commit or "").startswith(given.commit or ""):
        return Score(record, report, given, is_independent=True)
    own = None
    if (
        record.plain
        and record.plain.exit_code is not None
        and (counts := count_tests(saved.text("plain.log")))
    ):
        own = OwnResult(command="as detected", exit_code=record.plain.exit_code, **counts._asdict())
    return Score(record, report, own, is_independent=False)
