"""Reads the reports that our own runners leave, and combines results into a test run.

Repository code writes the reports, so they may hold anything.
"""

import re
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from junitparser import JUnitXmlError

from pullwright.sandbox.base import MB, CommandResult, OutputBuffer
from pullwright.sandbox.files import read_regular
from pullwright.sandbox.languages import RUNNERS
from pullwright.sandbox.languages.runner import LOG_FILE, ReportedTest, load_failure
from pullwright.sandbox.results import FailureDetail, StepResult, TestRun
from pullwright.sandbox.testing.report_files import MAX_REPORT_BYTES, MAX_REPORTS
from pullwright.text import clip

_MAX_MESSAGE_CHARACTERS = 2000
_MALFORMED = (SyntaxError, ValueError, LookupError, TypeError, AttributeError, RecursionError, JUnitXmlError)
_UNKNOWN_RUNNER = ""
_UNREAD = "A report of {} {}, so its tests are missing from the results."
_TOO_LARGE = f"is past the limit of {MAX_REPORT_BYTES // MB} MB or is no regular file"


@dataclass
class ParsedReports:
    """The results in one folder of reports."""

    output: str  # what the command printed, including what it logged to a file
    cases: list[ReportedTest] = field(default_factory=list)
    runners: list[str] = field(default_factory=list)  # the names of those that reported
    warnings: list[str] = field(default_factory=list)  # each says that a report could not be read

    def add(self, runner: str, cases: Iterable[ReportedTest]) -> None:
        self.cases += list(cases)
        if runner not in self.runners:
            self.runners.append(runner)


def read_reports(folder: Path, result: CommandResult) -> ParsedReports:
    """Parse every runner's reports in a folder. One that cannot be read gives a warning."""
    parsed = ParsedReports(result.output)
    bytes_left = 2 * MAX_REPORT_BYTES
    for runner in RUNNERS:
        for pattern, parse in runner.reports.items():
            for report in sorted(folder.glob(pattern))[:MAX_REPORTS]:
                data = read_regular(report, min(bytes_left, MAX_REPORT_BYTES))
                bytes_left -= len(data or b"")
                try:
                    parsed.add(runner.name, parse(data or b""))
                except _MALFORMED:
                    if data:  # a runner that ends early leaves an empty one
                        parsed.warnings.append(_UNREAD.format(runner.name, "is malformed"))
                if data is None:
                    parsed.warnings.append(_UNREAD.format(runner.name, _TOO_LARGE))
    if (folder / LOG_FILE).exists():
        _add_log(parsed, read_regular(folder / LOG_FILE, MAX_REPORT_BYTES))
    if not result.ok:
        add_load_errors(parsed)
    return parsed


def add_live_results(parsed: ParsedReports, folder: Path) -> None:
    """Add the tests that had finished when a run was stopped, and that no whole report has."""
    reported = Counter(case.name for case in parsed.cases)
    bytes_left = MAX_REPORT_BYTES
    for file in sorted(folder.glob("live-*.jsonl"))[:MAX_REPORTS]:
        data = read_regular(file, bytes_left) or b""
        bytes_left -= len(data)
        for line in data.splitlines():
            with suppress(ValueError):  # the last line may be cut off
                case = ReportedTest.model_validate_json(line)
                reported[case.name] -= 1
                if reported[case.name] < 0:
                    parsed.add(_UNKNOWN_RUNNER, [case])


def _add_log(parsed: ParsedReports, data: bytes | None) -> None:
    if data is None:
        parsed.output += f"\nThe tests printed more than {MAX_REPORT_BYTES // MB} MB, which was not read.\n"
        return
    log = readable = data.decode(errors="replace")
    for runner in RUNNERS:
        cases = runner.parse_log(log) if runner.parse_log else None
        if cases is None:
            continue
        parsed.add(runner.name, cases)
        if runner.readable_log:
            readable = runner.readable_log(log)
    shown = OutputBuffer()
    shown.add(readable.encode(errors="replace"))
    parsed.output = shown.text() + parsed.output


def add_load_errors(parsed: ParsedReports) -> None:
    """Add each file that did not compile or load, which shows only in the output."""
    if any(case.at_load for case in parsed.cases):
        return
    patterns = [(runner.name, pattern) for runner in RUNNERS for pattern in runner.load_errors]
    applicable = [(name, pattern) for name, pattern in patterns if not pattern.only_if_no_test_ran]
    if not parsed.cases:
        applicable += [(name, pattern) for name, pattern in patterns if pattern.only_if_no_test_ran]
    for runner_name, pattern in applicable:
        if not re.search(pattern.sign, parsed.output):
            continue
        messages: dict[str, str] = {}
        for line in re.finditer(f"(?m)^{pattern.file_line}", parsed.output):
            messages.setdefault(line[1], parsed.output[line.start() : line.start() + 1500])
        for file, message in messages.items():
            parsed.add(runner_name, [load_failure(file, message, file)])


def build_test_run(
    result: CommandResult, reports: Iterable[tuple[StepResult | None, ParsedReports]]
) -> TestRun:
    """Combine the reports of a command's steps. Reports that belong to no step come with None."""
    run = TestRun(result=result)
    lists = {"passed": run.passed, "failed": run.failed, "skipped": run.skipped}
    runners: list[str] = []
    taken: set[str] = set()
    for number, (step, parsed) in enumerate(reports, 1):
        runners += parsed.runners
        run.warnings += [text for text in dict.fromkeys(parsed.warnings) if text not in run.warnings]
        seen: Counter[str] = Counter()
        names = []
        for case in parsed.cases:
            # Two tests of one name stay two, so that neither can stand in for the other.
            seen[case.name] += 1
            name = case.name if seen[case.name] == 1 else f"{case.name} ({seen[case.name]})"
            if name in taken:
                name += f" (step {number})"
            names.append(name)
            lists[case.outcome].append(name)
            if case.file:
                run.files[name] = case.file
            if case.outcome == "failed":
                message = clip(case.message.strip(), _MAX_MESSAGE_CHARACTERS)
                run.failures[name] = FailureDetail(message=message, at_load=case.at_load)
        taken.update(names)
        if step:
            run.steps.append(step.model_copy(update={"tests": names}))
    run.named = bool(runners)
    run.runner = ", ".join(dict.fromkeys(filter(None, runners))) or None
    return run
