"""The syntax of `/agent` commands in comments.

The receiver uses only `COMMAND_LINE`, as a cheap filter. A job then calls `parse_command`, which also knows
about quotes and code.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from markdown_it import MarkdownIt

# Phones and rich-text editors insert spaces other than U+0020.
COMMAND_LINE = re.compile(
    r"(?:^|(?<=\r))[^\S\r\n]*/[^\S\n]?(?:agent(?![\w/.-])|(?=review(?![\w/-]|\.\w)))", re.I | re.M
)

# The first name that matches wins, so "review full" comes before "review".
COMMAND_NAMES = (
    "review full",
    "review",
    "ask",
    "fix",
    "approve",
    "revise",
    "stop",
    "retry",
    "update",
    "override",
    "help",
)

_COMMAND_NAME = re.compile(
    r"(?:[^\S\n]|:)*("
    + "|".join(name.replace(" ", r"[^\S\n]+") for name in COMMAND_NAMES)
    + r"|[^\s]*)(?![\w-])[:,.!]?",
    re.I,
)
_CODE_SPAN = re.compile(r"(?<!`)(`+)(?!`).*?(?<!`)\1(?!`)", re.S)
# A tag that is never closed matches too. Otherwise each such tag would cost a search to the end of the text.
_HTML_QUOTE = re.compile(r"<(?:blockquote|pre|code)\b.*?(?:(</(?:blockquote|pre|code)>)|\Z)", re.I | re.S)


@dataclass(frozen=True)
class ParsedCommand:
    name: str  # one of COMMAND_NAMES, or the unknown word that was written
    text: str = ""  # the rest of the comment


def parse_command(comment: str) -> ParsedCommand | None:
    """Return the command on the first line that starts with one, outside quotes, code and lists."""
    comment = comment.replace("\r\n", "\n").replace("\r", "\n")
    lines = comment.split("\n")
    for number in _candidate_lines(comment):
        if prefix := COMMAND_LINE.match(lines[number]):
            rest = "\n".join([lines[number][prefix.end() :], *lines[number + 1 :]])
            match = _COMMAND_NAME.match(rest)
            assert match
            name = " ".join(match[1].lower().split())
            return ParsedCommand(name or "help", rest[match.end() :].strip())
    return None


def _candidate_lines(comment: str) -> Iterator[int]:
    """Yield the numbers of the lines that start with a slash and are the writer's own words."""
    unquoted = _HTML_QUOTE.sub(lambda quote: _blank_out(quote) if quote[1] else quote[0], comment)
    lines = unquoted.split("\n")
    for token in _block_parser().parse(unquoted):
        if token.type == "inline" and token.level == 1 and token.map:
            start, end = token.map
            paragraph = _CODE_SPAN.sub(_blank_out, "\n".join(lines[start:end]))
            for number, line in enumerate(paragraph.split("\n"), start):
                if line.lstrip().startswith("/"):
                    yield number


def _blank_out(match: re.Match[str]) -> str:
    """Return filler with as many lines as the match, so that line numbers stay the same."""
    return "x" + "\nx" * match[0].count("\n")


@cache
def _block_parser() -> "MarkdownIt":
    from markdown_it import MarkdownIt  # the receiver imports this module, and never parses

    return MarkdownIt("commonmark").disable("inline")
