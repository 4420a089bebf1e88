"""Runs the repository's lint command, and reports only the errors that the agent's change added.

It works with any linter, and however far the change has moved the old errors' lines.
"""

import asyncio
import re
import time
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from pullwright.agent.state import AgentState
from pullwright.agent.workspace import Workspace
from pullwright.git.diff import FileDiff
from pullwright.masking import mask
from pullwright.sandbox.base import WORKSPACE, CommandResult, Echo
from pullwright.sandbox.projects import Subproject
from pullwright.sandbox.setup.environment import Environment
from pullwright.sandbox.tree import is_under

_QUICK_TIMEOUT_SECONDS = 3
_TIMEOUT_SECONDS = 300
_MAX_ERRORS_SHOWN = 20

_COLOUR = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")
# a.py:3:1: text | a.ts(3,1): text | [WARN] A.java:[3,1] text | --> a.rs:3:1, with the text above it
_LOCATION = re.compile(
    r"\s*(?P<arrow>--> )?(?:\[\w+\] |\w+: )?(?P<path>[^\s:][^:]*?)"
    r"(?::\[?|\()(?P<line>\d+)(?:[:,]\d+)?[\])]?:?(?P<text>\s.*|)"
)
_UNDER_HEADING = re.compile(r"\s+(?P<line>\d+):\d+\s+(?P<text>.+)")  # ESLint lists its errors below a path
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


@dataclass
class Linter:
    """Lints the projects that a change touches. Its results can be recomputed, so they are not saved."""

    _by_project: dict[Subproject, "_ProjectLinter"] = field(default_factory=dict)

    @property
    def problems(self) -> list[str]:
        """The new errors, as of the last report."""
        return list(dict.fromkeys(error for linter in self._by_project.values() for error in linter.problems))

    async def report(self, workspace: Workspace, state: AgentState, *, only_if_quick: bool = False) -> str:
        """Return the new errors as text for the model. Each tree is reported only once.

        With `only_if_quick`, a slow lint command is left for a later call.
        """
        touched = [project for project, cause in workspace.affected.items() if cause.kind == "changed"]
        for project in self._by_project.keys() - set(touched):
            del self._by_project[project]
        reports = []
        for project in filter(workspace.is_ready_for, touched):
            linter = self._by_project.setdefault(project, _ProjectLinter(project))
            reports.append(await linter.report(workspace, state, only_if_quick=only_if_quick))
        return "\n".join(filter(None, reports))


@dataclass
class _ProjectLinter:
    project: Subproject
    problems: list[str] = field(default_factory=list)  # the new errors, as of the last report
    _base_messages: list[LintMessage] | None = None
    _base_passes: bool = False
    _reported_tree: str = ""
    _is_slow: bool = False
    _is_unusable: bool = False  # the command is missing, or reaches a limit

    async def report(self, workspace: Workspace, state: AgentState, *, only_if_quick: bool) -> str:
        if not workspace.changes:
            self.problems, self._reported_tree = [], ""
            return ""
        environment = workspace.environment_of(self.project)
        command = environment.commands.lint
        if not command or workspace.tree == self._reported_tree:
            return ""
        if self._is_unusable or (only_if_quick and self._is_slow):
            return ""

        started = time.monotonic()
        timeout = _QUICK_TIMEOUT_SECONDS if only_if_quick else _TIMEOUT_SECONDS
        result, output = await _run_linter(environment, workspace.root, timeout)
        await workspace.capture(state.intended, state.byproducts, tested=True)
        if workspace.patch != state.patch:  # the linter fixes what it finds, also in unrelated files
            await workspace.restore(state.patch)
        self._is_slow = time.monotonic() - started >= _QUICK_TIMEOUT_SECONDS
        if only_if_quick and result.limit:
            self._is_slow = True
            return ""

        self._reported_tree = workspace.tree
        messages = [] if result.ok else await self._new_errors(workspace, result, output)
        self.problems = [mask(str(message)) for message in messages]
        if not messages:
            return ""
        lines = [f"New lint errors, from `{command}`:", *self.problems[:_MAX_ERRORS_SHOWN]]
        if len(messages) > _MAX_ERRORS_SHOWN:
            lines.append(f"[and {len(messages) - _MAX_ERRORS_SHOWN} more]")
        return "\n".join(lines)

    async def _new_errors(
        self, workspace: Workspace, result: CommandResult, output: str
    ) -> list[LintMessage]:
        self._is_unusable = bool(result.limit) or result.not_found
        if self._base_messages is None and not self._is_unusable:
            await self._lint_base(workspace)
        if self._is_unusable or self._base_messages is None:
            return []
        current = await asyncio.to_thread(parse_lint_output, output, self._own_files(workspace.files))
        new = _new_messages(current, self._base_messages, workspace.changes)
        if not new and self._base_passes:
            return [LintMessage("", 0, f"It passed before, and now ends with {result.describe()}.")]
        return new

    async def _lint_base(self, workspace: Workspace) -> None:
        async with workspace.build_envs.fresh_copy(self.project, workspace.base) as copy:
            result, output = await _run_linter(copy.environment, copy.root, _TIMEOUT_SECONDS)
        self._is_unusable, self._base_passes = bool(result.limit), result.ok
        files = self._own_files(entry.path for entry in await workspace.repo.entries(workspace.base))
        self._base_messages = await asyncio.to_thread(parse_lint_output, output, files)

    def _own_files(self, paths: Iterable[str]) -> list[str]:
        """Keep the paths in this project, since another may have a file of the same name."""
        return [path for path in paths if is_under(path, self.project.path)]


async def _run_linter(environment: Environment, tree: Path, timeout: float) -> tuple[CommandResult, str]:
    """Return the result and the whole output, since a result leaves out the middle of long output."""
    stdout, stderr = bytearray(), bytearray()
    echo = Echo(stdout.extend, stderr.extend)
    result = await environment.run(tree, environment.commands.lint or "", timeout, echo, services=False)
    return result, (stdout + b"\n" + stderr).decode(errors="replace")


def parse_lint_output(output: str, files: Collection[str]) -> list[LintMessage]:
    """Return the messages about `files`. If the output names none of them, each line is a message."""
    lines = [line[:1000].rstrip() for line in _COLOUR.sub("", output).splitlines() if line.strip()]
    lines = [line for line in lines if not _QUOTED_CODE.match(line)]
    located = list(_parse_located_messages(lines, _index_by_suffix(files)))
    return located or [LintMessage("", 0, line.strip()) for line in lines]


def _parse_located_messages(lines: list[str], files: Mapping[str, str]) -> Iterator[LintMessage]:
    def path_in(text: str) -> str:
        return files.get(text.strip(" '\"`:").removeprefix(f"{WORKSPACE}/").removeprefix("./"), "")

    heading = ""
    for above, line, below in zip(["", *lines], lines, [*lines[1:], ""], strict=False):
        if (found := _LOCATION.fullmatch(line)) and (path := path_in(found["path"])):
            text = above if found["arrow"] else (found["text"] or below)
            yield LintMessage(path, int(found["line"]), " ".join(text.split()))
        elif heading and (found := _UNDER_HEADING.fullmatch(line)):
            yield LintMessage(heading, int(found["line"]), " ".join(found["text"].split()))
        elif _UNDER_HEADING.fullmatch(below):
            heading = path_in(line)
        elif path := path_in(line) or path_in(line.split()[-1]):  # a formatter only names the file
            yield LintMessage(path, 0, line.strip())


def _index_by_suffix(files: Collection[str]) -> dict[str, str]:
    """Map each path, and each tail of it, to the path. A linter in a subfolder gives paths from there."""
    suffixes = {path[at + 1 :]: path for path in files for at, letter in enumerate(path) if letter == "/"}
    return suffixes | {path: path for path in files}


def _new_messages(
    current: list[LintMessage], on_base: list[LintMessage], changes: list[FileDiff]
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
