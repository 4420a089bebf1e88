import json

import pytest

from pullwright.code.snippets import list_paths
from tests.support.calculator import FILES, FIX, FIXED, PLAN, fake_token
from tests.support.model_server import call, calls, raw_call, text_of
from tests.support.repos import make_repo

CONFIG = ".github/pullwright.yml"
LONG = "".join(f"line {number}\n" for number in range(1, 1001))


def shell(command):
    return call("run_command", command=command)


async def test_reading_listing_and_searching(solve):
    run = await solve(
        calls(
            call("read_file", path="docs/long.txt", start_line=10, end_line=11),
            call("read_file", path="/workspace/docs/long.txt"),
            call("read_file", path="feed.txt"),
            call("list_files", path="docs"),
            call("grep", pattern=r"add\(", glob="test_*.{js,py}"),
            call("grep", pattern="line", path="docs"),
        ),
        files=FILES | {"docs/long.txt": LONG, "feed.txt": "a\fb\u2028c\r\nd"},
    )
    ranged, whole, feed, listed, found, many = run.results[:6]
    assert ranged == "docs/long.txt, lines 10-11 of 1000\n10\tline 10\n11\tline 11"
    assert whole.endswith("400\tline 400\n[Go on with start_line=401.]")
    assert feed == "feed.txt, lines 1-2 of 2\n1\ta\fb\u2028c\n2\td"
    assert listed == "1 file\ndocs/long.txt"
    assert found.split("\n")[::2] == [
        "2 matching lines",
        "test_calc.py:8:         self.assertEqual(add(2, 3), 5)",
    ]
    assert many.endswith("docs/long.txt:100: line 100\n[There are more. Narrow the pattern or the path.]")


def test_a_long_listing_folds_the_fullest_folders():
    locales = [f"src/locale/{number:02}/messages/{name}" for number in range(30) for name in ("a.po", "a.mo")]
    assert list_paths(["src/a.py", *locales], 1500).split("\n") == [
        "src/a.py",
        *(f"src/locale/{number:02}/ (2 files)" for number in range(30)),
    ]
    files = ["setup.py", "src/a.py", "src/b.py", *(f"data/set/{number}.csv" for number in range(500))]
    assert list_paths(files, 400) == "data/set/ (500 files)\nsetup.py\nsrc/a.py\nsrc/b.py"
    assert list_paths([f"{number:03}.txt" for number in range(500)], 300).endswith("011.txt\n[and 488 more]")


async def test_every_kind_of_edit_and_undo(solve):
    run = await solve(
        PLAN,
        calls(
            FIX,
            call("create_file", path="pkg/new.py", content="a\nc\n"),
            call("insert_lines", path="pkg/new.py", after_line=1, text="b"),
            call("rename_file", path="pkg/new.py", new_path="lib/moved.py"),
            call("delete_file", path="old.txt"),
            call("delete_file", path="test_calc.py"),
            shell("echo junk > junk.txt"),
            call("undo"),
            call("undo"),
            call("grep", pattern="^b$"),
            call("show_diff"),
        ),
        files=FILES | {"old.txt": "old\n"},
    )
    assert run.files.keys() == {*FILES, "lib/moved.py"}
    assert (run.files["calc.py"].decode(), run.files["lib/moved.py"]) == (FIXED, b"a\nb\nc\n")
    assert run.results[7].endswith("files that will be in the commit: junk.txt")
    assert run.results[10] == "1 matching line\nlib/moved.py:2: b"
    assert run.results[11].startswith("3 files changed")
    assert "+    return a + b" in run.results[11]


EDITS = {
    "crlf": (b"a\r\nb\r\nc\r\n", {"old": "a\nb", "new": "x\ny\nz"}, b"x\r\ny\r\nz\r\nc\r\n"),
    "crlf-from-a-line-end": (b"a\r\nb\r\n", {"old": "\nb", "new": "\nx"}, b"a\r\nx\r\n"),
    "mixed": (b"a\r\nb\nc\n", {"old": "b", "new": "x\ny"}, b"a\r\nx\ny\nc\n"),
    "bom": (b"\xef\xbb\xbfa\n", {"after_line": 0, "text": "x"}, b"\xef\xbb\xbfx\na\n"),
    "cp1252": (b"# Un caf\xe9 au lait\n", {"old": "café", "new": "thé"}, b"# Un th\xe9 au lait\n"),
    "no-final-newline": (b"a", {"after_line": 1, "text": "b\n"}, b"a\nb"),
    "empty": (b"", {"after_line": 0, "text": "a"}, b"a\n"),
}


async def test_bytes_outside_an_edit_never_change(solve, tmp_path):
    clone = make_repo(tmp_path / "clone", FILES | {name: case[0] for name, case in EDITS.items()})
    (clone / "crlf").chmod(0o755)
    make_repo(clone, {})
    edits = (
        call("replace_text" if "old" in edit else "insert_lines", path=name, **edit)
        for name, (_, edit, _) in EDITS.items()
    )
    run = await solve(PLAN, calls(*edits))
    assert {name: run.files[name] for name in EDITS} == {name: case[2] for name, case in EDITS.items()}
    assert run.modes["crlf"] == "100755"


BAD_CALLS = [
    (call("write_file", path="a"), "There is no tool 'write_file'. The tools are: search_code"),
    (raw_call("read_file", '{"path": '), "not valid JSON"),
    (call("read_file"), "path"),
    (call("read_file", path="src/calc.py"), "Did you mean calc.py?"),
    (call("read_file", path="."), "is a folder"),
    (call("read_file", path="a\0b"), "no file name can have"),
    (call("read_file", path="x" * 5000), "Error"),
    (call("read_file", path="calc.py", start_line=9), "has 2 lines"),
    (call("read_file", path="logo.png"), "binary"),
    (call("list_files", path="nowhere"), "no files at nowhere"),
    (call("grep", pattern="add("), "missing )"),
    (call("grep", pattern="a", glob="[z-a]"), "`glob` is not a valid"),
    (call("create_file", path="calc.py", content=""), "exists"),
    (call("create_file", path="calc.py/inner.py", content=""), "calc.py is a file"),
    (call("rename_file", path="logo.png", new_path="calc.py/a/b"), "calc.py is a file"),
    (call("grep", pattern="a", glob="{a,b}.{c,d}"), "only one {a,b}"),
    (call("replace_text", path="calc.py", old="a", new="b"), "more than once, at lines 1, 1, 2"),
    (call("replace_text", path="calc.py", old="", new="b"), "empty"),
    (call("replace_text", path="calc.py", old="def add(a, b):\n  return", new=""), "only in spacing"),
    (call("insert_lines", path="calc.py", after_line=3, text="x"), "must be 0 to 2"),
    (call("delete_file", path="absent.py"), "no file absent.py"),
    (call("rename_file", path="calc.py", new_path="test_calc.py"), "exists"),
    (call("create_file", path=".github/workflows/x.yml", content=""), "protected"),
    (call("create_file", path="sub/.git/config", content=""), "protected"),
    (call("undo"), "nothing to undo"),
    (shell("echo \0"), "NUL"),
]


async def test_a_bad_call_gets_a_helpful_result_and_changes_nothing(solve):
    run = await solve(FIX, PLAN, calls(*(bad for bad, _ in BAD_CALLS)), files=FILES | {"logo.png": b"\0"})
    assert run.results[0] == "Error: Nothing was done. Call plan, then make this call again."
    for (bad, hint), result in zip(BAD_CALLS, run.results[2:-1], strict=True):
        assert result.startswith("Error: "), bad
        assert hint in result
    assert run.state.patch == b""


async def test_arguments_sent_as_json_strings_are_accepted(solve):
    edits = json.dumps([{"path": "calc.py", "change": "Plus."}])
    twice = json.dumps(json.dumps({"path": "calc.py", "start_line": "2"}))
    run = await solve(call("plan", goal="Add.", edits=edits), raw_call("read_file", twice))
    assert run.state.plan.edits[0].path == "calc.py"
    assert run.results[1].endswith("lines 1-2 of 2\n1\tdef add(a, b):\n2\t    return a - b")


async def test_file_tools_stay_inside_the_tree(solve, tmp_path):
    outside = tmp_path / "outside.txt"
    outside.write_text("not for the model\n")
    escapes = [
        call("read_file", path=str(outside)),
        call("read_file", path="../../outside.txt"),
        call("read_file", path="file-link"),
        call("read_file", path="folder-link/outside.txt"),
        call("replace_text", path="file-link", old="not", new=""),
        call("create_file", path="folder-link/made.txt", content="x"),
        call("create_file", path="dangling", content="x"),
        call("rename_file", path="calc.py", new_path="folder-link/made.txt"),
        call("delete_file", path="folder-link/outside.txt"),
    ]
    links = f"ln -s {outside} file-link; ln -s {tmp_path} folder-link; ln -s {tmp_path}/made.txt dangling"
    run = await solve(
        PLAN,
        shell(f"{links}; mkfifo pipe"),
        calls(*escapes, call("grep", pattern="model"), call("read_file", path="pipe")),
        call("delete_file", path="file-link"),
    )
    assert all("leads outside the repository" in result for result in run.results[2:11])
    assert run.results[11] == "0 matching lines"
    assert run.results[12].startswith("Error")
    assert run.results[13] == "Deleted file-link."
    assert outside.read_text() == "not for the model\n"
    assert not (tmp_path / "made.txt").exists()


async def test_private_files_and_secrets_never_reach_the_model(solve, server):
    token = fake_token()
    files = {CONFIG: "exclude: [data/]\n", "data/people.csv": "PLANTED\n", ".env": "A=PLANTED\n"}
    run = await solve(
        calls(
            call("read_file", path="data/people.csv"),
            call("read_file", path=".env"),
            call("grep", pattern="PLANT.D"),
            call("grep", pattern=token[:20]),
            call("read_file", path="keys.py"),
            shell("cat data/people.csv keys.py"),
        ),
        files=files | {"keys.py": f"KEY = '{token}'\n"},
    )
    assert run.results[2:4] == ["0 matching lines"] * 2
    assert "KEY = '[masked]'" in run.results[4]
    shown = text_of(server.requests[-1])
    assert "PLANTED" not in shown
    assert token not in shown
    assert run.state.patch == b""


async def test_tests_can_be_chosen_by_path_or_name(solve):
    other = FILES["test_calc.py"].replace("test_add", "test_zero").replace("3), 5", "0), 2")
    run = await solve(
        calls(
            call("run_tests"), call("run_tests", paths=["test_other.py"]), call("run_tests", name="test_add")
        ),
        files=FILES | {"test_other.py": other},
    )
    tallies = [result.partition(" (")[0] for result in run.results[:3]]
    assert tallies == ["1 passed, 1 failed", "1 passed", "1 failed"]


@pytest.mark.parametrize(("context", "most"), [(128_000, 20_100), (16_000, 8000)])
async def test_output_is_bounded_and_keeps_its_end(solve, context, most):
    run = await solve(shell("seq 200000"), context=context)
    assert len(run.results[0]) <= most
    assert run.results[0].endswith("\n200000")


@pytest.mark.parametrize(
    "command",
    ["head -c 3000000 /dev/urandom > big.bin", f"mkdir -p big.bin/{'a/' * 300}"],
    ids=["huge", "deep"],
)
async def test_a_step_that_cannot_be_recorded_is_undone(solve, command):
    run = await solve(PLAN, FIX, shell(command), shell("ls"))
    assert "This step was undone" in run.results[2]
    assert "big.bin" not in run.results[3]
    assert run.files["calc.py"].decode() == FIXED


async def test_a_name_that_matches_no_test_is_neither_a_pass_nor_a_failure(solve):
    run = await solve(call("run_tests", name="absent"))
    assert run.results[0].startswith("No test ran.")


async def test_colour_codes_never_reach_the_model(solve):
    run = await solve(shell(r"printf '\033[31;1mred\033[0m'"))
    assert run.results[0] == "exit status 0\nred"


async def test_a_failure_in_the_middle_of_long_output_comes_first(solve):
    config = "agent:\n  test: seq 5000; echo not ok 7 - adds; seq 5000; exit 1\n"
    run = await solve(call("run_tests"), files={CONFIG: config})
    assert "marks a failure:\nnot ok 7 - adds\n1\n" in run.results[0][:200]
