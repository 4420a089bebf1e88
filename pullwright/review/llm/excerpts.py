"""A file's diff as the model sees it: masked, numbered, and divisible into batches.

The code at a finding, for the passes that look at one finding at a time.

A ruling counts only if it quotes code that the model was shown: a weak model agrees to anything.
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
from pullwright.config.models import RepoConfig
from pullwright.git.diff import FileDiff, Hunk, Line, text_lines
from pullwright.model.tokens import estimate_tokens
from pullwright.privacy import is_private, is_private_change
from pullwright.prompts import escape_untrusted_tags
from pullwright.review.findings import Side
from pullwright.review.inputs import Change
from pullwright.review.redaction import Redactor
from pullwright.text import ELIDED, elide, visible

CUT = "[rest of line cut]"
CONTINUED = "[line continues]"
WRAP_WIDTH = 2000
# How much of one file's added long lines is shown. That is six requests, and holds most minified libraries.
MOST_WRAPPED = 200_000
# A table of numbers or wrapped base64 shows this many rows.
_DATA_ROWS = 40
_DATA_ROW = re.compile(
    r"[\s\"'(\[{]*+(?:[A-Za-z0-9+/]{60,}+=*+(?:\\n)?|\[masked\]"
    r"|(?>(?:0x[0-9a-fA-F]++|\\x[0-9a-fA-F]{2}|[-+.]?\d[\d.]*+(?:[eE][-+]?\d++)?)[\s,]*+){4,}+)[\s\"',+)\]}]*+"
)
# The start of a deleted file says what it was. The rest would cost tokens and holds no new code.
_DELETED_LINES = 60
# A piece of a hunk repeats this many lines of the piece before it.
_OVERLAP = 3


@dataclass(frozen=True)
class Excerpt:
    """All or part of one file's diff."""

    source: ChangedFile
    heading: str
    rows: list[str]
    cut: bool = False  # its added lines were too long to show whole

    @property
    def text(self) -> str:
        return "\n".join([f"## {self.heading}", *self.rows])

    def halves(self) -> list["Excerpt"]:
        """Split at a hunk's start if one is near the middle. Itself alone, if it is too short to split."""
        size = len(self.rows)
        if size < 3:
            return [self]
        starts = [index for index in range(size // 3, size * 2 // 3) if self.rows[index].startswith("@@")]
        middle = min(starts, key=lambda index: abs(index - size // 2), default=size // 2)
        overlap = 0 if starts or size < 10 * _OVERLAP else _OVERLAP
        return [replace(self, rows=self.rows[:middle]), replace(self, rows=self.rows[middle - overlap :])]


Batch = list[Excerpt]


def heading(file: FileDiff, redactor: Redactor) -> str:
    notes = ["symbolic link"] if file.kind == "symlink" else []
    if is_notebook(file.path):
        notes.append("notebook, shown as its cells; `#>` marks an output")
    if file.status != "modified":
        notes.append(f"renamed from {file.old_path}" if file.old_path else file.status)
    if file.old_mode and file.new_mode and file.old_mode != file.new_mode:
        notes.append(f"mode {file.old_mode} to {file.new_mode}")
    return visible(redactor.text(file.path + (f" ({', '.join(notes)})" if notes else "")))


class CodeRow(NamedTuple):
    number: int
    sign: str
    text: str


def excerpt_of(source: ChangedFile, redactor: Redactor, width: int) -> Excerpt:
    """Render the file's hunks. An added line over `width` is wrapped, and any other is cut.

    Lines are masked before they are shortened, since half a secret is not recognised.
    """
    rows: list[str] = []
    cut, room = False, MOST_WRAPPED
    for hunk, shown in _masked_hunks(source, redactor):
        if is_notebook(source.path):
            shown = _with_common_rows(notebook_rows(shown))
            if all(row.sign == " " or is_output(row.text) for row in shown):
                continue
        rows.append(f"@@ {visible(redactor.lines([hunk.section])[0])[:80]}".rstrip())
        for number, sign, whole in _without_tables(shown):
            parts = [text := visible(elide(whole))]
            if len(text) > width and sign == "+" and len(text) <= room:
                parts, room = _wrapped(text, min(width // 2, WRAP_WIDTH)), room - len(text)
            elif len(text) > width:
                parts, cut = [f"{text[:width]} {CUT}"], cut or sign == "+"
            rows += [f"{number} {sign}{part}" for part in parts]
    if source.file.status == "removed" and (more := len(rows) - 1 - _DELETED_LINES) > 0:
        rows[-more:] = [f"[{more} more removed lines]"]
    return Excerpt(source, heading(source.file, redactor), rows, cut)


def _masked_hunks(source: ChangedFile, redactor: Redactor) -> Iterator[tuple[Hunk, list[CodeRow]]]:
    """Mask each side as a whole. The hunks of a patch of several commits may overlap, so each goes alone."""
    overlap = any(
        later.start <= block.end for blocks in (source.old, source.new) for block, later in pairwise(blocks)
    )
    for hunks in [(hunk,) for hunk in source.file.hunks] if overlap else [source.file.hunks]:
        sides = (
            (hunk_blocks(hunks, "LEFT"), hunk_blocks(hunks, "RIGHT")) if overlap else (source.old, source.new)
        )
        old, new = (masked_lines(source.path, blocks, redactor) for blocks in sides)
        for hunk in hunks:
            yield hunk, [_masked_row(line, old, new) for line in hunk.lines]


def _masked_row(line: Line, old: dict[int, str], new: dict[int, str]) -> CodeRow:
    """An unchanged line may be a secret on one side only."""
    before, after = old.get(line.old or 0), new.get(line.new or 0)
    text = before if before is not None and after in (None, line.text) else after
    return CodeRow(line.new or line.old or 0, line.sign, text or "")


def masked_lines(path: str, blocks: list[LineBlock], redactor: Redactor) -> dict[int, str]:
    """Return a file's masked lines by number."""
    if not is_notebook(path):
        return redactor.file_lines(path, blocks)
    masked = {}
    for block in blocks:  # with each line of a cell on a line of its own, which masking expects
        rows = iter(redactor.file_lines(path, [LineBlock(1, re.split("[\r\n]", block.text))]).values())
        for number, line in enumerate(block.lines, block.start):
            masked[number] = "\r".join(next(rows) for _ in line.split("\r"))
    return masked


def notebook_rows(rows: list[CodeRow]) -> list[CodeRow]:
    """Keep what a model reads of a notebook. The lines of a cell that share a JSON line share its number."""
    return [rows[index]._replace(text=text) for index, text in shown_rows([row.text for row in rows])]


def _with_common_rows(rows: list[CodeRow]) -> list[CodeRow]:
    """Show as unchanged what was removed and added again, as all of a cell is if it is one JSON string."""
    result: list[CodeRow] = []
    for is_changed, group in groupby(rows, key=lambda row: row.sign != " "):
        run = list(group)
        old, new = ([row for row in run if row.sign == sign] for sign in "-+")
        if not is_changed:
            result += run
            continue
        matcher = SequenceMatcher(None, [row.text for row in old], [row.text for row in new])
        for kind, start, end, first, last in matcher.get_opcodes():
            same = [row._replace(sign=" ") for row in new[first:last]]
            result += same if kind == "equal" else old[start:end] + new[first:last]
    return result


def _without_tables(rows: list[CodeRow]) -> Iterator[CodeRow]:
    for sign, group in groupby(rows, key=lambda row: _DATA_ROW.fullmatch(row.text) and row.sign):
        run = list(group)
        if sign and len(run) > _DATA_ROWS + 1:
            size = sum(len(row.text) for row in run[_DATA_ROWS:])
            run[_DATA_ROWS:] = [
                run[_DATA_ROWS]._replace(text=f"[up to line {run[-1].number}: {size} {ELIDED}")
            ]
        yield from run


def _wrapped(text: str, width: int) -> list[str]:
    """Break after a statement or at a space if there is one, so that names stay whole."""
    parts, start = [], 0
    while len(text) - start > width:
        breaks = (text.rfind(mark, start + width // 2, start + width) + 1 for mark in ";}, ")
        end = next(filter(None, breaks), start + width)
        parts.append(f"{text[start:end]} {CONTINUED}")
        start = end
    return [*parts, text[start:]]


def pack(excerpts: list[Excerpt], room: int) -> list[Batch]:
    """Batches of at most `room` tokens, in order, so that a folder's files tend to stay together."""
    batches: list[Batch] = []
    free = 0
    for piece, size in (sized for excerpt in excerpts for sized in _fit(excerpt, room)):
        if size > free:
            batches.append([])
            free = room
        batches[-1].append(piece)
        free -= size
    return batches


def _fit(excerpt: Excerpt, room: int) -> list[tuple[Excerpt, int]]:
    """Each piece with its size."""
    if (size := estimate_tokens(excerpt.text) + 1) <= room or len(halves := excerpt.halves()) == 1:
        return [(excerpt, size)]
    return [sized for half in halves for sized in _fit(half, room)]


_WIDTH = 400
_LONGEST_RANGE = 60
_MOST_NOTEBOOK_ROWS = 300  # one line of the JSON may hold every cell


class SnippetReader:
    """The head's files, changed or not. It gives nothing of one that no model may see."""

    def __init__(
        self, change: Change, config: RepoConfig, sources: list[ChangedFile], redactor: Redactor
    ) -> None:
        self._change = change
        self._config = config
        self._sources = {source.path: source for source in sources}
        self._redactor = redactor
        self._masked: dict[tuple[str, Side], dict[int, str]] = {}

    def is_private(self, path: str) -> bool:
        source = self._sources.get(path)
        return is_private_change(source.file, self._config) if source else is_private(path, self._config)

    async def block_with(self, path: str, lines: range) -> LineBlock | None:
        """Return the block in which a suggestion would replace `lines`.

        None if the model was not shown them as the file has them: what it wrote would then destroy the JSON
        of a notebook, data that was left out, or text in another encoding.
        """
        blocks = [] if is_notebook(path) else await self._blocks(path, "RIGHT")
        block = next((block for block in blocks if block.start <= lines[0] and lines[-1] <= block.end), None)
        if not block:
            return None
        source = self._sources.get(path)
        data = self._change.blobs.get(source.file.new_blob or "") if source else await self._change.read(path)
        is_verbatim = all(
            len(text) <= WRAP_WIDTH and elide(text) == text and (data is None or text.encode() in data)
            for text in block.lines[lines[0] - block.start : lines[-1] - block.start + 1]
        )
        return block if is_verbatim else None

    async def around(self, path: str, lines: range, margin: int, side: Side = "RIGHT") -> str:
        """Masked, numbered and signed as the diff is, with `margin` lines on either side."""
        old, new = await self._lines(path, "LEFT"), await self._lines(path, "RIGHT")
        source = self._sources.get(path)
        rows = await asyncio.to_thread(_interleaved, source.file.hunks if source else (), new)
        wanted = lines[-_LONGEST_RANGE:]
        hits = [at for at, row in enumerate(rows) if (row.old if side == "LEFT" else row.new) in wanted]
        if not hits:
            known = old if side == "LEFT" else new
            near = range(wanted[0] - margin, wanted[-1] + margin + 1)
            return _render(path, [CodeRow(number, " ", known[number]) for number in near if number in known])
        shown = [
            CodeRow(number, row.sign, (new if row.new else old).get(number, ""))
            for row in rows[max(hits[0] - margin, 0) : hits[-1] + margin + 1]
            if (number := row.new or row.old)
        ]
        return _render(path, shown)

    async def _lines(self, path: str, side: Side) -> dict[int, str]:
        if (path, side) not in self._masked:
            blocks = await self._blocks(path, side)
            self._masked[path, side] = await asyncio.to_thread(masked_lines, path, blocks, self._redactor)
        return self._masked[path, side]

    async def _blocks(self, path: str, side: Side) -> list[LineBlock]:
        if self.is_private(path):
            return []
        if source := self._sources.get(path):
            return source.old if side == "LEFT" else source.new
        data = await self._change.read(path) if side == "RIGHT" else None
        if data and is_notebook(path):
            data = (await asyncio.to_thread(readable_text, path, data)).encode()
        return [LineBlock(1, text_lines(data))] if data else []


def _interleaved(hunks: tuple[Hunk, ...], new: dict[int, str]) -> list[Line]:
    """The hunks' lines, with the rest of the file between them. Only signs and numbers are of use."""
    rows: list[Line] = []
    rest = sorted(new, reverse=True)
    for line in (line for hunk in hunks for line in hunk.lines):
        while rest and line.new and rest[-1] <= line.new:
            if (number := rest.pop()) < line.new:
                rows.append(Line(" ", "", None, number))
        rows.append(replace(line, text=""))
    return rows + [Line(" ", "", None, number) for number in reversed(rest)]


def _render(path: str, rows: list[CodeRow]) -> str:
    if is_notebook(path):
        rows = notebook_rows(rows)[:_MOST_NOTEBOOK_ROWS]
    shortened = ((number, sign, elide(text)) for number, sign, text in rows)
    return "\n".join(
        f"{number} {sign}{visible(text[:_WIDTH])}{' ...' * (len(text) > _WIDTH)}"
        for number, sign, text in shortened
    )


_SHORTEST = 4
_ROW_START = re.compile(r"\s*\d+(?:\t| [ +-]?)")


def is_quoted(quote: str | None, shown: Iterable[str]) -> bool:
    """Models copy a line with or without its number and sign, and often several lines."""
    seen = _squeezed("\n".join(shown))
    rows = [row.strip().strip("`") for row in (quote or "").splitlines()]
    spellings = (_squeezed(text) for row in rows for text in (row, _ROW_START.sub("", row, count=1)))
    return any(len(text) >= _SHORTEST and text in seen for text in spellings)


def _squeezed(text: str) -> str:
    return "".join(escape_untrusted_tags(text).split())
