"""Turns the model's raw findings into findings: masks each, and gives it a real location or drops it.

A finding in a real file is kept whatever its line, and a serious one whatever its confidence.
"""

import asyncio
import re
from collections import defaultdict
from collections.abc import Sequence

from pullwright.code.changed_files import ChangedFile
from pullwright.git.diff import FileDiff, Side, text_lines
from pullwright.prompts import escape_untrusted_tags
from pullwright.review.coverage import Coverage
from pullwright.review.findings import DroppedFinding, Finding
from pullwright.review.llm.context import ReviewContext
from pullwright.review.llm.excerpts import Batch, file_heading
from pullwright.review.llm.schemas import RawFinding, RawFollowUpFinding, ReviewResponse
from pullwright.review.llm.suggestions import clean_code
from pullwright.review.redaction import Redactor
from pullwright.severity import Severity
from pullwright.text import visible

_MIN_CONFIDENCE = 0.4
_MAX_PATH_CHARS = 1000
_MAX_TITLE_CHARS = 200
_MAX_BODY_CHARS = 4000
_MAX_UNCHANGED_FILES = 50  # each is read from the head with a git call of its own
_HEADING_NOTE = re.compile(r" \((?:added|removed|renamed from|symbolic link|mode \d).*\)$")
_PATH_PREFIX = re.compile(r"^(?:\./|/|[ab]/)")


async def validate(
    context: ReviewContext, responses: Sequence[tuple[Batch, ReviewResponse]], coverage: Coverage
) -> tuple[list[Finding], list[DroppedFinding]]:
    """Return the valid findings and the dropped ones. Dropping a serious one makes the coverage partial."""
    reported = [(batch, raw) for batch, response in responses for raw in response.findings]
    if not reported:
        return [], []
    validator = await asyncio.to_thread(_Validator, context)
    raw_findings = [validator.correct_location(raw) for _, raw in reported]
    await validator.load_unchanged_files(raw_findings)
    results = await asyncio.to_thread(lambda: [validator.validate(raw) for raw in raw_findings])

    kept, dropped = [], []
    for (batch, _), result in zip(reported, results, strict=True):
        if isinstance(result, Finding):
            kept.append(result)
            continue
        dropped.append(result)
        if result.finding.severity.at_least(Severity.HIGH):
            cause = (
                "The model reported a serious finding in a file that was not found, while it read other files"
            )
            coverage.mark_finding_lost((excerpt.path for excerpt in batch), cause)
    return kept, dropped


class _Validator:
    """Checks locations against the files that exist, and the number of lines that each has."""

    def __init__(self, context: ReviewContext) -> None:
        self._change = context.change
        self._redactor = context.redactor
        self._changed = {changed.path: changed for changed in context.files}
        self._paths = _PathResolver([changed.diff for changed in context.files], context.redactor)
        # The last line that is known to exist. Only files that exist have an entry.
        self._last_lines: dict[tuple[str, Side], int] = {}
        for changed in context.files:
            sides: dict[Side, list[int]] = {
                "LEFT": [block.end for block in changed.old],
                "RIGHT": [block.end for block in changed.new],
            }
            for side, ends in sides.items():
                self._last_lines[changed.path, side] = max([self._last_line(changed.path, side), *ends])

    def correct_location(self, raw: RawFinding) -> RawFinding:
        """Correct the mistakes in a path, side or range that leave no doubt about what was meant."""
        paths = self._paths.candidates(raw.path)
        path = next((path for path in paths if raw.line <= self._last_line(path, raw.side)), paths[0])
        side = raw.side
        if self._last_lines.get((path, "RIGHT")) == 0:  # the file was removed or emptied
            side = "LEFT"
        elif not self._last_line(path, "LEFT"):
            side = "RIGHT"
        corrected = raw.model_copy(update={"path": path, "side": side})
        last_line = self._last_line(path, side)
        if raw.start_line and 1 <= raw.start_line <= last_line < raw.line:  # the range runs past the end
            corrected.line, corrected.suggestion = last_line, None
        return corrected

    async def load_unchanged_files(self, raw_findings: list[RawFinding]) -> None:
        """Look in the head for the files that findings name and the change does not touch, worst first."""
        worst_first = sorted(raw_findings, key=lambda raw: raw.severity.rank)
        paths = dict.fromkeys(raw.path for raw in worst_first if raw.path not in self._changed)
        for path in list(paths)[:_MAX_UNCHANGED_FILES]:
            is_plausible = path.isprintable() and len(path) < _MAX_PATH_CHARS
            data = await self._change.read(path) if is_plausible else None
            if data is not None:
                self._last_lines[path, "RIGHT"] = len(text_lines(data))

    def validate(self, raw: RawFinding) -> Finding | DroppedFinding:
        finding = _to_finding(raw, self._redactor)
        if (finding.path, "RIGHT") not in self._last_lines:
            finding = _at_file_level(finding, None)
            finding.path = visible(self._redactor.mask(finding.path[:_MAX_PATH_CHARS]))
            return DroppedFinding(finding=finding, cause="unknown file", reason="Its file was not found.")
        if not 1 <= finding.line <= self._last_line(finding.path, finding.side):
            finding = _at_file_level(finding, self._changed.get(finding.path))
        if finding.confidence >= _MIN_CONFIDENCE or finding.severity.at_least(Severity.HIGH):
            return finding
        reason = f"The model was only {finding.confidence:.0%} sure."
        return DroppedFinding(finding=finding, cause="low confidence", reason=reason)

    def _last_line(self, path: str, side: Side) -> int:
        return self._last_lines.get((path, side), 0)


class _PathResolver:
    """Maps a path as the model wrote it to the changed file that it means.

    The prompt masks and escapes paths. Unless that is undone, a file's name could hide its findings.
    """

    def __init__(self, files: list[FileDiff], redactor: Redactor) -> None:
        self._paths = [file.path for file in files]
        self._by_spelling: dict[str, list[str]] = defaultdict(list)
        for path in self._paths:
            self._by_spelling[path].append(path)
        for file in files:
            for shown in (visible(redactor.mask(file.path)), file_heading(file, redactor)):
                escaped = escape_untrusted_tags(shown)
                for spelling in {shown, escaped, escaped.strip()}:
                    self._by_spelling[spelling].append(file.path)
        # The heading of a renamed file shows its old name too.
        for file in files:
            if file.old_path and file.status == "renamed":
                self._by_spelling.setdefault(file.old_path, [file.path])

    def candidates(self, written: str) -> list[str]:
        """Return the paths that may be meant, likeliest first. Several files can be shown under one name."""
        without_note = _HEADING_NOTE.sub("", written.strip())
        with_slashes = without_note.replace("\\", "/")
        for spelling in (written, without_note, with_slashes, _PATH_PREFIX.sub("", with_slashes)):
            if spelling in self._by_spelling:
                return self._by_spelling[spelling]
        same_ending = {path for path in self._paths if path.endswith(f"/{with_slashes}")}
        return list(same_ending) if len(same_ending) == 1 else [written.removeprefix("./")]


def _to_finding(raw: RawFinding, redactor: Redactor) -> Finding:
    start = raw.start_line or raw.line
    is_valid_range = 1 <= start <= raw.line
    can_replace = is_valid_range and raw.side == "RIGHT"
    return Finding(
        path=raw.path,
        line=raw.line,
        start_line=start if is_valid_range and start < raw.line else None,
        side=raw.side,
        severity=raw.severity,
        category=raw.category,
        source="model",
        title=" ".join(redactor.mask(raw.title).split())[:_MAX_TITLE_CHARS],
        body=redactor.mask(raw.body).strip()[:_MAX_BODY_CHARS],
        suggestion=clean_code(raw.suggestion, raw.path, redactor) if can_replace else None,
        confidence=raw.confidence,
        repeats=raw.repeats if isinstance(raw, RawFollowUpFinding) else None,
    )


def _at_file_level(finding: Finding, changed: ChangedFile | None) -> Finding:
    """Make the finding file-level. It gets the first added line, for readers of the JSON that need one."""
    line = min(changed.added, default=1) if changed else 1
    side = "LEFT" if changed and changed.diff.status == "removed" else "RIGHT"
    return finding.moved_to(line, line, side=side, suggestion=None).model_copy(update={"file_level": True})
