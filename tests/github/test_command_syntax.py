"""Which comments hold an `/agent` command, and which only quote one."""

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from pullwright import markdown_escape
from worker.command_syntax import COMMAND_LINE, COMMAND_NAMES, ParsedCommand, parse_command

PIECES = [
    *("/agent", "/review", "/", "agent", " stop", " ask", " full", "x", ":", ".", "-", " ", "\u00a0", "    "),
    *(
        "\n",
        "\n",
        "\n\n",
        "\r\n",
        "\r",
        "\t",
        "\f",
        "\x85",
        "\u2028",
        "\0",
        "`",
        "```",
        "~~~",
        "> ",
        "- ",
        "#",
    ),
    *("<!--", "-->", "<code>", "</code>", "<blockquote>", "===", "\\", "&#47;", "*"),
]
COMMENTS = st.lists(st.sampled_from(PIECES), max_size=12).map("".join)
properties = settings(max_examples=300, derandomize=True, deadline=None, database=None)


@pytest.mark.parametrize(
    ("comment", "name", "text"),
    [
        ("/agent review", "review", ""),
        ("/review", "review", ""),
        ("/review full", "review full", ""),
        ("  /Agent   REVIEW \t Full \r\n", "review full", ""),
        ("/ agent\u00a0review.", "review", ""),
        ("/agent: review", "review", ""),
        ("/agent review\nfull of bugs", "review", "full of bugs"),
        ("/agent review fully", "review", "fully"),
        ("Thanks!\r\n/agent ask Why `x`?\r\n\r\n```\r\nx\r\n```", "ask", "Why `x`?\n\n```\nx\n```"),
        ("> /agent stop\n\n/agent retry", "retry", ""),
        ("Thanks!\r/agent retry", "retry", ""),
        ("/agent", "help", ""),
        ("/agent reveiw now", "reveiw", "now"),
        ("/agent asking", "asking", ""),
    ],
)
def test_case_and_spacing_are_tolerated(comment, name, text):
    assert COMMAND_LINE.search(comment)  # so the receiver lets it through
    assert parse_command(comment) == ParsedCommand(name, text)


@pytest.mark.parametrize(
    "comment",
    [
        "",
        "Try /agent review",
        "> /agent review",
        "> They wrote\n/agent review",
        "`/agent review`",
        "Write `this\n/agent review` here",
        "```\n/agent review\n```",
        "~~~sh\n/agent review",
        "    /agent review",
        "<!--\n/agent review\n-->",
        "<blockquote>\n\n/agent review\n\n</blockquote>",
        "/agents review",
        "/agent/review.py is new",
        "/review.md",
        "/reviewer",
    ],
)
def test_quotes_code_and_paths_hold_no_command(comment):
    assert parse_command(comment) is None


@properties
@given(COMMENTS)
def test_the_receiver_lets_every_command_through(comment):
    if command := parse_command(comment):
        assert COMMAND_LINE.search(comment)
        assert command.name


@properties
@given(COMMENTS)
@example("/agent:stop")
@example("/ agent stop")
@example("/review!")
def test_quoted_or_escaped_text_holds_no_command(comment):
    quoted = "> " + comment.replace("\r\n", "\n").replace("\r", "\n").replace("\n", "\n> ")
    for text in (
        quoted,
        markdown_escape.fence(comment, ""),
        markdown_escape.markdown(comment),
        markdown_escape.line(comment),
    ):
        assert parse_command(text) is None, text


@properties
@given(st.sampled_from(COMMAND_NAMES), st.sampled_from([str.lower, str.upper, str.title]), COMMENTS)
def test_nothing_after_a_command_changes_it(name, case, rest):
    text = rest.replace("\r\n", "\n").replace("\r", "\n").strip()
    assert parse_command(f"{case(f'/agent {name}')}\n{rest}") == ParsedCommand(name, text)
