"""Turns the model's raw findings into findings: masks each, checks its location and fits its suggestion.

A finding in a real file is kept whatever its line, and a serious one whatever its confidence.

Models often indent a suggestion wrongly, or repeat the lines around those that they replace. In the code that
corrects this, `new` is the suggestion, `old` the lines that it replaces, and `above` and `below` the rest.
"""

import asyncio
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import dropwhile
from statistics import mode
from textwrap import dedent
from typing import get_args

from pullwright.code.changed_files import ChangedFile, LineBlock
from pullwright.code.syntax import find_new_syntax_error
from pullwright.git.diff import FileDiff, Side, text_lines
from pullwright.masking import MASK
from pullwright.prompts import escape_untrusted_tags
from pullwright.review.findings import DroppedFinding, Finding
from pullwright.review.llm.context import ReviewContext
from pullwright.review.llm.excerpts import LINE_CONTINUES, LINE_CUT, Batch, SnippetReader, file_heading
from pullwright.review.llm.schemas import RawFinding, RawFollowUpFinding, ReviewResponse
from pullwright.review.redaction import Redactor
from pullwright.review.triage import Coverage
from pullwright.severity import Severity
from pullwright.text import ELIDED, indent_of, visible

_MIN_CONFIDENCE = 0.4
_MAX_PATH_CHARS = 1000
_MAX_TITLE_CHARS = 200
_MAX_BODY_CHARS = 4000
_MAX_UNCHANGED_FILES = 50  # each is read from the head with a git call of its own
_LOST_FINDING = "The model reported a serious finding in a file that was not found, while it read other files"
_HEADING_NOTE = re.compile(r" \((?:added|removed|renamed from|symbolic link|mode \d).*\)$")
_PATH_PREFIX = re.compile(r"^(?:\./|/|[ab]/)")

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


async def validate(
    context: ReviewContext, responses: Sequence[tuple[Batch, ReviewResponse]], coverage: Coverage
) -> tuple[list[Finding], list[DroppedFinding]]:
    """Return the valid findings and the dropped ones. Dropping a serious one makes the coverage partial."""
    reported = [(batch, raw) for batch, response in responses for raw in response.findings]
    if not reported:
        return [], []
    validator = await asyncio.to_thread(_Validator, context)
    raw_findings = [validator.correct_location(raw) for _, raw in reported]
    await validator.load_unchanged_files(raw_findings)
    results = await asyncio.to_thread(lambda: [validator.validate(raw) for raw in raw_findings])

    kept, dropped = [], []
    for (batch, _), result in zip(reported, results, strict=True):
        if isinstance(result, Finding):
            kept.append(result)
            continue
        dropped.append(result)
        if result.finding.severity.at_least(Severity.HIGH):
            coverage.mark_finding_lost((excerpt.path for excerpt in batch), _LOST_FINDING)
    return kept, dropped


class _Validator:
    """Checks locations against the files that exist, and the number of lines that each has."""

    def __init__(self, context: ReviewContext) -> None:
        self._change = context.change
        self._redactor = context.redactor
        self._changed = {changed.path: changed for changed in context.files}
        self._paths = _PathResolver([changed.diff for changed in context.files], context.redactor)
        # The last line that is known to exist. Only files that exist have an entry.
        self._last_lines: dict[tuple[str, Side], int] = {}
        for changed in context.files:
            for side, blocks in zip(get_args(Side), (changed.old, changed.new), strict=True):
                ends = [block.end for block in blocks]
                self._last_lines[changed.path, side] = max([self._last_line(changed.path, side), *ends])

    def correct_location(self, raw: RawFinding) -> RawFinding:
        """Correct the mistakes in a path, side or range that leave no doubt about what was meant."""
        paths = self._paths.candidates(raw.path)
        path = next((path for path in paths if raw.line <= self._last_line(path, raw.side)), paths[0])
        side = raw.side
        if self._last_lines.get((path, "RIGHT")) == 0:  # the file was removed or emptied
            side = "LEFT"
        elif not self._last_line(path, "LEFT"):
            side = "RIGHT"
        corrected = raw.model_copy(update={"path": path, "side": side})
        last_line = self._last_line(path, side)
        if raw.start_line and 1 <= raw.start_line <= last_line < raw.line:  # the range runs past the end
            corrected.line, corrected.suggestion = last_line, None
        return corrected

    async def load_unchanged_files(self, raw_findings: list[RawFinding]) -> None:
        """Look in the head for the files that findings name and the change does not touch, worst first."""
        worst_first = sorted(raw_findings, key=lambda raw: raw.severity.rank)
        paths = dict.fromkeys(raw.path for raw in worst_first if raw.path not in self._changed)
        for path in list(paths)[:_MAX_UNCHANGED_FILES]:
            is_plausible = path.isprintable() and len(path) < _MAX_PATH_CHARS
            data = await self._change.read(path) if is_plausible else None
            if data is not None:
                self._last_lines[path, "RIGHT"] = len(text_lines(data))

    def validate(self, raw: RawFinding) -> Finding | DroppedFinding:
        finding = _to_finding(raw, self._redactor)
        if (finding.path, "RIGHT") not in self._last_lines:
            finding = _at_file_level(finding, None)
            finding.path = visible(self._redactor.mask(finding.path[:_MAX_PATH_CHARS]))
            return DroppedFinding(finding=finding, cause="unknown file", reason="Its file was not found.")
        if not 1 <= finding.line <= self._last_line(finding.path, finding.side):
            finding = _at_file_level(finding, self._changed.get(finding.path))
        if finding.confidence >= _MIN_CONFIDENCE or finding.severity.at_least(Severity.HIGH):
            return finding
        reason = f"The model was only {finding.confidence:.0%} sure."
        return DroppedFinding(finding=finding, cause="low confidence", reason=reason)

    def _last_line(self, path: str, side: Side) -> int:
        return self._last_lines.get((path, side), 0)


class _PathResolver:
    """Maps a path as the model wrote it to the changed file that it means.

    The prompt masks and escapes paths. Unless that is undone, a file's name could hide its findings.
    """

    def __init__(self, files: list[FileDiff], redactor: Redactor) -> None:
        self._paths = [file.path for file in files]
        self._by_spelling: dict[str, list[str]] = defaultdict(list)
        for path in self._paths:
            self._by_spelling[path].append(path)
        for file in files:
            for shown in (visible(redactor.mask(file.path)), file_heading(file, redactor)):
                escaped = escape_untrusted_tags(shown)
                for spelling in {shown, escaped, escaped.strip()}:
                    self._by_spelling[spelling].append(file.path)
        # The heading of a renamed file shows its old name too.
        for file in files:
            if file.old_path and file.status == "renamed":
                self._by_spelling.setdefault(file.old_path, [file.path])

    def candidates(self, written: str) -> list[str]:
        """Return the paths that may be meant, likeliest first. Several files can be shown under one name."""
        without_note = _HEADING_NOTE.sub("", written.strip())
        with_slashes = without_note.replace("\\", "/")
        for spelling in (written, without_note, with_slashes, _PATH_PREFIX.sub("", with_slashes)):
            if spelling in self._by_spelling:
                return self._by_spelling[spelling]
        same_ending = {path for path in self._paths if path.endswith(f"/{with_slashes}")}
        return list(same_ending) if len(same_ending) == 1 else [written.removeprefix("./")]


def _to_finding(raw: RawFinding, redactor: Redactor) -> Finding:
    start = raw.start_line or raw.line
    is_valid_range = 1 <= start <= raw.line
    can_replace = is_valid_range and raw.side == "RIGHT"
    return Finding(
        path=raw.path,
        line=raw.line,
        start_line=start if is_valid_range and start < raw.line else None,
        side=raw.side,
        severity=raw.severity,
        category=raw.category,
        source="model",
        title=" ".join(redactor.mask(raw.title).split())[:_MAX_TITLE_CHARS],
        body=redactor.mask(raw.body).strip()[:_MAX_BODY_CHARS],
        suggestion=clean_code(raw.suggestion, raw.path, redactor) if can_replace else None,
        confidence=raw.confidence,
        repeats=raw.repeats if isinstance(raw, RawFollowUpFinding) else None,
    )


def _at_file_level(finding: Finding, changed: ChangedFile | None) -> Finding:
    """Make the finding file-level. It gets the first added line, for readers of the JSON that need one."""
    line = min(changed.added, default=1) if changed else 1
    side = "LEFT" if changed and changed.diff.status == "removed" else "RIGHT"
    return finding.moved_to(line, line, side=side, suggestion=None).model_copy(update={"file_level": True})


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


async def fit_suggestion(code: str | None, finding: Finding, snippets: SnippetReader) -> str | None:
    """Adjust the code to replace the finding's lines, or return None if it cannot be made to fit.

    The result is indented as those lines are, repeats none of their neighbours, and adds no syntax error.
    """
    if not code:
        return None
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

    copied_above = _count_copied(new, above, old)
    # A copied line shows best how the rest was meant to be indented.
    reference = _non_blank(above)[-copied_above:] if copied_above else _non_blank(old)
    adjacent = (*_non_blank(above)[-1:], *_non_blank(below)[:1])
    neighbours = {line for line in adjacent if re.search(r"\w", line)}.difference(old)
    if reference:
        new = _convert_tabs_or_spaces(new, indent_of(reference[0]), [*above, *old, *below])
    for indented in _indentations(new, reference, above, path, starts_with_copy=bool(copied_above)):
        lines = _drop_leading(indented, copied_above)
        copied_below = _count_copied(lines[::-1], below[::-1], old[::-1], same_indent=True)
        copied_below = copied_below or _count_stray_closers(lines, old, below)
        lines = _drop_leading(lines[::-1], copied_below)[::-1]
        if _non_blank(lines) and neighbours.isdisjoint(lines) and not _ends_with_next_line(lines, old, below):
            yield lines


def _count_copied(new: list[str], above: list[str], old: list[str], *, same_indent: bool = False) -> int:
    """Count the first non-blank lines of `new` that repeat the last of `above`. Reverse all for `below`."""
    strip = str.rstrip if same_indent else str.strip
    new, above, old = ([strip(line) for line in _non_blank(lines)] for lines in (new, above, old))
    for size in range(min(len(new), len(above)), 0, -1):
        if new[:size] == above[-size:] and new[:size] != old[:size]:
            return size
    return 0


def _count_stray_closers(new: list[str], old: list[str], below: list[str]) -> int:
    """Count the last lines of `new`, such as `end`, that are copied from below without their indentation.

    They close nothing that `new` opens, but the grammars of Ruby and the shell would accept them as names.
    """
    count = _count_copied(new[::-1], below[::-1], old[::-1])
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
    non_blank_indexes = [index for index, line in enumerate(lines) if line.strip()]
    return lines[non_blank_indexes[count] :] if count < len(non_blank_indexes) else []


def _indentations(
    new: list[str], reference: list[str], above: list[str], path: str, *, starts_with_copy: bool
) -> Iterator[list[str]]:
    """Yield the ways to indent `new` so that it starts where `reference` does, likeliest first."""
    if not reference:
        yield new
        return
    first, *rest = _non_blank(new)
    given, wanted = indent_of(first), indent_of(reference[0])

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
    if all(len(given) - len(indent_of(line)) <= len(wanted) for line in _non_blank(new)):  # there is room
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
