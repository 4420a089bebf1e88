"""Sorts findings by where they can be posted. One bad anchor makes GitHub refuse the whole review."""

from collections import defaultdict
from dataclasses import dataclass, field
from itertools import product
from typing import get_args

from pullwright.code.changed_files import hunk_lines
from pullwright.config.models import ReviewConfig
from pullwright.git.diff import FileDiff, Hunk
from pullwright.git.paths import encode_path
from pullwright.review.dedup import worst_first
from pullwright.review.findings import Finding, Side

# GitHub shows no diff for a file past either of these, and takes no comment on it.
_MOST_LINES = 20_000
_MOST_BYTES = 500_000

Span = tuple[Hunk, range]  # a hunk, and line numbers on one of its sides


@dataclass(frozen=True)
class Placement:
    inline: list[Finding] = field(default_factory=list)  # with valid anchors
    outside: list[Finding] = field(default_factory=list)  # not in the diff, or at file level
    overflow: list[Finding] = field(default_factory=list)  # past max_comments
    minor: list[Finding] = field(default_factory=list)  # under min_severity


def anchor_findings(findings: list[Finding], files: list[FileDiff], config: ReviewConfig) -> Placement:
    """Each finding goes in exactly one list, and each list is worst first."""
    paths = {finding.path for finding in findings}
    spans = _spans([file for file in files if file.path in paths and _takes_comments(file)])
    placement = Placement()
    for finding in sorted(findings, key=worst_first):
        if not finding.severity.at_least(config.min_severity):
            placement.minor.append(finding)
        elif not (reach := _reach(finding, spans.get((finding.path, finding.side), []))):
            placement.outside.append(finding)
        elif len(placement.inline) < config.max_comments:
            anchor = _on_left if finding.side == "LEFT" else _on_right
            placement.inline.append(anchor(finding, *reach))
        else:
            placement.overflow.append(finding)
    return placement


def _takes_comments(file: FileDiff) -> bool:
    is_spelled_out = encode_path(file.path) != file.path.encode()  # as a name that is not UTF-8 is
    if file.kind == "binary" or is_spelled_out:
        return False
    lines = [line.text for hunk in file.hunks for line in hunk.lines]
    headers = len(file.hunks)
    # Rounded up: a sign and CRLF for each line, and the longest header that git writes for each hunk.
    size = sum(len(text.encode(errors="replace")) + 3 for text in lines) + 120 * headers
    return len(lines) + headers < _MOST_LINES and size < _MOST_BYTES


def _spans(files: list[FileDiff]) -> dict[tuple[str, Side], list[Span]]:
    spans = defaultdict(list)
    for file in files:
        for hunk, side in product(file.hunks, get_args(Side)):
            if numbers := hunk_lines(hunk, side):
                spans[file.path, side].append((hunk, range(min(numbers), max(numbers) + 1)))
    return spans


def _reach(finding: Finding, spans: list[Span]) -> Span | None:
    """The last hunk that the finding's range touches, and the part of the range that is in it."""
    if finding.file_level:
        return None
    first = min(finding.lines.start, finding.line)
    for hunk, numbers in reversed(spans):
        if first <= numbers[-1] and numbers[0] <= finding.line:
            return hunk, range(max(first, numbers[0]), min(finding.line, numbers[-1]) + 1)
    return None


def _on_right(finding: Finding, hunk: Hunk, numbers: range) -> Finding:
    indexes = [index for index, line in enumerate(hunk.lines) if line.new in (numbers[0], numbers[-1])]
    lines = hunk.lines[indexes[0] : indexes[-1] + 1]
    applies = (
        numbers == finding.lines
        and all(line.sign != "-" for line in lines)
        and finding.suggestion != "\n".join(line.text for line in lines)
    )
    return finding.at(numbers[0], numbers[-1], suggestion=finding.suggestion if applies else None)


def _on_left(finding: Finding, hunk: Hunk, numbers: range) -> Finding:
    """LEFT is for deleted lines only. An unchanged line is addressed on the right."""
    new_numbers = {line.old: line.new for line in hunk.lines}
    deleted = {number for number in numbers if new_numbers[number] is None}
    if not deleted:
        line = new_numbers[numbers[-1]] or 0
        return finding.at(line, line, side="RIGHT", suggestion=None)
    first = last = max(deleted)
    while first - 1 in deleted:
        first -= 1
    return finding.at(first, last, suggestion=None)
