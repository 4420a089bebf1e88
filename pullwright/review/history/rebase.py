"""Moves a history onto a new head: finds where its files and findings are now, and what was reverted."""

from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field
from itertools import chain

from pullwright.code.changed_files import hunk_lines, load_changed_file
from pullwright.git.diff import FileDiff, Hunk, Line, Side, text_lines
from pullwright.review.findings import Finding
from pullwright.review.history.fingerprints import (
    CodeFingerprint,
    LineMap,
    PatchFingerprint,
    content_hashes,
    find_code,
    fingerprint_code,
    fingerprint_file,
    hash_lines,
    is_same_patch,
    renamed_by_base,
    split_into_edits,
)
from pullwright.review.history.state import ReviewHistory, TrackedFinding
from pullwright.review.inputs import Change, RevertedLines

HunkIndexes = Mapping[str, Collection[int]]  # indexes into `FileDiff.hunks`, by path

_DIRECTIONS = {"+": 1, "-": -1}
_SIDES: tuple[Side, ...] = ("LEFT", "RIGHT")


@dataclass
class HeadSnapshot:
    """A change at one head, with the lines and hashes of its files computed on demand.

    A finding can be in a file that the change does not touch. The caller puts the head's content of such
    files in `unchanged_files`.
    """

    change: Change
    unchanged_files: dict[str, bytes] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.files = {file.path: file for file in self.change.files}
        self.patch = {path: fingerprint_file(file) for path, file in self.files.items()}
        self._lines: dict[tuple[str, Side], list[str]] = {}
        self._line_hashes: dict[tuple[str, Side], str] = {}
        self._content_hashes: dict[tuple[str, Side], list[str]] = {}
        self._hunk_by_line: dict[tuple[str, Side], dict[int | None, int]] = {}

    def lines(self, path: str, side: Side) -> list[str]:
        """Return the file's lines before or after the change. A file that is not known has none."""
        if (path, side) not in self._lines:
            data = self.unchanged_files.get(path, b"")
            if file := self.files.get(path):
                blob = file.old_blob if side == "LEFT" else file.new_blob
                data = self.change.blobs.get(blob or "", b"")
            self._lines[path, side] = text_lines(data)
        return self._lines[path, side]

    def line_hashes(self, path: str, side: Side) -> str:
        if (path, side) not in self._line_hashes:
            self._line_hashes[path, side] = hash_lines(self.lines(path, side))
        return self._line_hashes[path, side]

    def hashes_at(self, finding: Finding) -> list[str]:
        return self._hashes(finding.path, finding.side)[finding.lines.start - 1 : finding.line]

    def code_fingerprint_at(self, finding: Finding) -> CodeFingerprint | None:
        """Fingerprint the finding's code. A style finding gets None, since reformatting may be its fix."""
        if finding.category == "style":
            return None
        lines = self.lines(finding.path, finding.side)[finding.lines.start - 1 : finding.line]
        return fingerprint_code(finding.path, lines)

    def hunks_at(self, finding: Finding) -> set[int]:
        """Return the indexes of the hunks that show the finding. On the left, only removed lines count."""
        key = (finding.path, finding.side)
        if key not in self._hunk_by_line:
            file = self.files.get(finding.path)
            self._hunk_by_line[key] = {
                line.new if finding.side == "RIGHT" else line.old: index
                for index, hunk in enumerate(file.hunks if file else ())
                for line in hunk.lines
                if finding.side == "RIGHT" or line.sign == "-"
            }
        hunk_by_line = self._hunk_by_line[key]
        return {hunk_by_line[line] for line in finding.lines if line in hunk_by_line}

    def is_in_diff(self, finding: Finding) -> bool:
        return finding.path in self.files if finding.file_level else bool(self.hunks_at(finding))

    def search_for(self, tracked: TrackedFinding) -> list[int]:
        """Return the numbers of the nearest lines that have the finding's content, or none."""
        finding, size = tracked.finding, len(tracked.text)
        hashes = self._hashes(finding.path, finding.side)
        starts = [index + 1 for index in range(len(hashes)) if hashes[index : index + size] == tracked.text]
        if not starts:
            return []
        nearest = min(starts, key=lambda start: abs(start - finding.lines.start))
        return list(range(nearest, nearest + size))

    def _hashes(self, path: str, side: Side) -> list[str]:
        if (path, side) not in self._content_hashes:
            self._content_hashes[path, side] = content_hashes(self.line_hashes(path, side))
        return self._content_hashes[path, side]


class RebasedHistory:
    """A history moved onto a new head. `findings` are copies of the tracked findings, at their new lines."""

    def __init__(self, history: ReviewHistory, snapshot: HeadSnapshot) -> None:
        self.snapshot = snapshot
        has_new_base = history.base != snapshot.change.base
        base_renames = renamed_by_base(history.patch, snapshot.patch) if has_new_base else {}
        # The patch that was last reviewed, under the paths that its files now have in the base.
        self.reviewed_patch = {base_renames.get(path, path): file for path, file in history.patch.items()}
        self.reformatted: set[str] = set()  # the ids of the findings whose lines changed only in layout
        self._old_line_hashes = history.sketches
        self._new_paths = _detect_renames(history, snapshot) | base_renames
        self._old_paths = {new: old for old, new in self._new_paths.items()}
        self._line_maps: dict[tuple[str, Side], LineMap] = {}

        self.findings = [self._move(tracked) for tracked in history.findings]
        if not is_same_patch(self.reviewed_patch, snapshot.patch):
            for tracked in self.findings:
                # A test that passed proves nothing once any code has changed, such as the function it called.
                if tracked.state == "not reproduced":
                    tracked.edited = True

    def new_path(self, path: str) -> str:
        return self._new_paths.get(path, path)

    def line_map(self, path: str, side: Side) -> LineMap:
        """Return the line map of a file, by its new path. All lines of an unknown file are new."""
        if (path, side) not in self._line_maps:
            old = self._old_line_hashes.get((self._old_paths.get(path, path), side), "")
            self._line_maps[path, side] = LineMap(old, self.snapshot.line_hashes(path, side))
        return self._line_maps[path, side]

    def _move(self, tracked: TrackedFinding) -> TrackedFinding:
        """Return a copy of the finding at its new lines, marked as edited if most of them are gone."""
        finding = tracked.finding
        if finding.file_level:
            return self._move_file_level(tracked)
        path, lines = self.new_path(finding.path), finding.lines
        line_map = self.line_map(path, finding.side)
        if self._old_line_hashes:
            surviving = [number for line in lines if (number := line_map.new_number(line))]
        else:  # they were dropped to save space
            surviving = self.snapshot.search_for(tracked)
        is_edited = len(surviving) * 2 <= len(lines)
        numbers = [*line_map.new_range(lines[0]), *line_map.new_range(lines[-1])] if is_edited else surviving
        first, last = max(min(numbers), 1), max(*numbers, 1)

        if is_edited and tracked.gist and not tracked.edited:
            new_lines = self.snapshot.lines(path, finding.side)
            if same_code := find_code(tracked.gist, path, new_lines, range(first, last + 1)):
                first, last, is_edited = same_code[0], same_code[-1], False
                self.reformatted.add(tracked.id)

        moved = finding.moved_to(first, last, path=path)
        has_left_diff = tracked.in_diff and not self.snapshot.hunks_at(moved)
        text = self.snapshot.hashes_at(moved) if tracked.id in self.reformatted else tracked.text
        edited = tracked.edited or is_edited or has_left_diff
        return tracked.model_copy(update={"finding": moved, "text": text, "edited": edited})

    def _move_file_level(self, tracked: TrackedFinding) -> TrackedFinding:
        """Follow a finding's file. No edit of a line can show that such a finding is fixed."""
        finding = tracked.finding
        path = self.new_path(finding.path)
        is_file_gone = not self.snapshot.lines(path, finding.side)
        has_left_diff = tracked.in_diff and path not in self.snapshot.files
        moved = finding.moved_to(finding.line, finding.line, path=path)
        return tracked.model_copy(update={"finding": moved, "edited": is_file_gone or has_left_diff})


def _detect_renames(history: ReviewHistory, snapshot: HeadSnapshot) -> dict[str, str]:
    """Map each vanished file that has findings to the new file with most of its lines, if that is half."""
    candidates = [path for path in snapshot.files if path not in history.patch]
    renames = {}
    for path in dict.fromkeys(tracked.finding.path for tracked in history.findings):
        if not candidates or any(snapshot.lines(path, side) for side in _SIDES):
            continue
        old_lines = set(content_hashes(" ".join(history.sketches.get((path, side), "") for side in _SIDES)))
        shared, best = max(
            (len(old_lines.intersection(content_hashes(snapshot.line_hashes(candidate, "RIGHT")))), candidate)
            for candidate in candidates
        )
        if old_lines and shared * 2 >= len(old_lines):
            renames[path] = best
            candidates.remove(best)
    return renames


def has_lost_edits(before: PatchFingerprint, now: PatchFingerprint) -> bool:
    """Return whether a file or an edit of the earlier patch is missing from the current one."""
    return any(
        path not in now or Counter(chain(*file.edits)) - Counter(chain(*now[path].edits))
        for path, file in before.items()
    )


class RevertDetector:
    """Finds what a push reverted, which the diff against the base no longer shows.

    It compares the change that was last reviewed with the current one. The current snapshot's
    `unchanged_files` must hold each file that the change no longer touches.
    """

    def __init__(self, previous: Change, rebased: RebasedHistory) -> None:
        self._old, self._new = HeadSnapshot(previous), rebased.snapshot
        renames = {file.old_path: file.path for file in self._new.files.values() if file.old_path}
        self._new_paths = {
            path: renames.get(file.old_path or path) or rebased.new_path(path)
            for path, file in self._old.files.items()
        }

    def has_reverts_outside(self, hunks: HunkIndexes) -> bool:
        """Return whether anything was reverted in a place that these hunks of the new diff do not show."""
        return any(self._has_hidden_revert(file, hunks) for file in self._old.files.values())

    def reverted_lines(self) -> Iterator[RevertedLines]:
        """Yield, for each file, the lines of the earlier diff that the head has since changed or reverted."""
        for old_path, new_path in self._new_paths.items():
            old_file, new_file = self._old.files[old_path], self._new.files.get(new_path)
            patch_delta = _net_added_lines(new_file) if new_file else Counter()
            patch_delta.subtract(_net_added_lines(old_file))
            head_delta = Counter(self._new.lines(new_path, "RIGHT"))
            head_delta.subtract(self._old.lines(old_path, "RIGHT"))
            # A line that was merged into the base leaves the patch but stays in the head, so it counts as
            # reverted only if it went the other way in both.
            lines = [
                line
                for line in _changed_lines(old_file)
                if line.text.strip()
                and all(_DIRECTIONS[line.sign] * delta[line.text] < 0 for delta in (patch_delta, head_delta))
            ]
            if lines:
                yield RevertedLines(load_changed_file(old_file, self._old.change.blobs), lines)

    def _has_hidden_revert(self, old_file: FileDiff, hunks: HunkIndexes) -> bool:
        new_path = self._new_paths[old_file.path]
        old_lines, new_lines = self._old.lines(old_file.path, "RIGHT"), self._new.lines(new_path, "RIGHT")
        new_file = self._new.files.get(new_path)
        had_text_edits = bool(old_file.hunks and old_lines)
        if not new_file and not had_text_edits:  # a rename, a removal or a binary file has left the patch
            return self._old.change.base == self._new.change.base or old_lines != new_lines
        lost_edits = self._lost_edits(old_file, new_path)
        if not lost_edits:
            return False

        shown_hunks = [new_file.hunks[index] for index in hunks.get(new_path, ())] if new_file else []
        shown = {number for hunk in shown_hunks for number in hunk_lines(hunk, "RIGHT")}
        line_map = LineMap(hash_lines(old_lines), self._new.line_hashes(new_path, "RIGHT"))
        for edit in lost_edits:
            edited_lines = hunk_lines(edit, "RIGHT")
            numbers = [number for line in edited_lines for number in line_map.new_range(line)] or [1]
            is_still_there = new_lines[min(numbers) - 1 : max(numbers)] == list(edited_lines.values())
            if not is_still_there and shown.isdisjoint(numbers):
                return True
        return False

    def _lost_edits(self, old_file: FileDiff, new_path: str) -> list[Hunk]:
        """Return each edit of the earlier diff that the current one lacks, as a hunk of its own."""
        fingerprint = self._new.patch.get(new_path)
        remaining = Counter(chain(*fingerprint.edits)) if fingerprint else Counter()
        lost = []
        for hunk in old_file.hunks:
            for edit, lines in split_into_edits(hunk):
                remaining[edit] -= 1
                if remaining[edit] < 0:
                    lost.append(Hunk("", lines))
        return lost


def _changed_lines(file: FileDiff) -> Iterator[Line]:
    return (line for hunk in file.hunks for line in hunk.lines if line.sign != " ")


def _net_added_lines(file: FileDiff) -> Counter[str]:
    """Count how many more times the diff adds each line than it removes it."""
    net: Counter[str] = Counter()
    for line in _changed_lines(file):
        net[line.text] += _DIRECTIONS[line.sign]
    return net
