"""Finding and replacing text in a file's bytes, without any tool or workspace."""

import codecs
import re
from dataclasses import dataclass

import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from pullwright.agent.engines.builtin.document import TextDocument
from pullwright.errors import UsageError
from tests.support.calculator import fake_token

properties = settings(deadline=None, database=None, derandomize=True, max_examples=150)


def replaced(data, old, new):
    document = TextDocument("f", data)
    document.replace(old, new)
    return document.data


def refusal(data, old, new="z"):
    document = TextDocument("f", data)
    with pytest.raises(UsageError) as error:
        document.replace(old, new)
    assert document.data == data
    return str(error.value)


CASES = {
    "exact-beats-looser": (b"a \nb\na\nb\n", "a\nb", "c", b"a \nb\nc\n"),
    "trailing-space-beats-indentation": (b" a\n b\na \nb\n", "a\nb", "c", b" a\n b\nc\n"),
    "trailing-space-stays-in-context": (b"x = a  \nb\t\n", "a\nb", "a\nc", b"x = a  \nc\t\n"),
    "trailing-space-in-old": (b"xy\nx\n", "x ", "z", b"xy\nz\n"),
    "deeper": (
        b"if a:\n    b\n    c\n",
        "b\nc",
        "if b:\n    c\n\nd",
        b"if a:\n    if b:\n        c\n\n    d\n",
    ),
    "too-shallow-yet-exact": (b"a:\n\t\tb\n", "\tb", "\tb\n\tc", b"a:\n\t\tb\n\t\tc\n"),
    "no-indentation-given": (b"a:\n\tb\n", "b", "b\n\tc", b"a:\n\tb\n\tc\n"),
    "shallower": (b"a\nb\n", "    a\n    b\n", "    a\n    c\n", b"a\nc\n"),
    "spaces-to-tabs": (
        b"{\n\ta {\n\t}\n",
        "    a {\n    }",
        "    a {\n        b\n    }",
        b"{\n\ta {\n\t\tb\n\t}\n",
    ),
    "tabs-to-spaces": (b"a:\n  b\n", "a:\n\tb", "a:\n\tb:\n\t\tc", b"a:\n  b:\n    c\n"),
    "two-to-four": (b"a:\n    b\n", "a:\n  b", "a:\n  b:\n    c\nd", b"a:\n    b:\n        c\nd\n"),
    "new-goes-further-out": (b"a:\n\tb\n", "    b", "    b\nc", b"a:\n\tb\nc\n"),
    "alignment-stays": (b"a:\n\tb\n\tc\n", "b\nc", "fooo(b,\n     c)", b"a:\n\tfooo(b,\n\t     c)\n"),
    "lines-removed": (b"a\n\tb\n\tc\nd\n", "b\nc\n", "", b"a\nd\n"),
    "crlf": (b"a\r\nb\r\nc\r\n", "a\nb", "x\ny\nz", b"x\r\ny\r\nz\r\nc\r\n"),
    "crlf-from-a-line-end": (b"a\r\nb\r\n", "\nb", "\nx", b"a\r\nx\r\n"),
    "crlf-spelled-out": (b"a\r\nb\r\n", "a\r\nb", "a\r\nx", b"a\r\nx\r\n"),
    "mixed": (b"a\r\nb\nc\r\nd\n", "a\nb\nc\n", "a\nx\ny\nc\n", b"a\r\nx\ny\nc\r\nd\n"),
    "cp1252": (b"# Un caf\xe9 au lait\na\n", "café", "thé", b"# Un th\xe9 au lait\na\n"),
    "bom-and-a-stray-byte": (codecs.BOM_UTF8 + b"\xff a\n", "a", "b", codecs.BOM_UTF8 + b"\xff b\n"),
    "no-final-newline": (b"a\nb", "b\n", "c\nd\n", b"a\nc\nd"),
    "final-newline-on-request": (b"a\nb", "b", "b\n", b"a\nb\n"),
}


@pytest.mark.parametrize(("data", "old", "new", "expected"), CASES.values(), ids=CASES)
def test_replacing_matches_loosely_and_keeps_the_files_style(data, old, new, expected):
    assert replaced(data, old, new) == expected


@pytest.mark.parametrize(
    ("data", "old", "message"),
    [
        (b"aaa\n", "aa", "more than once, at lines 1, 1."),
        (b"a\r\nb\na\nb\n", "a\nb", "more than once, at lines 1, 3."),
        (b"a \nb\na\t\nb\n", "a\nb", "more than once, ignoring trailing space, at lines 1, 3."),
        (b" a\n b\n\ta\n\tb\n", "a\nb", "more than once, ignoring indentation, at lines 1, 3."),
        (b"if a:\n    b\nc\n", "if a:\n  b\n  c", "It differs only in spacing."),
        (b"a\n", " ", "Nothing there is like it."),
        (b"a\n", "key = '[masked]'", "stands for a secret"),
        (b"z\n", "z", "are the same"),
        (b"", "a", "does not occur"),
    ],
)
def test_an_edit_without_exactly_one_match_is_refused(data, old, message):
    assert message in refusal(data, old)


def test_a_miss_shows_the_nearest_lines_with_secrets_masked():
    token = fake_token()
    functions = [f"def part_{n}(items):\n    return len(items) + {n}\n" for n in range(400)]
    functions[325] = f"def total(prices):\n    key = '{token}'\n    return sum(prices)\n"
    message = refusal("".join(functions).encode(), "def totals(prices):\n    key = ''\n    return sum(price)")
    assert "651\tdef total(prices):\n652\t    key = '[masked]'\n653\t    return sum(prices)" in message
    assert token not in message and message.count("\n") == 9


def test_what_an_encoding_cannot_hold_is_refused():
    assert r"cp1252, which cannot hold '\u2192'" in refusal(b"# Un caf\xe9 au lait\n", "caf", "→")
    with pytest.raises(UsageError, match="binary"):
        TextDocument("f", b"a\0")


@dataclass
class File:
    mark: bytes
    encoding: str
    lines: list  # without endings
    endings: list

    def encode(self, start=0, end=None):
        pairs = zip(self.lines[start:end], self.endings[start:end], strict=True)
        return "".join(line + ending for line, ending in pairs).encode(self.encoding)

    @property
    def data(self):
        return self.mark + self.encode()


FORMS = [
    (b"", "utf-8"),
    (codecs.BOM_UTF8, "utf-8"),
    (codecs.BOM_UTF16_LE, "utf-16-le"),
    (codecs.BOM_UTF16_BE, "utf-16-be"),
]
words = st.text("ab é\t\f\r", max_size=5)


@st.composite
def files(draw):
    """Each line holds its own number, so that any run of them is unique."""
    size = draw(st.integers(1, 7))
    indents, spaces = st.sampled_from(["", "  ", "\t", "\t\t"]), st.sampled_from(["", " ", "\t"])
    lines = [f"{draw(indents)}<{n}>{draw(words)}é{draw(spaces)}" for n in range(size)]
    endings = [draw(st.sampled_from(["\n", "\r\n"])) for _ in range(size - 1)]
    return File(*draw(st.sampled_from(FORMS)), lines, [*endings, draw(st.sampled_from(["\n", "\r\n", ""]))])


@properties
@given(st.binary().filter(lambda data: b"\0" not in data and not data.startswith((b"\xff\xfe", b"\xfe\xff"))))
def test_any_bytes_around_an_edit_stay(data):
    assume(b"<old>" not in data)
    half = len(data) // 2
    assert (
        replaced(data[:half] + b"<old>" + data[half:], "<old>", "new") == data[:half] + b"new" + data[half:]
    )


@properties
@given(files(), st.data(), st.text("xy é\t\n", max_size=12))
def test_an_exact_edit_changes_only_its_own_bytes(file, data, new):
    text = file.encode().decode(file.encoding)
    anchor = data.draw(st.sampled_from(list(re.finditer(r"<\d>", text))))
    start, end = data.draw(st.integers(0, anchor.start())), data.draw(st.integers(anchor.end(), len(text)))
    before, old, after = text[:start], text[start:end], text[end:]
    assume(not before.endswith("\r") and not old.endswith("\r"))
    assume(not (before.endswith((" ", "\t")) and old.startswith(("  ", "\t"))))  # that one is indented anew
    result = replaced(file.data, old.replace("\r\n", "\n"), new)
    head, tail = file.mark + before.encode(file.encoding), after.encode(file.encoding)
    assert result.startswith(head) and result.endswith(tail)
    middle = result[len(head) : len(result) - len(tail)].decode(file.encoding)
    assert middle.replace("\r\n", "\n") == new
    if len(kinds := set(file.endings) - {""}) == 1:
        assert middle == new.replace("\n", *kinds)


@properties
@given(files(), st.data(), st.sampled_from(["", "    ", "\t"]))
def test_lines_given_only_to_find_the_place_keep_their_bytes(file, data, shift):
    row = data.draw(st.integers(0, len(file.lines) - 1))
    start, end = data.draw(st.integers(0, row)), data.draw(st.integers(row + 1, len(file.lines)))
    old = "".join(
        f"{shift}{line.rstrip().replace(chr(9), '    ', line.index('<'))} \n"
        for line in file.lines[start:end]
    )
    assume(all(line.strip() in old for line in file.lines[start:end]))
    result = replaced(file.data, old, old.replace(f"<{row}>", "changed"))
    assert result.startswith(file.mark + file.encode(0, row))
    assert result.endswith(file.endings[row].encode(file.encoding) + file.encode(row + 1))
    assert "changed".encode(file.encoding) in result


@properties
@given(files(), st.data())
def test_inserting_adds_one_line_and_keeps_the_rest(file, data):
    row = data.draw(st.integers(0, len(file.lines)))
    document = TextDocument("f", file.data)
    document.insert(row, "new")
    head, tail = file.mark + file.encode(0, row), file.encode(row)
    assert document.data.startswith(head) and document.data.endswith(tail)
    added = document.data[len(head) : len(document.data) - len(tail)].decode(file.encoding)
    ending = next((ending for ending in file.endings[max(row - 1, 0) :: -1] if ending), "\n")
    assert added == (f"new{ending}" if tail or file.endings[-1] else f"{ending}new")


@properties
@given(st.lists(st.integers(-2, 1), min_size=1, max_size=6), *[st.sampled_from(["\t", "  ", "    "])] * 2)
def test_new_lines_are_indented_as_the_file_is(moves, ours, theirs):
    depths = [1]
    for move in moves:
        depths.append(max(depths[-1] + move, 0))

    def block(step, outer, depths):
        return "".join(f"{step * (outer + depth)}line{n}\n" for n, depth in enumerate([0, *depths]))

    result = replaced(block(theirs, 2, [1]).encode(), block(ours, 0, [1]), block(ours, 0, depths))
    assert result.decode() == block(theirs, 2, depths)
