"""What a `TestRunner` provides, and helpers for reading commands, reports and config files."""

import json
import posixpath
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Annotated, Literal

from pydantic import AfterValidator, BaseModel

from pullwright.sandbox.base import WORKSPACE, read_inside_script
from pullwright.sandbox.tree import SourceTree

# The folder of the sandbox in which runners leave their reports, and find our helper scripts.
REPORTS = "/pullwright/reports"
PYTHON_PLUGINS = f"{REPORTS}/python"  # on PYTHONPATH
LOG_FILE = "output.log"  # all that a command printed, for runners that write no report
Outcome = Literal["passed", "failed", "skipped"]
_UncolouredText = Annotated[str, AfterValidator(lambda text: re.sub(r"\x1b\[[0-9;]*m", "", text))]


class ReportedTest(BaseModel):
    """One test's result, whatever ran it."""

    name: _UncolouredText
    outcome: Outcome
    message: _UncolouredText = ""
    at_load: bool = False  # it failed at import, collection or compile time
    crashed: bool = False  # it ended its process, so the tests after it did not run
    file: str | None = None


@dataclass(frozen=True)
class Selection:
    """The tests to run. A runner may run more than these, but never fewer."""

    paths: Sequence[str] = ()
    name: str | None = None  # part of a name
    names: Sequence[str] = ()  # whole names, as a run reported them

    def __bool__(self) -> bool:
        return bool(self.paths or self.name or self.names)


@dataclass
class Invocation:
    """A test command, with what it needs in the sandbox to leave a report."""

    shown: str  # the command as a person would type it
    command: str
    options: dict[str, str] = field(default_factory=dict)  # text to append to these environment variables
    files: dict[str, str] = field(default_factory=dict)  # the text of files to create in REPORTS, by name

    @classmethod
    def of(cls, *words: str) -> "Invocation":
        """Return the invocation that runs these words, which are already quoted."""
        return cls(" ".join(words), " ".join(words))

    def add_options(self, variable: str, *options: str) -> None:
        """Append options to an environment variable, such as NODE_OPTIONS."""
        self.options[variable] = " ".join([self.options.get(variable, ""), *options]).strip()

    def add_script(self, script: str, name: str | None = None) -> str:
        """Copy one of the scripts in `inside/` into the sandbox, and return its path there."""
        name = name or script
        self.files[name] = read_inside_script(script)
        return f"{REPORTS}/{name}"

    def capture_log(self) -> None:
        """Send the command's output to LOG_FILE, since long ordinary output loses its middle."""
        if f"{REPORTS}/{LOG_FILE}" not in self.command:
            end = "\n" if re.search("#|<<", self.command) else " "
            self.command = f"( {self.command}{end}) >{REPORTS}/{LOG_FILE} 2>&1"


@dataclass(frozen=True)
class LoadErrorPattern:
    """Recognizes a file that did not compile or load, in the output of a runner that then wrote no report."""

    sign: str  # a regular expression that shows that the runner gave up
    file_line: str  # a regular expression for the start of a line, whose group is the file
    only_if_no_test_ran: bool = False


@dataclass(frozen=True)
class TestRunner:
    """How to make one test runner report its tests by name, run only some of them, and read its results.

    Every runner is offered every command, so its functions must first check that the command calls it.
    """

    __test__ = False  # not a test, whatever pytest makes of the name

    name: str  # as users see it
    # Changes the invocation so that the runner leaves a report, and does not stop at the first failure.
    instrument: Callable[[SourceTree, Invocation], None] | None = None
    # Returns the invocation that runs only the selected tests, or None if it cannot narrow this command.
    narrow: Callable[[SourceTree, str, Selection], Invocation | None] | None = None
    # A parser for each glob in REPORTS. It may raise on a malformed report. `inside/steps.sh` assigns a
    # report to its step only if it is named *.xml, *.trx or *-*.json.
    reports: Mapping[str, Callable[[bytes], Iterable[ReportedTest]]] = field(default_factory=dict)
    # Parses LOG_FILE, or returns None if that is not this runner's output.
    parse_log: Callable[[str], list[ReportedTest] | None] | None = None
    readable_log: Callable[[str], str] | None = None  # makes a machine-readable log fit for a person
    load_errors: Sequence[LoadErrorPattern] = ()
    # For a runner that leaves a report even when another program calls it: how a command names it directly.
    direct_call: str | None = None
    keeps_output_format: bool = False  # so it is instrumented even where a script pipes its output on


def load_failure(name: str, message: str, file: str | None = None) -> ReportedTest:
    """Return the result for something that could not be imported or compiled, whose tests are not known."""
    return ReportedTest(name=name, outcome="failed", message=message, at_load=True, file=file)


def parse_case_list(data: bytes) -> list[ReportedTest]:
    """Parse the report of one of our own reporters in `inside/`."""
    return [ReportedTest.model_validate(each) for each in json.loads(data)]


def repository_path(path: str) -> str:
    """Return a path from a report relative to the repository's root."""
    return path.removeprefix(f"{WORKSPACE}/").removeprefix("./")


def workspace_path(path: str) -> str:
    """Return a path of the repository as the sandbox sees it, normalized and with a slash at its end."""
    return posixpath.normpath(posixpath.join(WORKSPACE, path)) + "/"


def split_simple_command(command: str) -> list[str]:
    """Return the words of one simple command, still quoted, or no words if it is anything more."""
    word = r"""(?>[^\s'"\\;&|<>()`#]|'[^']*'|"[^"\\`]*")++"""
    return re.findall(word, command) if re.fullmatch(rf"(?:[ \t]*{word})+", command) else []


def without_targets(
    arguments: list[str], value_options: set[str], is_target: Callable[[str], bool]
) -> list[str]:
    """Return the arguments without the files and folders to test. The values of `value_options` stay."""
    pairs = zip(["", *arguments], arguments, strict=False)
    return [word for before, word in pairs if before in value_options or not is_target(word)]


def is_path(tree: SourceTree, word: str) -> bool:
    """Return whether a command's argument names a file or folder of the project."""
    path = word.strip("'\"").split("::")[0]
    if word.startswith("-") or not workspace_path(path).startswith(f"{WORKSPACE}/"):
        return False
    path = posixpath.relpath(workspace_path(path), WORKSPACE)
    return path == "." or "*" in path or tree.has(path)


def files_under(tree: SourceTree, paths: Sequence[str], *suffixes: str) -> list[str]:
    """Return the files with these suffixes that are, or lie under, these paths."""
    folders = tuple(f"{path}/" for path in paths if tree.has_folder(path))
    found = list(paths)
    if folders:
        found += [file for file in map(str, tree.files) if "./" in folders or file.startswith(folders)]
    return [file for file in dict.fromkeys(found) if file.endswith(suffixes)]


def escape_regex(text: str) -> str:
    """Return a pattern for just this text. `re.escape` would escape more than JavaScript allows."""
    return re.sub(r"[\\^$.*+?()[\]{}|/]", r"\\\g<0>", text)


def section_extractor(pattern: str) -> Callable[[str], object]:
    """Return a function that extracts the words of each match, so that a change of layout does not count."""
    return lambda text: [found[0].split() for found in re.finditer(pattern, text, re.MULTILINE)]


# A pattern for a line that matches `{}`, and the lines indented under it.
INDENTED_BLOCK = r"^([ \t]*)(?=\S){}.*(?:\n(?:\1[ \t].*)?$)*"
