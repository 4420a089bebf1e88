"""Fits the model's suggested code into the file, or drops the suggestion if it cannot be made to fit.

Models often get the indentation wrong, or repeat the lines around those that they replace. In this module,
`new` is the suggestion, `old` the lines that it replaces, and `above` and `below` the rest of the file.
"""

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
from pullwright.review.llm.excerpts import LINE_CONTINUES, LINE_CUT, SnippetReader
from pullwright.review.redaction import Redactor
from pullwright.text import ELIDED, indent_of

# What the prompt showed in place of the file's own text.
_PLACEHOLDER = re.compile(
    "|".join(map(re.escape, (MASK, LINE_CUT, LINE_CONTINUES, ELIDED)))
    + r"|<U\+[0-9A-F]{4}>|&lt;\s*/?\s*untrusted"
)
# Models write "" for "no suggestion" as often as for "delete", and copy the prompt's line numbers and signs.
_NOT_CODE = re.compile(r"\s*(?:null|None|N/A)?\s*\Z|\d+ \+")
_CODE_FENCE = re.compile(r"```\w*\n((?:(?!```).)*)```", re.DOTALL)
# A line after which the next one is indented further.
_BLOCK_OPENER = re.compile(r"[:{(\[|=\\]\s*$|\b(?:do|then|else|begin)\s*$|[=-]>\s*$|^\s*<\w[^<>]*(?<!/)>\s*$")
# A line that belongs to an enclosing block.
_BLOCK_CLOSER = re.compile(r"\s*(?:[})\]]|</|(?:else|elif|elsif|except|finally|rescue|ensure|end|fi|done)\b)")
_INDENTATION_SENSITIVE_PATH = re.compile(
    r"(?i)\.(?:py[iwx]?|ya?ml|mk|sass|pug|haml|slim|coffee|nim|hs|fs)$|makefile$"
)


def clean_code(text: str | None, path: str, redactor: Redactor) -> str | None:
    """Mask code that the model wrote and strip its fence. Return None if it could not be part of the file."""
    if text is None:
        return None
    code = redactor.mask(strip_code_fence(text, path)).removesuffix("\n")
    return None if _PLACEHOLDER.search(code) or _NOT_CODE.match(code) else code


def strip_code_fence(text: str, path: str) -> str:
    """Remove a Markdown fence from around the text, unless it is meant for a Markdown file."""
    text = text.replace("\r\n", "\n")
    fenced = _CODE_FENCE.fullmatch(text.strip())
    return fenced[1] if fenced and not path.endswith((".md", ".mdx")) else text


async def with_fitted_suggestion(finding: Finding, snippets: SnippetReader) -> Finding:
    """Return the finding with its suggestion fitted into the file, or without it if it does not fit."""
    if finding.suggestion is None:
        return finding
    suggestion = await fit_suggestion(finding.suggestion, finding, snippets)
    return finding.model_copy(update={"suggestion": suggestion})


async def fit_suggestion(code: str, finding: Finding, snippets: SnippetReader) -> str | None:
    """Adjust the code to replace the finding's lines, or return None if it cannot be made to fit.

    The result is indented as those lines are, repeats none of their neighbours, and adds no syntax error.
    """
    block = await snippets.replaceable_block(finding.path, finding.lines)
    return await asyncio.to_thread(_fit_into_block, code, finding, block) if block else None


def apply_suggestion(code: str, lines: range, data: bytes) -> bytes:
    """Return the file's content with `code` in place of `lines`, and every other byte as it was."""
    rows = data.split(b"\n")
    ending = b"\r" if rows[lines[0] - 1].endswith(b"\r") else b""
    rows[lines[0] - 1 : lines[-1]] = [row + ending for row in code.encode().split(b"\n")]
    return b"\n".join(rows)


def _fit_into_block(code: str, finding: Finding, block: LineBlock) -> str | None:
    first, last = finding.lines[0] - block.start, finding.line - block.start
    above, old, below = block.lines[:first], block.lines[first : last + 1], block.lines[last + 1 :]
    if not code.strip() or _looks_like_diff(code.split("\n"), old):
        return None
    for new in _candidates(code.split("\n"), above, old, below, finding.path):
        before, after = block.text, "\n".join([*above, *new, *below])
        if block.start > 1:  # in a patch, only the hunk is known
            before, after = dedent(before), dedent(after)
        if find_new_syntax_error(finding.path, f"{before}\n", f"{after}\n") is None:
            return None if new == old else "\n".join(new)
    return None


def _looks_like_diff(new: list[str], old: list[str]) -> bool:
    """Return whether the lines start with a diff's signs, which many languages would parse as operators."""
    all_have_signs = all(line.startswith(("+", "-", " ")) for line in _non_blank(new))
    has_addition = any(re.match(r"\+(?!\+)", line) for line in new)
    code_starts_with_plus = any(line.lstrip().startswith("+") for line in old)
    return all_have_signs and has_addition and not code_starts_with_plus


def _candidates(
    new: list[str], above: list[str], old: list[str], below: list[str], path: str
) -> Iterator[list[str]]:
    """Yield the likely readings of `new`: reindented, and without lines copied from around `old`."""
    if any(line.startswith(" \t") for line in new):  # the space is the diff's sign for an unchanged line
        new = [line.removeprefix(" ") for line in new]
    if above and _is_blank(above[-1]) and not _is_blank(old[0]):
        new = list(dropwhile(_is_blank, new))
    if below and _is_blank(below[0]) and not _is_blank(old[-1]):
        new = list(dropwhile(_is_blank, new[::-1]))[::-1]

    copied_above = _count_copied_from_above(new, above, old)
    # A copied line shows best how the rest was meant to be indented.
    reference = _non_blank(above)[-copied_above:] if copied_above else _non_blank(old)
    adjacent = (*_non_blank(above)[-1:], *_non_blank(below)[:1])
    neighbours = {line for line in adjacent if re.search(r"\w", line)}.difference(old)
    file = [*above, *old, *below]
    for indented in _indentations(new, reference, above, file, path, starts_with_copy=bool(copied_above)):
        lines = _drop_leading(indented, copied_above)
        copied_below = _count_copied_from_below(lines, below, old, match_indentation=True)
        copied_below = copied_below or _count_stray_closers(lines, old, below)
        lines = _drop_leading(lines[::-1], copied_below)[::-1]
        if _non_blank(lines) and neighbours.isdisjoint(lines) and not _ends_with_next_line(lines, old, below):
            yield lines


def _count_copied_from_above(
    new: list[str], above: list[str], old: list[str], *, match_indentation: bool = False
) -> int:
    """Count the first lines of `new` that repeat the last lines of `above`. Blank lines do not count."""
    strip = str.rstrip if match_indentation else str.strip
    new, above, old = ([strip(line) for line in _non_blank(lines)] for lines in (new, above, old))
    for size in range(min(len(new), len(above)), 0, -1):
        if new[:size] == above[-size:] and new[:size] != old[:size]:
            return size
    return 0


def _count_copied_from_below(
    new: list[str], below: list[str], old: list[str], *, match_indentation: bool = False
) -> int:
    """Count the last lines of `new` that repeat the first lines of `below`. Blank lines do not count."""
    return _count_copied_from_above(new[::-1], below[::-1], old[::-1], match_indentation=match_indentation)


def _count_stray_closers(new: list[str], old: list[str], below: list[str]) -> int:
    """Count the last lines of `new`, such as `end`, that are copied from below without their indentation.

    They close nothing that `new` opens, but the grammars of Ruby and the shell would accept them as names.
    """
    count = _count_copied_from_below(new, below, old)
    if not count:
        return 0
    body, copied = _non_blank(new)[:-count], _non_blank(new)[-count:]
    is_flat = len({indent_of(line) for line in body}) == 1 and not any(map(_BLOCK_OPENER.search, body))
    return count if is_flat and all(map(_BLOCK_CLOSER.match, copied)) else 0


def _ends_with_next_line(new: list[str], old: list[str], below: list[str]) -> bool:
    """Return whether `new` takes the next statement into a block of its own, so that it would run twice."""
    last = _non_blank(new)[-1].strip()
    is_statement = bool(re.search(r"\w", last)) and not _BLOCK_CLOSER.match(last)
    is_next_line = any(line.strip() == last for line in _non_blank(below)[:1])
    return is_statement and is_next_line and last not in map(str.strip, old)


def _drop_leading(lines: list[str], count: int) -> list[str]:
    """Remove the first `count` lines that are not blank, and the blank lines among and after them."""
    if not count:
        return lines
    non_blank_indexes = [index for index, line in enumerate(lines) if not _is_blank(line)]
    return lines[non_blank_indexes[count] :] if count < len(non_blank_indexes) else []


def _indentations(
    new: list[str],
    reference: list[str],
    above: list[str],
    file: list[str],
    path: str,
    *,
    starts_with_copy: bool,
) -> Iterator[list[str]]:
    """Yield the ways to indent `new` so that it starts where `reference` does, likeliest first."""
    if not reference:
        yield new
        return
    wanted = indent_of(reference[0])
    new = _convert_tabs_or_spaces(new, wanted, file)
    first, *rest = _non_blank(new)
    given = indent_of(first)

    if not starts_with_copy and given != wanted and given in _enclosing_indents(above, wanted):
        # The model may mean to move the code out of a block.
        indentation_matters = bool(given and _INDENTATION_SENSITIVE_PATH.search(path))
        only_reindents = [line.strip() for line in _non_blank(new)] == [line.strip() for line in reference]
        closes_block = _BLOCK_CLOSER.match(first) and not _BLOCK_CLOSER.match(reference[0])
        if closes_block or (indentation_matters and only_reindents):
            yield new
            return
        if indentation_matters:  # both readings would parse, and they do different things
            return

    if wanted and not given and rest and _lost_only_first_indent(first, rest, reference):
        index = new.index(first)
        yield [*new[:index], wanted + first, *new[index + 1 :]]
    can_shift_every_line = all(len(given) - len(indent_of(line)) <= len(wanted) for line in _non_blank(new))
    if can_shift_every_line:
        yield [_shift(line, given, wanted) for line in new]


def _convert_tabs_or_spaces(new: list[str], wanted: str, file: list[str]) -> list[str]:
    """Indent with tabs or with spaces, as the replaced line does, or else as most of the file does."""
    new_indents = [indent_of(line) for line in _non_blank(new) if indent_of(line)]
    file_indents = [indent_of(line) for line in _non_blank(file) if indent_of(line)]
    if not (new_indents and file_indents):
        return new
    indent_character = wanted[0] if wanted else mode(indent[0] for indent in file_indents)
    if indent_character != "\t":
        width = min((len(indent) for indent in file_indents if indent.startswith("  ")), default=4)
        return [indent_of(line).replace("\t", " " * width) + line.lstrip(" \t") for line in new]
    if any("\t" in indent for indent in new_indents):
        return new
    # The first line shows how many spaces the model uses for a tab. If it does not, guess.
    width = len(indent_of(_non_blank(new)[0])) // len(wanted) if wanted else 0
    if not width:
        width = 4 if all(len(indent) % 4 == 0 for indent in new_indents) else 2
    return [indent_of(line).replace(" " * width, "\t") + line.lstrip(" ") for line in new]


def _shift(line: str, given: str, wanted: str) -> str:
    """Move the line left or right by the difference between the indents `given` and `wanted`."""
    if given == wanted or _is_blank(line):
        return line
    if line.startswith(given):
        return wanted + line.removeprefix(given)
    return wanted[: len(wanted) - len(given) + len(indent_of(line))] + line.lstrip(" \t")


def _lost_only_first_indent(first: str, rest: list[str], old: list[str]) -> bool:
    """Return whether the lines after the first are indented correctly, as when a server strips the string."""
    rest_indents, old_indents = list(map(indent_of, rest)), list(map(indent_of, old))
    if min(map(len, rest_indents)) < min(map(len, old_indents)):
        return False
    if rest_indents == old_indents[1:]:
        return True
    extra_indent = len(rest_indents[0]) - len(old_indents[0])
    opens_block = _BLOCK_OPENER.search(first) or first.startswith("- ")
    return extra_indent > 0 if opens_block else extra_indent == 0


def _enclosing_indents(above: list[str], indent: str) -> set[str]:
    """Return the indents of the blocks that enclose a line with this indent."""
    enclosing = set()
    for line in reversed(_non_blank(above)):
        if len(indent_of(line)) < len(indent):
            indent = indent_of(line)
            enclosing.add(indent)
    return enclosing


def _is_blank(line: str) -> bool:
    return not line.strip()


def _non_blank(lines: list[str]) -> list[str]:
    return [line for line in lines if line.strip()]
