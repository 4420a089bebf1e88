"""Runs the repository's lint command, and reports only the errors that the agent's change added."""

import asyncio
import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from pullwright.agent.state import AgentState
from pullwright.agent.workspace import Workspace
from pullwright.masking import mask
from pullwright.sandbox.base import CommandResult
from pullwright.sandbox.projects import Subproject
from pullwright.sandbox.tree import is_under
from pullwright.verify.lint_output import LintMessage, new_messages, parse_lint_output, run_linter
from pullwright.verify.proof import CheckResult

_QUICK_TIMEOUT_SECONDS = 3
_TIMEOUT_SECONDS = 300
_MAX_ERRORS_SHOWN = 20


@dataclass
class Linter:
    """Lints the projects that a change touches. Its results can be recomputed, so they are not saved."""

    _by_project: dict[Subproject, "_ProjectLinter"] = field(default_factory=dict)

    @property
    def problems(self) -> list[str]:
        """The new errors, as of the last report."""
        return list(dict.fromkeys(error for linter in self._by_project.values() for error in linter.problems))

    async def report(
        self,
        workspace: Workspace,
        state: AgentState,
        checks: Sequence[CheckResult] = (),
        *,
        only_if_quick: bool = False,
    ) -> str:
        """Return the new errors as text for the model. Each tree is reported only once.

        Errors that one of `checks` reports are left to it. With `only_if_quick`, a slow lint command is left
        for a later call.
        """
        touched = [project for project, cause in workspace.affected.items() if cause.kind == "changed"]
        for project in self._by_project.keys() - set(touched):
            del self._by_project[project]
        reports = []
        for project in filter(workspace.is_ready_for, touched):
            linter = self._by_project.setdefault(project, _ProjectLinter(project))
            reports.append(await linter.report(workspace, state, checks, only_if_quick=only_if_quick))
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

    async def report(
        self, workspace: Workspace, state: AgentState, checks: Sequence[CheckResult], *, only_if_quick: bool
    ) -> str:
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
        result, output = await run_linter(environment, workspace.root, command, timeout)
        await workspace.capture(state.intended, state.byproducts, tested=True)
        if workspace.patch != state.patch:  # the linter fixes what it finds, also in unrelated files
            await workspace.restore(state.patch)
        self._is_slow = time.monotonic() - started >= _QUICK_TIMEOUT_SECONDS
        if only_if_quick and result.limit:
            self._is_slow = True
            return ""

        self._reported_tree = workspace.tree
        messages = [] if result.ok else await self._new_errors(workspace, result, output)
        failed = [check for check in checks if check.state == "failed"]
        messages = [each for each in messages if not _is_reported_by(failed, result.command, each)]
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
        new = new_messages(current, self._base_messages, workspace.changes)
        if not new and self._base_passes:
            return [LintMessage("", 0, f"It passed before, and now ends with {result.describe()}.")]
        return new

    async def _lint_base(self, workspace: Workspace) -> None:
        async with workspace.build_envs.fresh_copy(self.project, workspace.base) as copy:
            command = copy.environment.commands.lint or ""
            result, output = await run_linter(copy.environment, copy.root, command, _TIMEOUT_SECONDS)
        self._is_unusable, self._base_passes = bool(result.limit), result.ok
        files = self._own_files(entry.path for entry in await workspace.repo.entries(workspace.base))
        self._base_messages = await asyncio.to_thread(parse_lint_output, output, files)

    def _own_files(self, paths: Iterable[str]) -> list[str]:
        """Keep the paths in this project, since another may have a file of the same name."""
        return [path for path in paths if is_under(path, self.project.path)]


def _is_reported_by(checks: Sequence[CheckResult], command: str, message: LintMessage) -> bool:
    """Return whether a check is this lint command, or has an error on the same line in whatever words."""
    start = mask(f"{message.path}:{message.line}: " if message.line else message.text)
    return any(
        check.command == command or any(error.startswith(start) for error in check.new_errors)
        for check in checks
    )
