"""Edits the text of one file, keeping its encoding, its line endings and every byte outside the edit.

The text to replace is found even if the model got its trailing spaces or its indentation wrong. No files or
tools are involved here.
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
from pullwright.masking import MASK
from pullwright.text import ELIDED, count, decode, encoding_of, indent_of

_BYTE_ORDER_MARK = "\ufeff"
_CONTEXT_LINES = 3  # shown on each side of an edit
_MAX_MATCHES = 10
_INDENT_UNITS = ("\t", " " * 2, " " * 4, " " * 8)
# Comparing lines for similarity takes quadratic time, so it is limited.
_MAX_COMPARED_CHARACTERS = 200
_MAX_COMPARED_LINES = 200


@dataclass(frozen=True)
class _Match:
    """A place where an edit applies, widened to whole lines."""

    row: int  # of the first line, from 0
    old: list[str]  # as the model wrote them
    new: list[str]  # likewise, so a line that is in both lists was only given to find the place
    reindented: list[str]  # `new`, indented as the file is
    ignoring: str = ""  # what had to be ignored for `old` to match


class TextDocument:
    """A text file's bytes, which can be edited as lines. Its methods raise UsageError for a bad edit.

    The model sees and writes only \\n, so each line's real ending is kept separately.
    """

    def __init__(self, name: str, data: bytes) -> None:
        self.data = data
        self._name = name
        self._encoding = _codec_keeping_bom(encoding_of(data), data)
        try:
            text = data.decode(self._encoding, "surrogateescape")
        except UnicodeDecodeError:
            text = None
        if text is None or "\0" in text:
            raise UsageError(f"{name} is binary. Change it with run_command.")
        self._bom = _BYTE_ORDER_MARK if text.startswith(_BYTE_ORDER_MARK) else ""
        *terminated, rest = text.removeprefix(self._bom).split("\n")
        self._lines = [line.removesuffix("\r") for line in terminated]
        self._endings = ["\r\n" if line.endswith("\r") else "\n" for line in terminated]
        # A last line without an ending is given one for now, so that it is edited like any other.
        self._lacks_final_newline = bool(rest)
        last_ending = self._endings[-1] if terminated else "\n"
        for line in [rest, ""] if rest else [""]:
            self._lines.append(line)
            self._endings.append(last_ending)

    def replace(self, old: str, new: str) -> str:
        """Replace the only occurrence of `old`, and return a message with the lines around the edit."""
        old, new = old.replace("\r\n", "\n"), self._normalize_new_text(new)
        if not old:
            raise UsageError("`old` is empty. To add text, use insert_lines.")
        if old == new:
            raise UsageError("`old` and `new` are the same.")
        if not (matches := _find_matches(self._lines, old, new)):
            raise UsageError(f"`old` does not occur in {self._name}. {self._explain_miss(old)}")
        if len(matches) > 1:
            rows = ", ".join(str(match.row + 1) for match in matches)
            how = f", ignoring {matches[0].ignoring}" if matches[0].ignoring else ""
            raise UsageError(
                f"`old` occurs more than once{how}, at lines {rows}. Include more of the text around it."
            )
        return self._apply(matches[0])

    def insert(self, after_line: int, text: str) -> str:
        """Insert whole lines, and return a message with the lines around the edit."""
        total = len(self._lines) - 1
        if not 0 <= after_line <= total:
            raise UsageError(f"{self._name} has {count(total, 'line')}, so after_line must be 0 to {total}.")
        lines = self._normalize_new_text(text).removesuffix("\n").split("\n")
        return self._apply(_Match(after_line, old=[], new=lines, reindented=lines))

    def _normalize_new_text(self, text: str) -> str:
        """Check that the file's encoding can hold the text, and give it \\n line endings."""
        try:
            text.encode(self._encoding)
        except UnicodeEncodeError as error:
            character = ascii(text[error.start])
            raise UsageError(f"{self._name} is in {self._encoding}, which cannot hold {character}.") from None
        return text.replace("\r\n", "\n")

    def _apply(self, match: _Match) -> str:
        top, bottom = match.row, match.row + len(match.old)
        lines, endings = [], []
        for kind, start, end, new_start, new_end in SequenceMatcher(None, match.old, match.new).get_opcodes():
            start, end = top + start, top + end
            lines += self._lines[start:end] if kind == "equal" else match.reindented[new_start:new_end]
            # A new line ends like the one that it replaces, or else like the one above.
            endings += [self._endings[max(min(start + n, end - 1), 0)] for n in range(new_end - new_start)]
        if lines and match.old:
            endings[-1] = self._endings[bottom - 1]  # this ending is not part of `old`
        before = self._text()
        self._lines[top:bottom], self._endings[top:bottom] = lines, endings
        self.data = self._encode_edit(before, self._text())
        how = f", where `old` matched ignoring {match.ignoring}" if match.ignoring else ""
        return f"Edited {self._name}{how}.\n{excerpt(self.data, top + 1, top + len(lines))}"

    def _explain_miss(self, old: str) -> str:
        if MASK in old:
            return f"{MASK} stands for a secret, so leave it out of `old`."
        if ELIDED in old:
            return "The note about omitted data is not in the file, so end `old` before it or start after it."
        lines = masked_lines(decode(self.data))
        if (row := _most_similar_row(lines, old)) is None:
            return "Nothing there is like it. Read the file again."
        nearest = "The nearest lines are:\n" + excerpt(self.data, row + 1, row + 1 + old.count("\n"))
        differs_only_in_spacing = "".join(old.split()) in "".join("".join(lines).split())
        return f"It differs only in spacing. {nearest}" if differs_only_in_spacing else nearest

    def _text(self) -> str:
        parts = [part for pair in zip(self._lines, self._endings, strict=True) for part in pair][:-1]
        if self._lacks_final_newline and not parts[-1]:
            del parts[-2:]
        return self._bom + "".join(parts)

    def _encode(self, text: str) -> bytes:
        return text.encode(self._encoding, "surrogateescape")

    def _encode_edit(self, before: str, after: str) -> bytes:
        """Return the bytes of `after`, taking those of unchanged text from the file.

        Shift-JIS and Big5 have two codes, of equal length, for some characters, and encoding picks one.
        """
        if self._encode(before) == self.data:
            return self._encode(after)
        old, new = before.splitlines(keepends=True), after.splitlines(keepends=True)
        offsets = [0, *accumulate(len(self._encode(line)) for line in old)]
        parts = []
        for kind, start, end, new_start, new_end in SequenceMatcher(None, old, new).get_opcodes():
            data = self.data[offsets[start] : offsets[end]]
            if kind != "equal":
                was, now = "".join(old[start:end]), "".join(new[new_start:new_end])
                data = self._encode_edited_lines(data, was, now)
            parts.append(data)
        return b"".join(parts)

    def _encode_edited_lines(self, data: bytes, before: str, after: str) -> bytes:
        """Do as `_encode_edit` does, but character by character. `data` has the bytes of `before`."""
        offsets = [0, *accumulate(len(self._encode(character)) for character in before)]
        return b"".join(
            data[offsets[start] : offsets[end]] if kind == "equal" else self._encode(after[new_start:new_end])
            for kind, start, end, new_start, new_end in SequenceMatcher(None, before, after).get_opcodes()
        )


def excerpt(data: bytes, first: int, last: int) -> str:
    """Return these lines of a file and a few around them, numbered. A long range loses its middle."""
    lines = numbered_lines(masked_lines(decode(data)), max(first - _CONTEXT_LINES, 1), last + _CONTEXT_LINES)
    if len(lines) > 24:
        lines[10:-10] = ["..."]
    return "\n".join(lines)


def _codec_keeping_bom(encoding: str, data: bytes) -> str:
    """Return the codec that keeps a byte order mark as a character, so that it is written back as it was."""
    if encoding in ("utf-16", "utf-32"):
        is_little_endian = data.startswith(_BYTE_ORDER_MARK.encode(f"{encoding}-le"))
        return f"{encoding}-le" if is_little_endian else f"{encoding}-be"
    return encoding.removesuffix("-sig")


def _find_matches(lines: list[str], old: str, new: str) -> list[_Match]:
    """Return the first few matches of the strictest kind that has any. The last of `lines` is empty."""
    for search in _exact_matches, _matches_ignoring_trailing_space, _matches_ignoring_indentation:
        if matches := list(islice(search(lines, old, new), _MAX_MATCHES)):
            return matches
    return []


def _exact_matches(lines: list[str], old: str, new: str) -> Iterator[_Match]:
    for row, column, end in _occurrences(lines, old):
        match = _widen_to_lines(lines, row, column, end, old, new)
        # A line with too little indentation still matches, but lines added after it would leave their block.
        lacks_indentation = column > 0 and old.startswith(("  ", "\t")) and lines[row].strip() == old.strip()
        if lacks_indentation and "\n" in new.rstrip():
            others = _matches_ignoring_indentation(lines, old, new)
            match = next((other for other in others if other.row == row), match)
        yield match


def _matches_ignoring_trailing_space(lines: list[str], old: str, new: str) -> Iterator[_Match]:
    if not old.strip():
        return
    stripped = [line.rstrip() for line in lines]
    *upper, last = old.split("\n")
    wanted_last = last.rstrip() or last
    wanted = "\n".join([*(line.rstrip() for line in upper), wanted_last])
    for row, column, end in _occurrences(stripped, wanted):
        # If `old` lost a trailing space, it must end at the end of a line, or "x " would match "xy".
        if wanted_last == last or end == len(stripped[row + len(upper)]):
            yield _widen_to_lines(lines, row, column, end, old, new, ignoring="trailing space")


def _matches_ignoring_indentation(lines: list[str], old: str, new: str) -> Iterator[_Match]:
    if not old.strip():
        return
    if old.startswith("\n") and new.startswith("\n"):
        old, new = old[1:], new[1:]
    old_lines, new_lines = old.split("\n"), new.split("\n")
    if old.endswith("\n"):
        old_lines = old_lines[:-1]
        new_lines = new.removesuffix("\n").split("\n") if new else []
    wanted = "".join(f"\n{line.strip()}" for line in old_lines) + "\n"
    for row, _, _ in _occurrences(["", *(line.strip() for line in lines)], wanted):
        reindented = _reindent(new_lines, old_lines, lines[row : row + len(old_lines)], lines)
        if reindented is not None:
            yield _Match(row, old_lines, new_lines, reindented, ignoring="indentation")


def _occurrences(lines: list[str], wanted: str) -> Iterator[tuple[int, int, int]]:
    """Yield the start row, start column and end column of each occurrence. Occurrences may overlap."""
    text = "\n".join(lines)
    row = previous_start = 0
    start = text.find(wanted)
    while start >= 0:
        row += text.count("\n", previous_start, start)
        end = start + len(wanted)
        yield row, start - text.rfind("\n", 0, start) - 1, end - text.rfind("\n", 0, end) - 1
        previous_start, start = start, text.find(wanted, start + 1)


def _widen_to_lines(
    lines: list[str], row: int, column: int, end: int, old: str, new: str, ignoring: str = ""
) -> _Match:
    prefix, suffix = lines[row][:column], lines[row + old.count("\n")][end:]
    old_lines, new_lines = (f"{prefix}{text}{suffix}".split("\n") for text in (old, new))
    return _Match(row, old_lines, new_lines, new_lines, ignoring)


def _reindent(new: list[str], old: list[str], matched: list[str], file: list[str]) -> list[str] | None:
    """Indent the model's `new` lines as the file is, going by how its `old` lines differ from `matched`.

    Returns None if `old` and `matched` are not nested in the same way.
    """
    pairs = {
        (indent_of(given), indent_of(real)) for given, real in zip(old, matched, strict=True) if given.strip()
    }
    levels = sorted(pairs, key=lambda pair: _width(pair[0]))  # the model's indentation, and the file's
    for (given, real), (next_given, next_real) in pairwise(levels):
        if _width(given) == _width(next_given) or _width(real) >= _width(next_real):
            return None
    given_unit = _indent_unit(old) or _indent_unit([*old[:1], *new])
    fallback_unit = "\t" if "\t" in levels[0][1] else given_unit
    real_unit = _indent_unit(matched) or _indent_unit(file) or fallback_unit
    return [
        _convert_indent(indent_of(line), levels, given_unit, real_unit) + line.lstrip(" \t")
        if line.strip()
        else ""
        for line in new
    ]


def _convert_indent(indent: str, levels: list[tuple[str, str]], given_unit: str, real_unit: str) -> str:
    """Convert one of the model's indentations to the file's, measuring from the nearest known level."""
    given, real = next((level for level in reversed(levels) if _width(level[0]) <= _width(indent)), levels[0])
    distance = _width(indent) - _width(given)
    units, spaces = divmod(abs(distance), _width(given_unit)) if given_unit else (0, abs(distance))
    difference = real_unit * units + " " * spaces
    return real + difference if distance >= 0 else real[: -len(difference)]


def _indent_unit(lines: list[str]) -> str:
    """Return the most common step of indentation between lines, or an empty string if none is a usual one."""
    indents = [indent_of(line) for line in lines if line.strip()]
    steps = Counter(max(pair, key=len).removeprefix(min(pair, key=len)) for pair in pairwise(indents))
    return next((step for step, _ in steps.most_common() if step in _INDENT_UNITS), "")


def _width(indent: str) -> int:
    return len(indent.expandtabs())


def _most_similar_row(lines: list[str], old: str) -> int | None:
    """Return the row from which the lines are most like `old`. Each of its first lines votes for a row."""
    rows_by_text = defaultdict(list)
    for row, line in enumerate(lines):
        rows_by_text[line.strip()[:_MAX_COMPARED_CHARACTERS]].append(row)
    votes: dict[int, float] = defaultdict(float)
    for offset, line in enumerate(old.split("\n")[:8]):
        if not (wanted := line.strip()[:_MAX_COMPARED_CHARACTERS]):
            continue
        candidates = [text for text in rows_by_text if wanted in text] or _similar_lines(wanted, rows_by_text)
        for text in candidates[:50]:
            similarity = SequenceMatcher(None, wanted, text).ratio()
            for row in rows_by_text[text]:
                votes[max(row - offset, 0)] += similarity
    return max(votes, key=votes.__getitem__, default=None)


def _similar_lines(wanted: str, lines: Collection[str]) -> list[str]:
    # Only the lines with the most words in common are compared, or a large file would take most of a minute.
    words = set(re.findall(r"\w+", wanted))
    likely = nlargest(_MAX_COMPARED_LINES, lines, key=lambda line: sum(word in line for word in words))
    return get_close_matches(wanted, likely, cutoff=0.5)
