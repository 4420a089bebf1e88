"""Hashes of patches, lines and code, and the comparisons that work on them.

A history stores hashes instead of reading the old commit, because a force-push takes that commit away.
Since the hashes are stored, the way in which they are computed must not change.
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

_CONTEXT_LINES = 3
_MAX_DRIFT = 10  # how many lines away an edited line is looked for, inside a larger rewrite
_MAX_COMPARISONS = 40_000  # difflib takes quadratic time
_MAX_REFORMATTED_LINES = 60
_HASH_COMMENT_SUFFIXES = (".py", ".pyi", ".rb", ".sh", ".bash", ".yml", ".yaml", ".toml", ".tf")
_HASH_COMMENT = re.compile(r"(?:^|\s)#")
_SLASH_COMMENT = re.compile(r"(?:^|\s)//")
_TRAILING_COMMA = re.compile(r",(?=[)\]}])")


def digest(*parts: object) -> str:
    """Return a short, stable hash of plain values."""
    return sha256(ascii(parts).encode()).hexdigest()[:16]


# Patches: which hunks differ from those that were last reviewed?


class FileFingerprint(BaseModel):
    """The hashes of one file's diff, and which of its hunks the model has not read."""

    header: str  # covers the status, old path and modes, and the content of a file that is not text
    base: str | None  # the blob that the hunks apply to
    hunks: list[str]
    edits: list[list[str]]  # for each hunk, one hash for each run of added and removed lines
    unread: list[int] | None = None  # indexes into `hunks`; None if the model read the whole file


PatchFingerprint = Mapping[str, FileFingerprint]  # by path


def fingerprint_file(file: FileDiff) -> FileFingerprint:
    binary_content = file.new_blob if file.kind != "text" else None
    return FileFingerprint(
        header=digest(file.status, file.old_path, file.old_mode, file.new_mode, binary_content),
        base=file.old_blob,
        hunks=[digest([(line.sign, line.text, line.old) for line in hunk.lines]) for hunk in file.hunks],
        edits=[[edit for edit, _ in split_into_edits(hunk)] for hunk in file.hunks],
    )


def split_into_edits(hunk: Hunk) -> Iterator[tuple[str, tuple[Line, ...]]]:
    """Yield the digest and the lines of each run of added and removed lines.

    A run includes the line before and after it, since the base cannot change those without a conflict.
    """
    start = 0
    for is_unchanged, run in groupby(hunk.lines, lambda line: line.sign == " "):
        end = start + len(list(run))
        if not is_unchanged:
            lines = hunk.lines[max(start - 1, 0) : end + 1]
            yield digest([(line.sign, line.text) for line in lines]), lines
        start = end


def hunks_to_review(before: PatchFingerprint, now: PatchFingerprint) -> dict[str, set[int]]:
    """Return the indexes of the hunks that are new, changed or still unread, by path.

    A file can need a review although none of its hunks does, as when only its mode changed.
    """
    pending = {}
    for path, file in now.items():
        old = before.get(path)
        hunks = _changed_hunks(old, file) if old else set(range(len(file.hunks)))
        if hunks or not old or old.header != file.header or old.unread is not None:
            pending[path] = hunks
    return pending


def is_same_patch(before: PatchFingerprint, now: PatchFingerprint) -> bool:
    """Return whether both patches make the same edits, as after a rebase, a squash or a merge of the base."""
    return before.keys() == now.keys() and all(_has_same_edits(before[path], now[path]) for path in now)


def renamed_by_base(before: PatchFingerprint, now: PatchFingerprint) -> dict[str, str]:
    """Map old paths to new ones for the files that the base renamed, which get the same edits as before."""

    def paths_by_edits(patch: PatchFingerprint, other: PatchFingerprint) -> dict[str, str]:
        return {
            digest(file.header, *chain(*file.edits)): path
            for path, file in patch.items()
            if path not in other and file.base and file.edits
        }

    old_paths, new_paths = paths_by_edits(before, now), paths_by_edits(now, before)
    return {path: new_paths[edits] for edits, path in old_paths.items() if edits in new_paths}


def _has_same_edits(old: FileFingerprint, new: FileFingerprint) -> bool:
    if old.header != new.header:
        return False
    if old.base == new.base:
        return old.hunks == new.hunks
    return list(chain(*old.edits)) == list(chain(*new.edits))


def _changed_hunks(old: FileFingerprint, new: FileFingerprint) -> set[int]:
    """Return the indexes of the hunks in `new` that the model did not read in `old`."""
    read = set(range(len(old.hunks))) - set(old.unread or ())
    if old.base == new.base:
        read_hunks = {old.hunks[index] for index in read}
        return {index for index, hunk in enumerate(new.hunks) if hunk not in read_hunks}
    # A new base shifts, joins and splits hunks, so their edits are compared instead.
    unmatched = Counter(edit for index in read for edit in old.edits[index])
    changed = set()
    for index, edits in enumerate(new.edits):
        unmatched.subtract(edits)
        if any(unmatched[edit] < 0 for edit in edits):
            changed.add(index)
    return changed


# Lines: where did each line of a file go?


def hash_lines(lines: Iterable[str]) -> str:
    """Return one `checksum:indentation` word for each line. The checksum ignores all whitespace."""
    words = []
    for line in lines:
        checksum = crc32("".join(line.split()).encode(errors="replace"))
        indentation = len(line) - len(line.lstrip())
        words.append(f"{checksum:x}:{indentation}")
    return " ".join(words)


def content_hashes(line_hashes: str) -> list[str]:
    """Return the checksums without the indentation, so that a line is still recognised in a new block."""
    return [word.partition(":")[0] for word in line_hashes.split()]


class LineMap:
    """Maps the line numbers of one version of a file to those of the next, given both `hash_lines`.

    It uses Heckel's algorithm: lines that are unique in both versions are paired first, then their equal
    neighbours. Unlike a diff, that follows code that was moved. Lines are numbered from 1.
    """

    def __init__(self, old: str, new: str) -> None:
        # The sentinels pair with each other, so every line has a paired line above and below it.
        self._old = ["^", *content_hashes(old), "$"]
        self._new = ["^", *content_hashes(new), "$"]
        self._old_with_indentation = ["^", *old.split(), "$"]
        self._new_with_indentation = ["^", *new.split(), "$"]
        self._old_to_new: dict[int, int] = {}
        self._new_to_old: dict[int, int] = {}
        self._pair_unique_lines()
        self._pair_neighbours()
        self._pair_within_gaps()

    def new_number(self, old_line: int) -> int | None:
        """Return the line's number in the new version, or None if it was edited or removed."""
        return self._old_to_new.get(old_line) if old_line < len(self._old) - 1 else None

    def new_range(self, old_line: int) -> range:
        """Return the line's new position, or else the lines that probably replaced it. It is never empty."""
        if number := self.new_number(old_line):
            return range(number, number + 1)
        upwards = range(min(old_line, len(self._old) - 2), -1, -1)
        paired_above = next(number for number in upwards if number in self._old_to_new)
        new_above = self._old_to_new[paired_above]
        gap = self._unpaired_after(new_above) or range(new_above + 1, new_above + 2)
        likeliest = min(gap[0] + old_line - paired_above - 1, gap[-1])
        return range(max(gap[0], likeliest - _MAX_DRIFT), min(gap[-1], likeliest + _MAX_DRIFT) + 1)

    def is_new(self, new_line: int) -> bool:
        return new_line not in self._new_to_old

    def is_unchanged_with_context(self, new_line: int) -> bool:
        """Return whether a line of the new version and the lines around it are exactly as they were."""
        old_line = self._new_to_old.get(new_line)
        if old_line is None:
            return False

        def around(words: list[str], line: int) -> list[str]:
            return words[max(line - _CONTEXT_LINES, 0) : line + _CONTEXT_LINES + 1]

        return around(self._old_with_indentation, old_line) == around(self._new_with_indentation, new_line)

    def _pair(self, old_line: int, new_line: int) -> None:
        self._old_to_new[old_line] = new_line
        self._new_to_old[new_line] = old_line

    def _pair_unique_lines(self) -> None:
        old_counts, new_counts = Counter(self._old), Counter(self._new)
        new_numbers = {word: number for number, word in enumerate(self._new)}
        for number, word in enumerate(self._old):
            if old_counts[word] == new_counts[word] == 1:
                self._pair(number, new_numbers[word])

    def _pair_neighbours(self) -> None:
        """Extend each pair over equal lines, first downwards and then upwards."""
        real_lines = range(1, len(self._old) - 1)
        for step, numbers in ((1, real_lines), (-1, real_lines[::-1])):
            for number in numbers:
                if number not in self._old_to_new and number - step in self._old_to_new:
                    candidate = self._old_to_new[number - step] + step
                    if candidate not in self._new_to_old and self._new[candidate] == self._old[number]:
                        self._pair(number, candidate)

    def _pair_within_gaps(self) -> None:
        """Pair the lines that are neither unique nor next to a pair, by diffing the gaps between pairs."""
        groups = groupby(range(len(self._old)), lambda number: number in self._old_to_new)
        old_gaps = [list(numbers) for is_paired, numbers in groups if not is_paired]
        for old_gap in old_gaps:
            new_gap = self._unpaired_after(self._old_to_new[old_gap[0] - 1])
            if not 0 < len(old_gap) * len(new_gap) <= _MAX_COMPARISONS:
                continue
            old, new = self._old[old_gap[0] : old_gap[-1] + 1], self._new[new_gap.start : new_gap.stop]
            matcher = SequenceMatcher(None, old, new, autojunk=False)
            for old_start, new_start, size in matcher.get_matching_blocks():
                for offset in range(size):
                    self._pair(old_gap[old_start + offset], new_gap[new_start + offset])

    def _unpaired_after(self, new_line: int) -> range:
        """Return the lines of the new version between this one and the next that is paired."""
        below = range(new_line + 1, len(self._new))
        return range(new_line + 1, next(number for number in below if number in self._new_to_old))


# Code: are these the same lines, after a formatter has run or a comment was added?

CodeFingerprint = tuple[int, str]  # the length and the digest of normalized code


def fingerprint_code(path: str, lines: Sequence[str]) -> CodeFingerprint:
    """Hash code without its whitespace, line comments, quote style and trailing commas."""
    return _hash_normalized("".join(_normalize_line(path, line) for line in lines))


def find_code(fingerprint: CodeFingerprint, path: str, lines: Sequence[str], starts: range) -> range | None:
    """Return the numbers of the lines that have this fingerprint and begin at one of `starts`, if any do."""
    candidates = lines[starts.start - 1 : starts.stop + _MAX_REFORMATTED_LINES]
    normalized = [_normalize_line(path, line) for line in candidates]
    wanted_length = fingerprint[0]
    for first in range(min(len(starts), len(normalized), _MAX_REFORMATTED_LINES)):
        if not normalized[first]:
            continue
        code = ""
        for last in range(first, len(normalized)):
            code += normalized[last]
            found = _hash_normalized(code)
            if found == fingerprint:
                return range(starts.start + first, starts.start + last + 1)
            if found[0] > wanted_length:
                break
    return None


def _normalize_line(path: str, line: str) -> str:
    comment_start = _HASH_COMMENT if path.endswith(_HASH_COMMENT_SUFFIXES) else _SLASH_COMMENT
    code = comment_start.split(line, 1)[0]
    return "".join(code.split()).replace("'", '"')


def _hash_normalized(code: str) -> CodeFingerprint:
    code = _TRAILING_COMMA.sub("", code).rstrip(",;")
    return len(code), digest(code)
