"""Runs a linter, formatter or type checker, and finds the errors in its output that a change added.

It works with any such tool, and however far the change has moved the old errors' lines.
"""

import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from pullwright.git.diff import FileDiff
from pullwright.sandbox.base import MB, WORKSPACE, CommandResult, Echo
from pullwright.sandbox.setup.environment import Environment
from pullwright.text import strip_terminal_codes

_MAX_OUTPUT_BYTES = 16 * MB  # of each stream
# a.py:3:1: text | a.ts(3,1): text | [WARN] A.java:[3,1] text | --> a.rs:3:1, with the text above it
_LOCATION = re.compile(
    r"\s*(?P<arrow>--> |[,╭][-─]\[)?(?:\[\w+\] |\w+: )?(?P<path>[^\s:][^:]*?)"
    r"(?::\[?|\()(?P<line>\d+)(?:[:,]\d+)?[\])]?:?(?P<text>\s.*|)"
)
# The form in which GitHub Actions takes annotations.
_ANNOTATION = re.compile(
    r"::\w+ (?=.*?\bfile=(?P<path>[^,:]+))(?=.*?\bline=(?P<line>\d+)).*?::"
    r"(?:\S+:\d+:\d+: )?(?P<text>.*?)(?:%0A.*)?"
)
# ESLint lists errors below a path.
_UNDER_HEADING = re.compile(r"\s+(?:[✖⚠] +)?(?P<line>\d+):\d+\s+(?P<text>.+)")
_POSITION = re.compile(r"(?::\d+)+:?$")
# An echoed command, a line of a diff and a formatter's all-clear may name a file, but report no error in it.
_NO_ERROR = re.compile(r"[>$+]|-(?!-- )|.*\(unchanged\)$")
_FAILED_HOOK = re.compile(r".+\.{3}Failed")  # of pre-commit, which may say no more than that
_QUOTED_CODE = re.compile(r"\s*>?\s*\d*\s*[|│]")
_NUMBER = re.compile(r"\b\d+(?:\.\d+)?(?:m?s)?\b")


@dataclass(frozen=True)
class LintMessage:
    """One error in a linter's output."""

    path: str  # empty if it names no file
    line: int  # 0 if it names no line
    text: str

    def __str__(self) -> str:
        return f"{self.path}:{self.line}: {self.text}" if self.line else self.text


async def run_linter(
    environment: Environment,
    tree: Path,
    command: str,
    timeout: float | None = None,
    *,
    services: bool = False,
) -> tuple[CommandResult, str]:
    """Return the result and the whole output, since a result leaves out the middle of long output."""
    stdout, stderr = bytearray(), bytearray()

    def collect(stream: bytearray, data: bytes) -> None:
        stream.extend(data[: _MAX_OUTPUT_BYTES - len(stream)])

    echo = Echo(partial(collect, stdout), partial(collect, stderr))
    result = await environment.run(tree, command, timeout, echo, services=services)
    return result, (stdout + b"\n" + stderr).decode(errors="replace")


def parse_lint_output(output: str, files: Collection[str]) -> list[LintMessage]:
    """Return the messages about `files`. If the output names none of them, each line is a message."""
    lines = [line[:1000].rstrip().rstrip("━ ") for line in strip_terminal_codes(output).splitlines()]
    lines = [line for line in lines if line and not _QUOTED_CODE.match(line)]
    located = list(_parse_located_messages(lines, _index_by_suffix(files)))
    others = filter(_FAILED_HOOK.fullmatch, lines) if located else lines
    return [*located, *(LintMessage("", 0, line.strip()) for line in others)]


def _parse_located_messages(lines: list[str], files: Mapping[str, str]) -> Iterator[LintMessage]:
    def path_in(text: str) -> str:
        path = _POSITION.sub("", text.strip(" '\"`:"))
        return files.get(path.removeprefix(f"{WORKSPACE}/").removeprefix("./"), "")

    heading = ""
    for above, line, below in zip(["", *lines], lines, [*lines[1:], ""], strict=False):
        found = _ANNOTATION.fullmatch(line) or _LOCATION.fullmatch(line)
        if _UNDER_HEADING.fullmatch(below) and path_in(line):
            heading = path_in(line)
        elif found and (path := path_in(found["path"])):
            text = above if found.groupdict().get("arrow") else (found["text"] or below)
            yield LintMessage(path, int(found["line"]), " ".join(text.split()))
        elif found := _UNDER_HEADING.fullmatch(line):
            if heading:
                yield LintMessage(heading, int(found["line"]), " ".join(found["text"].split()))
        elif _UNDER_HEADING.fullmatch(below):
            heading = ""  # a file that is not the repository's
        elif not _NO_ERROR.match(line):  # a formatter only names the file
            words = line.split()[-1:] if line[0].isspace() else line.removeprefix("--- a/").split()
            if path := next(filter(None, map(path_in, [line, *words])), ""):
                yield LintMessage(path, 0, " ".join(line.split()))


def _index_by_suffix(files: Collection[str]) -> dict[str, str]:
    """Map each path, and each tail of it, to the path. A linter in a subfolder gives paths from there."""
    suffixes = {path[at + 1 :]: path for path in files for at, letter in enumerate(path) if letter == "/"}
    return suffixes | {path: path for path in files}


def new_messages(
    current: Sequence[LintMessage], on_base: Sequence[LintMessage], changes: Sequence[FileDiff]
) -> list[LintMessage]:
    """Return the messages that the base lacks. Of several with one wording, those on added lines are new."""
    renamed = {file.old_path: file.path for file in changes if file.old_path}
    added_lines = {(file.path, line.new) for file in changes for line in file.added()}
    groups = defaultdict(list)
    for message in sorted(current, key=lambda message: (message.path, message.line) not in added_lines):
        groups[message.path, _normalized_text(message)].append(message)
    for message in on_base:
        if group := groups[renamed.get(message.path, message.path), _normalized_text(message)]:
            group.pop()
    new = {message for group in groups.values() for message in group}
    return [message for message in dict.fromkeys(current) if message in new]


def _normalized_text(message: LintMessage) -> str:
    """Return the text without its path and numbers, which change when code moves."""
    return _NUMBER.sub("#", message.text.replace(message.path, ""))
