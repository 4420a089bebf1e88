"""From a path as the model wrote it back to the changed file that it means.

Validates the model's findings: it masks them, and gives each a place that exists or discards it.
"""

import asyncio
import re
from collections import defaultdict
from collections.abc import Sequence

from pullwright.code.changed_files import ChangedFile
from pullwright.git.diff import FileDiff, text_lines
from pullwright.prompts import escape_untrusted_tags
from pullwright.review.findings import DroppedFinding, Finding, Side
from pullwright.review.inputs import Change
from pullwright.review.llm.excerpts import heading
from pullwright.review.llm.schemas import RawFinding, RawFollowUpFinding
from pullwright.review.llm.suggestions import as_code
from pullwright.review.redaction import Redactor
from pullwright.severity import Severity
from pullwright.text import visible

_HEADING_NOTE = re.compile(r" \((?:added|removed|renamed from|symbolic link|mode \d).*\)$")


class Names:
    """The prompt masks and escapes names. Unless that is undone, a file's name could hide its findings."""

    def __init__(self, files: list[FileDiff], redactor: Redactor) -> None:
        self._paths = [file.path for file in files]
        self._by_spelling: dict[str, list[str]] = defaultdict(list)
        for path in self._paths:
            self._by_spelling[path].append(path)
        for file in files:
            for shown in visible(redactor.text(file.path)), heading(file, redactor):
                for spelling in {shown, escape_untrusted_tags(shown), escape_untrusted_tags(shown).strip()}:
                    self._by_spelling[spelling].append(file.path)
        # The heading of a renamed file shows its old name too.
        for file in files:
            if file.old_path and file.status == "renamed":
                self._by_spelling.setdefault(file.old_path, [file.path])

    def meant(self, given: str) -> list[str]:
        """The likeliest first. Several files can be shown under one name."""
        bare = _HEADING_NOTE.sub("", given.strip())
        tidied = bare.replace("\\", "/")
        for spelling in given, bare, tidied, re.sub(r"^(?:\./|/|[ab]/)", "", tidied):
            if spelling in self._by_spelling:
                return self._by_spelling[spelling]
        endings = [path for path in self._paths if path.endswith(f"/{tidied}")]
        return endings[:1] if len(set(endings)) == 1 else [given.removeprefix("./")]


_LEAST_CONFIDENCE = 0.4
_PATH_CHARACTERS = 1000
_TITLE_CHARACTERS = 200
_BODY_CHARACTERS = 4000
_MOST_LOOKUPS = 50


async def vet(
    remarks: Sequence[RawFinding], sources: list[ChangedFile], change: Change, redactor: Redactor
) -> list[Finding | DroppedFinding]:
    """Returns what becomes of each of the model's findings, in the same order.

    A finding in a real file is kept whatever its line, and a serious one whatever its confidence.
    """
    if not remarks:
        return []
    lengths = _lengths(sources)
    changed = {source.path: source for source in sources}
    names = await asyncio.to_thread(Names, [source.file for source in sources], redactor)
    remarks = [_respelled(remark, names, lengths) for remark in remarks]
    worst_first = sorted(remarks, key=lambda remark: remark.severity.rank)
    unchanged = dict.fromkeys(remark.path for remark in worst_first if remark.path not in changed)
    for path in list(unchanged)[:_MOST_LOOKUPS]:
        if (length := await _length_at_head(path, change)) is not None:
            lengths[path, "RIGHT"] = length

    def validated(finding: Finding) -> Finding | DroppedFinding:
        if (finding.path, "RIGHT") not in lengths:
            path = visible(redactor.text(finding.path[:_PATH_CHARACTERS]))
            unplaced = _at_file_level(finding, None).model_copy(update={"path": path})
            return DroppedFinding(finding=unplaced, cause="unknown file", reason="Its file was not found.")
        if not 1 <= finding.line <= lengths.get((finding.path, finding.side), 0):
            finding = _at_file_level(finding, changed.get(finding.path))
        if finding.confidence >= _LEAST_CONFIDENCE or finding.severity.at_least(Severity.HIGH):
            return finding
        reason = f"The model was only {finding.confidence:.0%} sure."
        return DroppedFinding(finding=finding, cause="low confidence", reason=reason)

    return await asyncio.to_thread(lambda: [validated(_finding(remark, redactor)) for remark in remarks])


def _at_file_level(finding: Finding, source: ChangedFile | None) -> Finding:
    """Its line becomes the file's first added one, for readers of the JSON that need a line."""
    line = min(source.added, default=1) if source else 1
    side = "LEFT" if source and source.file.status == "removed" else "RIGHT"
    return finding.moved_to(line, line, side=side, suggestion=None).model_copy(update={"file_level": True})


def _lengths(sources: list[ChangedFile]) -> dict[tuple[str, Side], int]:
    """The last line that is known to exist, in each file on each side."""
    lengths: dict[tuple[str, Side], int] = {}
    for source in sources:
        sides: dict[Side, list[int]] = {
            "LEFT": [block.end for block in source.old],
            "RIGHT": [block.end for block in source.new],
        }
        for side, ends in sides.items():
            lengths[source.path, side] = max([lengths.get((source.path, side), 0), *ends])
    return lengths


def _respelled(remark: RawFinding, names: Names, lengths: dict[tuple[str, Side], int]) -> RawFinding:
    """Mend the slips that leave no doubt about what was meant."""
    paths = names.meant(remark.path)
    path = next((path for path in paths if remark.line <= lengths.get((path, remark.side), 0)), paths[0])
    side = remark.side
    if lengths.get((path, "RIGHT")) == 0:
        side = "LEFT"
    elif not lengths.get((path, "LEFT")):
        side = "RIGHT"
    mended: dict[str, object] = {"path": path, "side": side}
    if remark.start_line and 1 <= remark.start_line <= (last := lengths.get((path, side), 0)) < remark.line:
        mended |= {"line": last, "suggestion": None}
    return remark.model_copy(update=mended)


async def _length_at_head(path: str, change: Change) -> int | None:
    """None if the head has no such file."""
    data = await change.read(path) if path.isprintable() and len(path) < _PATH_CHARACTERS else None
    return None if data is None else len(text_lines(data))


def _finding(remark: RawFinding, redactor: Redactor) -> Finding:
    start = remark.start_line or remark.line
    is_sound = 1 <= start <= remark.line
    is_replaceable = is_sound and remark.side == "RIGHT"
    return Finding(
        path=remark.path,
        line=remark.line,
        start_line=start if is_sound and start < remark.line else None,
        side=remark.side,
        severity=remark.severity,
        category=remark.category,
        source="model",
        title=" ".join(redactor.text(remark.title).split())[:_TITLE_CHARACTERS],
        body=redactor.text(remark.body).strip()[:_BODY_CHARACTERS],
        suggestion=as_code(remark.suggestion, remark.path, redactor) if is_replaceable else None,
        confidence=remark.confidence,
        repeats=remark.repeats if isinstance(remark, RawFollowUpFinding) else None,
    )
