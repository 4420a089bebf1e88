"""Indents the model's new lines as the file is, going by how its old lines were off.

Finds the lines that an edit means, though the model may have got their spacing wrong.

A text file that gives back the very bytes it was made from, except where it was edited.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from difflib import SequenceMatcher, get_close_matches
from heapq import nlargest
from itertools import accumulate, islice, pairwise

from pullwright.code.snippets import masked_lines, numbered_lines
from pullwright.errors import UsageError
from pullwright.masking.secrets import MASK
from pullwright.text import ELIDED, count, decode, encoding_of, indent_of

_STEPS = ("\t", " " * 2, " " * 4, " " * 8)


def reindented(new: list[str], old: list[str], found: list[str], file: list[str]) -> list[str] | None:
    """`found` are the file's lines that `old` stands for. None if the two are not nested alike."""
    pairs = {
        (indent_of(ours), indent_of(theirs)) for ours, theirs in zip(old, found, strict=True) if ours.strip()
    }
    levels = sorted(pairs, key=lambda pair: _width(pair[0]))
    for (ours, theirs), (our_next, their_next) in pairwise(levels):
        if _width(ours) == _width(our_next) or _width(theirs) >= _width(their_next):
            return None
    our_step = _step(old) or _step([*old[:1], *new])
    steps = our_step, _step(found) or _step(file) or ("\t" if "\t" in levels[0][1] else our_step)
    return [
        _moved(indent_of(line), levels, *steps) + line.lstrip(" \t") if line.strip() else "" for line in new
    ]


def _moved(indent: str, levels: list[tuple[str, str]], our_step: str, their_step: str) -> str:
    """Measured from the nearest level that is known."""
    ours, theirs = next((pair for pair in reversed(levels) if _width(pair[0]) <= _width(indent)), levels[0])
    distance = _width(indent) - _width(ours)
    steps, spaces = divmod(abs(distance), _width(our_step)) if our_step else (0, abs(distance))
    difference = their_step * steps + " " * spaces
    return theirs + difference if distance >= 0 else theirs[: -len(difference)]


def _step(lines: list[str]) -> str:
    """What most often sets a line apart from the one before. Empty if nothing usual does."""
    indents = [indent_of(line) for line in lines if line.strip()]
    steps = Counter(max(pair, key=len).removeprefix(min(pair, key=len)) for pair in pairwise(indents))
    return next((step for step, _ in steps.most_common() if step in _STEPS), "")


def _width(indent: str) -> int:
    return len(indent.expandtabs())


_MOST_PLACES = 10
_COMPARED_CHARACTERS = 200  # of a line; comparing is quadratic
_COMPARED_LINES = 200


@dataclass(frozen=True)
class Match:
    """An edit, widened to whole lines."""

    row: int  # of the first line, from 0
    old: list[str]  # as the model wrote them
    new: list[str]  # likewise, so a line that is in both was only there to find the place
    fitted: list[str]  # `new`, indented as the file is
    ignoring: str = ""


def find(lines: list[str], old: str, new: str) -> list[Match]:
    """The first few matches of the strictest kind that has any. An empty last line follows the file's own."""
    for search in _exactly, _but_for_trailing_space, _but_for_indentation:
        if matches := list(islice(search(lines, old, new), _MOST_PLACES)):
            return matches
    return []


def nearest(lines: list[str], old: str) -> int | None:
    """The row from which the lines are most like `old`. Each of its first lines votes."""
    rows = defaultdict(list)
    for row, line in enumerate(lines):
        rows[line.strip()[:_COMPARED_CHARACTERS]].append(row)
    votes: dict[int, float] = defaultdict(float)
    for offset, line in enumerate(old.split("\n")[:8]):
        if not (wanted := line.strip()[:_COMPARED_CHARACTERS]):
            continue
        alike = [text for text in rows if wanted in text] or _similar(wanted, rows)
        for text in alike[:50]:
            likeness = SequenceMatcher(None, wanted, text).ratio()
            for row in rows[text]:
                votes[max(row - offset, 0)] += likeness
    return max(votes, key=votes.__getitem__, default=None)


def _similar(wanted: str, texts: Collection[str]) -> list[str]:
    """Only those with the most words in common are compared, or a large file would take most of a minute."""
    words = set(re.findall(r"\w+", wanted))
    likely = nlargest(_COMPARED_LINES, texts, key=lambda text: sum(word in text for word in words))
    return get_close_matches(wanted, likely, cutoff=0.5)


def _exactly(lines: list[str], old: str, new: str) -> Iterator[Match]:
    for row, column, end in _occurrences(lines, old):
        # A line with too little indentation still occurs, but the lines added to it would leave their block.
        shallow = column and old.startswith(("  ", "\t")) and lines[row].strip() == old.strip()
        refit = shallow and "\n" in new.rstrip()
        refitted = (match for match in _but_for_indentation(lines, old, new) if match.row == row)
        yield (next(refitted, None) if refit else None) or _widened(lines, row, column, end, old, new)


def _but_for_trailing_space(lines: list[str], old: str, new: str) -> Iterator[Match]:
    if not old.strip():
        return
    bare = [line.rstrip() for line in lines]
    *upper, last = old.split("\n")
    wanted = "\n".join([*(line.rstrip() for line in upper), last.rstrip() or last])
    for row, column, end in _occurrences(bare, wanted):
        # Or "x " would match the start of "xy".
        if last == (last.rstrip() or last) or end == len(bare[row + len(upper)]):
            yield _widened(lines, row, column, end, old, new, "trailing space")


def _but_for_indentation(lines: list[str], old: str, new: str) -> Iterator[Match]:
    if not old.strip():
        return
    if old.startswith("\n") and new.startswith("\n"):
        old, new = old[1:], new[1:]
    old_lines, new_lines = old.split("\n"), new.split("\n")
    if old.endswith("\n"):
        old_lines, new_lines = old_lines[:-1], new.removesuffix("\n").split("\n") if new else []
    wanted = "".join(f"\n{line.strip()}" for line in old_lines) + "\n"
    for row, _, _ in _occurrences(["", *(line.strip() for line in lines)], wanted):
        fitted = reindented(new_lines, old_lines, lines[row : row + len(old_lines)], lines)
        if fitted is not None:
            yield Match(row, old_lines, new_lines, fitted, "indentation")


def _occurrences(lines: list[str], wanted: str) -> Iterator[tuple[int, int, int]]:
    """The row and column where each starts, and the column where it ends. They may overlap."""
    text = "\n".join(lines)
    row = counted = 0
    start = text.find(wanted)
    while start >= 0:
        row, counted, end = row + text.count("\n", counted, start), start, start + len(wanted)
        yield row, start - text.rfind("\n", 0, start) - 1, end - text.rfind("\n", 0, end) - 1
        start = text.find(wanted, start + 1)


def _widened(
    lines: list[str], row: int, column: int, end: int, old: str, new: str, ignoring: str = ""
) -> Match:
    before, after = lines[row][:column], lines[row + old.count("\n")][end:]
    old_lines, new_lines = (f"{before}{text}{after}".split("\n") for text in (old, new))
    return Match(row, old_lines, new_lines, new_lines, ignoring)


_BYTE_ORDER_MARK = "\ufeff"
_AROUND = 3  # lines shown on each side


class TextDocument:
    """The model sees and writes \\n, so each line's own ending is kept apart from it."""

    def __init__(self, name: str, data: bytes) -> None:
        self._name = name
        self.data = data
        self._encoding = _with_byte_order(encoding_of(data), data)
        try:
            text = data.decode(self._encoding, "surrogateescape")
        except UnicodeDecodeError:
            text = "\0"
        if "\0" in text:
            raise UsageError(f"{name} is binary. Change it with run_command.")
        self._mark = _BYTE_ORDER_MARK if text.startswith(_BYTE_ORDER_MARK) else ""
        *ended, rest = text.removeprefix(self._mark).split("\n")
        self._lines = [line.removesuffix("\r") for line in ended]
        self._endings = ["\r\n" if line.endswith("\r") else "\n" for line in ended]
        # A last line with no ending is lent one, so that it is edited like any other.
        self._unended = bool(rest)
        last = self._endings[-1] if ended else "\n"
        self._lines += [rest, ""] if rest else [""]
        self._endings += [last, last] if rest else [last]

    def _text(self) -> str:
        parts = [part for pair in zip(self._lines, self._endings, strict=True) for part in pair][:-1]
        if self._unended and not parts[-1]:
            del parts[-2:]
        return self._mark + "".join(parts)

    def _encode(self, text: str) -> bytes:
        return text.encode(self._encoding, "surrogateescape")

    def _edited(self, before: str, after: str) -> bytes:
        """Return the bytes of `after`, taking those of unchanged text from the file.

        Shift-JIS and Big5 have two codes, of equal length, for some characters, and encoding picks one.
        """
        if self._encode(before) == self.data:
            return self._encode(after)
        old, new = before.splitlines(keepends=True), after.splitlines(keepends=True)
        starts = [0, *accumulate(len(self._encode(line)) for line in old)]
        parts = []
        for kind, start, end, first, last in SequenceMatcher(None, old, new).get_opcodes():
            data = self.data[starts[start] : starts[end]]
            was, now = "".join(old[start:end]), "".join(new[first:last])
            parts.append(data if kind == "equal" else self._edited_characters(data, was, now))
        return b"".join(parts)

    def _edited_characters(self, data: bytes, before: str, after: str) -> bytes:
        starts = [0, *accumulate(len(self._encode(character)) for character in before)]
        return b"".join(
            data[starts[start] : starts[end]] if kind == "equal" else self._encode(after[first:last])
            for kind, start, end, first, last in SequenceMatcher(None, before, after).get_opcodes()
        )

    def replace(self, old: str, new: str) -> str:
        """Says what was done, with the lines around it."""
        old, new = old.replace("\r\n", "\n"), self._writable(new)
        if not old:
            raise UsageError("`old` is empty. To add text, use insert_lines.")
        if old == new:
            raise UsageError("`old` and `new` are the same.")
        if not (matches := find(self._lines, old, new)):
            raise UsageError(f"`old` does not occur in {self._name}. {self._hint(old)}")
        if len(matches) > 1:
            rows = ", ".join(str(match.row + 1) for match in matches)
            how = f", ignoring {matches[0].ignoring}" if matches[0].ignoring else ""
            raise UsageError(
                f"`old` occurs more than once{how}, at lines {rows}. Include more of the text around it."
            )
        return self._apply(matches[0])

    def insert(self, after_line: int, text: str) -> str:
        total = len(self._lines) - 1
        if not 0 <= after_line <= total:
            raise UsageError(f"{self._name} has {count(total, 'line')}, so after_line must be 0 to {total}.")
        lines = self._writable(text).removesuffix("\n").split("\n")
        return self._apply(Match(after_line, [], lines, lines))

    def _writable(self, text: str) -> str:
        try:
            text.encode(self._encoding)
        except UnicodeEncodeError as error:
            character = ascii(text[error.start])
            raise UsageError(f"{self._name} is in {self._encoding}, which cannot hold {character}.") from None
        return text.replace("\r\n", "\n")

    def _apply(self, match: Match) -> str:
        top, bottom = match.row, match.row + len(match.old)
        lines, endings = [], []
        for kind, start, end, first, last in SequenceMatcher(None, match.old, match.new).get_opcodes():
            start, end = top + start, top + end
            lines += self._lines[start:end] if kind == "equal" else match.fitted[first:last]
            # A new line ends like the one that it replaces, or else like the one above.
            endings += [self._endings[max(min(start + n, end - 1), 0)] for n in range(last - first)]
        if lines and match.old:
            endings[-1] = self._endings[bottom - 1]  # it lies beyond `old`
        before = self._text()
        self._lines[top:bottom], self._endings[top:bottom] = lines, endings
        self.data = self._edited(before, self._text())
        how = f", where `old` matched ignoring {match.ignoring}" if match.ignoring else ""
        return f"Edited {self._name}{how}.\n{excerpt(self.data, top + 1, top + len(lines))}"

    def _hint(self, old: str) -> str:
        if MASK in old:
            return f"{MASK} stands for a secret, so leave it out of `old`."
        if ELIDED in old:
            return "The note of data left out is not in the file, so end `old` before it or start after it."
        lines = masked_lines(decode(self.data))
        if (row := nearest(lines, old)) is None:
            return "Nothing there is like it. Read the file again."
        only_spacing = "".join(old.split()) in "".join("".join(lines).split())
        rows = excerpt(self.data, row + 1, row + 1 + old.count("\n"))
        return f"{'It differs only in spacing. ' if only_spacing else ''}The nearest lines are:\n{rows}"


def _with_byte_order(encoding: str, data: bytes) -> str:
    """Name the codec that keeps a byte order mark as a character, so that it is written back as it was."""
    if encoding in ("utf-16", "utf-32"):
        return (
            f"{encoding}-le"
            if data.startswith(_BYTE_ORDER_MARK.encode(f"{encoding}-le"))
            else f"{encoding}-be"
        )
    return encoding.removesuffix("-sig")


def excerpt(data: bytes, first: int, last: int) -> str:
    rows = numbered_lines(masked_lines(decode(data)), max(first - _AROUND, 1), last + _AROUND)
    if len(rows) > 24:
        rows[10:-10] = ["..."]
    return "\n".join(rows)
