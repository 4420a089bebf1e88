"""Strips from a task what a reader of the rendered page does not see, and so never agreed to."""

import re

from markdown_it import MarkdownIt
from markdown_it.token import Token

from pullwright.masking import mask

# Tag characters and variation selectors can spell whole sentences unseen; the others reorder or split text.
_INVISIBLE = re.compile("[\u200b\u2060-\u2064\ufeff\u202a-\u202e\u2066-\u2069\U000e0000-\U000e01ef]")
# `[//]: # (text)` is Markdown's own way to write a comment.
_LINK_COMMENT = re.compile(r"^ {0,3}\[[^\]\n]*\]:[ \t]*(?:#|<>)(?:[ \t].*)?$")

_parser = MarkdownIt("commonmark")


def visible_text(markdown: str) -> str:
    text = markdown.replace("\r\n", "\n").replace("\r", "\n")
    shown = {
        number for token in _parser.parse(text) if _shows_all(token) for number in range(*token.map or (0,))
    }
    kept = []
    hidden = False
    for number, line in enumerate(text.split("\n")):
        if hidden or number not in shown:
            rest, hidden = _without_comments(line, hidden)
            if line.strip() and not (line := _LINK_COMMENT.sub("", rest)).strip():
                continue
        kept.append(line)
    return mask(_INVISIBLE.sub("", "\n".join(kept))).strip()


def _shows_all(token: Token) -> bool:
    """In code, `<!--` is text like any other, and may be what the task is about."""
    if token.type == "inline":
        return not any(
            child.type == "html_inline" and "<!--" in child.content for child in token.children or []
        )
    return token.type in ("fence", "code_block")


def _without_comments(line: str, hidden: bool) -> tuple[str, bool]:
    """What is left of the line, and whether a comment is still open at its end."""
    kept = []
    for part in re.split("(<!--|-->)", line):
        if part == "<!--":
            hidden = True
        elif hidden:
            hidden = part != "-->"
        else:
            kept.append(part)
    return "".join(kept), hidden
