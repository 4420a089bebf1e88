"""Escaped text triggers nothing on GitHub: no mention, link, command, marker or suggestion."""

import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from markdown_it import MarkdownIt
from markdown_it.tree import SyntaxTreeNode

from pullwright import markdown_escape
from tests.support.calculator import fake_token

ZERO_WIDTH_SPACE = "\u200b"
GITHUB = MarkdownIt("commonmark").enable(["table", "strikethrough"])
ACTIVE_TEXT = re.compile(r"@\w|#\d|\bGH-\d|://|www\.", re.I)
ACTIVE_RAW = re.compile(r"^\s*/agent\b(?=\s|$)|<!--\s*pullwright|\b(fixes|closes):? #\d", re.I | re.M)
PIECES = [
    *("@", "bob", "#", "12", "GH-", "fixes ", "Closes: ", "/agent", " ", "\n", "\n\n", "\r", "\t", "    "),
    *("`", "``", "```", "~~~", "suggestion", "\\", "*", "**", "_", "[", "]", "(", ")", "!", "](", "]: "),
    *("<", ">", "<img src=x>", "<!--", " pullwright:run:1 ", "-->", "&#64;", "&lt;", "&#10;", "&#96;", "&"),
    *("http", "://", "ww", "w.", "x.io", "- ", "1. ", "> ", "|", "-|-", "---", "===", "$", "\u2028", "\0"),
]


def active_markup(markdown):
    """Return the parts of the Markdown that GitHub or the App would act on."""
    found = ACTIVE_RAW.findall(markdown)
    for node in SyntaxTreeNode(GITHUB.parse(markdown)).walk():
        if node.type in ("html_block", "html_inline", "link", "image", "heading", "table"):
            found.append(node.type)
        elif node.type == "fence" and node.info == "suggestion":
            found.append("suggestion")
        elif node.type == "text":
            found += ACTIVE_TEXT.findall(node.content)
    return found


def test_the_test_helper_detects_active_markup():
    for text in "@bob", "&#64;bob", "[a](b)", "<b>", "```suggestion\n```", "/agent stop", "www.x.io", "#1":
        assert active_markup(text), text


@settings(max_examples=1500, derandomize=True, deadline=None, database=None)
@given(st.lists(st.sampled_from(PIECES), max_size=14).map("".join))
def test_no_active_markup_survives_escaping(text):
    for written in (
        markdown_escape.markdown(text),
        markdown_escape.line(text),
        markdown_escape.code(text),
        markdown_escape.code_block(text),
    ):
        assert not active_markup(written), written
        # Nor can it swallow what follows it.
        assert GITHUB.render(f"{written}\n\nafter").endswith("<p>after</p>\n")
    assert "\n" not in markdown_escape.line(text)
    assert not ACTIVE_TEXT.search(markdown_escape.plain(text))


@pytest.mark.parametrize(
    "text",
    [
        "Use `a < b` in **my_func**, *not* `__eq__`.",
        "Two faults:\n\n- one\n- two\n\n1. first\n2. second",
        "```python\n@cache\ndef f(): ...  # see http://x.io\n```",
    ],
)
def test_ordinary_markdown_is_unchanged(text):
    assert markdown_escape.markdown(text) == text


@pytest.mark.parametrize(
    ("text", "written"),
    [
        ("Ask @bob", f"Ask @{ZERO_WIDTH_SPACE}bob"),
        ("See https://x.io/a.", "See `https://x.io/a`."),
        ("[docs](https://x.io)", "docs (`https://x.io`)"),
        ("![a cat](https://x.io/c.png)", "a cat"),
        ("In __init__.py, __not here__", "In \\_\\_init\\_\\_.py, **not here**"),
        ("A List<String>", "A List&lt;String>"),
        ("```suggestion\nx\n```", "```\nx\n```"),
    ],
)
def test_escaped_text_still_reads_the_same(text, written):
    assert markdown_escape.markdown(text) == written


def test_secrets_are_masked():
    token = fake_token()
    for write in (
        markdown_escape.markdown,
        markdown_escape.line,
        markdown_escape.plain,
        markdown_escape.code,
        markdown_escape.code_block,
    ):
        assert token[4:] not in write(f"key {token}")


def test_a_fence_is_longer_than_the_fences_inside_it():
    (block,) = GITHUB.parse(markdown_escape.fence("a\n````\nb", "suggestion"))
    assert (block.info, block.content) == ("suggestion", "a\n````\nb\n")
