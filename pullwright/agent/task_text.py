"""Strips from a task what a reader of the rendered page does not see, and so never agreed to."""

import re
import secrets
from typing import Any

from markdown_it import MarkdownIt

from pullwright.masking.secrets import mask

# Tag characters and variation selectors can spell whole sentences unseen; the others reorder or split text.
_INVISIBLE = re.compile("[\u200b\u2060-\u2064\ufeff\u202a-\u202e\u2066-\u2069\U000e0000-\U000e01ef]")
# What a browser takes for the start of a comment. `<!-->` ends at once.
_OPENER = re.compile(r"<!--(?!-?>)|<\?|<!\[CDATA\[|<![A-Za-z]")

_parser = MarkdownIt("commonmark").enable("table")


def visible_text(markdown: str) -> str:
    text = _INVISIBLE.sub("", markdown).replace("\r\n", "\n").replace("\r", "\n")
    return mask(_without_comments(_without_unused_definitions(text))).strip()


def _without_unused_definitions(text: str) -> str:
    """`[//]: # (text)` is Markdown's own way to write a comment."""
    found: dict[str, Any] = {}
    inlines = [child for token in _parser.parse(text, found) for child in token.children or []]
    used = {token.attrGet("href") or token.attrGet("src") for token in inlines}
    unused = [each for each in found.get("references", {}).values() if each["href"] not in used]
    hidden = {line for each in [*unused, *found.get("duplicate_refs", [])] for line in range(*each["map"])}
    return "\n".join(line for number, line in enumerate(text.split("\n")) if number not in hidden)


def _without_comments(text: str) -> str:
    """In code, `<!--` is text like any other. So each one is tagged, and the renderer shows which are."""
    tag = secrets.token_hex(8)
    page = _parser.render(_OPENER.sub(lambda opener: f"{opener[0]}{tag}{opener.start()}x", text))
    shown = {int(start) for start in re.findall(rf"&lt;[^<>&\s]{{1,8}}{tag}(\d+)x", page)}
    kept, done = [], 0
    for opener in _OPENER.finditer(text):
        if opener.start() >= done and opener.start() not in shown:
            kept.append(text[done : opener.start()])
            closer = "-->" if opener[0] == "<!--" else ">"
            end = text.find(closer, opener.end())
            done = len(text) if end < 0 else end + len(closer)
    return "".join([*kept, text[done:]])
