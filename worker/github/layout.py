"""Pieces of Markdown that several kinds of post share."""

from collections.abc import Iterable
from textwrap import indent

from pullwright import markdown_escape
from pullwright.masking.secrets import mask
from pullwright.text import clip


def paragraphs(*parts: str | None) -> str:
    return "\n\n".join(filter(None, parts))


def folded(heading: str, body: str) -> str:
    return f"<details>\n<summary>{heading}</summary>\n\n{body}\n\n</details>" if body else ""


def bullets(items: Iterable[str], limit: int = 6000) -> str:
    """As many as fit in `limit` bytes. GitHub refuses a post over 65,535, so every list has its share."""
    rows = [f"- {indent(item, '  ').lstrip(' ')}" for item in items]
    size = 0
    for number, row in enumerate(rows):
        if (size := size + len(row.encode()) + 1) > limit:
            return "\n".join([*rows[:number], f"- and {len(rows) - number} more"])
    return "\n".join(rows)


def prose(text: str, limit: int = 2000) -> str:
    """Untrusted Markdown, made inert and at most about `limit` characters long."""
    return markdown_escape.markdown(_cut(text, limit))


def phrase(text: str, limit: int = 500) -> str:
    return markdown_escape.line(_cut(text, limit))


def output(text: str, limit: int = 4000, language: str = "") -> str:
    return markdown_escape.code_block(clip(mask(text).strip("\n"), limit), language) if text.strip() else ""


def small(*parts: str) -> str:
    return f"<sub>{' · '.join(filter(None, parts))}</sub>"


def _cut(text: str, limit: int) -> str:
    return text if len(text) <= limit else f"{mask(text)[:limit]}…"
