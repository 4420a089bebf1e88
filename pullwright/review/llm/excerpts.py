"""Renders code as the model sees it: masked, with a line number and a diff sign on each row.

An excerpt is a file's diff, or a part of it, and excerpts are packed into batches that fit a prompt.
A snippet is the code around one finding, for the passes that check findings one by one.
"""

import asyncio
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from difflib import SequenceMatcher
from itertools import groupby, pairwise
from typing import NamedTuple

from pullwright.code.changed_files import ChangedFile, LineBlock, hunk_blocks
from pullwright.code.notebooks import is_notebook, is_output, readable_text, shown_rows
from pullwright.config import RepoConfig
from pullwright.git.diff import FileDiff, Hunk, Line, Side, text_lines
from pullwright.model.tokens import estimate_tokens
from pullwright.privacy import is_private, is_private_change
from pullwright.prompts import escape_untrusted_tags
from pullwright.review.inputs import Change
from pullwright.review.redaction import Redactor
from pullwright.review.triage import MAX_WRAPPED_CHARS, WRAP_WIDTH
from pullwright.text import ELIDED, elide, visible

LINE_CUT = "[rest of line cut]"
LINE_CONTINUES = "[line continues]"

# A table of numbers or a block of wrapped base64 is cut after this many rows.
_MAX_DATA_ROWS = 40
_DATA_ROW = re.compile(
    r"[\s\"'(\[{]*+(?:[A-Za-z0-9+/]{60,}+=*+(?:\\n)?|\[masked\]"
    r"|(?>(?:0x[0-9a-fA-F]++|\\x[0-9a-fA-F]{2}|[-+.]?\d[\d.]*+(?:[eE][-+]?\d++)?)[\s,]*+){4,}+)[\s\"',+)\]}]*+"
)
# The start of a removed file shows what it was. The rest would cost tokens, and holds no new code.
_MAX_REMOVED_FILE_LINES = 60
# When a hunk is split, the second part repeats this many rows of the first.
_SPLIT_OVERLAP = 3

_MAX_SNIPPET_WIDTH = 400
_MAX_SNIPPET_RANGE = 60
_MAX_SNIPPET_NOTEBOOK_ROWS = 300  # one line of the JSON may hold every cell

_MIN_QUOTE_CHARS = 4
_ROW_PREFIX = re.compile(r"\s*\d+(?:\t| [ +-]?)")


class _Row(NamedTuple):
    number: int
    sign: str
    text: str


@dataclass(frozen=True)
class Excerpt:
    """All or part of one file's diff, rendered for the model."""

    diff: FileDiff
    heading: str
    rows: list[str]
    is_cut: bool = False  # its added lines were too long to show in full

    @property
    def path(self) -> str:
        return self.diff.path

    @property
    def text(self) -> str:
        return "\n".join([f"## {self.heading}", *self.rows])

    def split(self) -> list["Excerpt"]:
        """Split the excerpt in two, at a hunk's start if one is near the middle. A tiny one stays whole."""
        size = len(self.rows)
        if size < 3:
            return [self]
        hunk_starts = [row for row in range(size // 3, size * 2 // 3) if self.rows[row].startswith("@@")]
        middle = min(hunk_starts, key=lambda index: abs(index - size // 2), default=size // 2)
        overlap = 0 if hunk_starts or size < 10 * _SPLIT_OVERLAP else _SPLIT_OVERLAP
        return [replace(self, rows=self.rows[:middle]), replace(self, rows=self.rows[middle - overlap :])]


Batch = list[Excerpt]  # what the model reads in one request


def make_excerpt(changed: ChangedFile, redactor: Redactor, width: int) -> Excerpt:
    """Render a file's hunks. An added line that is longer than `width` is wrapped, and any other is cut.

    Lines are masked before they are shortened, since half a secret would not be recognised.
    """
    rendered: list[str] = []
    is_cut, wrap_budget = False, MAX_WRAPPED_CHARS
    for hunk, rows in _masked_hunks(changed, redactor):
        if is_notebook(changed.path):
            rows = _rediff_rows(_notebook_rows(rows))
            if all(row.sign == " " or is_output(row.text) for row in rows):
                continue
        section = visible(redactor.mask_lines([hunk.section])[0])
        rendered.append(f"@@ {section[:80]}".rstrip())
        for row in _shorten_data_tables(rows):
            text = visible(elide(row.text))
            if len(text) <= width:
                parts = [text]
            elif row.sign == "+" and len(text) <= wrap_budget:
                parts = _wrap(text, min(width // 2, WRAP_WIDTH))
                wrap_budget -= len(text)
            else:
                parts = [f"{text[:width]} {LINE_CUT}"]
                is_cut = is_cut or row.sign == "+"
            rendered += [f"{row.number} {row.sign}{part}" for part in parts]

    excess = len(rendered) - 1 - _MAX_REMOVED_FILE_LINES
    if changed.diff.status == "removed" and excess > 0:
        rendered[-excess:] = [f"[{excess} more removed lines]"]
    return Excerpt(changed.diff, file_heading(changed.diff, redactor), rendered, is_cut)


def file_heading(file: FileDiff, redactor: Redactor) -> str:
    """Return the file's path as the model sees it, with notes such as "(added)"."""
    notes = ["symbolic link"] if file.kind == "symlink" else []
    if is_notebook(file.path):
        notes.append("notebook, shown as its cells; `#>` marks an output")
    if file.status != "modified":
        notes.append(f"renamed from {file.old_path}" if file.old_path else file.status)
    if file.old_mode and file.new_mode and file.old_mode != file.new_mode:
        notes.append(f"mode {file.old_mode} to {file.new_mode}")
    heading = f"{file.path} ({', '.join(notes)})" if notes else file.path
    return visible(redactor.mask(heading))


def pack_batches(excerpts: list[Excerpt], max_tokens: int) -> list[Batch]:
    """Pack excerpts into batches of at most `max_tokens`, in order, so a folder's files stay together."""
    batches: list[Batch] = []
    free_tokens = 0
    for excerpt in excerpts:
        for part, tokens in _split_to_fit(excerpt, max_tokens):
            if tokens > free_tokens:
                batches.append([])
                free_tokens = max_tokens
            batches[-1].append(part)
            free_tokens -= tokens
    return batches


def _split_to_fit(excerpt: Excerpt, max_tokens: int) -> list[tuple[Excerpt, int]]:
    """Halve the excerpt until each part fits. Return the parts, each with its size in tokens."""
    tokens = estimate_tokens(excerpt.text) + 1
    halves = excerpt.split() if tokens > max_tokens else [excerpt]
    if len(halves) == 1:
        return [(excerpt, tokens)]
    return [part for half in halves for part in _split_to_fit(half, max_tokens)]


def _masked_hunks(changed: ChangedFile, redactor: Redactor) -> Iterator[tuple[Hunk, list[_Row]]]:
    """Yield each hunk with its masked rows. Each side of the file is masked as a whole."""
    groups = [(changed.diff.hunks, changed.old, changed.new)]
    # The hunks of a patch with several commits can overlap, and then each must be masked on its own.
    if any(later.start <= block.end for block, later in (*pairwise(changed.old), *pairwise(changed.new))):
        groups = [
            ((hunk,), hunk_blocks([hunk], "LEFT"), hunk_blocks([hunk], "RIGHT"))
            for hunk in changed.diff.hunks
        ]
    for hunks, old_blocks, new_blocks in groups:
        old = _mask_blocks(changed.path, old_blocks, redactor)
        new = _mask_blocks(changed.path, new_blocks, redactor)
        for hunk in hunks:
            yield hunk, [_masked_row(line, old, new) for line in hunk.lines]


def _masked_row(line: Line, old: dict[int, str], new: dict[int, str]) -> _Row:
    """An unchanged line may count as a secret on one side only, so use the side on which it was masked."""
    old_text, new_text = old.get(line.old or 0), new.get(line.new or 0)
    is_masked_on_new_side = new_text not in (None, line.text)
    text = new_text if is_masked_on_new_side or old_text is None else old_text
    return _Row(line.new or line.old or 0, line.sign, text or "")


def _mask_blocks(path: str, blocks: list[LineBlock], redactor: Redactor) -> dict[int, str]:
    if not is_notebook(path):
        return redactor.mask_file(path, blocks)
    masked = {}
    for block in blocks:
        # In a notebook, "\r" separates the lines of a cell. Masking needs each on a line of its own.
        cell_lines = LineBlock(1, re.split("[\r\n]", block.text))
        masked_cell_lines = iter(redactor.mask_file(path, [cell_lines]).values())
        for number, line in enumerate(block.lines, block.start):
            masked[number] = "\r".join(next(masked_cell_lines) for _ in line.split("\r"))
    return masked


def _notebook_rows(rows: list[_Row]) -> list[_Row]:
    """Keep what a model should read of a notebook. Cell lines on one line of the JSON share its number."""
    return [rows[index]._replace(text=text) for index, text in shown_rows([row.text for row in rows])]


def _rediff_rows(rows: list[_Row]) -> list[_Row]:
    """Show as unchanged the rows that are removed and added again, as in a cell that is one JSON string."""
    result: list[_Row] = []
    for is_unchanged, group in groupby(rows, key=lambda row: row.sign == " "):
        run = list(group)
        if is_unchanged:
            result += run
            continue
        old = [row for row in run if row.sign == "-"]
        new = [row for row in run if row.sign == "+"]
        matcher = SequenceMatcher(None, [row.text for row in old], [row.text for row in new])
        for operation, old_start, old_end, new_start, new_end in matcher.get_opcodes():
            if operation == "equal":
                result += [row._replace(sign=" ") for row in new[new_start:new_end]]
            else:
                result += old[old_start:old_end] + new[new_start:new_end]
    return result


def _shorten_data_tables(rows: list[_Row]) -> Iterator[_Row]:
    """Replace the end of each long run of data rows with one row that says how much was left out."""
    for (_, is_data), group in groupby(rows, key=lambda row: (row.sign, bool(_DATA_ROW.fullmatch(row.text)))):
        run = list(group)
        if not is_data or len(run) <= _MAX_DATA_ROWS + 1:
            yield from run
            continue
        shown, hidden = run[:_MAX_DATA_ROWS], run[_MAX_DATA_ROWS:]
        size = sum(len(row.text) for row in hidden)
        yield from shown
        yield hidden[0]._replace(text=f"[up to line {hidden[-1].number}: {size} {ELIDED}")


def _wrap(text: str, width: int) -> list[str]:
    """Split a long line, after a statement or at a space where possible, so that names stay whole."""
    parts, start = [], 0
    while len(text) - start > width:
        breaks = (text.rfind(mark, start + width // 2, start + width) + 1 for mark in ";}, ")
        end = next(filter(None, breaks), start + width)
        parts.append(f"{text[start:end]} {LINE_CONTINUES}")
        start = end
    return [*parts, text[start:]]


class SnippetReader:
    """Reads code from any file of the head, changed or not. A private file reads as empty."""

    def __init__(
        self, change: Change, config: RepoConfig, files: list[ChangedFile], redactor: Redactor
    ) -> None:
        self._change = change
        self._config = config
        self._changed = {file.path: file for file in files}
        self._redactor = redactor
        self._masked_cache: dict[tuple[str, Side], dict[int, str]] = {}

    def is_private(self, path: str) -> bool:
        """Return whether the file must be kept from the model."""
        if changed := self._changed.get(path):
            return is_private_change(changed.diff, self._config)
        return is_private(path, self._config)

    async def around(self, path: str, lines: range, margin: int, side: Side = "RIGHT") -> str:
        """Render these lines as the diff is rendered, with `margin` more lines above and below."""
        old, new = await self._masked_lines(path, "LEFT"), await self._masked_lines(path, "RIGHT")
        changed = self._changed.get(path)
        layout = await asyncio.to_thread(_whole_file_layout, changed.diff.hunks if changed else (), new)
        wanted = lines[-_MAX_SNIPPET_RANGE:]
        numbers = (line.old if side == "LEFT" else line.new for line in layout)
        indexes = [index for index, number in enumerate(numbers) if number in wanted]
        if indexes:
            rows = [
                _Row(number, line.sign, (new if line.new else old).get(number, ""))
                for line in layout[max(indexes[0] - margin, 0) : indexes[-1] + margin + 1]
                if (number := line.new or line.old)
            ]
        else:  # the layout has old line numbers only inside the hunks
            known = old if side == "LEFT" else new
            nearby = range(wanted[0] - margin, wanted[-1] + margin + 1)
            rows = [_Row(number, " ", known[number]) for number in nearby if number in known]
        return _render_snippet(path, rows)

    async def replaceable_block(self, path: str, lines: range) -> LineBlock | None:
        """Return the block of the file in which a suggestion would replace `lines`.

        Return None if the model was not shown those lines as the file has them. What it wrote would then
        destroy the JSON of a notebook, data that was left out, or text in another encoding.
        """
        if is_notebook(path):
            return None
        blocks = await self._blocks(path, "RIGHT")
        block = next((block for block in blocks if block.start <= lines[0] and lines[-1] <= block.end), None)
        if not block:
            return None
        if changed := self._changed.get(path):
            data = self._change.blobs.get(changed.diff.new_blob or "")
        else:
            data = await self._change.read(path)
        for text in block.lines[lines[0] - block.start : lines[-1] - block.start + 1]:
            was_shortened = len(text) > WRAP_WIDTH or elide(text) != text
            was_transcoded = data is not None and text.encode() not in data
            if was_shortened or was_transcoded:
                return None
        return block

    async def _masked_lines(self, path: str, side: Side) -> dict[int, str]:
        if (path, side) not in self._masked_cache:
            blocks = await self._blocks(path, side)
            masked = await asyncio.to_thread(_mask_blocks, path, blocks, self._redactor)
            self._masked_cache[path, side] = masked
        return self._masked_cache[path, side]

    async def _blocks(self, path: str, side: Side) -> list[LineBlock]:
        if self.is_private(path):
            return []
        if changed := self._changed.get(path):
            return changed.old if side == "LEFT" else changed.new
        data = await self._change.read(path) if side == "RIGHT" else None
        if data and is_notebook(path):
            data = (await asyncio.to_thread(readable_text, path, data)).encode()
        return [LineBlock(1, text_lines(data))] if data else []


def _whole_file_layout(hunks: tuple[Hunk, ...], new_numbers: Iterable[int]) -> list[Line]:
    """Return the signs and numbers of the hunks' lines, with the rest of the new file between them."""
    layout: list[Line] = []
    remaining = sorted(new_numbers, reverse=True)
    for line in (line for hunk in hunks for line in hunk.lines):
        while remaining and line.new and remaining[-1] <= line.new:
            number = remaining.pop()
            if number < line.new:
                layout.append(Line(" ", "", None, number))
        layout.append(replace(line, text=""))
    return layout + [Line(" ", "", None, number) for number in reversed(remaining)]


def _render_snippet(path: str, rows: list[_Row]) -> str:
    if is_notebook(path):
        rows = _notebook_rows(rows)[:_MAX_SNIPPET_NOTEBOOK_ROWS]
    rendered = []
    for row in rows:
        text = elide(row.text)
        ellipsis = " ..." if len(text) > _MAX_SNIPPET_WIDTH else ""
        rendered.append(f"{row.number} {row.sign}{visible(text[:_MAX_SNIPPET_WIDTH])}{ellipsis}")
    return "\n".join(rendered)


def quotes_shown_code(quote: str | None, shown: Iterable[str]) -> bool:
    """Return whether any line of a quote occurs in what the model was shown.

    A weak model agrees to anything, so its verdict on a finding counts only with such a quote. Models copy
    a line with or without its number and sign, and often several lines.
    """
    shown_text = _without_whitespace("\n".join(shown))
    for line in (quote or "").splitlines():
        row = line.strip().strip("`")
        for candidate in (row, _ROW_PREFIX.sub("", row, count=1)):
            text = _without_whitespace(candidate)
            if len(text) >= _MIN_QUOTE_CHARS and text in shown_text:
                return True
    return False


def _without_whitespace(text: str) -> str:
    return "".join(escape_untrusted_tags(text).split())
