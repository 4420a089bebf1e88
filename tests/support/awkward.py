"""Builds a change with every kind of file and name that can trip a diff parser, and the expected results.

`make_awkward(folder)` leaves the base on `main` and the head checked out on `awkward`. Nearly every case adds
the line `mark`, so pass one that a rule reports to see where its findings land.
"""

import os
import subprocess
from dataclasses import dataclass, field
from pathlib import Path

from tests.support.repos import GIT_ENV, git

ODD_NAMES = [
    "with space.py",
    "trailing space .py",
    " leading space.py",
    "folder with space/b/a b/c.py",
    "a/starts like a prefix.py",
    'double"quote.py',
    "single'quote.py",
    "back\\slash.py",
    "new\nline.py",
    "tab\there.py",
    "-leading-dash.py",
    ":(glob)magic.py",
    "glob*[a-z]?.py",
    "über/日本語/файл.py",
]


@dataclass(frozen=True)
class FileCase:
    """One changed file, and what a diff parser should report for it.

    `before` and `after` are bytes, a pair of mode and bytes, or None where there is no file.
    """

    path: str  # as Pullwright spells it
    before: object
    after: object
    status: str = "modified"
    added: dict[int, str] = field(default_factory=dict)  # text by line number
    kind: str = "text"
    old_path: str | None = None
    name: bytes | None = None  # in git, if that is not the path in UTF-8


@dataclass(frozen=True)
class AwkwardChange:
    """The repository that `make_awkward` built, with its two commits and its files."""

    folder: Path
    base: str
    head: str
    cases: list[FileCase]

    @property
    def added(self):
        """Map each changed path to its added lines, by line number."""
        return {case.path: case.added for case in self.cases}


def make_awkward(folder, mark="value = eval(data)"):
    cases = [*_contents(mark), *_entries(mark), *_names(mark)]
    folder.mkdir(parents=True, exist_ok=True)
    git(folder, "init", "--quiet", "--initial-branch", "main")
    before = {case.name or (case.old_path or case.path).encode(): case.before for case in cases}
    after = {case.name or case.path.encode(): case.after for case in cases}
    base, head = import_commits(folder, {"main": before, "awkward": after})
    git(folder, "checkout", "--quiet", "--force", "awkward")
    return AwkwardChange(folder, base, head, cases)


def import_commits(folder, branches):
    """Make a chain of commits, one for each branch, and return their ids.

    Each branch is given as a whole tree: {name in bytes: content as in a `FileCase`}.
    """
    stream = []
    for number, (branch, files) in enumerate(branches.items(), 1):
        stream += [b"commit refs/heads/%s\nmark :%d\n" % (branch.encode(), number)]
        stream += [b"committer Test <test@example.invalid> 1700000000 +0000\ndata 7\nChange\n"]
        stream += [b"from :%d\ndeleteall\n" % (number - 1)] if number > 1 else []
        stream += [_import_file(name, content) for name, content in files.items() if content is not None]
        stream += [b"\nget-mark :%d\n" % number]
    command = ["git", "fast-import", "--quiet", "--force"]
    stdin = b"".join(stream)
    done = subprocess.run(command, cwd=folder, env=os.environ | GIT_ENV, input=stdin, capture_output=True)
    assert done.returncode == 0, done.stderr
    return done.stdout.decode().split()


def _import_file(name, content):
    mode, data = content if isinstance(content, tuple) else (b"100644", content)
    quoted = b'"%s"' % b"".join(b"\\%03o" % byte for byte in name)
    if mode == b"160000":
        return b"M 160000 %s %s\n" % (data, quoted)
    return b"M %s inline %s\ndata %d\n%s\n" % (mode, quoted, len(data), data)


def _lines(label, numbers):
    return b"".join(b"%s_%d = %d\n" % (label, number, number) for number in numbers)


def _contents(mark):
    line = mark.encode()
    lookalikes = ["diff --git a/x b/x", "++ b/x", "@@ -1 +1 @@", "\\ No newline at end of file", mark]
    far = _lines(b"far", range(1, 41))
    return [
        FileCase("plain.py", b"a = 1\nb = 2\n", b"a = 1\n%s\nb = 2\n" % line, added={2: mark}),
        FileCase("two_hunks.py", far, b"%s\n%s%s\n" % (line, far, line), added={1: mark, 42: mark}),
        FileCase(
            "blank_context.py", b"c = 1\n\n\nd = 2\n", b"c = 1\n\n%s\n\nd = 2\n" % line, added={3: mark}
        ),
        FileCase("crlf.py", b"e = 1\r\nf = 2\r\n", b"e = 1\r\n%s\r\nf = 2\r\n" % line, added={2: mark}),
        FileCase("lone_cr.py", b"g = 1\n", b"g = 1\n# a\r# b\n%s\n" % line, added={2: "# a\r# b", 3: mark}),
        FileCase("bom.py", b"\xef\xbb\xbfh = 0\nh = 1\n", b"\xef\xbb\xbf%s\nh = 1\n" % line, added={1: mark}),
        FileCase("no_newline.py", b"i = 1\nj = 2", b"i = 1\nj = 2\n%s" % line, added={2: "j = 2", 3: mark}),
        FileCase(
            "separators.py",
            b"k = 1\n",
            f"k = 1\n# a\fb\vc\n# d\u2028e\x85f\n{mark}\n".encode(),
            added={2: "# a\fb\vc", 3: "# d\u2028e\x85f", 4: mark},
        ),
        FileCase(
            "latin1.py",
            b"m = 1\n",
            b"m = 1\n# Un caf\xe9 au lait\ngr\xf6\xdfe = 1\n%s\n" % line,
            added={2: "# Un café au lait", 3: "größe = 1", 4: mark},
        ),
        FileCase(
            "looks_like_a_diff.py",
            b"n = 1\n-- a/x\n",
            "\n".join(["n = 1", *lookalikes, ""]).encode(),
            added=dict(enumerate(lookalikes, 2)),
        ),
        FileCase(
            ".gitattributes",
            None,
            b"hidden.py -diff\nplain.py diff=other\n",
            "added",
            {1: "hidden.py -diff", 2: "plain.py diff=other"},
        ),
        FileCase("hidden.py", b"o = 1\n", b"o = 1\n%s\n" % line, added={2: mark}),
    ]


def _entries(mark):
    line = mark.encode() + b"\n"
    moved, edited = _lines(b"moved", range(9)), _lines(b"edited", range(30))
    first, second = b"1" * 40, b"2" * 40
    pointer = {1: f"Subproject commit {second.decode()}"}
    return [
        FileCase("new.py", None, b"p = 1\n" + line, "added", {1: "p = 1", 2: mark}),
        FileCase("deleted.py", _lines(b"gone", range(5)), None, "removed"),
        FileCase("moved/here.py", moved, moved, "renamed", old_path="moved.py"),
        FileCase('renamed "é".py', edited, edited + line, "renamed", {31: mark}, old_path="to be renamed.py"),
        FileCase("empty.py", None, b"", "added"),
        FileCase("emptied.py", b"q = 1\n", b""),
        FileCase("mode only.sh", b"echo\n", (b"100755", b"echo\n")),
        FileCase("mode_and_text.py", b"r = 1\n", (b"100755", b"r = 1\n" + line), added={2: mark}),
        FileCase("image.png", b"\x89PNG\0\1", b"\x89PNG\0\2", kind="binary"),
        FileCase("new and old.bin", None, b"\0\1\2", "added", kind="binary"),
        FileCase(
            "link", (b"120000", b"plain.py"), (b"120000", b"new.py"), added={1: "new.py"}, kind="symlink"
        ),
        FileCase("now_a_link", b"s = 1\n", (b"120000", b"crlf.py"), added={1: "crlf.py"}, kind="symlink"),
        FileCase("was_a_link.py", (b"120000", b"bom.py"), b"t = 1\n" + line, added={1: "t = 1", 2: mark}),
        FileCase("module", (b"160000", first), (b"160000", second), added=pointer, kind="submodule"),
    ]


def _names(mark):
    def case(number, path, name=None):
        before = b"name = %d\n" % number
        return FileCase(path, before, before + mark.encode() + b"\n", added={2: mark}, name=name)

    return [
        *(case(number, path) for number, path in enumerate(ODD_NAMES)),
        case(100, "caf\\xe9.py", b"caf\xe9.py"),
        case(101, "caf\\x5cxe9.py", b"caf\\xe9.py"),
    ]
