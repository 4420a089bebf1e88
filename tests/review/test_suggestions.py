"""A suggestion, once applied, is indented right and repeats no neighbouring line."""

import pytest

from pullwright.review.inputs import Change
from tests.review.support import answer, raw_finding, run_review, whole_files

PYTHON = "def mean(rows):\n    total = sum(rows)\n\n    log(total)\n    return total / 0\n\n\nend = 1\n"
LOOP = "def first(rows):\n    for row in rows:\n        use(row)\n        return rows\n"
YAML = "server:\n  hosts:\n    - name: web\n  port: 8o80\n"
GO = "package a\n\nfunc f() {\n\tif ok {\n\t\tuse(a)\n\t}\n}\n"
JS = "function f() {\n  const a = get();\n  use(a);\n}\n"
RUBY = "def f(x)\n  if x\n    a(x)\n  end\nend\n"
GUARD = "    if rows:\n        log(0)"
CASES = {
    "right as it is": ("a.py", PYTHON, 4, GUARD, GUARD),
    "no indentation": ("a.py", PYTHON, 5, "return 1", "    return 1"),
    "a block with none": ("a.py", PYTHON, 4, "if rows:\n    log(0)", GUARD),
    "a stripped first line": ("a.py", PYTHON, 4, GUARD.strip(), GUARD),
    "two statements": ("a.py", PYTHON, 4, "a()\nb()", "    a()\n    b()"),
    "two statements, stripped": ("a.py", PYTHON, 4, "a()\n    b()", "    a()\n    b()"),
    "the diff's space": ("a.py", PYTHON, 5, "     return 1", "    return 1"),
    "the diff's space before tabs": ("a.go", GO, 5, " \t\tuse(b)", "\t\tuse(b)"),
    "arguments, stripped": ("a.py", "f(\n    a,\n)\n", 2, "a,\n    b,", "    a,\n    b,"),
    "too deep": ("a.py", PYTHON, 5, "        return 1", "    return 1"),
    "a tab among spaces": ("a.py", PYTHON, 4, "\tif rows:\n\t\tlog(0)", GUARD),
    "spaces among tabs": (
        "a.go",
        GO,
        5,
        "        if a {\n            use(a)\n        }",
        "\t\tif a {\n\t\t\tuse(a)\n\t\t}",
    ),
    "a recipe": ("Makefile", "all:\n\tcc a.c\n", 2, "    cc -O2 a.c", "\tcc -O2 a.c"),
    "a key": ("a.yml", YAML, 4, "port: 8080", "  port: 8080"),
    "a list's item": ("a.yml", YAML, 3, "- name: db\n  tls: true", "    - name: db\n      tls: true"),
    "moved out of a loop": ("a.py", LOOP, 4, "    return rows", "    return rows"),
    "perhaps moved out": ("a.py", LOOP, 4, "    return None", None),
    "only loses its indentation": ("a.py", LOOP, 4, "return rows", None),
    "a new branch": ("a.go", GO, 5, "\t} else {\n\t\tuse(a)", "\t} else {\n\t\tuse(a)"),
    "the line before": ("a.py", PYTHON, 5, "    log(total)\n    return 1", "    return 1"),
    "the line after": ("a.py", PYTHON, 4, "    log(0)\n    return total / 0", "    log(0)"),
    "past a blank line": ("a.py", PYTHON, 4, "total = sum(rows)\n\nlog(0)", "    log(0)"),
    "the whole function": ("a.js", JS, 2, JS.replace("get()", "take()"), "  const a = take();"),
    "its own brace": ("a.js", JS, 3, "  if (a) {\n    use(a);\n  }", "  if (a) {\n    use(a);\n  }"),
    "a neighbour in the middle": ("a.js", JS, 2, "  const a = 1;\n  use(a);\n  end();", None),
    "only a neighbour": ("a.js", JS, 2, "  use(a);", None),
    "a like line in a new block": ("a.js", JS, 2, "  if (b)\n    use(a);", None),
    "an end from below": ("a.rb", RUBY, 3, "b(x)\nend", "    b(x)"),
    "two ends from below": ("a.rb", RUBY, 3, "b(x)\nend\nend", "    b(x)"),
    "its own end": ("a.rb", RUBY, 3, "if y\n  b(x)\nend", "    if y\n      b(x)\n    end"),
    "a fi from below": ("a.sh", "if a; then\n  rm $x\nfi\n", 2, 'rm "$x"\nfi', '  rm "$x"'),
    "a brace from below": ("a.kt", "fun f() {\n    a()\n}\n", 2, "b()\n}", "    b()"),
    "a diff": ("a.js", JS, 3, "-  use(a);\n+  use(a, 2);", None),
    "a diff's plus": ("a.js", JS, 3, "+  use(a, 2);", None),
    "an increment": ("a.js", JS, 3, "++a;", "  ++a;"),
}


@pytest.mark.parametrize(("path", "text", "line", "given", "offered"), CASES.values(), ids=CASES)
async def test_a_suggestion_is_repaired_or_left_out(server, path, text, line, given, offered):
    server.script(answer(raw_finding(path, line, suggestion=given)))
    (finding,) = (await run_review(whole_files({path: text}), server, refute=False)).findings
    assert finding.suggestion == offered


@pytest.mark.parametrize(
    ("path", "text", "good", "bad"),
    [
        ("a.py", "def f():\n    return 1\n", "    return 2", "return (2"),
        ("a.py", "def f():\n    return 1\n", "    return 2", "    return 2 +"),
        ("a.ts", "function f() {\n  return 1;\n}\n", "  return 2;", "  return 2; }"),
        ("a.go", "package a\nfunc f() int { return 1 }\n", "func f() int { return 2 }", "func f() int {"),
        ("a.json", '{\n  "a": 1\n}\n', '  "a": 2', '  "a": 2,'),
    ],
)
async def test_a_suggestion_is_offered_only_if_the_file_still_parses(server, path, text, good, bad):
    server.script(
        answer(raw_finding(path, 2, title="A", suggestion=good), raw_finding(path, 2, suggestion=bad))
    )
    review = await run_review(whole_files({path: text}), server)
    assert [finding.suggestion for finding in review.findings] == [good, None]


async def test_in_a_patch_a_suggestion_must_add_no_error_to_its_hunk(server):
    patch = b"--- a/a.py\n+++ b/a.py\n@@ -10,2 +10,2 @@\n     if ready:\n-        go(1)\n+        go(2)\n"
    good, bad = "        go(3)", "        go(3"
    server.script(
        answer(raw_finding("a.py", 11, title="A", suggestion=good), raw_finding("a.py", 11, suggestion=bad))
    )
    review = await run_review(Change.from_patch(patch), server)
    assert [finding.suggestion for finding in review.findings] == [good, None]
