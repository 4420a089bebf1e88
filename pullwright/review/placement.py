"""Anchors findings to lines of the diff, and sets apart those that cannot be posted as inline comments.

An anchor is the side and the line range that an inline comment is attached to. It must lie within one hunk:
a single invalid anchor makes GitHub reject the whole review.
"""

from collections import defaultdict
from dataclasses import dataclass, field
from itertools import product
from typing import get_args

from pullwright.code.changed_files import hunk_lines
from pullwright.config import ReviewConfig
from pullwright.git.diff import FileDiff, Hunk, Side
from pullwright.git.paths import encode_path
from pullwright.review.findings import Finding, worst_first

# GitHub shows no diff for a file past either of these limits, and accepts no comment on it.
_MAX_DIFF_LINES = 20_000
_MAX_DIFF_BYTES = 500_000
# Upper bounds for estimating a diff's size: a sign and CRLF, and the longest hunk header that git writes.
_LINE_OVERHEAD_BYTES = 3
_HUNK_HEADER_BYTES = 120

_HunkSpan = tuple[Hunk, range]  # a hunk, and a range of line numbers on one of its sides


@dataclass(frozen=True)
class Placement:
    """A review's findings, sorted by where they are posted. Each list is worst first."""

    inline: list[Finding] = field(default_factory=list)  # moved to valid anchors
    outside: list[Finding] = field(default_factory=list)  # not in the diff, or at file level
    overflow: list[Finding] = field(default_factory=list)  # past `max_comments`
    minor: list[Finding] = field(default_factory=list)  # below `min_severity`


def anchor_findings(findings: list[Finding], files: list[FileDiff], config: ReviewConfig) -> Placement:
    """Anchor each finding to the diff if it can be. Every finding goes in exactly one list of the result."""
    paths = {finding.path for finding in findings}
    spans = _hunk_spans([file for file in files if file.path in paths and _accepts_comments(file)])
    placement = Placement()
    for finding in sorted(findings, key=worst_first):
        overlap = _find_overlap(finding, spans.get((finding.path, finding.side), []))
        if not finding.severity.at_least(config.min_severity):
            placement.minor.append(finding)
        elif not overlap:
            placement.outside.append(finding)
        elif len(placement.inline) >= config.max_comments:
            placement.overflow.append(finding)
        elif finding.side == "LEFT":
            placement.inline.append(_anchor_on_left(finding, *overlap))
        else:
            placement.inline.append(_anchor_on_right(finding, *overlap))
    return placement


def _accepts_comments(file: FileDiff) -> bool:
    has_escaped_name = encode_path(file.path) != file.path.encode()  # the real name is not UTF-8
    if file.kind == "binary" or has_escaped_name:
        return False
    lines = [line.text for hunk in file.hunks for line in hunk.lines]
    headers = len(file.hunks)
    size = sum(len(text.encode(errors="replace")) + _LINE_OVERHEAD_BYTES for text in lines)
    size += _HUNK_HEADER_BYTES * headers
    return len(lines) + headers < _MAX_DIFF_LINES and size < _MAX_DIFF_BYTES


def _hunk_spans(files: list[FileDiff]) -> dict[tuple[str, Side], list[_HunkSpan]]:
    """Return the line ranges that the diff shows, by path and side."""
    spans = defaultdict(list)
    for file in files:
        for hunk, side in product(file.hunks, get_args(Side)):
            if numbers := hunk_lines(hunk, side):
                spans[file.path, side].append((hunk, range(min(numbers), max(numbers) + 1)))
    return spans


def _find_overlap(finding: Finding, spans: list[_HunkSpan]) -> _HunkSpan | None:
    """Return the last hunk that the finding touches, with the part of the finding's range that is in it."""
    if finding.file_level:
        return None
    first = min(finding.lines.start, finding.line)
    for hunk, numbers in reversed(spans):
        if first <= numbers[-1] and numbers[0] <= finding.line:
            return hunk, range(max(first, numbers[0]), min(finding.line, numbers[-1]) + 1)
    return None


def _anchor_on_right(finding: Finding, hunk: Hunk, numbers: range) -> Finding:
    """Anchor the finding to these new lines. Its suggestion is kept only if GitHub can apply it there."""
    ends = [index for index, line in enumerate(hunk.lines) if line.new in (numbers[0], numbers[-1])]
    lines = hunk.lines[ends[0] : ends[-1] + 1]
    covers_whole_finding = numbers == finding.lines
    spans_removed_line = any(line.sign == "-" for line in lines)
    changes_something = finding.suggestion != "\n".join(line.text for line in lines)
    can_apply = covers_whole_finding and changes_something and not spans_removed_line
    return finding.moved_to(numbers[0], numbers[-1], suggestion=finding.suggestion if can_apply else None)


def _anchor_on_left(finding: Finding, hunk: Hunk, numbers: range) -> Finding:
    """Anchor the finding to the last run of removed lines among these old lines.

    GitHub's LEFT side is only for removed lines, so if none was removed, the anchor moves to the right.
    """
    new_numbers = {line.old: line.new for line in hunk.lines}
    removed = {number for number in numbers if new_numbers[number] is None}
    if not removed:
        line = new_numbers[numbers[-1]] or 0
        return finding.moved_to(line, line, side="RIGHT", suggestion=None)
    first = last = max(removed)
    while first - 1 in removed:
        first -= 1
    return finding.moved_to(first, last, suggestion=None)
