"""Shows a failed command so that the failure is not lost among lines that passed.

Tools that run the repository's code, in the sandbox.
"""

import asyncio
import re

from pydantic import Field

from pullwright.agent import stuck
from pullwright.agent.engines.builtin.tools.base import AgentContext, Tool, ToolError
from pullwright.agent.state import MAX_KNOWN_FAILURES, AgentState, FixAttempt, Phase
from pullwright.agent.workspace import Workspace
from pullwright.masking.secrets import mask
from pullwright.sandbox.base import CommandResult
from pullwright.sandbox.projects.model import WHOLE_REPO, Subproject, merge_test_runs
from pullwright.sandbox.projects.selection import group_by_project, guess_project, project_named
from pullwright.sandbox.results import TestRun
from pullwright.sandbox.setup.environment import Environment
from pullwright.sandbox.tree import is_under
from pullwright.text import clip
from pullwright.verify.changes import ChangeContents, belongs_to_tests
from pullwright.verify.failure_history import code_digest

# How TAP, jest, vitest, mocha, go test and cargo test mark a failed test.
_MARK = re.compile(r"\s*(?:not ok\b|(?:--- )?FAIL\b|[✖✕●] |\d+\) |test .* FAILED$)")
_SHORT = 80  # lines that can be read whole
_MOST_MARKS = 5
_LINES_AFTER = 10


def failure_output(result: CommandResult) -> str:
    lines = result.output.rstrip().split("\n")
    marks = [number for number, line in enumerate(lines) if _MARK.match(line[:300])][:_MOST_MARKS]
    if len(lines) <= _SHORT or not marks:
        return "\n".join(lines)
    chosen = sorted(
        {number for mark in marks for number in range(mark, min(mark + _LINES_AFTER, len(lines)))}
    )
    return "\n".join(
        ["Where the output marks a failure:", *(lines[n] for n in chosen), "", "All output:", *lines]
    )


_MOST_NAMES = 20
_MOST_ATTEMPTS = 10
_LONGEST_HYPOTHESIS = 300
_BRIEF_OUTPUT = 600  # characters, where there is no failure to study


class RunCommand(Tool):
    """Run a shell command in the sandbox and see its output."""

    function = "run_command"
    command: str
    timeout_seconds: int = Field(120, description="From 1 to 600.")
    project: str | None = Field(None, description="In a monorepo: the project to run in. Else null.")

    def target(self) -> str:
        return self.command

    async def run(self, context: AgentContext) -> str:
        if "\0" in self.command:
            raise ToolError("A command cannot hold a NUL character.")
        workspace = context.workspace
        projects = workspace.projects
        chosen = project_named(projects, self.project) if self.project and projects != [WHOLE_REPO] else None
        project = chosen or guess_project(projects, self.command, [*workspace.affected])
        set_up = await context.refresh([project])
        environment = workspace.environment_of(project).for_project(chosen or WHOLE_REPO)
        set_up += _not_set_up(project, environment)
        result = await environment.run(workspace.root, self.command, max(1, min(self.timeout_seconds, 600)))
        return f"{result.describe()}\n{_output(result)}{set_up}{await _side_effects(context)}"


class RunTests(Tool):
    """Run the repository's tests: all, or, where its test runner allows, some by path or by name."""

    function = "run_tests"
    phase = Phase.TEST
    paths: list[str] = Field([], description="Test files or folders. Null for all.")
    name: str | None = Field(None, description="Run only tests whose name contains this.")
    hypothesis: str | None = Field(
        None, description="After a failure: the cause that you suspect, which your last edits address."
    )

    def target(self) -> str:
        return " ".join([*self.paths, self.name or ""]).strip()

    async def run(self, context: AgentContext) -> str:
        state, workspace = context.state, context.workspace
        run, notes = await self._run(context)
        notes += await _side_effects(context, tested=True)
        brief = f"{clip(_output(run.result), _BRIEF_OUTPUT)}{notes}"
        if (self.paths or self.name) and not (run.passed or run.failed or run.skipped or run.result.limit):
            return f"No test ran. Check the paths and the name, or pass null for both.\n{brief}"
        if self.hypothesis:
            outcome = ", ".join([run.tally(), *run.failed[:3]])
            attempt = FixAttempt(hypothesis=_brief(self.hypothesis), outcome=_brief(outcome))
            state.attempts = [*state.attempts, attempt][-_MOST_ATTEMPTS:]
        summary = _summary(run, state)
        if run.result.ok and not run.failed:
            state.recent_failures = []
            return f"{summary}\n{brief}"
        if _fails_as_before(run, state):
            summary += "\nNo test fails that did not fail before."
            if not self.hypothesis:  # with one, it may be at work on those
                state.recent_failures = []
                return f"{summary}\n{failure_output(run.result)}{notes}"
        state.last_failure = run.result
        if workspace.changes:
            state.phase = Phase.DEBUG
            notes += _tried(state) + stuck.after_failure(state, run)
        return f"{summary}\n{failure_output(run.result)}{notes}"

    async def _run(self, context: AgentContext) -> tuple[TestRun, str]:
        state, workspace = context.state, context.workspace
        chosen = self._chosen(workspace)
        notes, runs = await context.refresh(chosen), {}
        for project, paths in chosen.items():
            environment = workspace.environment_of(project)
            notes += _not_set_up(project, environment)
            runs[project] = (await environment.test(workspace.root, paths, self.name)).masked()
        await _remember_failures(context, runs)
        if len(workspace.projects) > 1:
            notes += f"\nProjects tested: {', '.join(project.name for project in chosen)}"
            if base := (await context.prover.baseline([each for each in runs if runs[each].failed])).tests:
                known = dict.fromkeys([*base.failed, *state.known_failures])
                state.known_failures = [*known][:MAX_KNOWN_FAILURES]
        # Most projects have no test of a given name, which some runners take for a failure.
        telling = {each: run for each, run in runs.items() if not self.name or run.passed or run.failed}
        return merge_test_runs(telling or runs), notes

    def _chosen(self, workspace: Workspace) -> dict[Subproject, list[str]]:
        """With no paths, the projects that the change affects; before any change, all."""
        projects, tests = workspace.projects, [*filter(belongs_to_tests, workspace.changed_paths)]
        chosen: dict[Subproject, list[str]] = {
            project: []
            for project in workspace.affected or projects
            if project.has_tests or any(is_under(path, project.path) for path in tests)
        }
        usable = {
            project: paths
            for project, paths in (group_by_project(projects, self.paths) if self.paths else chosen).items()
            if (project.commands or workspace.environment.commands).test
        }
        if not usable:
            where = "this repository" if projects == [WHOLE_REPO] else "the projects in question"
            raise ToolError(f"No test command is known for {where}. Use run_command.")
        return usable


async def _remember_failures(context: AgentContext, runs: dict[Subproject, TestRun]) -> None:
    """Record the failures, so that `finish` does not take one lucky pass of the same code for a fix."""
    workspace = context.workspace
    if workspace.changes and any(run.failed for run in runs.values()):
        changed = await ChangeContents.read(workspace.repo, workspace.changes)
        code = await asyncio.to_thread(code_digest, changed.texts)
        for project, run in runs.items():
            context.state.failure_history.record(
                project.name, workspace.tree, code, failed_in_workspace=run.failed
            )


def _not_set_up(project: Subproject, environment: Environment) -> str:
    if not (setup := environment.setup) or setup.ok:
        return ""
    output = clip(setup.output, _BRIEF_OUTPUT)
    return f"\nThe set-up of {project.name} fails without your change too ({setup.describe()}):\n{output}"


def _fails_as_before(run: TestRun, state: AgentState) -> bool:
    ran_through = bool(run.passed and run.failed) and not run.result.limit
    return ran_through and set(run.failed).issubset(state.known_failures)


def _summary(run: TestRun, state: AgentState) -> str:
    known = set(state.known_failures)
    failed = "".join(
        f"\nFailed{', as before your change' if name in known else ''}: {name}"
        for name in sorted(run.failed, key=known.__contains__)[:_MOST_NAMES]
    )
    steps = "".join(
        f"\nStep {step.state}: {step.command}"
        for step in run.steps[:_MOST_NAMES]
        if step.state != "passed" and not step.tolerated
    )
    return f"{run.tally()} ({run.result.describe()}){failed}{steps}"


def _tried(state: AgentState) -> str:
    tried = "".join(f"\n- {attempt}" for attempt in state.attempts)
    advice = "\nIf you did not expect this, work out the cause, and give it as `hypothesis` in your next run."
    return f"{advice}\nTried so far:{tried}" if tried else advice


def _brief(text: str) -> str:
    return " ".join(mask(text).split())[:_LONGEST_HYPOTHESIS]


def _output(result: CommandResult) -> str:
    return result.output.rstrip() or "(no output)"


async def _side_effects(context: AgentContext, *, tested: bool = False) -> str:
    """Tells the model of files that it may not know it is about to commit."""
    workspace = context.workspace
    before = workspace.files
    await context.record_changes(tested=tested)
    after = workspace.files
    changed = sorted(path for path in before.keys() | after.keys() if before.get(path) != after.get(path))
    if not changed:
        return ""
    more = ", ..." if len(changed) > _MOST_NAMES else ""
    return f"\nThis changed files that will be in the commit: {', '.join(changed[:_MOST_NAMES])}{more}"
