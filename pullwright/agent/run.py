"""Runs the agent on one task: sets up a workspace, lets the engine edit it, and applies the gates."""

import asyncio
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, closing
from dataclasses import dataclass, replace
from pathlib import Path

from pullwright.agent.budget import AgentBudget
from pullwright.agent.context import AgentContext, Observer, Submission
from pullwright.agent.description import find_template
from pullwright.agent.engines.builtin.loop import BuiltinEngine
from pullwright.agent.gates import Gates
from pullwright.agent.repository_secrets import mask_private_lines
from pullwright.agent.state import MAX_KNOWN_FAILURES, AgentResult, AgentState
from pullwright.agent.workspace import Workspace
from pullwright.code.context import read_instruction_files
from pullwright.code.settings import IndexSettings
from pullwright.config import RepoConfig
from pullwright.errors import PullwrightError, TransientError
from pullwright.git.repository import Author, Repository, add_parent
from pullwright.model.client import Model
from pullwright.privacy import KEY_FILES_NOTICE, exclude_moved_files
from pullwright.sandbox.base import CommandResult, Sandbox
from pullwright.sandbox.setup.checkouts import SetupFailed
from pullwright.verify.prover import Prover
from pullwright.verify.trials import Trial

_MAX_INSTRUCTION_TOKENS = 3000


@dataclass(frozen=True)
class Agent:
    """Solves tasks in one repository. It changes only the state; `commit_change` makes the commit."""

    repo: Repository  # a scratch repository, since the agent writes its git objects there
    folder: Path  # where its work trees go
    config: RepoConfig
    model: Model
    sandbox: Sandbox
    author: Author
    budget: AgentBudget  # the operator's; the repository's config may lower the step limit
    observer: Observer
    cache: Path  # this repository's cache folder
    index: IndexSettings
    # The default branch's commit, from which instructions and the template are read. None means the base.
    default_commit: str | None = None

    async def solve(self, state: AgentState, *, plan_only: bool = False) -> AgentResult:
        """Start or resume a run, updating `state`, until the run ends or waits for a person.

        A transient error is raised, so that the caller can retry from the last checkpoint.
        """
        if state.ending:
            return state.ending
        deadline = asyncio.timeout(self.budget.seconds - state.seconds)
        try:
            async with deadline, self._open_workspace(state) as workspace:
                result = await self._work(state, workspace, plan_only=plan_only)
        except TransientError:
            raise
        except PullwrightError as error:
            result = AgentResult(status="failed", reason=str(error), cut_short=True)
        except TimeoutError:
            if not deadline.expired():
                raise
            result = AgentResult(
                status="failed", reason=f"The time limit of {self.budget.seconds} s was reached."
            )
        state.ending = result
        await self.observer.save(state)
        return result

    async def _work(self, state: AgentState, workspace: Workspace, *, plan_only: bool) -> AgentResult:
        context = await self._make_context(state, workspace)
        gates = Gates(context)
        if state.merge and not state.merge.conflicts:
            return await gates.check_clean_merge()  # there is nothing for an engine to do

        budget = replace(self.budget, steps=min(self.budget.steps, self.config.agent.max_steps))
        engine = BuiltinEngine(context, budget, self.observer, plan_only=plan_only)
        if not state.messages:  # a new run, not a resumed one
            started = time.monotonic()
            baseline = await self._test_base(context, plan_only=plan_only)
            await self._prepare_task(context)
            await engine.start(baseline)
            state.seconds += time.monotonic() - started

        while isinstance(outcome := await engine.run(), Submission):
            feedback = await gates.check(outcome)
            await engine.receive_feedback(feedback)
        return outcome

    @asynccontextmanager
    async def _open_workspace(self, state: AgentState) -> AsyncIterator[Workspace]:
        """Install the dependencies, and check out the base with the state's patch applied."""
        started = time.monotonic()
        config, trusted_commit = self.config, None
        if pull := state.task.follow_up:
            # A pull request's head is itself a change, so its setup is held to the rules for one.
            trusted_commit = pull.merge_base
            config = exclude_moved_files(await self.repo.diff(trusted_commit, state.base), config)
        try:
            workspace = await Workspace.open(
                self.repo,
                state.base,
                config,
                self.sandbox,
                self.folder,
                self.cache,
                trusted_commit,
                state.sandboxes,
            )
        except SetupFailed as error:
            raise _setup_error(state, error.result) from None
        with closing(workspace):
            if setup := workspace.environment.setup:
                outcome = "cached" if workspace.environment.cached else setup.describe()
                await self.observer.log(state.phase, f"setup: {outcome}")
                if not setup.ok and len(workspace.projects) == 1:
                    raise _setup_error(state, setup, lacks_keys=workspace.lacks_keys)
            await workspace.restore(state.patch)
            state.seconds += time.monotonic() - started
            yield workspace

    async def _make_context(self, state: AgentState, workspace: Workspace) -> AgentContext:
        tokens = min(_MAX_INSTRUCTION_TOKENS, self.model.input_budget // 16)
        instructions = await read_instruction_files(
            self.repo, self._default_commit(state), self.config, tokens
        )
        prover = Prover(workspace.build_envs, workspace.base)
        return AgentContext(state, workspace, self.model, prover, self.index, instructions)

    async def _test_base(self, context: AgentContext, *, plan_only: bool) -> Trial:
        """Run the tests before any change, where that is useful, and note which already fail."""
        state, projects = context.state, context.workspace.projects
        if len(projects) > 1:  # it is not yet known which of them the task is about
            await self.observer.log(
                state.phase, f"projects: {', '.join(project.name for project in projects)}"
            )
            return Trial()
        # A merge's base lacks the pull request's side of each conflict, so its tests say nothing.
        if plan_only or state.merge:
            return Trial()
        baseline = await context.prover.baseline(projects)
        if baseline.tests:
            state.known_failures = baseline.tests.failed[:MAX_KNOWN_FAILURES]
            cached = " (cached)" if baseline.cached else ""
            await self.observer.log(state.phase, f"tests on the base: {baseline.tests.tally()}{cached}")
        return baseline

    async def _prepare_task(self, context: AgentContext) -> None:
        """Log what the sandbox lacks, then find the pull request template or mask a follow-up's CI log."""
        state = context.state
        for caveat in context.caveats:
            await self.observer.log(state.phase, caveat)
        pull, default_commit = state.task.follow_up, self._default_commit(state)
        if not pull:
            state.template = await find_template(self.repo, default_commit, self.config)
        elif pull.log:
            commits = state.base, default_commit  # CI runs on their merge
            pull.log = await mask_private_lines(pull.log, self.repo, commits, context.workspace.config)

    def _default_commit(self, state: AgentState) -> str:
        if self.default_commit:
            return self.default_commit
        return state.task.follow_up.merge_base if state.task.follow_up else state.base


def _setup_error(state: AgentState, result: CommandResult, *, lacks_keys: bool = False) -> PullwrightError:
    """Record a failed setup in the state, and return the error that ends the run."""
    state.last_failure = result.masked()
    message = (
        f"The repository's setup failed ({result.describe()}). "
        "Give the right command as `agent.setup` in `.github/pullwright.yml`."
    )
    return PullwrightError(f"{message} {KEY_FILES_NOTICE}" if lacks_keys else message)


async def commit_change(repo: Repository, state: AgentState, author: Author) -> str:
    """Commit a run's change. This is idempotent: the same state gives the same commit on any machine."""
    assert state.description
    tree = await repo.apply(state.base, state.patch)
    message = state.description.commit_message(state.task.reference)
    commit = await repo.commit(tree, state.head, message, author, state.started)
    return await add_parent(repo, commit, state.merge.tip) if state.merge else commit
