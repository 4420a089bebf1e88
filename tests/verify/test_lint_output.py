"""Reading the output of linters, formatters and type checkers."""

import pytest

from pullwright.verify.lint_output import new_messages, parse_lint_output

FORMS = {
    "flake8": ("./src/a.x:3:1: F401 'os' unused\n", "F401 'os' unused"),
    "ruff": ("F401 `os` unused\n --> src/a.x:3:8\n  |\n3 | import os\n  |        ^^\n", "F401 `os` unused"),
    "eslint": ("\n/workspace/src/a.x\n  3:7  error  Unused  no-unused-vars\n", "error Unused no-unused-vars"),
    "tsc": ("src/a.x(3,7): error TS2322: Wrong type.\n", "error TS2322: Wrong type."),
    "from-a-subfolder-in-colour": ("\x1b[1ma.x:3:2\x1b[0m: unreachable code\n", "unreachable code"),
    "annotation": (
        "::error title=ruff (F401),file=/workspace/src/a.x,line=3::src/a.x:3:8: F401 unused%0A  help\n",
        "F401 unused",
    ),
    "oxlint": ("  ! no-debugger\n   ,-[src/a.x:3:5]\n 3 | debugger;\n", "! no-debugger"),
    "biome": ("src/a.x:3:5 lint/noDebugger  FIXABLE  ━━━━━━\n", "lint/noDebugger FIXABLE"),
    "xo": ("\n  src/a.x:3:7\n  ✖  3:7  Unused  no-unused-vars\n", "Unused no-unused-vars"),
    "maven": ("[ERROR] /workspace/src/a.x:[3,1] Unused import\n", "Unused import"),
}


@pytest.mark.parametrize(("output", "text"), FORMS.values(), ids=FORMS)
def test_common_output_formats_are_parsed(output, text):
    assert list(map(str, parse_lint_output(f"{output}Found 1 error.\n", ["src/a.x"]))) == [
        f"src/a.x:3: {text}"
    ]


@pytest.mark.parametrize(
    "form",
    [
        "would reformat /workspace/{}",
        "[warn] {}",
        "ERROR: /workspace/{} Imports are incorrectly sorted.",
        "--- {}\t2020-01-01 01:34:09.060161+00:00\n@@ -1 +1 @@\n-import ok.x\n+import ok.x",
        "index 12ee743..4693ad3\n--- a/{}\n+++ b/ok.x",
        "Diff in /workspace/{}:3:",
        "{} format ━━━━━━",
    ],
)
def test_a_formatter_that_fails_on_one_more_file_has_one_new_error(form):
    files = ["a.x", "b.x", "ok.x"]
    before = parse_lint_output(f"> fmt ok.x\n{form.format('a.x')}\n1 file differs", files)
    after = parse_lint_output(
        f"> fmt ok.x\n{form.format('a.x')}\n{form.format('b.x')}\n2 files differ", files
    )
    assert [message.path for message in after] == ["a.x", "b.x"]
    assert [message.path for message in new_messages(after, before, [])] == ["b.x"]


def test_a_hook_that_newly_fails_is_not_hidden_by_the_old_errors_of_another():
    old = "flake8......Failed\na.x:3:1: F401 unused\n"
    before, after = (parse_lint_output(f"{old}size......{word}", ["a.x"]) for word in ("Passed", "Failed"))
    assert list(map(str, new_messages(after, before, []))) == ["size......Failed"]
