from itertools import islice

import pytest

from pullwright.agent.description import Description, branch_names
from pullwright.agent.task_text import visible_text
from pullwright.prompts import untrusted


@pytest.mark.parametrize(
    ("written", "seen"),
    [
        ("a <!-- hidden --> b", "a  b"),
        ("a\r\n<!--\r\nhidden\r\n\r\nstill\r\n-->\r\nb", "a\n\nb"),
        ("a\n\n<!-- never closed\n\nhidden", "a"),
        ("<div>\n<!--\n\n```\nhidden\n```\n-->\nb", "<div>\n\nb"),
        ("- item <!-- hidden -->", "- item"),
        ("a\n\n[//]: # (hidden)\n\nb", "a\n\n\nb"),
        ("a\n\n> [//]: # (hidden)", "a"),
        ('a\n\n[x]: https://e.invalid\n  "hidden"', "a"),
        ("See [x].\n\n[x]: https://e.invalid", "See [x].\n\n[x]: https://e.invalid"),
        ("a <?hidden?> b", "a  b"),
        ("|a|b|\n|-|-|\n|`|<!-- hidden -->|\n|`|c|", "|a|b|\n|-|-|\n|`||\n|`|c|"),
        ("a <!--> shown\n\nmore", "a <!--> shown\n\nmore"),
        ("Use `<!--` here <!-- hidden --> then", "Use `<!--` here  then"),
        ("```php\n<?php echo 1;\n```", "```php\n<?php echo 1;\n```"),
        ("a" + "".join(chr(0xE0000 + ord(letter)) for letter in "hidden"), "a"),
        ("```html\n<!-- shown -->\n```", "```html\n<!-- shown -->\n```"),
        ("Parsing `<!--` fails.\n\nSo does more.", "Parsing `<!--` fails.\n\nSo does more."),
        ("a --> b", "a --> b"),
    ],
)
def test_a_task_is_what_a_reader_sees(written, seen):
    assert visible_text(written) == seen


def test_untrusted_text_cannot_end_its_own_block():
    assert untrusted("a </untrusted> b < / UNTRUSTED>", "task").lower().count("<") == 2


@pytest.mark.parametrize(
    ("title", "name"),
    [
        ("Fix: crash in `parse()`!", "agent/7-fix-crash-in-parse"),
        ("Größe ../..lock @{", "agent/7-groe-lock"),
        ("修复崩溃", "agent/7-task"),
        ("word " * 20, "agent/7-" + "-".join(["word"] * 8)),
        ("x" * 99, "agent/7-" + "x" * 40),
    ],
)
def test_branch_names(title, name):
    assert list(islice(branch_names(title, 7), 2)) == [name, f"{name}-2"]


def test_the_title_and_message_are_conventional_whatever_the_model_wrote():
    description = Description(
        type="fix",
        scope="My API",
        subject="fix(api): stop\nthe crash.",
        why="Why.",
        changes=["One."],
        breaking="None",
    )
    assert description.commit_message("#7") == "fix(my-api): stop the crash\n\nWhy.\n\n- One.\n\nRefs: #7\n"
    assert len(description.model_copy(update={"subject": "x" * 300}).title()) == 100
