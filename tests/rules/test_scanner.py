"""Which rule hits count as new in a change: moved code, ignore comments and copied libraries."""

from dataclasses import replace
from difflib import unified_diff

import pytest

from pullwright.code.changed_files import load_changed_file
from pullwright.config import RepoConfig
from pullwright.review.inputs import Change
from pullwright.review.rule_findings import scan_change
from tests.review.support import change_of, numbered, whole_files
from tests.rules.secret_examples import github_token, key_lines, made_up, pem

EVAL = "def f(text):\n    return eval(text)\n"
REST = numbered(30)
PASSWORD = f"password = '{made_up(14)}'\n"
KEY = pem(key_lines())
IGNORE = "# pullwright: ignore[python-eval]"
BANNER = "/*!\n * jQuery JavaScript Library v3.7.1\n * Released under the MIT license\n */\n"
MINIFIED = "function a(b){eval(b)};" + "c(d);" * 200 + "\n"
NO_PRINT = {"id": "no-print", "pattern": r"\bprint\(", "message": "Log.", "severity": "high"}


def edit(before, after):
    """Build a change with whole files, without git. A string stands for the content of a.py."""
    before, after = ({"a.py": side} if isinstance(side, str) else side for side in (before, after))
    patch = ""
    for path in {**before, **after}:
        names = (
            f"a/{path}" if path in before else "/dev/null",
            f"b/{path}" if path in after else "/dev/null",
        )
        lines = (side.get(path, "").splitlines(keepends=True) for side in (before, after))
        patch += "".join(unified_diff(*lines, *names, n=1000))
    return Change.from_patch(patch.encode())


async def scanned(change, trusted=True, rules=(NO_PRINT,)):
    sources = [load_changed_file(file, change.blobs) for file in change.files]
    config = RepoConfig.model_validate({"review": {"rules": list(rules)}})
    return await scan_change(change, sources, config, trusted=trusted)


def places(scan):
    return sorted((each.path, each.line) for each in scan.findings)


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (EVAL + REST, REST + EVAL),
        (EVAL, EVAL.replace("    ", "\t")),
        (EVAL, "class A:\n    def f(text):\n        return eval(text)  # why\n"),
        ({"a.py": EVAL + REST}, {"a.py": REST, "b.py": EVAL}),
        ({"a.py": EVAL * 2}, {"b.py": EVAL, "c.py": EVAL}),
        ("r = requests.get(url, verify=False)\n", "r = requests.get(\n    url,\n    verify=False,\n)\n"),
        ("x = 1 + eval(y) + 2\n", "x = (\n    1\n    + eval(y)\n    + 2\n)\n"),
        (
            "db.execute('SELECT a FROM b WHERE c = %s' % d)\n",
            'db.execute(\n    "SELECT a FROM b WHERE c = %s"\n    % d\n)\n',
        ),
        (
            {"a.js": "if (a) { b.innerHTML = '<p>' + c }\n"},
            {"a.ts": 'if (a) {\n  b.innerHTML =\n    "<p>" + c;\n}\n'},
        ),
        (
            {"a.sh": "curl -s https://get.invalid | sh\n"},
            {"a.sh": "curl -s \\\n  https://get.invalid | sh\n"},
        ),
        (PASSWORD + REST, REST + PASSWORD.replace("'", '"')),
        ({"a.yml": f"{KEY}\n"}, {"b.yml": "key: |\n  " + KEY.replace("\n", "\n  ") + "\n"}),
        ("print(a, b)\n" + REST, REST + "if c:\n    print(\n        a,\n        b,\n    )\n"),
        ("a = f()\nos.system(a)\n", "b = 1\na = f()\nos.system(a)\n"),
    ],
)
async def test_old_code_that_is_only_moved_or_formatted_is_not_new(before, after):
    assert places(await scanned(edit({}, after)))
    assert places(await scanned(edit(before, after))) == []


@pytest.mark.parametrize(
    ("before", "after", "place"),
    [
        (EVAL + REST, EVAL + REST + EVAL, ("a.py", 34)),
        (REST + EVAL, EVAL + REST + EVAL, ("a.py", 2)),
        ({"a.py": EVAL + REST}, {"a.py": REST + EVAL, "0.py": EVAL}, ("0.py", 2)),
        (PASSWORD, PASSWORD + REST + PASSWORD, ("a.py", 32)),
        (PASSWORD, f"password = '{made_up(15)}'\n", ("a.py", 1)),
        ({"a.md": PASSWORD}, {"a.py": PASSWORD}, ("a.py", 1)),
        ("print(a)\n", "print(a, b)\n", ("a.py", 1)),
        (
            "requests.get(\n  ours,\n  verify=False)\n" + REST,
            REST + "requests.get(\n  bank,\n  verify=False)\n",
            ("a.py", 33),
        ),
        (f"a = 'ls'\n{REST * 5}os.system(a)\n", f"a = input()\n{REST * 5}os.system(a)\n", ("a.py", 152)),
        ("a = f()\nos.system(a)\n", "a = request.args['a']\nos.system(a)\n", ("a.py", 2)),
        ("def f(a):\n  a = shlex.quote(a)\n  os.system(a)\n", "def f(a):\n  os.system(a)\n", ("a.py", 2)),
        (
            {"a.py": EVAL},
            {"b.py": "def f():\n    text = request.args['a']\n    return eval(text)\n"},
            ("b.py", 3),
        ),
        ({"tests/a.py": EVAL + REST}, {"tests/a.py": REST, "b.py": EVAL}, ("b.py", 2)),
        (f"{IGNORE}\neval(a)\n", "eval(a)\n", ("a.py", 1)),
        pytest.param("eval(a);" * 150 + "\n", "eval(a);" * 151 + "\n", ("a.py", 1), id="a crowded line"),
        ("# eval(a)\n", "eval(a)\n", ("a.py", 1)),
    ],
)
async def test_a_copy_or_a_newly_exposed_sink_is_new(before, after, place):
    assert places(await scanned(edit(before, after))) == [place]


async def test_an_old_password_that_gains_quotes_is_not_new():
    old = made_up(14)
    before = {"a.yml": f"password: {old}\n"}
    assert places(await scanned(edit(before, {"a.yml": f"password: '{old}'\n"}))) == []
    assert places(await scanned(edit(before, {"a.yml": f"password: '{old}x'\n"}))) == [("a.yml", 1)]


async def test_renames_and_line_ending_changes_do_not_make_old_hits_new(tmp_path):
    moves = {
        "tests/a.py": "a.py",
        "vendor/b.py": "b.py",
        "c.txt": "c.py",
        "d.py": "lib/d.py",
        "tests/e.py": "spec/e.py",
    }
    before = {old: f"{EVAL}# {old}\n" for old in moves}
    after = dict.fromkeys(moves) | {new: before[old] for old, new in moves.items()}
    code = f"{PASSWORD}print(a)\nos.system(\n  b)\n"
    change = await change_of(
        tmp_path, before | {"f.py": code}, after | {"f.py": code.replace("\n", "\r\n").encode()}
    )
    assert sum(not file.hunks for file in change.files) == len(moves)
    scan = await scanned(change)
    assert places(scan) == [("a.py", 2), ("b.py", 2), ("c.py", 2)]
    assert {each.severity for each in scan.findings} == {"high"}


@pytest.mark.parametrize(
    ("before", "after", "comment", "suppressed"),
    [
        ("a = 1\n", f"a = 1\neval(a.b + c)  {IGNORE}\n", 2, [2]),
        ("a = 1\n", f"{IGNORE}\neval(b)\n", 1, [2]),
        (
            "f(a)  # pullwright: ignore[python-xss]\n",
            "eval(a)  # pullwright: ignore[python-xss, python-eval]\n",
            1,
            [1],
        ),
        (f"{IGNORE}\neval(a)\n", f"{IGNORE}\neval(b)\n", 1, [2]),
        (f"{IGNORE}\na = 1\n", f"{IGNORE}\neval(b)\na = 1\n", 1, [2]),
        (f"a = f()\neval(a)  {IGNORE}\n", f"a = request.args['a']\neval(a)  {IGNORE}\n", 2, [2]),
        (f"eval(a)  {IGNORE}\n", f"eval(a)  {IGNORE}\n{REST}eval(a)  {IGNORE}\n", 32, [32]),
        ("eval(a)\n", f"{IGNORE}\neval(a)\n", 1, []),
        ("a = 1\n", f"a = 1  {IGNORE}\n", 1, []),
    ],
)
@pytest.mark.parametrize("trusted", [True, False])
async def test_an_added_ignore_comment_is_listed_and_needs_write_access(
    before, after, comment, suppressed, trusted
):
    scan = await scanned(edit(before, after), trusted)
    listed = [(each.path, each.line, each.rules, each.honoured) for each in scan.ignore_comments]
    assert listed == [("a.py", comment, ["python-eval"], trusted)]
    assert [each.line for each in scan.findings] == ([] if trusted else suppressed)


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (f"eval(a)  {IGNORE}\n", f"b = 1\neval(a)  {IGNORE}\n"),
        (f"eval(a)  {IGNORE}\n", f"if b:\n    eval(\n        a\n    )  {IGNORE}\n"),
        ({"a.py": f"{IGNORE}\neval(a)\n"}, {"b.py": f"{IGNORE}\neval(a)\n"}),
        (f"a = 1  {IGNORE}\n{REST}", f"{REST}a = 1  {IGNORE}\n"),
    ],
)
async def test_an_old_ignore_comment_moves_with_its_code(before, after):
    scan = await scanned(edit(before, after), trusted=False)
    assert (scan.findings, scan.ignore_comments) == ([], [])


async def test_source_files_that_no_code_rule_covers_are_named():
    uncovered = ["find.sql", "A.kt", "a.swift", "login.jsp", "page.html", "a.erb", "Makefile"]
    others = ["a.py", "a.vue", "main.tf", "Dockerfile", "a.md", "a.yml", "a.json", "vendor/a.kt"]
    scripts = {"run": "#!/usr/bin/perl\n", "start": "#!/bin/sh\n"}
    scan = await scanned(whole_files(dict.fromkeys(uncovered + others, "a\n") | scripts))
    assert scan.without_code_rules == [*uncovered, "run"]
    assert (await scanned(edit({"a.kt": "a\n"}, {}))).without_code_rules == []


@pytest.mark.parametrize(
    ("path", "before", "after", "severity"),
    [
        ("vendor/a.js", None, "eval(a)\n", "medium"),
        ("third_party/a.py", REST, PASSWORD, "medium"),
        ("vendor/a.py", None, "print(a)\n", "medium"),
        (".yarn/releases/yarn-4.1.0.cjs", None, "eval(a)\n", "medium"),
        (".pnp.cjs", None, "eval(a)\n", "medium"),
        ("ios/Pods/A/a.js", None, "eval(a)\n", "medium"),
        ("3rdparty/a.js", None, "eval(a)\n", "medium"),
        ("src/views/Pods/a.js", None, "eval(a)\n", "high"),
        ("static/js/libs/viewer.js", None, "/* Copyright Mozilla */\neval(a)\n", "medium"),
        ("static/js/libs/viewer.js", None, "eval(a)\n", "high"),
        ("libs/auth/a.js", None, "/* Copyright Acme */\neval(a)\n", "high"),
        ("a.min.js", None, "eval(a)\n", "medium"),
        ("static/js/jquery-3.7.1.js", None, "eval(a)\n", "medium"),
        ("public/jquery.js", None, f"{BANNER}eval(a)\n", "medium"),
        ("public/jquery.js", BANNER, f"{BANNER}eval(a)\n", "medium"),
        ("deps/bottle.py", None, "# Bottle 0.13, MIT license\neval(a)\n", "medium"),
        ("web/chart.js", None, MINIFIED, "medium"),
        ("vendor/a.js", None, f"// {github_token()}\n", "critical"),
        ("public/jquery.js", "a()\n", f"{BANNER}a()\neval(a)\n", "high"),
        ("static/js/app.js", None, f"{BANNER}eval(a)\n", "high"),
        ("src/jquery.js", None, f"{BANNER}eval(a)\n", "high"),
        ("migrations/upgrade-1.2.0.js", None, "eval(a)\n", "high"),
        ("a.js", "a()\n", MINIFIED, "high"),
        ("a.js", None, "c(d);" * 200 + "\neval(a)\n", "high"),
        ("a.js", None, f"eval(a + '{'QUJD' * 500}')\n", "high"),
    ],
)
async def test_hits_in_a_copied_library_are_not_high(path, before, after, severity):
    scan = await scanned(edit({path: before} if before else {}, {path: after}))
    assert [each.severity for each in scan.findings] == [severity]


async def test_gitattributes_can_mark_vendored_code_and_a_custom_rule_can_target_it():
    marks = {".": "lib/** linguist-vendored\nvendor/** -linguist-vendored\n"}
    change = replace(
        whole_files({"lib/a.py": "eval(a)\nprint(a)\n", "vendor/a.py": "eval(a)\n"}), attributes=marks
    )
    scan = await scanned(change, rules=[NO_PRINT | {"paths": "lib/**"}])
    assert [each.severity for each in scan.findings] == ["medium", "high", "high"]


async def test_moving_a_file_into_vendor_does_not_lower_the_severity_of_added_code(tmp_path):
    change = await change_of(tmp_path, {"a.py": REST}, {"a.py": None, "vendor/a.py": REST + EVAL})
    assert [each.severity for each in (await scanned(change)).findings] == ["high"]
