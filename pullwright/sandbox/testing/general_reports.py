"""Names the tests of runners that Pullwright does not know, from the TAP and the files that they leave.

Each step takes its names from one source: our own runner, else the files that `test_report` names, else the
TAP that it printed, else other files that it wrote. Only `test_report` can add to a runner's names.
"""

import re
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Mapping, Sequence
from itertools import accumulate, islice

from pullwright.sandbox.languages.formats import TAP, tap_streams
from pullwright.sandbox.languages.runner import ReportedTest
from pullwright.sandbox.testing.records import WHOLE_COMMAND, StepRecord, lineage
from pullwright.sandbox.testing.report_files import ReportFile
from pullwright.sandbox.testing.reports import ParsedReports

_PRINTED = "printed TAP"
_MAX_NAMESAKES = 200  # that one test is compared with


def add_general_reports(
    parsed: Mapping[int, ParsedReports],
    records: Mapping[int, StepRecord],
    output: Sequence[tuple[int, str]],
    files: Sequence[ReportFile],
    checks: Sequence[int],
    *,
    stopped: bool,
) -> set[int]:
    """Add to each step's results, and return the steps that got some. `output` is in pieces, by step.

    Linters write these formats too, so the steps in `checks` get names only from `test_report`.
    """
    known = _KnownTests()
    for number, reports in parsed.items():
        known.add("runner", number, reports.cases)
    named_by_runners = {number for number, reports in parsed.items() if reports.runners}
    sources = dict.fromkeys(checks, "check") | dict.fromkeys(named_by_runners, "runner")

    def add(source: str, name: str, number: int, cases: list[ReportedTest]) -> None:
        """Add a report, unless its step has names from elsewhere, or it repeats another step's."""
        if sources.get(number, source) == source and 2 * len(known.unknown(source, number, cases)) >= len(
            cases
        ):
            sources[number] = source
            known.add(source, number, cases)
            parsed[number].add(name, cases)

    for file in files:
        if file.is_configured:
            number = _step_at(file.written_at, records)
            cases = known.unknown("configured", number, file.cases)
            if cases or not file.cases:
                sources.setdefault(number, "configured")
                known.add("configured", number, cases)
                parsed[number].add(file.format, cases)
    unnamed_output = [(number, text) for number, text in output if number not in sources]
    for number, cases in _printed_tap(unnamed_output, records, stopped=stopped):
        add(_PRINTED, TAP, number, cases)
    for file in files:
        # A build may copy the sample reports that some tests read.
        if not file.is_configured and not (file.is_copy and named_by_runners):
            add(file.format, file.format, _step_at(file.written_at, records), file.cases)
    return sources.keys() - named_by_runners - {*checks}


def _printed_tap(
    output: Sequence[tuple[int, str]], records: Mapping[int, StepRecord], *, stopped: bool
) -> list[tuple[int, list[ReportedTest]]]:
    """Return each TAP document with the innermost step that holds all of it."""
    ends = list(accumulate(len(text) for _, text in output))
    documents = []
    for stream in tap_streams("".join(text for _, text in output), stopped=stopped):
        first, last = (
            lineage(output[bisect_right(ends, at)][0], records) for at in (stream.start, stream.end)
        )
        if stream.cases:
            documents.append((next(number for number in first if number in last), stream.cases))
    return documents


def _step_at(time: int, records: Mapping[int, StepRecord]) -> int:
    """Return the innermost step that was running at this time."""
    running = [
        (record.ended_at or float("inf"), -number)
        for number, record in records.items()
        if record.started_at <= time <= (record.ended_at or time)
    ]
    return -min(running)[1] if running else WHOLE_COMMAND


class _KnownTests:
    """Recognizes a test that another source has reported, although each source spells names its own way."""

    def __init__(self) -> None:
        # By outcome and last word: each test's source, step and words.
        self._tests: defaultdict[tuple[str, str], list[tuple[str, int, set[str]]]] = defaultdict(list)

    def add(self, source: str, step: int, cases: Sequence[ReportedTest]) -> None:
        for case in cases:
            words = _words(case.name)
            self._tests[case.outcome, words[-1]].append((source, step, set(words)))

    def unknown(self, source: str, step: int, cases: Sequence[ReportedTest]) -> list[ReportedTest]:
        """Return the cases that no other source has. One known test stands for only one of them."""
        others: dict[tuple[str, str], dict[int, tuple[int, set[str]]]] = {}
        unknown = []
        for case in cases:
            words, title = _words(case.name), set(_words(case.name.rpartition(" > ")[2]))
            key = case.outcome, words[-1]
            if key not in others:
                tests = enumerate(self._tests.get(key, ()))
                others[key] = {index: test[1:] for index, test in tests if test[0] != source}
            for index, (its_step, its_words) in islice(others[key].items(), _MAX_NAMESAKES):
                # Within a step the title is enough, since producers differ most in what they call a class.
                if its_words.issuperset(title if its_step == step else words) or its_words.issubset(words):
                    del others[key][index]
                    break
            else:
                unknown.append(case)
        return unknown


def _words(name: str) -> list[str]:
    return re.findall(r"\w+", name) or [name]
