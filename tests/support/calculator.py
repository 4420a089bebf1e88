"""A tiny project with one bug, and the model replies that fix or review it."""

import secrets

from tests.support.model_server import call, say

FILES = {
    ".github/pullwright.yml": "agent:\n  test: python -m unittest\n",
    "calc.py": "def add(a, b):\n    return a - b\n",
    "test_calc.py": (
        "import unittest\n\nfrom calc import add\n\n\n"
        "class AddTest(unittest.TestCase):\n"
        "    def test_add(self):\n"
        "        self.assertEqual(add(2, 3), 5)\n"
    ),
}
FIXED = "def add(a, b):\n    return a + b\n"

PLAN = call("plan", goal="Make add add.", edits=[{"path": "calc.py", "change": "Use a plus."}], tests=[])
FIX = call("replace_text", path="calc.py", old="a - b", new="a + b")
GIVE_UP = call("give_up", reason="That is all.")


def finish(**changes):
    """Return a call of the `finish` tool, with `changes` overriding its default arguments."""
    description = {
        "type": "fix",
        "scope": "calc",
        "subject": "make add return the sum",
        "why": "It subtracted.",
        "changes": ["Use a plus in add."],
        "breaking": None,
    }
    return call("finish", **description | changes)


def finding(path, line, **changes):
    """Return one finding as the model reports it, with `changes` overriding its default fields."""
    defaults = {
        "path": path,
        "line": line,
        "start_line": None,
        "side": "RIGHT",
        "title": f"Fault in line {line}",
        "body": "It goes wrong.",
        "severity": "high",
        "category": "bug",
        "confidence": 0.9,
        "suggestion": None,
    }
    return defaults | changes


def reviewed(*findings, summary="Changes the code."):
    """Return the model's reply to a review request."""
    return say({"findings": list(findings), "summary": summary})


def fake_token():
    """Return a random string that looks like a GitHub token."""
    return "ghp" + "_" + secrets.token_hex(18)
