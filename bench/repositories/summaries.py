"""Reads the counts from the summaries that test runners print."""

import re
from collections import Counter
from typing import NamedTuple

_COLOUR = re.compile(r"\x1b\[[\d;]*[A-Za-z]")
_MAX_LINE_CHARACTERS = 300  # no summary is longer, and the patterns need not be fast on what is
_OUTCOMES = {
    "passed": ("pass", "passed", "passing", "xpassed"),
    "failed": ("fail", "failed", "failing", "failure", "failures", "error", "errors", "cancelled"),
    "skipped": ("skip", "skipped", "pending", "todo", "xfailed", "ignored"),
}
_OUTCOME_OF = {word: outcome for outcome, words in _OUTCOMES.items() for word in words}
# Lines that hold "3 passed".
_NUMBER_FIRST = re.compile(
    r"=* ?\d+ \w+(?: \w+)?(?:, \d+ \w+(?: \w+)?)* in [\d.]+s(?: \([\d:]+\))? ?=*"  # pytest
    r"| *\d+ (?:passing \(\w+\)|pending|failing)"  # Mocha
    r"|Tests: +\d.* total"  # Jest
    r"| +Tests +\d.*\(\d+\)"  # Vitest
    r"| +\d+ tests? (?:passed|failed|skipped|todo)"  # AVA
    r"|test result: \w+\. \d.*"  # Cargo
)
# Lines that hold "pass 3".
_WORD_FIRST = re.compile(
    r"[#\N{INFORMATION SOURCE}] (?:pass|fail|cancelled|skip|skipped|todo) \d+"  # node:test
)
_UNITTEST = re.compile(r"(?m)^Ran (\d+) tests? in [\d.]+s\n\n(?:OK|FAILED)(?: \((.*)\))?$")
_UVU = re.compile(r"(?m)^ +Total: +(\d+)\n +Passed: +(\d+)\n +Skipped: +(\d+)$")
_TAPE_TOTALS = re.compile(r"(?m)^# tests \d+\n# pass  \d+$")
_GO = re.compile(r"(?m)^ *--- (PASS|FAIL|SKIP): \S+ \([\d.]+s\)$")  # only with -v does it list passes


class Counts(NamedTuple):
    passed: int = 0
    failed: int = 0
    skipped: int = 0


def count_tests(output: str) -> Counts | None:
    """Return the sum of all the summaries in a command's output, or None if it has none that is known."""
    lines = [line.rstrip() for line in _COLOUR.sub("", output).splitlines()]
    lines = [line for line in lines if len(line) <= _MAX_LINE_CHARACTERS]
    text = "\n".join(lines)
    found = [pair for line in lines for pair in _line_counts(line)]
    if _TAPE_TOTALS.search(text):
        found += _tape_counts(output)
    for ran, details in _UNITTEST.findall(text):
        found += _unittest_counts(int(ran), details)
    for total, passed, skipped in _UVU.findall(text):
        found += [("pass", int(passed)), ("fail", int(total) - int(passed)), ("skip", int(skipped))]
    if "=== RUN " in text:
        found += [(word.lower(), 1) for word in _GO.findall(text)]
    counts: Counter[str] = Counter()
    for word, number in found:
        if outcome := _OUTCOME_OF.get(word):
            counts[outcome] += number
    return Counts(**counts) if counts else None


def _line_counts(line: str) -> list[tuple[str, int]]:
    if _NUMBER_FIRST.fullmatch(line):
        return [(word, int(number)) for number, word in re.findall(r"(\d+) (?:tests? )?(\w+)", line)]
    if _WORD_FIRST.fullmatch(line):
        return [(word, int(number)) for word, number in re.findall(r"(\w+):? +(\d+)", line)]
    return []


def _tape_counts(output: str) -> list[tuple[str, int]]:
    """Count the comments that have assertions, which name tape's tests. Its totals count assertions."""
    tests = [test for test in re.split(r"(?m)^# ", output) if re.search(r"(?m)^(?:not )?ok \d", test)]
    return [("fail" if re.search(r"(?m)^not ok \d(?!.*# TODO)", test) else "pass", 1) for test in tests]


def _unittest_counts(ran: int, details: str) -> list[tuple[str, int]]:
    numbers = Counter({word.strip(): int(number) for word, number in re.findall(r"([a-z ]+)=(\d+)", details)})
    skipped = numbers["skipped"] + numbers["expected failures"]
    # Each failed subtest is a failure, although `ran` counts only its test.
    failed = min(ran, numbers["failures"] + numbers["errors"] + numbers["unexpected successes"])
    return [("pass", max(0, ran - failed - skipped)), ("fail", failed), ("skip", skipped)]
