import re
import shutil

import pytest

from pullwright.errors import UsageError
from pullwright.git.patch import parse_patch
from tests.git.helpers import added_lines, command_output, statuses
from tests.support.needs import need_program
from tests.support.repos import commit, git, make_repo, write

COMMANDS = [
    "diff main awkward",
    "diff --no-prefix main awkward",
    "diff --src-prefix=before/ --dst-prefix=after/ main awkward",
    "-c diff.mnemonicPrefix=true diff --cached main",
    "-c core.quotePath=false diff main awkward",
    "-c diff.suppressBlankEmpty=true diff main awkward",
    "diff --color=always --ws-error-highlight=all main awkward",
    "diff --binary main awkward",
    "diff -U0 main awkward",
    "diff --stat --summary --patch main awkward",
    "show awkward",
    "show --color=always --oneline awkward",
    "log --patch main..awkward",
    "format-patch --stdout main",
    "format-patch --stdout --no-stat --no-signature --base=main main",
]
SAVED = {
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "utf-8 with mark": lambda text: text.encode("utf-8-sig"),
    "powershell": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "utf-16-be with mark": lambda text: f"\ufeff{text}".encode("utf-16-be"),
    "utf-16-le": lambda text: text.encode("utf-16-le"),
    "utf-16-be": lambda text: text.encode("utf-16-be"),
    "trailing space stripped": lambda text: re.sub(r"[ \t]+\n", "\n", text).encode(),
    "no final newline": lambda text: text.rstrip("\n").encode(),
    "blank lines around": lambda text: f"\n\n{text}\n \n".encode(),
}
PATCH = "--- a/x.py\n+++ b/x.py\n@@ -1,2 +1,3 @@\n a\n+b\n c\n"
GIT_HEADER = "diff --git a/x.py b/x.py\nindex 1234567..89abcde 100644\n"


@pytest.fixture(scope="module")
def patch_of(awkward, tmp_path_factory):
    """Runs git in a copy of the awkward clone in which no attribute hides a file."""
    clone = shutil.copytree(awkward.folder, tmp_path_factory.mktemp("copy") / "clone", symlinks=True)
    write(clone, {".git/info/attributes": "* !diff\n"})
    return lambda command: command_output(clone, "git", *command.split())


@pytest.mark.parametrize("command", COMMANDS)
def test_each_git_output_format_is_parsed(command, patch_of, awkward):
    files = parse_patch(patch_of(command))
    assert added_lines(files) == awkward.added
    assert statuses(files) == statuses(awkward.cases)


async def test_a_patch_reads_like_the_commits_it_came_from(patch_of, awkward, repo):
    def details(files):
        return {f.path: ([hunk.lines for hunk in f.hunks], f.old_mode, f.new_mode) for f in files}

    files = parse_patch(patch_of("diff main awkward"))
    parsed, compared = details(files), details(await repo.diff(awkward.base, awkward.head))
    for path in set(compared) - {"moved/here.py", "now_a_link", "was_a_link.py"}:
        assert parsed[path] == compared[path]
    assert parsed["now_a_link"][1:] == ("100644", "120000")
    assert {(file.old_blob, file.new_blob) for file in files} == {(None, None)}


@pytest.mark.parametrize("command", ["diff main awkward", "format-patch --stdout main"])
@pytest.mark.parametrize("way", SAVED)
def test_patches_saved_by_windows_and_editors_are_parsed(way, command, patch_of, awkward):
    files = parse_patch(SAVED[way](patch_of(command).decode(errors="replace")))
    assert added_lines(files) | {"latin1.py": None} == awkward.added | {"latin1.py": None}


def test_a_submodule_printed_as_a_log_is_parsed(patch_of, awkward):
    assert statuses(parse_patch(patch_of("diff --submodule=log main awkward"))) == statuses(awkward.cases)


def test_carriage_return_line_endings_are_parsed():
    assert added_lines(parse_patch(PATCH.replace("\n", "\r").encode())) == {"x.py": {2: "b"}}


def test_escape_codes_in_a_file_are_content():
    assert added_lines(parse_patch(PATCH.replace("+b", "+\x1b[1mb").encode())) == {"x.py": {2: "\x1b[1mb"}}


@pytest.mark.parametrize("data", [b"", b" \r\n", b"\xef\xbb\xbf", b"\xff\xfe", "\r\n".encode("utf-16")])
def test_empty_input_is_an_empty_change(data):
    assert parse_patch(data) == []


@pytest.fixture
def folders(tmp_path):
    need_program("diff", "diffutils")
    old = {"src/a b.py": "1\n2\n", "é.py": "1\n", "gone.py": "1\n", "x and y.bin": b"\0a", "blank.py": ""}
    new = {
        "src/a b.py": "1\nnew\n2\n",
        "é.py": "2",
        "src/new.py": "n\n",
        "x and y.bin": b"\0b",
        "blank.py": "b\n",
    }
    write(tmp_path / "v1", old)
    write(tmp_path / "v2", new)
    return tmp_path


@pytest.mark.parametrize("sides", [("v1", "v2"), ("./v1/", "{}/v2")])
def test_a_recursive_diff_of_two_folders_is_parsed(folders, sides):
    files = parse_patch(command_output(folders, "diff", "-ruN", *(side.format(folders) for side in sides)))
    assert {file.path: (file.status, file.kind, added_lines([file])[file.path]) for file in files} == {
        "src/a b.py": ("modified", "text", {2: "new"}),
        "é.py": ("modified", "text", {1: "2"}),
        "blank.py": ("modified", "text", {1: "b"}),
        "gone.py": ("removed", "text", {}),
        "src/new.py": ("added", "text", {1: "n"}),
        "x and y.bin": ("modified", "binary", {}),
    }


def test_files_on_one_side_only_are_listed_as_omitted(folders):
    files = parse_patch(command_output(folders, "diff", "-ru", "v1", "v2"))
    assert {f.path: f.status for f in files if f.omitted} == {"gone.py": "removed", "src/new.py": "added"}
    assert added_lines(files)["src/a b.py"] == {2: "new"}


@pytest.mark.parametrize(
    ("command", "path", "status"),
    [
        ("diff -u a.py.orig a.py", "a.py", "modified"),
        ("diff -u /dev/null ./a.py", "a.py", "added"),
        ("diff -u a.py /dev/null", "a.py", "removed"),
        ("diff -u --label a/src/a.py --label b/src/a.py a.py.orig a.py", "src/a.py", "modified"),
        ("git diff --no-index a.py.orig a.py", "a.py", "modified"),
        ("git diff --no-index /dev/null a.py", "a.py", "added"),
    ],
)
def test_a_plain_diff_of_two_files_is_parsed(tmp_path, command, path, status):
    need_program("diff", "diffutils")
    write(tmp_path, {"a.py.orig": "1\n", "a.py": "2\n"})
    assert statuses(parse_patch(command_output(tmp_path, *command.split()))) == {path: (status, "text", None)}


@pytest.fixture(scope="module")
def series(tmp_path_factory):
    body = "".join(f"line {number}\n" for number in range(1, 31))
    clone = make_repo(tmp_path_factory.mktemp("series"), {"a.py": body, "b.py": "b\n"})
    git(clone, "checkout", "--quiet", "-b", "work")
    quoting = f"Quote a diff\n\n+ a bullet\n\n---\n x.py | 1 +\n 1 file changed\n\n{GIT_HEADER}{PATCH}-- \nMe"
    commit(clone, {"a.py": body + "first\nmistake\n", "brief.py": "brief\n"}, quoting)
    commit(clone, {"a.py": "top\n" + body + "first\n", "brief.py": None, "c.py": "c\n"})
    commit(clone, {"a.py": None, "moved.py": "top\n" + body + "first\n", "c.py": "c\nd\n"})
    return clone


@pytest.mark.parametrize(
    "command",
    [
        "format-patch --stdout main",
        "format-patch --stdout --cover-letter --interdiff=HEAD~1 main",
        "format-patch --stdout -U0 main",
        "log --patch main..",
        "log --patch --stat --reverse main..",
        "log --patch --oneline main..",
    ],
)
def test_a_series_becomes_one_change_with_final_line_numbers(series, command):
    files = parse_patch(command_output(series, "git", *command.split()))
    assert added_lines(files) == {"moved.py": {1: "top", 32: "first"}, "c.py": {1: "c", 2: "d"}}
    assert statuses(files) == {"moved.py": ("renamed", "text", "a.py"), "c.py": ("added", "text", None)}


def test_changes_that_do_not_build_on_each_other_are_all_kept():
    [file] = parse_patch((PATCH + PATCH.replace("+b", "+other")).encode())
    assert [(line.new, line.text) for line in file.added()] == [(2, "b"), (2, "other")]


@pytest.mark.parametrize(
    ("text", "line", "cause"),
    [
        ("Dear reviewer,\nplease look.\n", 1, "there is no diff"),
        ("\x89PNG\0\0\0\rIHDR", 1, "there is no diff"),
        ("*** a.py\tdate\n--- b.py\tdate\n***************\n", 1, "context diff"),
        (PATCH + "diff a b\n1c1\n< a\n---\n> b\n", 8, "normal diff"),
        ("commit 1234567\n\ndiff --cc x.py\n", 3, "combined diff"),
        (PATCH.replace("+b", "[-a-]{+b+}"), 5, "this is a word diff"),
        (PATCH.replace("+b\n c", "     [-a-]{+b+}").replace("+1,3", "+1,2"), 3, "word diff"),
        (PATCH.replace("+b", "~"), 5, "this is a word diff"),
        (PATCH.removesuffix(" c\n"), 5, "cut off inside the hunk that starts at line 3"),
        (
            PATCH.removesuffix(" c\n") + GIT_HEADER + PATCH,
            6,
            "does not have the lines that its header counts",
        ),
        (PATCH.replace("+1,3", "+1,2"), 6, "does not have the lines that its header counts"),
        (PATCH + "+lost\n", 7, "more lines than its header counts"),
        (PATCH + "-lost\n", 7, "more lines than its header counts"),
        (PATCH + "\n+lost\n", 8, "more lines than its header counts"),
        (PATCH.replace("-1,2", "-x"), 3, "a hunk must start like"),
        (PATCH.replace("-1,2", "-" + "9" * 5000), 3, "a hunk must start like"),
        ("@@ -1 +1 @@\n-a\n+b\n", 1, "no --- and +++ lines"),
        ("--- a/x\n+++ b/x\n", 2, "no hunk after it"),
        (PATCH + "--- a/x\n", 7, "more lines than its header counts"),
        (GIT_HEADER, 2, "no hunk after it"),
        ("diff --git a/x b/x\n", 1, "no hunk after it"),
        ("Only in v2: new.py\n", 1, "diff -ruN"),
    ],
)
def test_anything_else_is_refused_with_cause_and_line(text, line, cause):
    with pytest.raises(UsageError, match=rf"line {line}\b") as refusal:
        parse_patch(text.encode())
    assert cause in str(refusal.value)


@pytest.mark.parametrize("option", ["--word-diff", "--word-diff=porcelain", "--color-words"])
def test_real_word_diffs_are_refused(patch_of, option):
    with pytest.raises(UsageError, match="word diff"):
        parse_patch(patch_of(f"diff {option} main awkward -- plain.py"))


@pytest.mark.parametrize(
    ("old", "new"),
    [("a.py", "a.py.new"), ("a.py", "-"), ("a.py", "/dev/fd/63"), ("a.py.orig", "a.py"), ("old.py", "a.py")],
)
def test_a_file_compared_with_a_copy_keeps_its_own_name(old, new):
    (file,) = parse_patch(f"--- {old}\n+++ {new}\n@@ -1 +1 @@\n-a\n+b\n".encode())
    assert file.path == "a.py"


PLAIN = b"--- a/y\n+++ b/y\n@@ -1 +1 @@\n-a\n+b\n"


@pytest.mark.parametrize(
    ("patch", "problem"),
    [
        # The first two kinds were found by bench/fuzz.
        (b"diff --git \nold mode 1\n", "line 1: it is damaged: a file's name is missing"),
        (b"diff --git a0\0\0\nGIT binary patch\nliteral 1\nIc\n\n", "line 1: .* holds a NUL"),
        (PLAIN + b"--- \n+++ \n@@ -1 +1 @@\n-a\n+b\n", "line 6: .* name is missing"),
        (b'diff --git a/a b/b\nrename from "\\000"\nrename to b\n', "line 1: .* holds a NUL"),
        (b"Only in a: \0\n" + PLAIN, "line 1: .* holds a NUL"),
        (b"Only in a: y\n" + PLAIN, "both shows and leaves out y"),
        (b"diff --git " + b"a " * 5000 + b"\nold mode 1\n", "line 1: a file's header is longer than 10,000"),
        (PLAIN.replace(b"b/y", b"y" * 10_000), "line 2: a file's header is longer than 10,000"),
    ],
    ids=range(8),
)
def test_damaged_names_are_refused(patch, problem):
    with pytest.raises(UsageError, match=problem):
        parse_patch(patch)
