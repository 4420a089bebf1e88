"""Digests of a patch, which tell what differs from the one that was last reviewed.

Where each line of a file went, worked out from digests, since a force-push takes the old commit away.

Knows code again after a formatter has been over it, or a comment was put after it.
"""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from difflib import SequenceMatcher
from hashlib import sha256
from itertools import chain, groupby
from zlib import crc32

from pydantic import BaseModel

from pullwright.git.diff import FileDiff, Hunk, Line


class FileFingerprint(BaseModel):
    header: str
    base: str | None  # the blob that the hunks apply to
    hunks: list[str]
    edits: list[list[str]]  # for each hunk, its runs of added and removed lines
    unread: list[int] | None = None  # the hunks that the model has yet to read; None if it read the file


PatchFingerprint = Mapping[str, FileFingerprint]


def digest(*parts: object) -> str:
    return sha256(ascii(parts).encode()).hexdigest()[:16]


def fingerprint_file(file: FileDiff) -> FileFingerprint:
    whole = file.new_blob if file.kind != "text" else None
    return FileFingerprint(
        header=digest(file.status, file.old_path, file.old_mode, file.new_mode, whole),
        base=file.old_blob,
        hunks=[digest([(line.sign, line.text, line.old) for line in hunk.lines]) for hunk in file.hunks],
        edits=[[edit for edit, _ in edits_of(hunk)] for hunk in file.hunks],
    )


def hunks_to_review(before: PatchFingerprint, now: PatchFingerprint) -> dict[str, set[int]]:
    """By path, the hunks that are new, differ or were never read. A file can be due with no hunk."""
    due = {}
    for path, file in now.items():
        old = before.get(path)
        hunks = _differing(old, file) if old else set(range(len(file.hunks)))
        if hunks or not old or old.header != file.header or old.unread is not None:
            due[path] = hunks
    return due


def is_same_patch(before: PatchFingerprint, now: PatchFingerprint) -> bool:
    """True after a rebase, squash or merge of the base that changed nothing of the pull request's own."""
    return before.keys() == now.keys() and all(_is_same(before[path], now[path]) for path in now)


def renamed_by_base(before: PatchFingerprint, now: PatchFingerprint) -> dict[str, str]:
    """New names by old, for files of the base that get the same edits under another name."""

    def only_in(patch: PatchFingerprint, other: PatchFingerprint) -> dict[str, str]:
        return {
            digest(file.header, *chain(*file.edits)): path
            for path, file in patch.items()
            if path not in other and file.base and file.edits
        }

    gone, come = only_in(before, now), only_in(now, before)
    return {path: come[edits] for edits, path in gone.items() if edits in come}


def _is_same(old: FileFingerprint, new: FileFingerprint) -> bool:
    if old.header != new.header:
        return False
    return old.hunks == new.hunks if old.base == new.base else [*chain(*old.edits)] == [*chain(*new.edits)]


def _differing(old: FileFingerprint, new: FileFingerprint) -> set[int]:
    """On the same base, hunks are compared whole. A new base shifts, joins and splits them."""
    read = set(range(len(old.hunks))) - set(old.unread or ())
    if old.base == new.base:
        hunks = {old.hunks[index] for index in read}
        return {index for index, hunk in enumerate(new.hunks) if hunk not in hunks}
    left = Counter(edit for index in read for edit in old.edits[index])
    differing = set()
    for index, edits in enumerate(new.edits):
        left.subtract(edits)
        if any(left[edit] < 0 for edit in edits):
            differing.add(index)
    return differing


def edits_of(hunk: Hunk) -> Iterator[tuple[str, tuple[Line, ...]]]:
    """Gives the digest and the lines of each run of added and removed lines.

    A run includes the line before and after it, since the base cannot change those without a conflict.
    """
    start = 0
    for unchanged, run in groupby(hunk.lines, lambda line: line.sign == " "):
        end = start + len(list(run))
        if not unchanged:
            lines = hunk.lines[max(start - 1, 0) : end + 1]
            yield digest([(line.sign, line.text) for line in lines]), lines
        start = end


_NEAR = 3
_DRIFT = 10  # how far an edited line is looked for, in a larger rewrite
_MOST_PAIRS = 40_000  # difflib is quadratic


def hash_lines(lines: Iterable[str]) -> str:
    """A word for each line: a checksum of all but its spaces, and its indentation."""
    return " ".join(
        f"{crc32(''.join(line.split()).encode(errors='replace')):x}:{len(line) - len(line.lstrip())}"
        for line in lines
    )


def content(sketched: str) -> list[str]:
    """The words without indentation, so that a line stays itself when it is wrapped in a block."""
    return [word.partition(":")[0] for word in sketched.split()]


class LineMap:
    """Heckel's method: lines that are unique on both sides are paired, then their equal neighbours.

    Unlike a diff, it follows code that was moved. Lines count from 1.
    """

    def __init__(self, old: str, new: str) -> None:
        self._exact = ["^", *old.split(), "$"], ["^", *new.split(), "$"]
        self._old, self._new = ["^", *content(old), "$"], ["^", *content(new), "$"]
        self._to: dict[int, int] = {}
        self._from: dict[int, int] = {}
        self._pair_unique()
        self._pair_neighbours()
        self._pair_between()

    def to(self, line: int) -> int | None:
        """None if the line was edited or removed."""
        return self._to.get(line) if line < len(self._old) - 1 else None

    def reach(self, line: int) -> range:
        """The line's new place, or the lines that took its place. Never empty."""
        if place := self.to(line):
            return range(place, place + 1)
        before = next(n for n in range(min(line, len(self._old) - 2), -1, -1) if n in self._to)
        gap = self._gap_after(self._to[before]) or range(self._to[before] + 1, self._to[before] + 2)
        likely = min(gap[0] + line - before - 1, gap[-1])
        return range(max(gap[0], likely - _DRIFT), min(gap[-1], likely + _DRIFT) + 1)

    def is_new(self, line: int) -> bool:
        return line not in self._from

    def is_settled(self, line: int) -> bool:
        """Whether a line of the new file, and those near it, are as they were."""
        if (was := self._from.get(line)) is None:
            return False
        old, new = self._exact
        return old[max(was - _NEAR, 0) : was + _NEAR + 1] == new[max(line - _NEAR, 0) : line + _NEAR + 1]

    def _pair(self, old: int, new: int) -> None:
        self._to[old], self._from[new] = new, old

    def _pair_unique(self) -> None:
        before, after = Counter(self._old), Counter(self._new)
        places = {word: number for number, word in enumerate(self._new)}
        for number, word in enumerate(self._old):
            if before[word] == after[word] == 1:
                self._pair(number, places[word])

    def _pair_neighbours(self) -> None:
        inner = range(1, len(self._old) - 1)
        for step, numbers in ((1, inner), (-1, inner[::-1])):
            for number in numbers:
                if number not in self._to and number - step in self._to:
                    place = self._to[number - step] + step
                    if place not in self._from and self._new[place] == self._old[number]:
                        self._pair(number, place)

    def _pair_between(self) -> None:
        """Repeated lines with an edit on both sides."""
        runs = [
            list(run) for paired, run in groupby(range(len(self._old)), self._to.__contains__) if not paired
        ]
        for run in runs:
            gap = self._gap_after(self._to[run[0] - 1])
            if 0 < len(run) * len(gap) <= _MOST_PAIRS:
                old, new = self._old[run[0] : run[-1] + 1], self._new[gap.start : gap.stop]
                for here, there, size in SequenceMatcher(None, old, new, False).get_matching_blocks():
                    for step in range(size):
                        self._pair(run[here + step], gap[there + step])

    def _gap_after(self, line: int) -> range:
        return range(line + 1, next(n for n in range(line + 1, len(self._new)) if n in self._from))


NormalizedCode = tuple[int, str]  # the length and digest of code without its layout
_MOST_LINES = 60
_HASH_COMMENTS = (".py", ".pyi", ".rb", ".sh", ".bash", ".yml", ".yaml", ".toml", ".tf")
_HASH, _SLASHES = re.compile(r"(?:^|\s)#"), re.compile(r"(?:^|\s)//")
_LAST_COMMA = re.compile(r",(?=[)\]}])")


def gist_of(path: str, lines: Sequence[str]) -> NormalizedCode:
    return _gist("".join(_bare(path, line) for line in lines))


def find(gist: NormalizedCode, path: str, lines: Sequence[str], starts: range) -> range | None:
    """The lines, counted from 1, that begin at one of `starts` and have this gist."""
    bare = [_bare(path, line) for line in lines[starts.start - 1 : starts.stop + _MOST_LINES]]
    for first in range(min(len(starts), len(bare), _MOST_LINES)):
        code = ""
        for last in range(first, len(bare) if bare[first] else 0):
            code += bare[last]
            if (found := _gist(code)) == gist:
                return range(starts.start + first, starts.start + last + 1)
            if found[0] > gist[0]:
                break
    return None


def _bare(path: str, line: str) -> str:
    comment = _HASH if path.endswith(_HASH_COMMENTS) else _SLASHES
    return "".join(comment.split(line, 1)[0].split()).replace("'", '"')


def _gist(code: str) -> NormalizedCode:
    code = _LAST_COMMA.sub("", code).rstrip(",;")
    return len(code), digest(code)
