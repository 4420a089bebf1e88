"""Formats code and lists for a model: masked, numbered, and cut to fit a limit."""

from collections import Counter, defaultdict, deque
from collections.abc import Iterable
from itertools import pairwise

from pullwright.code.extraction import CALLABLES, CONTAINERS, Definition
from pullwright.code.notebooks import is_script, shown_rows
from pullwright.code.records import parse_definitions
from pullwright.errors import UsageError
from pullwright.git.diff import Hunk
from pullwright.git.paths import folders_of
from pullwright.input_limits import MAX_INDEXED_BYTES
from pullwright.masking import mask
from pullwright.model.tokens import estimate_tokens
from pullwright.text import count, elide

_MAX_LINE_LENGTH = 1000

# More subfolders than this are a collection, such as locales, whose members look alike.
_MANY_FOLDERS = 20
_MARGIN = 200  # characters, for a heading and a note

_MAX_VIEW_LINES = 400
_MAX_WIDENED_LINES = 150  # lines of a definition that is worth showing whole for the sake of a part
_CONTINUE_HINT = "[Go on with start_line={}.]"


def masked_lines(text: str) -> list[str]:
    """Split text into masked lines. As in git, only a line feed ends a line.

    The text is masked as a whole, since a range of lines may start in the middle of a key.
    """
    return [line.removesuffix("\r") for line in mask(text).removesuffix("\n").split("\n")] if text else []


def numbered_lines(lines: list[str], first: int, last: int) -> list[str]:
    """Return lines `first` to `last`, each after its number and a tab, with long data shortened."""
    return [
        f"{number}\t{line[:_MAX_LINE_LENGTH]}{' [line cut]' if len(line) > _MAX_LINE_LENGTH else ''}"
        for number, line in enumerate(map(elide, lines[first - 1 : last]), first)
    ]


def masked_hunk_lines(hunk: Hunk) -> list[str]:
    """Return a hunk's lines with their signs, masked as a whole."""
    texts = mask("\n".join(line.text for line in hunk.lines)).split("\n")
    return [line.sign + elide(text) for line, text in zip(hunk.lines, texts, strict=True)]


def signature_line(lines: list[str], definition: Definition) -> str:
    """Return a definition's signature from masked lines. The one in the index is not masked."""
    return " ".join(" ".join(lines[definition.line - 1 : definition.signature_end]).split())[:200]


class RowBudget:
    """A number of tokens that is spent on sections of text, row by row."""

    def __init__(self, tokens: int) -> None:
        self.left = tokens

    def take(
        self, heading: str, rows: Iterable[str], max_tokens: int | None = None, cut_note: str = ""
    ) -> list[str]:
        """Return the heading and the first rows that fit, or nothing. `cut_note` follows if any were cut."""
        room = allowed = min(self.left, self.left if max_tokens is None else max_tokens)
        room -= row_tokens(heading) + row_tokens(cut_note)
        kept: list[str] = []
        for row in rows:
            if row_tokens(row) > room:
                if cut_note and kept:
                    kept.append(cut_note)
                break
            room -= row_tokens(row)
            kept.append(row)
        if not kept:
            return []
        self.left -= allowed - room
        return [heading, *kept]


def row_tokens(row: str) -> int:
    return estimate_tokens(row) + 2  # its line break, and rounding


def list_paths(files: list[str], limit: int) -> str:
    """List every path if they fit in `limit` characters. Otherwise show some folders as a count of files."""
    all_fit = len(rows_that_fit(files, limit)) == len(files)
    rows = files if all_fit else _collapse_folders(files, limit - _MARGIN)
    shown = rows_that_fit(rows, limit)
    more = [f"[and {len(rows) - len(shown)} more]"] if len(shown) < len(rows) else []
    return "\n".join([*shown, *more])


def _collapse_folders(files: list[str], limit: int) -> list[str]:
    """Open folders from the top down while there is room, and show the others as a count of files."""
    sizes = Counter(folder for path in files for folder in folders_of(path))
    members = defaultdict(set)
    for path in files:
        chain = ["", *folders_of(path), path]
        for folder, member in pairwise(chain):
            members[folder].add(member)

    def row(path: str) -> str:
        return f"{path} ({count(sizes[path], 'file')})" if path in sizes else path

    shown, pending, room = {""}, deque([""]), limit
    while pending:
        folder = pending.popleft()
        cost = sum(len(row(member)) + 1 for member in members[folder]) - len(row(folder))
        if cost <= room or shown == {folder}:
            room -= cost
            shown ^= {folder, *members[folder]}
            inner = sorted(members[folder] & sizes.keys(), key=lambda path: (len(members[path]), path))
            if len(inner) <= _MANY_FOLDERS or not folder:
                pending += inner
    return [row(path) for path in sorted(shown)]


def rows_that_fit(rows: list[str], limit: int) -> list[str]:
    """Return the first rows that fit in `limit` characters, but at least one."""
    size = _MARGIN
    for number, row in enumerate(rows):
        size += len(row) + 1
        if size > limit:
            return rows[: max(number, 1)]
    return rows


def view_file(path: str, text: str, start: int | None, end: int | None, limit: int) -> str:
    """Return what a model sees when it reads a file, in about `limit` characters at most.

    A range is widened to whole definitions. Without a range, a long file is shown as an outline.
    """
    if "\0" in text:
        raise UsageError(f"{path} is a binary file.")
    if is_script(path, text):
        return _view_notebook(path, text, start or 1, end, limit)
    if not (lines := masked_lines(text)):
        return f"{path} is empty."
    first, last = max(start or 1, 1), min(end or len(lines), len(lines))
    if first > last:
        raise UsageError(f"No lines in that range: {path} has {count(len(lines), 'line')}.")
    is_whole = (first, last) == (1, len(lines))
    rows = _fitting_lines(lines, first, last, limit)
    fits = len(rows) == last - first + 1
    needs_parsing = not (is_whole and fits) and len(text) <= MAX_INDEXED_BYTES
    definitions = parse_definitions(path, text) if needs_parsing else []
    if not fits and start is None and end is None and any(map(_is_foldable, definitions)):
        return _view_outline(path, lines, definitions, limit)
    low, high = _widen_to_definitions(definitions, first, last)
    wider = _fitting_lines(lines, low, high, limit)
    if len(wider) == high - low + 1:
        first, rows = low, wider
    shown = first + len(rows) - 1
    more = [_CONTINUE_HINT.format(shown + 1)] if shown < last else []
    return "\n".join([f"{path}, lines {first}-{shown} of {len(lines)}", *rows, *more])


def _view_notebook(path: str, script: str, first: int, last: int | None, limit: int) -> str:
    """Show the cells under the line numbers of the JSON file."""
    lines = script.split("\n")
    numbers = [number for number, line in enumerate(lines, 1) for _ in line.split("\r")]
    cells = [
        (numbers[index], row)
        for index, row in shown_rows(masked_lines(script.replace("\r", "\n")))
        if first <= numbers[index] <= (last or len(lines))
    ]
    rows = rows_that_fit([f"{number}\t{elide(row)}" for number, row in cells[:_MAX_VIEW_LINES]], limit)
    more = [_CONTINUE_HINT.format(cells[len(rows)][0])] if len(rows) < len(cells) else []
    return "\n".join([f"{path}, a notebook of {count(len(lines) - 1, 'line')}, as its cells", *rows, *more])


def fold_bodies(lines: list[str], definitions: list[Definition], first: int, last: int) -> list[str]:
    """Return the numbered lines `first` to `last`, with one row in place of each function's body."""
    rows, line = [], first
    for each in definitions:
        if _is_foldable(each) and line <= each.signature_end and each.last <= last:
            rows += numbered_lines(lines, line, each.signature_end)
            rows.append(f"\t[lines {each.signature_end + 1}-{each.last}]")
            line = each.last + 1
    return [row for row in rows + numbered_lines(lines, line, last) if row.partition("\t")[2].strip()]


def _is_foldable(definition: Definition) -> bool:
    return definition.kind not in CONTAINERS and definition.last - definition.signature_end >= 3


def _fitting_lines(lines: list[str], first: int, last: int, limit: int) -> list[str]:
    return rows_that_fit(numbered_lines(lines, first, min(last, first + _MAX_VIEW_LINES - 1)), limit)


def _widen_to_definitions(definitions: list[Definition], first: int, last: int) -> tuple[int, int]:
    leaves = (each for each in definitions if each.kind not in CONTAINERS)
    short = [each for each in leaves if each.last - each.first < _MAX_WIDENED_LINES]
    return (
        min([first, *(each.first for each in short if each.first <= first <= each.last)]),
        max([last, *(each.last for each in short if each.first <= last <= each.last)]),
    )


def _view_outline(path: str, lines: list[str], definitions: list[Definition], limit: int) -> str:
    rows = fold_bodies(lines, definitions, 1, len(lines))
    if len(rows) > _MAX_VIEW_LINES or len(rows_that_fit(rows, limit)) < len(rows):
        rows = [
            f"{each.line}\t{lines[each.line - 1].rstrip()[:120]} [to {each.last}]"
            for each in definitions
            if each.kind in CONTAINERS | CALLABLES
            and (each.parent is None or definitions[each.parent].kind in CONTAINERS)
        ] or rows
    shown = rows_that_fit(rows, limit)
    more = [f"[And {len(rows) - len(shown)} more. Use find_symbol.]"] if len(shown) < len(rows) else []
    heading = f"{path}, outline of {len(lines)} lines. Give start_line and end_line to read a part."
    return "\n".join([heading, *shown, *more])
