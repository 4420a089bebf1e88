"""Fits the code that the model offers in place of a finding's lines into the file, or leaves it out."""

import asyncio
import re
from collections.abc import Iterator
from itertools import dropwhile
from statistics import mode
from textwrap import dedent

from pullwright.code.changed_files import LineBlock
from pullwright.code.syntax import find_new_syntax_error
from pullwright.masking.secrets import MASK
from pullwright.review.findings import Finding
from pullwright.review.llm.excerpts import CONTINUED, CUT, SnippetReader
from pullwright.review.redaction import Redactor
from pullwright.text import ELIDED, indent_of

# What the prompt showed in place of the file's own text.
_STAND_INS = re.compile(
    "|".join(map(re.escape, (MASK, CUT, CONTINUED, ELIDED))) + r"|<U\+[0-9A-F]{4}>|&lt;\s*/?\s*untrusted"
)
# Models write "" for "none" as often as for "delete", and copy the prompt's line numbers and signs.
_NO_CODE = re.compile(r"\s*(?:null|None|N/A)?\s*\Z|\d+ \+")
_FENCED = re.compile(r"```\w*\n((?:(?!```).)*)```", re.DOTALL)
# A line after which the next is indented further, and one that belongs to an enclosing block.
_OPENER = re.compile(r"[:{(\[|=\\]\s*$|\b(?:do|then|else|begin)\s*$|[=-]>\s*$|^\s*<\w[^<>]*(?<!/)>\s*$")
_CLOSER = re.compile(r"\s*(?:[})\]]|</|(?:else|elif|elsif|except|finally|rescue|ensure|end|fi|done)\b)")
_INDENTATION_MATTERS = re.compile(
    r"(?i)\.(?:py[iwx]?|ya?ml|mk|sass|pug|haml|slim|coffee|nim|hs|fs)$|makefile$"
)


def as_code(text: str | None, path: str, redactor: Redactor) -> str | None:
    """None if it is not code that could stand in the file."""
    if text is None:
        return None
    text = redactor.text(unfenced(text, path)).removesuffix("\n")
    return None if _STAND_INS.search(text) or _NO_CODE.match(text) else text


def unfenced(text: str, path: str) -> str:
    text = text.replace("\r\n", "\n")
    # In Markdown a fence can be the very text that is meant.
    fenced = _FENCED.fullmatch(text.strip())
    return fenced[1] if fenced and not path.endswith((".md", ".mdx")) else text


async def with_sound_suggestion(finding: Finding, files: SnippetReader) -> Finding:
    if finding.suggestion is None:
        return finding
    return finding.model_copy(update={"suggestion": await fitted(finding.suggestion, finding, files)})


async def fitted(code: str, finding: Finding, files: SnippetReader) -> str | None:
    """Returns the code as it must be to replace the finding's lines, or None if it cannot be made to fit.

    It is indented as those lines are, repeats none of their neighbours, and adds no syntax error.
    """
    block = await files.block_with(finding.path, finding.lines)
    return await asyncio.to_thread(_fit, code, finding, block) if block else None


def applied(code: str, lines: range, data: bytes) -> bytes:
    """The file with `code` in place of `lines`, and every other byte as it was."""
    rows = data.split(b"\n")
    ending = b"\r" if rows[lines[0] - 1].endswith(b"\r") else b""
    rows[lines[0] - 1 : lines[-1]] = [row + ending for row in code.encode().split(b"\n")]
    return b"\n".join(rows)


def _fit(code: str, finding: Finding, block: LineBlock) -> str | None:
    first, last = finding.lines[0] - block.start, finding.line - block.start
    above, old, below = block.lines[:first], block.lines[first : last + 1], block.lines[last + 1 :]
    if not code.strip() or _is_diff(code.split("\n"), old):
        return None
    for new in _without_neighbours(code.split("\n"), above, old, below, finding.path):
        before, after = block.text, "\n".join([*above, *new, *below])
        if block.start > 1:  # of a patch, only the hunk is known
            before, after = dedent(before), dedent(after)
        if find_new_syntax_error(finding.path, f"{before}\n", f"{after}\n") is None:
            return None if new == old else "\n".join(new)
    return None


def _is_diff(new: list[str], old: list[str]) -> bool:
    """Return whether the lines have a diff's signs. Many languages would parse those as operators."""
    is_signed = all(line.startswith(("+", "-", " ")) for line in _filled(new))
    adds = any(re.match(r"\+(?!\+)", line) for line in new)
    return is_signed and adds and not any(line.lstrip().startswith("+") for line in old)


def _without_neighbours(
    new: list[str], above: list[str], old: list[str], below: list[str], path: str
) -> Iterator[list[str]]:
    """Yields the likely readings of `new`, indented, less the lines that it copies from around `old`."""
    if any(line.startswith(" \t") for line in new):  # the diff's sign for an unchanged line
        new = [line.removeprefix(" ") for line in new]
    if above and not above[-1].strip() and old[0].strip():
        new = list(dropwhile(lambda line: not line.strip(), new))
    if below and not below[0].strip() and old[-1].strip():
        new = list(dropwhile(lambda line: not line.strip(), new[::-1]))[::-1]
    leading = _overlap(new, above, old)
    # A copied line shows best how the rest was meant to be indented.
    anchor = _filled(above)[-leading:] if leading else _filled(old)
    for indented in _indentations(new, anchor, above, [*above, *old, *below], path, exact=bool(leading)):
        lines = _drop(indented, leading)
        trailing = _overlap(lines[::-1], below[::-1], old[::-1], exact=True)
        lines = _drop(lines[::-1], trailing or _stray_closers(lines, old, below))[::-1]
        neighbours = {line for line in (*_filled(above)[-1:], *_filled(below)[:1]) if re.search(r"\w", line)}
        is_distinct = _filled(lines) and neighbours.difference(old).isdisjoint(lines)
        if is_distinct and not _ends_with_next_line(lines, old, below):
            yield lines


def _stray_closers(new: list[str], old: list[str], below: list[str]) -> int:
    """Count the last lines of `new`, such as `end`, that are copied from below without their indentation.

    They close nothing that `new` opens. The grammars of Ruby and the shell would accept them as names.
    """
    count = _overlap(new[::-1], below[::-1], old[::-1])
    body, copied = _filled(new)[: -count or None], _filled(new)[-count:]
    is_flat = len({indent_of(line) for line in body}) == 1 and not any(map(_OPENER.search, body))
    return count if count and is_flat and all(map(_CLOSER.match, copied)) else 0


def _ends_with_next_line(new: list[str], old: list[str], below: list[str]) -> bool:
    """Return whether `new` takes the next statement into a block of its own, so that it would run twice."""
    last = _filled(new)[-1].strip()
    is_statement = bool(re.search(r"\w", last)) and not _CLOSER.match(last)
    following = [line.strip() for line in _filled(below)[:1]]
    return is_statement and [last] == following and last not in map(str.strip, old)


def _overlap(new: list[str], above: list[str], old: list[str], *, exact: bool = False) -> int:
    """Counts the first lines of `new` that repeat the last of `above`. Blank lines do not count."""
    ours, theirs, replaced = (
        [line.rstrip() if exact else line.strip() for line in _filled(lines)] for lines in (new, above, old)
    )
    for size in range(min(len(ours), len(theirs)), 0, -1):
        if ours[:size] == theirs[-size:] and ours[:size] != replaced[:size]:
            return size
    return 0


def _drop(lines: list[str], count: int) -> list[str]:
    """Removes the first `count` lines that are not blank, and the blank ones among and after them."""
    filled = [at for at, line in enumerate(lines) if line.strip()]
    return lines[[*filled, len(lines)][count] :] if count else lines


def _indentations(
    new: list[str], old: list[str], above: list[str], file: list[str], path: str, *, exact: bool
) -> Iterator[list[str]]:
    """Yields the ways to indent `new` so that it starts where `old` does, the likeliest first."""
    if not old:
        yield new
        return
    new = _in_file_style(new, indent_of(old[0]), file)
    start, *rest = _filled(new)
    given, wanted = indent_of(start), indent_of(old[0])
    if not exact and given != wanted and given in _enclosing_indents(above, wanted):
        # The model may mean to move the code out of a block.
        only_moves = [line.strip() for line in _filled(new)] == [line.strip() for line in old]
        closes = _CLOSER.match(start) and not _CLOSER.match(old[0])
        if closes or (given and only_moves and _INDENTATION_MATTERS.search(path)):
            yield new
            return
        if given and _INDENTATION_MATTERS.search(path):
            return
    if not given and wanted and rest and _lost_only_first_indent(start, rest, old):
        at = new.index(start)
        yield [*new[:at], wanted + start, *new[at + 1 :]]
    if all(len(given) - len(indent_of(line)) <= len(wanted) for line in _filled(new)):
        yield [_shifted(line, given, wanted) for line in new]


def _in_file_style(new: list[str], wanted: str, file: list[str]) -> list[str]:
    """Indents with tabs or with spaces, as the replaced line does, or else as most of the file does."""
    ours = [indent_of(line) for line in _filled(new) if indent_of(line)]
    theirs = [indent_of(line) for line in _filled(file) if indent_of(line)]
    if not (ours and theirs):
        return new
    if not (wanted or mode(indent[0] for indent in theirs)).startswith("\t"):
        step = " " * min((len(indent) for indent in theirs if indent.startswith("  ")), default=4)
        return [indent_of(line).replace("\t", step) + line.lstrip(" \t") for line in new]
    if "\t" in "".join(ours):
        return new
    start = indent_of(_filled(new)[0])
    usual = 4 if all(len(indent) % 4 == 0 for indent in ours) else 2
    step = " " * ((wanted and len(start) // len(wanted)) or usual)
    return [indent_of(line).replace(step, "\t") + line.lstrip(" ") for line in new]


def _shifted(line: str, given: str, wanted: str) -> str:
    """Moves the line by as much as `given` is from `wanted`."""
    if given == wanted or not line.strip():
        return line
    if line.startswith(given):
        return wanted + line.removeprefix(given)
    return wanted[: len(wanted) - len(given) + len(indent_of(line))] + line.lstrip(" \t")


def _lost_only_first_indent(start: str, rest: list[str], old: list[str]) -> bool:
    """Whether the lines after the first are where they belong, as when a server strips the string."""
    if min(len(indent_of(line)) for line in rest) < min(len(indent_of(line)) for line in old):
        return False
    step = len(indent_of(rest[0])) - len(indent_of(old[0]))
    if len(old) == len(rest) + 1 and list(map(indent_of, rest)) == list(map(indent_of, old[1:])):
        return True
    return step > 0 if _OPENER.search(start) or start.startswith("- ") else step == 0


def _enclosing_indents(above: list[str], indent: str) -> set[str]:
    found = set()
    for line in reversed(_filled(above)):
        if len(indent_of(line)) < len(indent):
            found.add(indent := indent_of(line))
    return found


def _filled(lines: list[str]) -> list[str]:
    return [line for line in lines if line.strip()]
