"""Escapes untrusted text so that it is safe to post on GitHub.

The result reads the same, but cannot mention anyone, load an image, link, close an issue or give a command.
Markdown is parsed and written out again in a small set of harmless forms, since a filter over the source
would have to foresee every way to spell a link.
"""

import re
from collections.abc import Iterator
from itertools import groupby
from textwrap import indent
from typing import Literal

from markdown_it import MarkdownIt
from markdown_it.tree import SyntaxTreeNode

from pullwright.masking import mask

# GitHub finds mentions and references after rendering, so a backslash does not stop them. This does.
_ZERO_WIDTH_SPACE = "\u200b"
_MENTION_OR_REFERENCE = re.compile(
    r"(?<=@)(?=\w)|(?<=#)(?=\d)|(?<=\bGH-)(?=\d)|(?<=/issues/)(?=\d)|(?<=/pull/)(?=\d)", re.I
)
# Closing keywords, slash commands and our markers. They are read from the raw text, so they act in code too.
_RAW_TEXT_COMMAND = re.compile(
    r"\b(?:close[sd]?|fix(?:e[sd])?|resolve[sd]?)(?=:?[ \t]{1,9}\S{0,200}(?:#|GH-|/issues/)\d)"
    r"|^[^\S\n]*/(?=[a-z][\w-]*(?:\s|$)|[^\S\n]?(?:agent|review)(?![\w/-]|\.\w))"
    r"|<!--(?=\s{0,9}pullwright)",
    re.I | re.M,
)
_COMMIT_DIRECTIVE = re.compile(
    r"\[(?=(?:skip|no|ci|actions)[ -]\w+\])|^[a-z-]{1,40}-(?:by|checks)(?=:)", re.I | re.M
)
_URL = re.compile(r"((?:[a-z]{0,12}://|www\.)(?:\S*[^\s.,;:)])?)", re.I)
_SPECIAL = re.compile(r"[\\*\[\]~|$]|(?<![^\W_])_|_(?![^\W_])")
_BLOCK_START = re.compile(r"^(\d*)([-+=#>.)])")
_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_ENTITIES = str.maketrans({"&": "&amp;", "<": "&lt;", "`": "&#96;"})
# Languages that a code block may name. Others, such as `suggestion` and `mermaid`, do more than highlight.
_LANGUAGES = frozenset(
    {"python", "py", "js", "javascript", "jsx", "ts", "typescript", "tsx", "go", "rust", "java", "c", "cpp"}
    | {"ruby", "csharp", "php", "sh", "bash", "sql", "json", "yaml", "toml", "html", "css", "diff"}
)

_parser = MarkdownIt("commonmark", {"html": False})

_Run = tuple[Literal["text", "code", "mark"], str]


def markdown(text: str) -> str:
    """Escape Markdown, keeping its paragraphs, lists, quotes, emphasis and code."""
    return _render_blocks(SyntaxTreeNode(_parser.parse(_clean_and_mask(text))))


def line(text: str) -> str:
    """Escape Markdown that must stay on one line."""
    return _render_paragraph(SyntaxTreeNode(_parser.parseInline(" ".join(_clean_and_mask(text).split()))))


def plain(text: str) -> str:
    """Escape a title or a commit message, which are not Markdown."""
    text = _MENTION_OR_REFERENCE.sub(_ZERO_WIDTH_SPACE, _break_commands(_clean_and_mask(text)))
    text = text.replace("://", f":{_ZERO_WIDTH_SPACE}//").replace("www.", f"www{_ZERO_WIDTH_SPACE}.")
    return _COMMIT_DIRECTIVE.sub(rf"\g<0>{_ZERO_WIDTH_SPACE}", text)


def code(text: str) -> str:
    """Return the text as an inline code span."""
    text = _break_commands(_clean_and_mask(text).replace("\n", " "))
    ticks = _backticks(text, 1)
    return f"{ticks} {text} {ticks}" if "`" in text or not text else f"{ticks}{text}{ticks}"


def code_block(text: str, language: str = "") -> str:
    """Return the text as a fenced code block."""
    text = _break_commands(_clean_and_mask(text)).removesuffix("\n")
    return fence(text, language if language in _LANGUAGES else "")


def is_harmless(text: str) -> bool:
    """Return whether `text` can go in a code block unchanged."""
    return _break_commands(_clean_and_mask(text)) == text


def fence(text: str, info: str) -> str:
    """Put `text`, unescaped, in a fenced block that it cannot end."""
    ticks = _backticks(text, 3)
    return f"{ticks}{info}\n{text}\n{ticks}"


def _backticks(text: str, minimum: int) -> str:
    """Return a run of backticks that is longer than any in `text`."""
    return "`" * max([minimum, *(len(run) + 1 for run in re.findall("`+", text))])


def _clean_and_mask(text: str) -> str:
    return mask(_CONTROL.sub("\ufffd", text.replace("\r\n", "\n").replace("\r", "\n")))


def _break_commands(text: str) -> str:
    return _RAW_TEXT_COMMAND.sub(lambda match: f"{match[0][:-1]}{_ZERO_WIDTH_SPACE}{match[0][-1]}", text)


def _render_blocks(parent: SyntaxTreeNode) -> str:
    return "\n\n".join(filter(None, map(_render_block, parent.children)))


def _render_block(node: SyntaxTreeNode) -> str:
    match node.type:
        case "fence" | "code_block":
            return code_block(node.content, node.info.strip().lower())
        case "blockquote":
            return "\n".join(f"> {row}" for row in _render_blocks(node).split("\n"))
        case "bullet_list":
            return "\n".join(_render_list_item("- ", item) for item in node.children)
        case "ordered_list":
            items = enumerate(node.children, int(node.attrs.get("start", 1)))
            return "\n".join(_render_list_item(f"{number}. ", item) for number, item in items)
    return _render_paragraph(node)


def _render_list_item(bullet: str, item: SyntaxTreeNode) -> str:
    return bullet + indent(_render_blocks(item), " " * len(bullet)).lstrip(" ")


def _render_paragraph(node: SyntaxTreeNode) -> str:
    # Neighbours are joined first: two harmless halves can make an address, and two code spans a broken one.
    parts = (_render_run(kind, text) for kind, text in _merge_runs(_urls_as_code(_merge_runs(_runs(node)))))
    return _BLOCK_START.sub(r"\1\\\2", "".join(parts).strip())


def _runs(node: SyntaxTreeNode) -> Iterator[_Run]:
    """Flatten an inline node into runs of text, code and emphasis marks."""
    match node.type:
        case "text" | "text_special":
            yield "text", _CONTROL.sub("\ufffd", re.sub(r"\s", " ", node.content))
        case "softbreak" | "hardbreak":
            yield "text", " "
        case "code_inline":
            yield "code", node.content
        case "strong" if node.markup == "__" and _is_dunder_name(node):
            yield from [("text", "__"), *_child_runs(node), ("text", "__")]
        case "strong" | "em":
            mark = "**" if node.type == "strong" else "*"
            yield from [("mark", mark), *_child_runs(node), ("mark", mark)]
        case "link" if node.markup != "autolink":
            yield from [*_child_runs(node), ("text", " ("), ("code", str(node.attrs["href"])), ("text", ")")]
        case _:
            yield from _child_runs(node)


def _is_dunder_name(node: SyntaxTreeNode) -> bool:
    """Return whether `__text__` is an identifier. `__init__` is far more often Python than emphasis."""
    return "".join(child.content for child in node.children).isidentifier()


def _child_runs(node: SyntaxTreeNode) -> Iterator[_Run]:
    return (run for child in node.children for run in _runs(child))


def _merge_runs(runs: Iterator[_Run]) -> Iterator[_Run]:
    for kind, group in groupby((run for run in runs if run[1]), key=lambda run: run[0]):
        yield kind, "".join(text for _, text in group)


def _urls_as_code(runs: Iterator[_Run]) -> Iterator[_Run]:
    for kind, text in runs:
        for number, part in enumerate(_URL.split(text) if kind == "text" else [text]):
            yield "code" if number % 2 else kind, part


def _render_run(kind: str, text: str) -> str:
    if kind == "code":
        return code(text)
    if kind == "mark":
        return text
    text = _MENTION_OR_REFERENCE.sub(_ZERO_WIDTH_SPACE, _break_commands(mask(text)))
    return _SPECIAL.sub(r"\\\g<0>", text).translate(_ENTITIES)
