"""The types that describe a diff, and the parser for hunks and for the output of `git diff-tree`.

As in git, only a line feed ends a line. `patch` reads the other forms of diff that a user may bring.
"""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Literal, NamedTuple

from pullwright.errors import UsageError
from pullwright.git.errors import GitError
from pullwright.git.paths import decode_path
from pullwright.input_limits import MAX_HEADER_BYTES, check_diff_size
from pullwright.text import decode, decode_lines

FileStatus = Literal["added", "removed", "modified", "renamed"]
Side = Literal["LEFT", "RIGHT"]  # before and after the change, as GitHub names them
FileKind = Literal["text", "binary", "symlink", "submodule"]
FILE, EXECUTABLE, SYMLINK, SUBMODULE = "100644", "100755", "120000", "160000"

_HUNK_HEADER = re.compile(rb"@@ -(\d{1,10})(?:,(\d{1,10}))? \+(\d{1,10})(?:,(\d{1,10}))? @@ ?(.*)")
_WORD_DIFF = re.compile(rb"\[-.{1,200}-\]|\{\+.{1,200}\+\}|^~$")
_WORD_DIFF_PROBLEM = "this is a word diff; make it again without --word-diff or --color-words"
# Editors strip the space from a blank context line.
_SIGNS: dict[bytes, Literal["+", "-", " "]] = {b"+": "+", b"-": "-", b" ": " ", b"": " "}
_BINARY_PROBE_BYTES = 8000  # git looks this far for a NUL

# Every line of content starts with a sign, so this finds real headers only.
_FILE_HEADER = re.compile(rb"^diff --git ", re.MULTILINE)
_RAW_RECORD = re.compile(rb":(\d+) (\d+) (\w+) (\w+) (?:R\d+\0([^\0]+)|([ADMT]))\0([^\0]+)\0")
_STATUSES: dict[bytes | None, FileStatus] = {b"A": "added", b"D": "removed", None: "renamed"}


@dataclass(frozen=True, slots=True)
class Line:
    sign: Literal["+", "-", " "]
    text: str  # without its line ending or a byte order mark
    old: int | None  # its number before the change; None if added
    new: int | None  # its number after the change; None if removed


@dataclass(frozen=True, slots=True)
class Hunk:
    """A run of changed lines, with the unchanged lines around them."""

    section: str  # what git printed after the second @@
    lines: tuple[Line, ...]


@dataclass(frozen=True, slots=True)
class FileDiff:
    """What a change did to one file."""

    path: str  # after the change; for a removed file, before it
    status: FileStatus
    kind: FileKind = "text"  # as git and GitHub see it. A review gives hunks to a "binary" file that is text
    hunks: tuple[Hunk, ...] = ()
    old_path: str | None = None  # only for a rename
    old_mode: str | None = None
    new_mode: str | None = None
    # Object ids. None on a side where the file does not exist, and in a diff read from a patch.
    old_blob: str | None = None
    new_blob: str | None = None
    # A patch named the file without its content ("Only in ..."). Having no text, it counts as binary.
    omitted: bool = False
    oversized: bool = False  # too large to read, so it counts as binary too

    @property
    def paths(self) -> tuple[str, ...]:
        """The file's path, and its old path too if it was renamed."""
        return (self.path, self.old_path) if self.old_path else (self.path,)

    @property
    def blobs(self) -> list[str]:
        """The blob ids of its versions. A submodule has none: its ids are those of commits."""
        return [blob for blob in (self.old_blob, self.new_blob) if blob and self.kind != "submodule"]

    def versions(self, blobs: Mapping[str, bytes]) -> tuple[bytes, bytes]:
        """Return the content before and after; empty where there is no file, or `blobs` lacks it."""
        return blobs.get(self.old_blob or "", b""), blobs.get(self.new_blob or "", b"")

    def added(self) -> Iterator[Line]:
        return (line for hunk in self.hunks for line in hunk.lines if line.sign == "+")


def kind_of(mode: str | None, *, binary: bool) -> FileKind:
    if mode == SYMLINK:
        return "symlink"
    if mode == SUBMODULE:
        return "submodule"
    return "binary" if binary else "text"


def split_lines(data: bytes) -> list[bytes]:
    return [line.rstrip(b"\r") for line in data.removesuffix(b"\n").split(b"\n")] if data else []


def looks_binary(data: bytes) -> bool:
    """Return whether git would call this content binary."""
    return b"\0" in data[:_BINARY_PROBE_BYTES]


def text_lines(data: bytes) -> list[str]:
    """Return a file's lines as git counts them: a form feed, U+2028 or lone carriage return ends none."""
    if not looks_binary(data):
        return decode_lines(split_lines(data))
    text = decode(data)
    return [line.rstrip("\r") for line in text.removesuffix("\n").split("\n")] if text else []


def added_file(path: str, data: bytes) -> FileDiff:
    """Return the diff that adds a whole file."""
    if looks_binary(data) and "\0" in decode(data):
        return FileDiff(path, "added", "binary")
    return FileDiff(path, "added", hunks=all_added(text_lines(data)))


def all_added(texts: list[str]) -> tuple[Hunk, ...]:
    """Return the hunks that add these lines to an empty file."""
    lines = tuple(Line("+", text, None, new) for new, text in enumerate(texts, 1))
    return (Hunk("", lines),) if lines else ()


class PatchCursor:
    """The lines of a patch, and the position that reading has reached."""

    def __init__(self, data: bytes) -> None:
        self.lines = split_lines(data)
        self.index = 0

    @property
    def done(self) -> bool:
        return self.index >= len(self.lines)

    def peek(self, ahead: int = 0) -> bytes:
        index = self.index + ahead
        return self.lines[index] if index < len(self.lines) else b""

    def take(self) -> bytes:
        line = self.peek()
        self.index += 1
        return line

    def header(self, ahead: int = 0) -> bytes:
        """Peek at a line with file names, and reject a long one: splitting it can take quadratic time."""
        if len(line := self.peek(ahead)) > MAX_HEADER_BYTES:
            self.index += ahead
            raise self.error(f"a file's header is longer than {MAX_HEADER_BYTES:,} bytes")
        return line

    def error(self, problem: str) -> UsageError:
        """Return an error that names the current line."""
        return UsageError(f"Cannot read the patch at line {min(self.index + 1, len(self.lines))}: {problem}.")


def parse_diff_tree(output: bytes) -> list[FileDiff]:
    """Parse the output of `diff-tree -z --raw --patch`: names from the raw records, lines from the patch."""
    check_diff_size(size=len(output))
    records = []
    position = 0
    while record := _RAW_RECORD.match(output, position):
        records.append(record)
        position = record.end()
        check_diff_size(files=len(records))
    check_diff_size(lines=output.count(b"\n"))
    sections = _FILE_HEADER.split(output[position + 1 :])[1:]
    # A change of type, such as from file to symlink, is printed as a removal and an addition.
    counts = [2 if record[6] == b"T" else 1 for record in records]
    if sum(counts) != len(sections):
        raise GitError("git diff-tree gave a patch that does not match its list of files")
    remaining = iter(sections)
    return [
        _file_from_record(record, [next(remaining) for _ in range(count)])
        for record, count in zip(records, counts, strict=True)
    ]


def _file_from_record(record: re.Match[bytes], sections: list[bytes]) -> FileDiff:
    old_mode, new_mode, old_blob, new_blob = (
        field.decode() if field.strip(b"0") else None for field in record.group(1, 2, 3, 4)
    )
    old_path, status, path = record.group(5, 6, 7)
    parsed = [parse_file_section(section) for section in sections]
    _, is_binary = parsed[-1]
    kind = kind_of(new_mode or old_mode, binary=is_binary)
    return FileDiff(
        path=decode_path(path),
        status=_STATUSES.get(status, "modified"),
        kind=kind,
        hunks=() if kind == "binary" else tuple(hunk for hunks, _ in parsed for hunk in hunks),
        old_path=decode_path(old_path) if old_path else None,
        old_mode=old_mode,
        new_mode=new_mode,
        old_blob=old_blob,
        new_blob=new_blob,
    )


def parse_file_section(section: bytes) -> tuple[tuple[Hunk, ...], bool]:
    """Return the hunks in one file's part of a patch, and whether git calls the file binary."""
    cursor = PatchCursor(section)
    cursor.take()
    while not cursor.done and not cursor.peek().startswith(b"@@"):
        if cursor.take().startswith(b"Binary files "):
            return (), True
    return read_hunks(cursor), False


class _RawLine(NamedTuple):
    sign: Literal["+", "-", " "]
    data: bytes
    old: int | None
    new: int | None


def read_hunks(cursor: PatchCursor) -> tuple[Hunk, ...]:
    """Read one file's hunks. Each side is decoded as one text, since the change may convert the file."""
    hunks = []
    while cursor.peek().startswith(b"@@"):
        hunks.append(_read_hunk(cursor))
    lines = [line for _, raw in hunks for line in raw]
    old = iter(decode_lines([line.data for line in lines if line.old]))
    new = iter(decode_lines([line.data for line in lines if line.new]))
    sections = decode_lines([section for section, _ in hunks])

    def decoded(line: _RawLine) -> Line:
        text = next(old) if line.old else ""
        return Line(line.sign, next(new) if line.new else text, line.old, line.new)

    return tuple(
        Hunk(section, tuple(map(decoded, raw))) for section, (_, raw) in zip(sections, hunks, strict=True)
    )


def _read_hunk(cursor: PatchCursor) -> tuple[bytes, list[_RawLine]]:
    header = _HUNK_HEADER.match(cursor.peek())
    if not header:
        raise cursor.error("a hunk must start like @@ -1,2 +1,3 @@")
    start = cursor.index
    cursor.take()
    old, new = int(header[1]), int(header[3])
    old_end, new_end = old + int(header[2] or 1), new + int(header[4] or 1)
    lines = []
    while old < old_end or new < new_end:
        line = cursor.peek()
        sign = _SIGNS.get(line[:1])
        in_old, in_new = sign != "+", sign != "-"
        overruns_old = in_old and not 0 < old < old_end
        overruns_new = in_new and not 0 < new < new_end
        if cursor.done or not sign or overruns_old or overruns_new:
            raise cursor.error(_describe_hunk_mismatch(cursor, start))
        lines.append(_RawLine(sign, line[1:], old if in_old else None, new if in_new else None))
        old, new = old + in_old, new + in_new
        cursor.take()
        if cursor.peek().startswith(b"\\ "):  # "No newline at end of file", in any language
            cursor.take()
    if all(line.sign == " " for line in lines):
        cursor.index = start
        raise cursor.error(f"the hunk adds and removes no line, so perhaps {_WORD_DIFF_PROBLEM}")
    return header[5], lines


def _describe_hunk_mismatch(cursor: PatchCursor, start: int) -> str:
    if cursor.done:
        return f"it is cut off inside the hunk that starts at line {start + 1}"
    for line in cursor.lines[start + 1 : cursor.index + 10]:
        if not line.startswith((b"+", b"-")) and _WORD_DIFF.search(line[:MAX_HEADER_BYTES]):
            return _WORD_DIFF_PROBLEM
    return (
        f"the hunk that starts at line {start + 1} does not have the lines that its header counts; "
        "it was edited or wrapped, or is a word diff"
    )
