"""Takes a task to its ending: sets the repository up, opens the conversation, and runs the loop."""

import asyncio
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, closing
from dataclasses import dataclass, replace
from pathlib import Path

from pullwright.agent.budget import AgentBudget
from pullwright.agent.description import find_template
from pullwright.agent.engines.builtin.conversation import opening
from pullwright.agent.engines.builtin.loop import Loop, Observer
from pullwright.agent.engines.builtin.tools.base import AgentContext
from pullwright.agent.merge import end_without_the_model
from pullwright.agent.repository_secrets import without_private_lines
from pullwright.agent.state import MAX_KNOWN_FAILURES, AgentResult, AgentState
from pullwright.agent.workspace import Workspace
from pullwright.code.context import read_instruction_files
from pullwright.code.settings import IndexSettings
from pullwright.config.models import RepoConfig
from pullwright.errors import PullwrightError, TransientError
from pullwright.git.repository import Author, Repository, add_parent
from pullwright.model.client import Model
from pullwright.privacy import KEY_FILES_NOTICE, exclude_moved_files
from pullwright.sandbox.base import CommandResult, Sandbox
from pullwright.sandbox.setup.checkouts import SetupFailed
from pullwright.verify.prover import Prover
from pullwright.verify.trials import Trial

_LONGEST_RESULT = 20_000  # characters
_INSTRUCTION_TOKENS = 3000


@dataclass(frozen=True)
class Agent:
    repo: Repository  # a scratch one: the agent's objects are written to it
    folder: Path  # for its trees
    config: RepoConfig
    model: Model
    sandbox: Sandbox
    author: Author
    budget: AgentBudget  # the operator's
    observer: Observer
    cache: Path  # the repository's own
    index: IndexSettings
    # The default branch's commit, for its instructions and template. None: the base.
    default_commit: str | None = None

    async def solve(self, state: AgentState, *, plan_only: bool = False) -> AgentResult:
        """Carries on from wherever `state` is, and updates it, until it ends or waits for a person."""
        if state.ending:
            return state.ending
        deadline = asyncio.timeout(self.budget.seconds - state.seconds)
        try:
            async with deadline, self._workspace(state) as workspace:
                ending = await self._work(state, workspace, plan_only)
        except TransientError:
            raise
        except PullwrightError as error:
            ending = AgentResult(status="failed", reason=str(error), cut_short=True)
        except TimeoutError:
            if not deadline.expired():
                raise
            ending = AgentResult(
                status="failed", reason=f"The time limit of {self.budget.seconds} s was reached."
            )
        state.ending = ending
        await self.observer.save(state)
        return ending

    async def _work(self, state: AgentState, workspace: Workspace, plan_only: bool) -> AgentResult:
        budget = replace(self.budget, steps=min(self.budget.steps, self.config.agent.max_steps))
        # At about four characters a token, one result takes at most an eighth of the window.
        limit = min(_LONGEST_RESULT, self.model.input_budget // 2)
        tokens = min(_INSTRUCTION_TOKENS, self.model.input_budget // 16)
        instructions = await read_instruction_files(self.repo, self._default(state), self.config, tokens)
        context = AgentContext(
            state, workspace, self.model, Prover(workspace), limit, self.index, instructions
        )
        if state.merge and not state.merge.conflicts:
            return await end_without_the_model(workspace, state, context.caveats)
        if not state.messages:
            await self._begin(context, budget, plan_only)
        loop = Loop(context, budget, self.observer)
        while not state.ending:
            await loop.step()
            if plan_only and state.plan and not state.replan:
                return AgentResult(status="planned")
        return state.ending

    async def _begin(self, context: AgentContext, budget: AgentBudget, plan_only: bool) -> None:
        state, started = context.state, time.monotonic()
        projects = context.workspace.projects
        if len(projects) > 1:  # which of them matter is not known yet
            await self.observer.log(state.phase, f"projects: {', '.join(each.name for each in projects)}")
        # A merge's starting point lacks the pull request's side of each conflict, so its tests say nothing.
        untried = plan_only or state.merge or len(projects) > 1
        baseline = Trial() if untried else await context.prover.baseline(projects)
        if baseline.tests:
            state.known_failures = baseline.tests.failed[:MAX_KNOWN_FAILURES]
            cached = " (cached)" if baseline.cached else ""
            await self.observer.log(state.phase, f"tests on the base: {baseline.tests.tally()}{cached}")
        for caveat in context.caveats:
            await self.observer.log(state.phase, caveat)
        if not (pull := state.task.follow_up):
            state.template = await find_template(self.repo, self._default(state), self.config)
        elif pull.log:
            revs = state.base, self._default(state)  # CI runs on their merge
            pull.log = await without_private_lines(pull.log, self.repo, revs, context.workspace.config)
        state.messages = await opening(context, baseline, budget.steps)
        state.seconds += time.monotonic() - started

    def _default(self, state: AgentState) -> str:
        return self.default_commit or (pull.merge_base if (pull := state.task.follow_up) else state.base)

    @asynccontextmanager
    async def _workspace(self, state: AgentState) -> AsyncIterator[Workspace]:
        started, pull = time.monotonic(), state.task.follow_up
        # A pull request's head is itself a change, so its set-up is held to the rules for one.
        trusted = pull.merge_base if pull else None
        config = (
            exclude_moved_files(await self.repo.diff(trusted, state.base), self.config)
            if trusted
            else self.config
        )
        try:
            workspace = await Workspace.open(
                self.repo, state.base, config, self.sandbox, self.folder, self.cache, trusted, state.sandboxes
            )
        except SetupFailed as error:
            raise _not_set_up(state, error.result) from None
        with closing(workspace):
            environment = workspace.environment
            if setup := environment.setup:
                await self.observer.log(
                    state.phase, f"set-up: {'cached' if environment.cached else setup.describe()}"
                )
                if not setup.ok and len(workspace.projects) == 1:
                    raise _not_set_up(state, setup, workspace.lacks_keys)
            await workspace.restore(state.patch)
            state.seconds += time.monotonic() - started
            yield workspace


def _not_set_up(state: AgentState, result: CommandResult, lacks_keys: bool = False) -> PullwrightError:
    state.last_failure = result.masked()
    return PullwrightError(
        f"The repository's set-up failed ({result.describe()}). "
        "Give the right command as `agent.setup` in `.github/pullwright.yml`."
        + (f" {KEY_FILES_NOTICE}" if lacks_keys else "")
    )


async def commit_change(repo: Repository, state: AgentState, author: Author) -> str:
    """The same state always gives the same commit, on any machine."""
    assert state.description
    tree = await repo.apply(state.base, state.patch)
    message = state.description.commit_message(state.task.reference)
    commit = await repo.commit(tree, state.head, message, author, state.started)
    return await add_parent(repo, commit, state.merge.tip) if state.merge else commit
