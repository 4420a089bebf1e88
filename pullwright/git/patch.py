"""Parses a patch that a user brings: from git diff, show, log or format-patch, or from `diff -u`."""

import codecs
import math
import posixpath
import re
from collections import deque
from collections.abc import Iterator
from dataclasses import replace

from pullwright.errors import UsageError
from pullwright.git.diff import FileDiff, FileStatus, Hunk, Line, PatchCursor, kind_of, read_hunks
from pullwright.git.paths import decode_path
from pullwright.input_limits import MAX_SERIES_LINES, TooLarge, check_diff_size
from pullwright.text import encoding_of

_ENCODING_PROBE_BYTES = 128  # these are headers, and not yet a file's own bytes
_COLOUR = re.compile(rb"\x1b\[[0-9;]*[mK]")
_COLOURED_LINE = re.compile(rb"^\x1b\[", re.MULTILINE)  # a file's own escape codes come after a sign
_MAIL = re.compile(rb"From [0-9a-f]{40,64} Mon Sep 17 00:00:00 2001")
_COVER_LETTER = re.compile(rb"Subject: \[[^]]*\b0+/\d+\]")
_COMMIT = re.compile(rb"commit [0-9a-f]{7,64}\b|[0-9a-f]{7,64} ")
_DIFFSTAT_END = re.compile(
    rb" (\d+ files? changed|(create|delete) mode |mode change |rename |copy |rewrite )"
)
_ONLY_IN = re.compile(rb"Only in (.+?): (.+)")
_BINARY = re.compile(rb"Binary files .+ differ")
_SUBMODULE = re.compile(rb"Submodule (.+) ([0-9a-f]{7,})\.\.\.?([0-9a-f]{7,})")
# Matched against a line and the one after it.
_UNSUPPORTED = {
    re.compile(rb"diff --(cc|combined) "): "this is a merge's combined diff; compare with one parent instead",
    re.compile(rb"\*\*\* .*\n--- "): "this is a context diff; make it again with diff -u",
    re.compile(rb"\d+(,\d+)?[acd]\d+(,\d+)?\n[<>]"): "this is a normal diff; make it again with diff -u",
    re.compile(
        rb"@@+ -\d"
    ): "this hunk has no --- and +++ lines above it, or the one before it is miscounted",
}

_DEV_NULL = b"/dev/null"
_HEADER_FIELD = re.compile(
    rb"(old mode|new mode|new file mode|deleted file mode|rename from|rename to|copy from|copy to"
    rb"|similarity index|dissimilarity index|index) (.+)"
)
_INDEX = re.compile(rb"([0-9a-f]+)\.\.([0-9a-f]+)(?: (\d+))?")
_EMPTY_BLOBS = (b"0000", b"e69d", b"473a")  # how the ids of no blob and of the empty one start
_QUOTED = re.compile(rb'(?<![^ ])"((?:[^"\\]|\\.)*)"')
_ESCAPE = re.compile(rb"\\([0-3][0-7]{2}|.)")
_ESCAPES = dict(zip(b"abtnvfr", b"\a\b\t\n\v\f\r", strict=True))
_SAME_NAME = (re.compile(rb"(.+) \1", re.DOTALL), re.compile(rb"[^/]*/(.+) [^/ ]*/\1", re.DOTALL))
_PREFIX = re.compile(rb"^[abciow12]/")  # the usual two, and those of diff.mnemonicPrefix
_TIME = re.compile(rb"\t| (?=\d{4}-\d\d-\d\d \d\d:\d\d)")
_EPOCH = re.compile(rb"1970-01-01|1969-12-31|Jan  1 .* 1970|Dec 31 .* 1969")


def parse_patch(data: bytes) -> list[FileDiff]:
    """Return the files that a patch changes. Raises UsageError, naming the line, if it is not a valid patch.

    Several commits are squashed into one change, with the line numbers of the last. Where the changes to a
    file do not build on each other, it has the hunks of them all, each numbered as in its own commit.
    """
    check_diff_size(size=len(data))
    data = _normalize_patch(data)
    check_diff_size(lines=data.count(b"\n"))
    return _PatchReader(PatchCursor(data)).read() if data.strip() else []


def _normalize_patch(data: bytes) -> bytes:
    """Undo what shells and editors do to a patch: UTF-16, old line endings, byte order marks and colours."""
    # PowerShell saves a patch as UTF-16. Any other stays bytes here, since each file has its own encoding.
    encoding = encoding_of(data[:_ENCODING_PROBE_BYTES])
    if encoding.startswith(("utf-16", "utf-32")):
        data = data.decode(encoding, "replace").encode()
    if b"\n" not in data:
        data = data.replace(b"\r", b"\n")
    # Files that were joined have a mark each. No line of a hunk starts with one: the sign comes first.
    data = data.removeprefix(codecs.BOM_UTF8).replace(b"\n" + codecs.BOM_UTF8, b"\n")
    return _COLOUR.sub(b"", data) if _COLOURED_LINE.search(data) else data


class _PatchReader:
    """Reads a patch line by line, and collects the files of each commit in it."""

    def __init__(self, cursor: PatchCursor) -> None:
        self._cursor = cursor
        self._commits: list[list[FileDiff]] = [[]]
        self._is_log = False
        self._is_mail = False
        self._in_message = True  # here, a line that starts with a plus is not a lost addition
        self._folders: tuple[bytes, bytes] | None = None  # the two that diff -r compared
        self._only_in: dict[int, bytes] = {}  # paths, by the index of their line

    def read(self) -> list[FileDiff]:
        files = 0
        while not self._cursor.done:
            start = self._cursor.index
            if file := self._read_file():
                self._check_names(file, start)
                files += 1
                self._commits[-1].append(file)
                self._in_message = False
                self._check_end_of_file(file)
            else:
                self._read_other_line()
            check_diff_size(files=files + len(self._only_in))
        omitted_files = (self._omitted_file(index, path) for index, path in self._only_in.items())
        omitted = {file.path: file for file in omitted_files}
        if not any(self._commits):
            raise UsageError(
                f"Cannot read the patch: there is no diff from line 1 to line {len(self._cursor.lines)}. "
                "Give the output of git diff, git show, git log -p, git format-patch or diff -u."
            )
        shown = _squash_commits(self._commits, newest_first=self._is_log and not self._is_mail)
        for file in shown:
            if file.path in omitted:
                raise UsageError(
                    f"Cannot read the patch: it both shows and leaves out {file.path}. "
                    "Make it again with diff -ruN."
                )
        return [*shown, *omitted.values()]

    def _read_file(self) -> FileDiff | None:
        cursor = self._cursor
        if cursor.peek().startswith(b"diff --git "):
            return _read_git_file(cursor)
        if submodule := _SUBMODULE.match(cursor.peek()):  # as diff.submodule=log prints it
            cursor.take()
            path, old, new = decode_path(submodule[1]), int(submodule[2], 16), int(submodule[3], 16)
            if not new:
                return FileDiff(path, "removed", "submodule")
            return FileDiff(path, "modified" if old else "added", "submodule")
        if _at_labels(cursor):
            file, self._folders = _read_plain_file(cursor)
        elif _BINARY.fullmatch(cursor.peek()):
            file, self._folders = _read_plain_binary(cursor)
        else:
            return None
        return file

    def _check_names(self, file: FileDiff, start: int) -> None:
        if any(name == "" or "\0" in name for name in (file.path, file.old_path) if name is not None):
            self._cursor.index = start
            raise self._cursor.error("it is damaged: a file's name is missing or holds a NUL byte")

    def _check_end_of_file(self, file: FileDiff) -> None:
        cursor = self._cursor
        line = cursor.peek()
        if self._is_mail and line.rstrip() == b"--":  # the signature
            self._in_message = True
        elif file.hunks and line.strip() and line.startswith((b" ", b"-")) and not _at_labels(cursor):
            raise self._hunk_too_long_error()

    def _read_other_line(self) -> None:
        """Read a line between files, which may start a commit or show that the format is unsupported."""
        cursor = self._cursor
        line = cursor.peek()
        for pattern, problem in _UNSUPPORTED.items():
            if pattern.match(line + b"\n" + cursor.peek(1)):
                raise cursor.error(problem)
        if line.startswith(b"+") and not self._in_message:
            raise self._hunk_too_long_error()
        if only := _ONLY_IN.fullmatch(line):
            self._only_in[cursor.index] = only[1].removesuffix(b"/") + b"/" + only[2]
        elif not line.startswith(b"diff ") and self._commits[-1]:
            self._commits.append([])
        cursor.take()
        if _COMMIT.match(line):
            self._is_log = self._in_message = True
        elif _MAIL.match(line):
            self._is_mail = self._in_message = True
            _skip_mail_message(cursor)

    def _hunk_too_long_error(self) -> UsageError:
        return self._cursor.error("the hunk above has more lines than its header counts")

    def _omitted_file(self, index: int, path: bytes) -> FileDiff:
        old, new = self._folders or (b"", b"")
        sides = [folder for folder in (old, new) if old != new and path.startswith(folder)]
        if not sides:
            self._cursor.index = index
            raise self._cursor.error("it names a file without its content; make it again with diff -ruN")
        side = max(sides, key=len)
        name = decode_path(path.removeprefix(side))
        file = FileDiff(name, "added" if side == new else "removed", "binary", omitted=True)
        self._check_names(file, index)
        return file


def _skip_mail_message(cursor: PatchCursor) -> None:
    """Move to a mail's diff. Its message may quote diffs, so the real one is that after the last diffstat."""
    lines = cursor.lines
    end = next((i for i in range(cursor.index, len(lines)) if _MAIL.match(lines[i])), len(lines))
    mail = range(cursor.index, end)
    subject = next((lines[i] for i in mail if lines[i].startswith(b"Subject: ")), b"")
    starts = [i for i in mail if lines[i].startswith(b"diff --git ") and not lines[i - 1]]
    after_diffstat = [index for index in starts if _DIFFSTAT_END.match(lines[index - 2])]
    if _COVER_LETTER.match(subject):
        cursor.index = end
    elif starts:
        cursor.index = after_diffstat[-1] if after_diffstat else starts[0]


# One file's header, in git's form or in that of `diff -u`


def _at_labels(cursor: PatchCursor) -> bool:
    return cursor.peek().startswith(b"--- ") and cursor.peek(1).startswith(b"+++ ")


def _read_git_file(cursor: PatchCursor) -> FileDiff:
    """Read from a "diff --git" line on. The blob ids are as short as the patch has them."""
    names = _QUOTED.sub(lambda quoted: _unescape(quoted[1]), cursor.header().removeprefix(b"diff --git "))
    cursor.take()
    fields = {}
    while field := _HEADER_FIELD.fullmatch(cursor.peek()):
        cursor.header()
        fields[field[1].decode()] = field[2]
        cursor.take()
    index = _INDEX.match(fields.get("index", b""))
    old_blob, new_blob, mode = index.groups() if index else (None, None, None)
    binary = cursor.peek().startswith((b"Binary files ", b"GIT binary patch"))
    has_content = new_blob and not new_blob.startswith(_EMPTY_BLOBS)
    at_next_file = cursor.peek().startswith(b"diff --git ")  # with whitespace ignored, there may be no hunks
    label = None
    hunks: tuple[Hunk, ...] = ()
    if binary:
        _skip_binary(cursor)
    elif _at_labels(cursor):
        label, hunks = _parse_label(cursor.header(1))[0], _read_body(cursor)
    elif not fields or (has_content and not at_next_file):
        raise cursor.error("it is cut off or damaged: a file's header has no hunk after it")
    status = _git_status(fields)
    old_mode = None
    if status != "added":
        old_mode = fields.get("old mode") or fields.get("deleted file mode") or mode
    new_mode = fields.get("new mode") or fields.get("new file mode") or mode
    moved_to = fields.get("rename to") or fields.get("copy to")
    return FileDiff(
        path=decode_path(_unquote(moved_to) if moved_to else _git_name(names, label)),
        status=status,
        kind=kind_of(_decode_field(new_mode or old_mode), binary=binary),
        hunks=hunks,
        old_path=decode_path(_unquote(fields["rename from"])) if status == "renamed" else None,
        old_mode=_decode_field(old_mode),
        new_mode=_decode_field(new_mode),
        old_blob=_decode_field(old_blob),
        new_blob=_decode_field(new_blob),
    )


def _read_plain_file(cursor: PatchCursor) -> tuple[FileDiff, tuple[bytes, bytes]]:
    """Read from a "---" line on. Also returns the two folders that were compared."""
    (old, old_time), (new, new_time) = _parse_label(cursor.header()), _parse_label(cursor.header(1))
    hunks = _read_body(cursor)
    signs = {line.sign for hunk in hunks for line in hunk.lines}
    status: FileStatus = "modified"
    # diff -N dates a missing file to 1970.
    if old == _DEV_NULL or (_EPOCH.search(old_time) and not _EPOCH.search(new_time) and signs == {"+"}):
        status = "added"
    elif new == _DEV_NULL or (_EPOCH.search(new_time) and not _EPOCH.search(old_time) and signs == {"-"}):
        status = "removed"
    name = _plain_name(old, new)
    return FileDiff(decode_path(name), status, hunks=hunks), (old.removesuffix(name), new.removesuffix(name))


def _read_plain_binary(cursor: PatchCursor) -> tuple[FileDiff, tuple[bytes, bytes]]:
    """Read "Binary files OLD and NEW differ", where either name may contain "and" too."""
    words = cursor.header().removeprefix(b"Binary files ").removesuffix(b" differ").split(b" and ")
    cursor.take()
    middle = len(words) // 2
    old, new = (_unquote(b" and ".join(half)) for half in (words[:middle], words[middle:]))
    name = _plain_name(old, new)
    return FileDiff(decode_path(name), "modified", "binary"), (old.removesuffix(name), new.removesuffix(name))


def _read_body(cursor: PatchCursor) -> tuple[Hunk, ...]:
    cursor.index += 2
    if hunks := read_hunks(cursor):
        return hunks
    raise cursor.error("it is cut off or damaged: a file's header has no hunk after it")


def _skip_binary(cursor: PatchCursor) -> None:
    cursor.take()
    while cursor.peek().startswith((b"literal ", b"delta ")):
        while cursor.take():  # each block ends with a blank line
            pass


def _git_status(fields: dict[str, bytes]) -> FileStatus:
    if "new file mode" in fields or "copy to" in fields:
        return "added"
    if "deleted file mode" in fields:
        return "removed"
    return "renamed" if "rename from" in fields else "modified"


def _git_name(names: bytes, label: bytes | None) -> bytes:
    for pattern in _SAME_NAME:
        if same := pattern.fullmatch(names):
            return same[1]
    # Only `git diff --no-index` gives two different names without calling it a rename.
    return _PREFIX.sub(b"", label) if label and label != _DEV_NULL else re.split(rb" [b2]/", names)[-1]


def _plain_name(old: bytes, new: bytes) -> bytes:
    """Return the ending that two names share, as in old/src/a.py and new/src/a.py, or else one name."""
    if _DEV_NULL in (old, new):
        return _PREFIX.sub(b"", old if new == _DEV_NULL else new).removeprefix(b"./")
    shared = []
    for old_part, new_part in zip(reversed(old.split(b"/")), reversed(new.split(b"/")), strict=False):
        if old_part != new_part:
            break
        shared.append(new_part)
    if not shared and (old[:2], new[:2]) == (b"a/", b"b/"):
        return new[2:]
    return (b"/".join(reversed(shared)) or _own_name(old, new)).removeprefix(b"./")


def _own_name(old: bytes, new: bytes) -> bytes:
    """Choose the name that is not that of a copy (a.py.new) or a pipe: its suffix gives the language."""
    old_file, new_file = posixpath.basename(old), posixpath.basename(new)
    is_copy = new_file.startswith(old_file + b".") or new_file == old_file + b"~"
    is_nameless = b"." in old_file and b"." not in new_file and not old_file.startswith(new_file)
    return old if is_copy or is_nameless else new


def _parse_label(line: bytes) -> tuple[bytes, bytes]:
    """Return the name and the time on a "---" or "+++" line."""
    if quoted := _QUOTED.match(line, 4):
        return _unescape(quoted[1]), line[quoted.end() :]
    name, *time = _TIME.split(line[4:], maxsplit=1)
    return name.rstrip(b" "), b"".join(time)


def _unquote(name: bytes) -> bytes:
    quoted = _QUOTED.fullmatch(name)
    return _unescape(quoted[1]) if quoted else name


def _unescape(name: bytes) -> bytes:
    def byte(escape: re.Match[bytes]) -> bytes:
        code = escape[1]
        return bytes([int(code, 8) if len(code) == 3 else _ESCAPES.get(code[0], code[0])])

    return _ESCAPE.sub(byte, name)


def _decode_field(value: bytes | None) -> str | None:
    return value.decode(errors="replace").strip() if value else None


# Squashing a series of commits into one change


class _Mismatch(Exception):
    """The second change was not made to the result of the first."""


def _squash_commits(commits: list[list[FileDiff]], *, newest_first: bool) -> list[FileDiff]:
    """Combine commits into one change, in which each file appears once.

    `newest_first` is a guess at their order, which the blob ids overrule.
    """
    orders = (commits[::-1], commits) if newest_first else (commits, commits[::-1])
    oldest_first = min(orders, key=_count_discontinuities)
    files: dict[str, FileDiff] = {}
    removed: dict[str, FileDiff] = {}  # kept apart, because other files may pass through their names
    lines_visited = 0
    for file in (file for commit in oldest_first for file in commit):
        combined: FileDiff | None = file
        if earlier := files.pop(file.old_path or file.path, None):
            # Each commit visits all that the ones before it did to the file.
            lines_visited += sum(len(hunk.lines) for hunk in earlier.hunks)
            if lines_visited > MAX_SERIES_LINES:
                raise TooLarge("too many of its commits change the same files")
            combined = _combine(earlier, file)
        if combined:
            by_path = removed if combined.status == "removed" else files
            if clash := by_path.get(combined.path):  # only among commits that do not build on each other
                combined = replace(combined, hunks=clash.hunks + combined.hunks)
            by_path[combined.path] = combined
    for path, file in removed.items():
        successor = files.setdefault(path, file)
        if successor.status == "added":
            files[path] = _combine(file, successor) or successor
    return [replace(files[path], old_blob=None, new_blob=None) for path in sorted(files)]


def _count_discontinuities(commits: list[list[FileDiff]]) -> int:
    """Count the changes that, in this order, do not start from what the one before left."""
    left: dict[str, str | None] = {}
    breaks = 0
    for file in (file for commit in commits for file in commit):
        blob = left.pop(file.old_path or file.path, None)
        breaks += _blobs_differ(blob, file.old_blob)
        left[file.path] = file.new_blob or blob
    return breaks


def _blobs_differ(blob: str | None, other: str | None) -> bool:
    return bool(blob and other and not blob.startswith(other) and not other.startswith(blob))


def _combine(first: FileDiff, second: FileDiff) -> FileDiff | None:
    """Combine two successive changes to a file. Return None if the file was added and then removed."""
    if (first.status, second.status) == ("added", "removed"):
        return None
    origin = first.old_path or first.path
    status: FileStatus = "modified" if origin == second.path else "renamed"
    if first.status == "added":
        status = "added"
    elif second.status == "removed":
        status = "removed"
    # A plain rename or mode change does not say what kind of file it is about.
    kind = second.kind if second.new_blob or second.hunks else first.kind
    return FileDiff(
        path=origin if status == "removed" else second.path,
        status=status,
        kind=kind,
        hunks=() if kind == "binary" else _combine_hunks(first, second),
        old_path=origin if status == "renamed" else None,
        old_mode=None if status == "added" else first.old_mode or second.old_mode,
        new_mode=None if status == "removed" else second.new_mode or first.new_mode,
        new_blob=second.new_blob or first.new_blob,
    )


def _combine_hunks(first: FileDiff, second: FileDiff) -> tuple[Hunk, ...]:
    """Compose two changes' hunks. If they do not build on each other, all are kept as they are numbered."""
    if first.kind == "binary" or _blobs_differ(first.new_blob, second.old_blob):
        return first.hunks + second.hunks
    try:
        runs = list(_Composition(first, second).runs())
    except _Mismatch:
        return first.hunks + second.hunks
    return tuple(Hunk("", tuple(run)) for run in runs if any(line.sign != " " for line in run))


class _Composition:
    """Walks three versions of a file at once: before, between and after two changes."""

    def __init__(self, first: FileDiff, second: FileDiff) -> None:
        self._first = deque(line for hunk in first.hunks for line in hunk.lines)
        self._second = deque(line for hunk in second.hunks for line in hunk.lines)
        self._before = self._between = self._after = 1  # the next line of each version

    def runs(self) -> Iterator[list[Line]]:
        """Yield each run of adjacent lines in the combined change."""
        run: list[Line] = []
        while self._first or self._second:
            to_first = _lines_until_next(self._first, self._before, self._between)
            to_second = _lines_until_next(self._second, self._between, self._after)
            gap = int(min(to_first, to_second))
            if gap < 0:
                raise _Mismatch
            if gap:  # lines that neither change shows
                yield run
                run = []
                self._before += gap
                self._between += gap
                self._after += gap
            elif line := self._step(at_first=to_first == 0, at_second=to_second == 0):
                run.append(line)
        yield run

    def _step(self, *, at_first: bool, at_second: bool) -> Line | None:
        """Consume the next line. The flags say which of the two changes show it."""
        if at_first and self._first[0].sign == "-":
            return self._line(self._first.popleft().text, in_before=True, in_after=False)
        if at_second and self._second[0].sign == "+":
            return self._line(self._second.popleft().text, in_before=False, in_after=True)
        self._between += 1
        shown = []
        if at_first:
            shown.append(self._first.popleft())
        if at_second:
            shown.append(self._second.popleft())
        if shown[0].text != shown[-1].text:
            raise _Mismatch
        signs = {line.sign for line in shown}
        return self._line(shown[0].text, in_before="+" not in signs, in_after="-" not in signs)

    def _line(self, text: str, *, in_before: bool, in_after: bool) -> Line | None:
        old = self._before if in_before else None
        new = self._after if in_after else None
        self._before += in_before
        self._after += in_after
        if in_before:
            return Line(" " if in_after else "-", text, old, new)
        return Line("+", text, old, new) if in_after else None


def _lines_until_next(lines: deque[Line], old: int, new: int) -> float:
    """Return how many unchanged lines come before the next one that a change shows."""
    if not lines:
        return math.inf
    line = lines[0]
    return line.old - old if line.old else (line.new or 0) - new
