"""Carries a history over to a new head: where its files and findings are now.

Finds what a push took back from a pull request. Its diff against the base no longer shows that.
"""

from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field
from itertools import chain

from pullwright.code.changed_files import hunk_lines, load_changed_file
from pullwright.git.diff import FileDiff, Hunk, Line, text_lines
from pullwright.review.findings import Finding, Side
from pullwright.review.history.fingerprints import (
    FileFingerprint,
    LineMap,
    NormalizedCode,
    PatchFingerprint,
    content,
    edits_of,
    find,
    fingerprint_file,
    gist_of,
    hash_lines,
    is_same_patch,
    renamed_by_base,
)
from pullwright.review.history.state import ReviewHistory, TrackedFinding
from pullwright.review.inputs import Change, RevertedLines

_SIDES: tuple[Side, ...] = ("LEFT", "RIGHT")


@dataclass
class HeadSnapshot:
    """A pull request at one head. `others` holds files of the head that it does not change."""

    change: Change
    unchanged_files: dict[str, bytes] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.files = {file.path: file for file in self.change.files}
        self.patch: dict[str, FileFingerprint] = {
            path: fingerprint_file(file) for path, file in self.files.items()
        }
        self._sketches: dict[tuple[str, Side], str] = {}
        self._lines: dict[tuple[str, Side], list[str]] = {}
        self._contents: dict[tuple[str, Side], list[str]] = {}
        self._hunks: dict[tuple[str, Side], dict[int | None, int]] = {}

    def lines(self, path: str, side: Side) -> list[str]:
        if (path, side) not in self._lines:
            data = self.unchanged_files.get(path, b"")
            if file := self.files.get(path):
                data = self.change.blobs.get((file.old_blob if side == "LEFT" else file.new_blob) or "", b"")
            self._lines[path, side] = text_lines(data)
        return self._lines[path, side]

    def sketch(self, path: str, side: Side) -> str:
        if (path, side) not in self._sketches:
            self._sketches[path, side] = hash_lines(self.lines(path, side))
        return self._sketches[path, side]

    def gist_of(self, finding: Finding) -> NormalizedCode | None:
        """None if a new layout could be the fix."""
        lines = self.lines(finding.path, finding.side)[finding.lines.start - 1 : finding.line]
        return None if finding.category == "style" else gist_of(finding.path, lines)

    def text_of(self, finding: Finding) -> list[str]:
        return self._content(finding.path, finding.side)[finding.lines.start - 1 : finding.line]

    def place_of(self, known: TrackedFinding) -> list[int]:
        """The nearest lines that have its text, if any do."""
        finding, size = known.finding, len(known.text)
        words = self._content(finding.path, finding.side)
        starts = [at + 1 for at in range(len(words)) if words[at : at + size] == known.text]
        start = min(starts, key=lambda at: abs(at - finding.lines.start), default=0)
        return list(range(start, start + size)) if start else []

    def _content(self, path: str, side: Side) -> list[str]:
        if (path, side) not in self._contents:
            self._contents[path, side] = content(self.sketch(path, side))
        return self._contents[path, side]

    def hunks_at(self, finding: Finding) -> set[int]:
        """On the left, only a line that is removed counts."""
        if (key := (finding.path, finding.side)) not in self._hunks:
            file = self.files.get(finding.path)
            self._hunks[key] = {
                line.new if finding.side == "RIGHT" else line.old: index
                for index, hunk in enumerate(file.hunks if file else ())
                for line in hunk.lines
                if finding.side == "RIGHT" or line.sign == "-"
            }
        return {self._hunks[key][line] for line in finding.lines if line in self._hunks[key]}


class RebasedHistory:
    """From the head of a history to a new one."""

    def __init__(self, history: ReviewHistory, version: HeadSnapshot) -> None:
        self.snapshot = version
        self._sketches = history.sketches
        by_base = renamed_by_base(history.patch, version.patch) if history.base != version.change.base else {}
        # The patch that was last reviewed, under the names that the base now has.
        self.reviewed_patch = {by_base.get(path, path): file for path, file in history.patch.items()}
        self._renamed = _renames(history, version) | by_base
        self._was = {new: old for old, new in self._renamed.items()}
        self._moves: dict[tuple[str, Side], LineMap] = {}
        self.restyled: set[str] = set()  # the ids of findings whose lines changed in layout alone
        self.findings = [self._follow(known) for known in history.findings]
        if not is_same_patch(self.reviewed_patch, version.patch):
            for known in self.findings:
                # A test that passed says nothing once any code has changed, such as the function called.
                known.edited |= known.state == "not reproduced"

    def new_path(self, path: str) -> str:
        return self._renamed.get(path, path)

    def moves(self, path: str, side: Side) -> LineMap:
        """For a file by its new name. All the lines of a file that was not known are new."""
        if (path, side) not in self._moves:
            old = self._sketches.get((self._was.get(path, path), side), "")
            self._moves[path, side] = LineMap(old, self.snapshot.sketch(path, side))
        return self._moves[path, side]

    def _follow(self, known: TrackedFinding) -> TrackedFinding:
        finding = known.finding
        path, lines = self.new_path(finding.path), finding.lines
        if finding.file_level:  # no line's edit can show that it is fixed
            is_gone = not self.snapshot.lines(path, finding.side)
            edited = is_gone or (known.in_diff and path not in self.snapshot.files)
            return known.model_copy(
                update={"finding": finding.at(finding.line, finding.line, path=path), "edited": edited}
            )
        moves = self.moves(path, finding.side)
        kept = [place for line in lines if (place := moves.to(line))]
        if not self._sketches:  # they were forgotten
            kept = self.snapshot.place_of(known)
        edited = len(kept) * 2 <= len(lines)
        places = [*moves.reach(lines[0]), *moves.reach(lines[-1])] if edited else kept
        first, last = max(min(places), 1), max(*places, 1)
        if edited and known.gist and not known.edited:
            now = self.snapshot.lines(path, finding.side)
            if same := find(known.gist, path, now, range(first, last + 1)):
                first, last, edited = same[0], same[-1], False
                self.restyled.add(known.id)
        moved = finding.at(first, last, path=path)
        reverted = known.in_diff and not self.snapshot.hunks_at(moved)
        text = self.snapshot.text_of(moved) if known.id in self.restyled else known.text
        edited = known.edited or edited or reverted
        return known.model_copy(update={"finding": moved, "text": text, "edited": edited})


def _renames(history: ReviewHistory, version: HeadSnapshot) -> dict[str, str]:
    """A file with findings that is gone goes on as the newcomer with most of its lines, if that is half."""
    newcomers = [path for path in version.files if path not in history.patch]
    renamed = {}
    for path in dict.fromkeys(known.finding.path for known in history.findings):
        if newcomers and not version.sketch(path, "RIGHT") and not version.sketch(path, "LEFT"):
            lines = {word for side in _SIDES for word in content(history.sketches.get((path, side), ""))}
            shared, best = max(
                (len(lines & {*content(version.sketch(new, "RIGHT"))}), new) for new in newcomers
            )
            if shared * 2 >= len(lines) > 0:
                renamed[path] = best
                newcomers.remove(best)
    return renamed


def has_lost_edits(before: PatchFingerprint, now: PatchFingerprint) -> bool:
    """Whether a file or an edit of the earlier patch is missing from the present one."""
    return any(
        path not in now or Counter(chain(*file.edits)) - Counter(chain(*now[path].edits))
        for path, file in before.items()
    )


class RevertDetector:
    """Compares the change that was last reviewed with the present one.

    The passage's version must hold the head's copy of each file that the pull request no longer changes.
    """

    def __init__(self, previous: Change, passage: RebasedHistory) -> None:
        self._old, self._new = HeadSnapshot(previous), passage.snapshot
        renamed = {file.old_path: file.path for file in self._new.files.values() if file.old_path}
        self._paths = {
            path: renamed.get(file.old_path or path) or passage.new_path(path)
            for path, file in self._old.files.items()
        }

    def has_reverts_outside(self, due: Mapping[str, Collection[int]]) -> bool:
        """Whether something was taken back in a place that the hunks in `due` do not show."""
        return any(self._is_reverted(self._old.files[old], new, due) for old, new in self._paths.items())

    def reverted_lines(self) -> Iterator[RevertedLines]:
        """For each file, the lines of the earlier diff that the head has since changed or taken back."""
        for old, new in self._paths.items():
            file, now = self._old.files[old], self._new.files.get(new)
            # What the base has taken over leaves the patch but stays in the head, so both must have changed.
            in_patch = _net_lines(now) if now else Counter()
            in_patch.subtract(_net_lines(file))
            in_head = Counter(self._new.lines(new, "RIGHT"))
            in_head.subtract(self._old.lines(old, "RIGHT"))
            lines = [
                line
                for line in _changed_lines(file)
                if line.text.strip() and max(_sign(line) * net[line.text] for net in (in_patch, in_head)) < 0
            ]
            if lines:
                yield RevertedLines(load_changed_file(file, self._old.change.blobs), lines)

    def _is_reverted(self, file: FileDiff, path: str, due: Mapping[str, Collection[int]]) -> bool:
        old, new = self._old.lines(file.path, "RIGHT"), self._new.lines(path, "RIGHT")
        now = self._new.files.get(path)
        if not now and not (file.hunks and old):  # a rename, a removal or a binary file, undone
            return self._old.change.base == self._new.change.base or old != new
        kept = Counter(chain(*self._new.patch[path].edits)) if now else Counter()
        shown = {n for at in due.get(path, ()) for n in hunk_lines(now.hunks[at], "RIGHT")} if now else set()
        lost: list[Hunk] = []
        for edit, lines in (pair for hunk in file.hunks for pair in edits_of(hunk)):
            kept[edit] -= 1
            if kept[edit] < 0:
                lost.append(Hunk("", lines))
        if not lost:
            return False
        moves = LineMap(self._old.sketch(file.path, "RIGHT"), self._new.sketch(path, "RIGHT"))
        for numbered in (hunk_lines(edit, "RIGHT") for edit in lost):
            places = [place for number in numbered for place in moves.reach(number)] or [1]
            is_still_there = new[min(places) - 1 : max(places)] == list(numbered.values())
            if not is_still_there and shown.isdisjoint(places):
                return True
        return False


def _changed_lines(file: FileDiff) -> Iterator[Line]:
    return (line for hunk in file.hunks for line in hunk.lines if line.sign != " ")


def _net_lines(file: FileDiff) -> Counter[str]:
    """How many more times each line is added than removed."""
    net: Counter[str] = Counter()
    for line in _changed_lines(file):
        net[line.text] += _sign(line)
    return net


def _sign(line: Line) -> int:
    return 1 if line.sign == "+" else -1
