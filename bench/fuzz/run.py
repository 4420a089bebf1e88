"""Fuzzes the patch parser: any bytes must give a sound list of files or a UsageError."""

import os
import sys
import traceback
from hashlib import sha256
from pathlib import Path

import atheris  # type: ignore[import-not-found]

with atheris.instrument_imports(include=["pullwright"]):
    from pullwright.errors import UsageError
    from pullwright.git.patch import parse_patch

_GIT = b"diff --git a/a.py b/a.py\n"
_BODY = b"--- a/a.py\n+++ b/a.py\n@@ -1,2 +1,2 @@ def f():\n a\n-b\n+c\n\\ No newline at end of file\n"
_EDIT = _GIT + b"index 1111111..2222222 100644\n" + _BODY
_NEXT = _GIT + b"index 2222222..3333333 100644\n--- a/a.py\n+++ b/a.py\n@@ -2 +2,2 @@\n-c\n+d\n+e\n"
_NEW = _GIT + b"new file mode 100644\n--- /dev/null\n+++ b/a.py\n@@ -0,0 +1,2 @@\n+a\n+b\n"
_GONE = _GIT + b"deleted file mode 100644\n--- a/a.py\n+++ /dev/null\n@@ -1,2 +0,0 @@\n-a\n-c\n"
_MOVE = b'diff --git a/a.py "b/\\303\\251"\nsimilarity index 100%\nrename from a.py\nrename to "\\303\\251"\n'
_MAIL = b"From " + b"1" * 40 + b" Mon Sep 17 00:00:00 2001\nSubject: [PATCH 1/2] A\n\n 1 file changed\n\n"
_SEEDS = (
    *(_EDIT, _BODY, _MOVE, _EDIT.decode().encode("utf-16"), b"\x1b[1m" + _EDIT),
    b"commit 1234567\n\n".join([b"", _GONE, _EDIT, _NEW]),
    _MAIL.join([b"", _EDIT + b"-- \n2.39\n\n", _NEXT, _MOVE]),
    _GIT + b"old mode 100644\nnew mode 120000\nGIT binary patch\nliteral 1\nIc\n\n",
    b"diff --git a/a b/b\ncopy from a\ncopy to b\nSubmodule lib 1111111..2222222:\n",
    b"Only in a: x\nBinary files a/y and b/y differ\n" + _BODY.replace(b".py\n", b".py\t1970-01-01 00:00\n"),
)


def check(data: bytes) -> None:
    try:
        files = parse_patch(data)
    except UsageError as refusal:
        str(refusal).encode()
        return
    assert len({file.path for file in files}) == len(files), "a file is listed twice"
    for file in files:
        assert file.path.encode(), "a file has no name"
        assert "\0" not in file.path + (file.old_path or ""), "a name holds a NUL"
        assert bool(file.old_path) == (file.status == "renamed"), "only a rename has an old name"
        for hunk in file.hunks:
            for numbers in [line.old for line in hunk.lines], [line.new for line in hunk.lines]:
                known = [number for number in numbers if number is not None]
                assert not known or known == list(range(max(known[0], 1), known[-1] + 1)), "misnumbered"
            for line in hunk.lines:
                assert b"\n" not in line.text.encode(), "a line holds two"
                assert (line.old is None, line.new is None) == (line.sign == "+", line.sign == "-")


def main() -> None:
    folder = Path(sys.argv[1])
    corpus = folder / "corpus"
    corpus.mkdir(parents=True, exist_ok=True)
    for seed in _SEEDS:
        (corpus / sha256(seed).hexdigest()).write_bytes(seed)

    def keep_going(data: bytes) -> None:
        """libFuzzer would stop at the first fault. This keeps the shortest input for each place."""
        try:
            check(data)
        except Exception as error:
            place = traceback.extract_tb(error.__traceback__)[-1]
            finding = folder / f"{type(error).__name__}-{Path(place.filename).stem}-{place.lineno}"
            if not finding.exists() or len(data) < finding.stat().st_size:
                finding.write_bytes(data)

    options = ["-max_len=2000", "-timeout=10", f"-artifact_prefix={folder}{os.sep}", *sys.argv[2:]]
    atheris.Setup([sys.argv[0], str(corpus), *options], keep_going)
    atheris.Fuzz()


if __name__ == "__main__":
    main()
