"""Tells which of a linter's complaints are new, whatever the linter and however far the lines have moved.

Runs the repository's lint command, and reports only what the agent's change brought.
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
from pullwright.masking.secrets import mask
from pullwright.sandbox.base import WORKSPACE, CommandResult, Echo
from pullwright.sandbox.projects.model import Subproject
from pullwright.sandbox.setup.environment import Environment
from pullwright.sandbox.tree import is_under

_COLOUR = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")
# a.py:3:1: text | a.ts(3,1): text | [WARN] A.java:[3,1] text | --> a.rs:3:1, with the text above it
_PLACE = re.compile(
    r"\s*(?P<arrow>--> )?(?:\[\w+\] |\w+: )?(?P<path>[^\s:][^:]*?)"
    r"(?::\[?|\()(?P<line>\d+)(?:[:,]\d+)?[\])]?:?(?P<text>\s.*|)"
)
_UNDER_HEADING = re.compile(r"\s+(?P<line>\d+):\d+\s+(?P<text>.+)")  # as ESLint lists them below a path
_QUOTED_CODE = re.compile(r"\s*>?\s*\d*\s*[|│]")
_NUMBER = re.compile(r"\b\d+(?:\.\d+)?(?:m?s)?\b")


@dataclass(frozen=True)
class LintMessage:
    path: str  # empty if it names no file
    line: int  # 0 if it names no line
    text: str

    def __str__(self) -> str:
        return f"{self.path}:{self.line}: {self.text}" if self.line else self.text


def parse_lint_output(output: str, files: Collection[str]) -> list[LintMessage]:
    """Those about `files`. Output that names none of them is taken a line at a time."""
    lines = [line[:1000].rstrip() for line in _COLOUR.sub("", output).splitlines() if line.strip()]
    lines = [line for line in lines if not _QUOTED_CODE.match(line)]
    return list(_located(lines, _by_ending(files))) or [LintMessage("", 0, line.strip()) for line in lines]


def new_among(
    now: list[LintMessage], before: list[LintMessage], changes: list[FileDiff]
) -> list[LintMessage]:
    """Of several that read alike, those on added lines are taken for the new ones."""
    renamed = {file.old_path: file.path for file in changes if file.old_path}
    added = {(file.path, line.new) for file in changes for line in file.added()}
    alike = defaultdict(list)
    for complaint in sorted(now, key=lambda complaint: (complaint.path, complaint.line) not in added):
        alike[complaint.path, _wording(complaint)].append(complaint)
    for complaint in before:
        del alike[renamed.get(complaint.path, complaint.path), _wording(complaint)][-1:]
    new = {complaint for group in alike.values() for complaint in group}
    return [complaint for complaint in dict.fromkeys(now) if complaint in new]


def _wording(complaint: LintMessage) -> str:
    return _NUMBER.sub("#", complaint.text.replace(complaint.path, ""))


def _located(lines: list[str], files: Mapping[str, str]) -> Iterator[LintMessage]:
    def named(text: str) -> str:
        return files.get(text.strip(" '\"`:").removeprefix(f"{WORKSPACE}/").removeprefix("./"), "")

    heading = ""
    for above, line, below in zip(["", *lines], lines, [*lines[1:], ""], strict=False):
        if (place := _PLACE.fullmatch(line)) and (path := named(place["path"])):
            text = above if place["arrow"] else place["text"] or below
            yield LintMessage(path, int(place["line"]), " ".join(text.split()))
        elif heading and (place := _UNDER_HEADING.fullmatch(line)):
            yield LintMessage(heading, int(place["line"]), " ".join(place["text"].split()))
        elif _UNDER_HEADING.fullmatch(below):
            heading = named(line)
        elif path := named(line) or named(line.split()[-1]):  # a formatter only names the file
            yield LintMessage(path, 0, line.strip())


def _by_ending(files: Collection[str]) -> dict[str, str]:
    """A linter that runs in a subfolder gives paths from there."""
    endings = {
        path[index + 1 :]: path for path in files for index, letter in enumerate(path) if letter == "/"
    }
    return endings | {path: path for path in files}


_QUICK_SECONDS = 3
_MOST_SECONDS = 300
_MOST_SHOWN = 20


@dataclass
class Linter:
    """All of this can be worked out again, so none of it is saved with the run."""

    _each: dict[Subproject, "_ProjectLinter"] = field(default_factory=dict)

    @property
    def problems(self) -> list[str]:
        """New ones, as of the last report."""
        return list(dict.fromkeys(problem for each in self._each.values() for problem in each.problems))

    async def report(self, workspace: Workspace, state: AgentState, *, if_quick: bool = False) -> str:
        """Empty if there is nothing to tell. With `if_quick`, a slow command is left for a later call."""
        touched = [project for project, cause in workspace.affected.items() if cause.kind == "changed"]
        for project in self._each.keys() - set(touched):
            del self._each[project]
        linters = [
            self._each.setdefault(project, _ProjectLinter(project))
            for project in touched
            if workspace.is_ready_for(project)
        ]
        return "\n".join(filter(None, [await each.report(workspace, state, if_quick) for each in linters]))


@dataclass
class _ProjectLinter:
    project: Subproject
    problems: list[str] = field(default_factory=list)  # new ones, as of the last report
    _on_base: list[LintMessage] | None = None
    _base_passes: bool = False
    _reported_tree: str = ""
    _slow: bool = False
    _unusable: bool = False

    async def report(self, workspace: Workspace, state: AgentState, if_quick: bool) -> str:
        if not workspace.changes:
            self.problems, self._reported_tree = [], ""
        environment = workspace.environment_of(self.project)
        command = environment.commands.lint
        if not command or not workspace.changes or workspace.tree == self._reported_tree:
            return ""
        if self._unusable or (if_quick and self._slow):
            return ""
        started = time.monotonic()
        seconds = _QUICK_SECONDS if if_quick else _MOST_SECONDS
        result, output = await _run(environment, workspace.root, seconds)
        await workspace.capture(state.intended, state.byproducts, tested=True)
        if workspace.patch != state.patch:  # it mends what it finds, also where the agent never was
            await workspace.restore(state.patch)
        self._slow = time.monotonic() - started >= _QUICK_SECONDS
        if if_quick and result.limit:
            self._slow = True
            return ""
        self._reported_tree = workspace.tree
        new = [] if result.ok else await self._new(workspace, result, output)
        self.problems = [mask(str(complaint)) for complaint in new]
        if not new:
            return ""
        more = [f"[and {len(new) - _MOST_SHOWN} more]"] if len(new) > _MOST_SHOWN else []
        return "\n".join([f"New lint errors, from `{command}`:", *self.problems[:_MOST_SHOWN], *more])

    async def _new(self, workspace: Workspace, result: CommandResult, output: str) -> list[LintMessage]:
        self._unusable = bool(result.limit) or result.not_found
        if self._on_base is None and not self._unusable:
            async with workspace.build_envs.fresh_copy(self.project, workspace.base) as copy:
                on_base, base_output = await _run(copy.environment, copy.root, _MOST_SECONDS)
            self._unusable = bool(on_base.limit)
            files = [entry.path for entry in await workspace.repo.entries(workspace.base)]
            self._on_base = await asyncio.to_thread(parse_lint_output, base_output, self._own(files))
            self._base_passes = on_base.ok
        if self._unusable or self._on_base is None:
            return []
        now = await asyncio.to_thread(parse_lint_output, output, self._own(workspace.files))
        new = new_among(now, self._on_base, workspace.changes)
        if not new and self._base_passes:
            return [LintMessage("", 0, f"It passed before, and now ends with {result.describe()}.")]
        return new

    def _own(self, paths: Iterable[str]) -> list[str]:
        """Another project may have a file of the same name."""
        return [path for path in paths if is_under(path, self.project.path)]


async def _run(environment: Environment, tree: Path, seconds: float) -> tuple[CommandResult, str]:
    """With the whole output, since a result lacks the middle of a long one."""
    stdout, stderr = bytearray(), bytearray()
    echo = Echo(stdout.extend, stderr.extend)
    result = await environment.run(tree, environment.commands.lint or "", seconds, echo, services=False)
    return result, (stdout + b"\n" + stderr).decode(errors="replace")
