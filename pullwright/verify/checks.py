"""Runs a project's lint, format and type checks, and tells whether a change makes one worse.

Each run has a fresh copy of its tree, so a check that rewrites files affects nothing else. The base is
checked only where the change fails.
"""

import asyncio
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial

from pullwright import progress
from pullwright.masking import mask
from pullwright.sandbox.base import CommandResult, ServiceFailed
from pullwright.sandbox.projects import BuildEnv, Subproject
from pullwright.sandbox.setup.build_envs import BuildEnvs
from pullwright.sandbox.setup.checkouts import SetupFailed
from pullwright.sandbox.tree import display_command, is_under
from pullwright.text import count
from pullwright.verify.lint_output import LintMessage, new_messages, parse_lint_output, run_linter
from pullwright.verify.proof import CheckResult

_MAX_ERRORS = 100
_MAX_OUTPUT_LINES = 15
_MAX_LINE_CHARACTERS = 300
_MISSING_TOOL = re.compile(
    r"(?im): (?:command )?not found$|python[\d.]*: No module named|could not determine executable"
    r"|Failed to spawn|Executable `.+` not found|Command \".+\" not found|no such command: "
    r"|^g?make.*: No such file or directory$|is not installed for the toolchain"
    r"|^ModuleNotFoundError: |^Error.*: Cannot find (?:module|package) "
)
_NO_NETWORK = re.compile(
    r"(?i)could(?: not|n't) resolve (?:host|proxy)|failure in name resolution|name or service not known"
    r"|network is unreachable|failed to lookup address|dial tcp|GOPROXY=off|UnknownHostException"
    r"|\b(?:ENOTFOUND|EAI_AGAIN|ENETUNREACH|ENOTCACHED)\b|network (?:connectivity is|was) disabled"
)
_READ_ONLY = re.compile(r"(?i)read-only file system")


@dataclass(frozen=True)
class _Target:
    """A check, with the folder that it runs in and the affected projects that have it."""

    command: str
    source: str
    folder: str
    projects: tuple[Subproject, ...] = ()


@dataclass(frozen=True)
class _CheckRun:
    """One run of a check on one tree."""

    rev: str
    result: CommandResult
    messages: list[LintMessage]  # none if it passed

    @property
    def names_files(self) -> bool:
        return any(message.path for message in self.messages)

    @property
    def names_lines(self) -> bool:
        """Whether a tool has clearly read the code. A file alone may be named by any kind of error."""
        return any(message.line for message in self.messages)

    @property
    def needs_network(self) -> bool:
        return not self.names_files and bool(_NO_NETWORK.search(self.result.output))

    @property
    def obstacle(self) -> str | None:
        """Why the check could not do its work, or None if it could."""
        result = self.result
        if result.ok:
            return None
        if result.limit:
            return f"it was {result.describe()}"
        if self.needs_network:
            return "it needs the network"
        if not self.names_lines and (result.not_found or _MISSING_TOOL.search(result.output)):
            return "its tool is not installed"
        if not self.names_files and _READ_ONLY.search(result.output):
            return "it tries to install something, or to write outside the repository"
        return None

    @property
    def last_lines(self) -> list[str]:
        lines = [line for line in mask(self.result.output).splitlines() if line.strip()]
        return [line[:_MAX_LINE_CHARACTERS] for line in lines[-_MAX_OUTPUT_LINES:]]


class CheckRunner:
    """Compares the checks on any tree with those on a base, or on the two sides of a merge.

    The commands are always those of the build environments. No check runs twice on one tree.
    """

    def __init__(self, build_envs: BuildEnvs) -> None:
        self._build_envs = build_envs
        self._runs: dict[tuple[_Target, str, str], _CheckRun] = {}

    async def run(self, projects: Iterable[Subproject], tree: str, bases: Sequence[str]) -> list[CheckResult]:
        """Run each check of these projects. Raises SetupFailed or ServiceFailed if `tree` breaks either."""
        targets: dict[tuple[BuildEnv, str, str], _Target] = {}
        for project in projects:
            environment = (await self._build_envs.checkouts_for(project)).base.for_project(project)
            folder = checks_folder(project)
            for check in environment.checks:
                key = project.build_env, folder, check.command
                target = targets.get(key) or _Target(check.command, check.source, folder)
                targets[key] = replace(target, projects=(*target.projects, project))
        return [await self._judge(target, tree, bases) for target in targets.values()]

    async def _judge(self, target: _Target, tree: str, bases: Sequence[str]) -> CheckResult:
        command = display_command(target.folder, target.command)
        result = partial(CheckResult, command=mask(command), source=mask(target.source))
        if not await self._build_envs.is_set_up(target.projects[0]):
            return result(state="not run", reason="setup fails on the base")
        if not await self._files_under(target.folder, tree):
            return result(state="not run", reason="its folder no longer exists")
        run = await self._run(target, tree, "check with the change")
        if run.result.ok:
            return result(state="passed")
        unchanged = partial(result, output="\n".join(run.last_lines))
        if run.result.limit:
            return unchanged(state="not run", reason=run.obstacle)

        before = await self._run_on_bases(target, bases, "check on the base")
        if len(before) == len(bases) and all(each.result.ok for each in before):
            # Some tools complain about the network on every run, and work all the same.
            if run.needs_network and not any(each.needs_network for each in before):
                return unchanged(state="not run", reason=run.obstacle)
            # A tool that only the change lacks is one that it has removed, and CI would fail too.
            errors = _describe_errors(run.messages) if run.names_lines else run.last_lines
            reason = f"it passed on the base, and now ends with {run.result.describe()}"
            return result(state="failed", reason=reason, new_errors=errors)
        if run.obstacle:
            return unchanged(state="not run", reason=run.obstacle)
        if len(before) < len(bases) or any(each.obstacle for each in before):
            return unchanged(state="not run", reason="it fails, but could not be compared with the base")

        new = await self._new_messages(run, before)
        if not new or await self._is_noise(new, run, target, before):
            return unchanged(state="already failing", reason="it fails on the base too, with no new error")
        reason = f"it has {count(len(new), 'new error')} beside those of the base"
        return result(state="failed", reason=reason, new_errors=_describe_errors(new))

    async def _is_noise(
        self, new: Sequence[LintMessage], run: _CheckRun, target: _Target, before: Sequence[_CheckRun]
    ) -> bool:
        """Return whether output that names no file differs as much between two runs of the base."""
        if run.names_files:
            return False
        again = await self._run_on_bases(target, [each.rev for each in before], "check on the base again")
        differences = [await self._new_messages(each, before) for each in again]
        return any(len(lines) >= len(new) for lines in differences)

    async def _new_messages(self, run: _CheckRun, before: Sequence[_CheckRun]) -> list[LintMessage]:
        """Return the messages that none of the earlier runs has."""
        new = run.messages
        for other in before:
            changes = await self._build_envs.repo.diff(other.rev, run.rev)
            added = set(await asyncio.to_thread(new_messages, run.messages, other.messages, changes))
            new = [message for message in dict.fromkeys(new) if message in added]
        return new

    async def _run_on_bases(self, target: _Target, bases: Sequence[str], stage: str) -> list[_CheckRun]:
        """Run a check on each base that can be set up."""
        runs = []
        for base in bases:
            try:
                runs.append(await self._run(target, base, stage))
            except (SetupFailed, ServiceFailed):
                continue
        return runs

    async def _run(self, target: _Target, rev: str, stage: str) -> _CheckRun:
        key = target, rev, stage
        if key not in self._runs:
            with progress.stage(stage):
                result, output = await self._run_in_fresh_copy(target, rev)
            files = await self._files_under(target.folder, rev)
            messages = [] if result.ok else await asyncio.to_thread(parse_lint_output, output, files)
            self._runs[key] = _CheckRun(rev, result, messages)
        return self._runs[key]

    async def _run_in_fresh_copy(self, target: _Target, rev: str) -> tuple[CommandResult, str]:
        first = target.projects[0]
        checkouts = await self._build_envs.checkouts_for(first)
        # As in CI, the tree is committed, so that a check can ask git whether a formatter changed it.
        async with checkouts.fresh_copy(rev, first, committed=True) as copy:
            copy.pin_commands()
            # A type check may need what the build makes. If the build fails, the proof reports that.
            for environment in map(copy.environment.for_project, target.projects):
                if environment.commands.build:
                    await environment.run(copy.root, environment.commands.build)
            environment = copy.environment.for_project(replace(first, path=target.folder))
            return await run_linter(environment, copy.root, target.command, services=True)

    async def _files_under(self, folder: str, rev: str) -> list[str]:
        """Return the paths in a folder, since a file of the same name in another is not meant."""
        return [
            entry.path for entry in await self._build_envs.repo.entries(rev) if is_under(entry.path, folder)
        ]


def checks_folder(project: Subproject) -> str:
    """Return where a project's checks run. The members of a workspace share those at its root."""
    return project.build_env.folder if project.checks is None else project.path


def _describe_errors(messages: Sequence[LintMessage]) -> list[str]:
    return [mask(str(message))[:_MAX_LINE_CHARACTERS] for message in messages[:_MAX_ERRORS]]
