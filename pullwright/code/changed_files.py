"""A changed file with its text: all of it when there is a repository, and only the hunks from a patch."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property

from pullwright.code.notebooks import as_script, is_notebook, part_as_script
from pullwright.git.diff import FileDiff, Hunk, Line, Side, text_lines
from pullwright.masking import Secret, find_secrets
from pullwright.text import elide, is_minified


@dataclass(frozen=True)
class LineBlock:
    """Consecutive lines of a file. `start` is the number of the first."""

    start: int
    lines: list[str]

    @property
    def text(self) -> str:
        return "\n".join(self.lines)

    @cached_property
    def secrets(self) -> list[Secret]:
        """The secrets, cached for the rules and masking. In a notebook, a carriage return ends a line."""
        return find_secrets(self.text.replace("\r", "\n"))

    @property
    def end(self) -> int:
        return self.start + len(self.lines) - 1


@dataclass(frozen=True)
class ChangedFile:
    """A file's diff, with the lines that are known of its old and new versions.

    The hunks have the same text as the blocks. For a notebook that is its script, not its JSON.
    """

    diff: FileDiff
    old: list[LineBlock]
    new: list[LineBlock]
    added: frozenset[int]  # the numbers of the lines that the change adds

    @property
    def path(self) -> str:
        return self.diff.path

    @property
    def first_line(self) -> str:
        return "".join(first_lines(self.new, 1))


def load_changed_file(file: FileDiff, blobs: Mapping[str, bytes]) -> ChangedFile:
    """Attach a file's text to its diff: the whole of each version that is in `blobs`, or else its hunks."""
    old, new = _read_blocks(file, "LEFT", blobs), _read_blocks(file, "RIGHT", blobs)
    if is_notebook(file.path):
        file = replace(file, hunks=tuple(_script_hunks(file, _lines_by_number(old), _lines_by_number(new))))
    elif not all(data.isascii() for data in file.versions(blobs)):
        # A whole file shows its encoding better than its hunks do.
        before, after = _lines_by_number(old), _lines_by_number(new)
        hunks = (
            Hunk(hunk.section, tuple(_with_text(line, before, after) for line in hunk.lines))
            for hunk in file.hunks
        )
        file = replace(file, hunks=tuple(hunks))
    if file.kind == "binary" and not file.hunks:
        # There is no diff, so a line is new if the old file had none like it.
        old_lines = {line for block in old for line in block.lines}
        added = {n for block in new for n, line in enumerate(block.lines, 1) if line not in old_lines}
    else:
        added = {line.new for line in file.added() if line.new}
    return ChangedFile(file, old, new, frozenset(added))


def looks_minified(blocks: list[LineBlock]) -> bool:
    """Return whether the code itself is minified. An embedded picture or table does not make it so."""
    lines = [line for block in blocks for line in block.lines]
    return is_minified(lines) and is_minified(list(map(elide, lines)))


def _lines_by_number(blocks: list[LineBlock]) -> dict[int, str]:
    return {number: line for block in blocks for number, line in enumerate(block.lines, block.start)}


def first_lines(blocks: list[LineBlock], count: int) -> list[str]:
    """Return those of the file's first `count` lines that are known."""
    return [line for block in blocks for line in block.lines[: max(count - block.start + 1, 0)]]


def hunk_lines(hunk: Hunk, side: Side) -> dict[int, str]:
    """Return a hunk's lines before or after the change, by number."""
    if side == "LEFT":
        return {line.old: line.text for line in hunk.lines if line.old}
    return {line.new: line.text for line in hunk.lines if line.new}


def hunk_blocks(hunks: Iterable[Hunk], side: Side) -> list[LineBlock]:
    """Return one block for each hunk that has lines on this side."""
    sides = (hunk_lines(hunk, side) for hunk in hunks)
    return [LineBlock(min(lines), list(lines.values())) for lines in sides if lines]


def _read_blocks(file: FileDiff, side: Side, blobs: Mapping[str, bytes]) -> list[LineBlock]:
    data = blobs.get((file.old_blob if side == "LEFT" else file.new_blob) or "")
    if data is not None:
        return [LineBlock(1, text_lines(data))]
    blocks = hunk_blocks(file.hunks, side)
    return list(map(_script_block, blocks)) if is_notebook(file.path) else blocks


def _script_block(block: LineBlock) -> LineBlock:
    """Convert a hunk of a notebook in a patch. That of a new file is all of it."""
    script = as_script(f"{block.text}\n") if block.start == 1 else None
    return LineBlock(block.start, script.split("\n")[:-1] if script else part_as_script(block.lines))


def _with_text(line: Line, old: Mapping[int, str], new: Mapping[int, str]) -> Line:
    text = new.get(line.new, line.text) if line.new else old.get(line.old or 0, line.text)
    return line if text == line.text else replace(line, text=text)


def _script_hunks(file: FileDiff, old: Mapping[int, str], new: Mapping[int, str]) -> Iterator[Hunk]:
    """Yield a hunk of the script for each of the JSON.

    A line can change in the script alone, as when a text cell becomes code. It joins the hunk above it.
    """

    def altered(before: int, after: int) -> list[Line]:
        if before not in old or after not in new or old[before] == new[after]:
            return []
        return [Line("-", old[before], before, None), Line("+", new[after], None, after)]

    starts = [next((line.new for line in hunk.lines if line.new), 0) for hunk in file.hunks[1:]]
    for hunk, end in zip(file.hunks, [*starts, max(new, default=0) + 1], strict=False):
        lines = []
        for line in hunk.lines:
            lines += altered(line.old or 0, line.new or 0) or [_with_text(line, old, new)]
        last = hunk.lines[-1]
        if last.old and last.new:
            for after in range(last.new + 1, end):
                lines += altered(after + last.old - last.new, after)
        yield Hunk("", tuple(lines))
