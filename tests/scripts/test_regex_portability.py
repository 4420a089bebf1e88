"""Checks that the source's regular expressions mean the same on every supported Python.

In Python 3.11.4, and in older builds of Debian 12's 3.11.2, a possessive group keeps what its last, failed
repetition had consumed: `(?:ab?c)*+` matches all of `aca`. An atomic group, `(?>ab?c)*+`, gives it back.
"""

import ast
import re

import pytest

from tests.support.needs import ROOT

_TOKEN = re.compile(r"\\.|\[\^?\]?(?:\\.|[^\]\\])*\]|\((?:\?>)?|\)(?:(?:[*+?]|\{[\d,]+\})\+)?")


def has_plain_possessive_group(pattern):
    opened = []
    for token in _TOKEN.findall(pattern):
        if token.startswith("("):
            opened.append(token)
        elif token.startswith(")") and opened and opened.pop() == "(" and token != ")":
            return True
    return False


def strings_in(source):
    for node in ast.walk(ast.parse(source)):
        parts = node.values if isinstance(node, ast.JoinedStr) else [node]
        values = [part.value for part in parts if isinstance(part, ast.Constant)]
        yield "".join(each.decode("latin-1") if isinstance(each, bytes) else str(each) for each in values)


@pytest.mark.parametrize("pattern", ["(?:ab)*+", "(?>a(?:b|[)])++)", r"(?P<x>a\))?+", "(ab){2,}+"])
def test_a_plain_possessive_group_is_recognised(pattern):
    assert has_plain_possessive_group(pattern)


def test_every_possessive_group_is_atomic():
    sources = [path for package in ("app", "worker", "pullwright") for path in (ROOT / package).rglob("*.py")]
    texts = {path: text for path in sources if re.search(r"\)\S*\+", text := path.read_text("utf-8"))}
    assert texts
    found = [each for text in texts.values() for each in strings_in(text) if has_plain_possessive_group(each)]
    assert found == []
