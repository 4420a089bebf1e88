"""Lets the agent work, and pushes what it has solved."""

import asyncio
from pathlib import Path
from typing import Any

from pullwright.agent import approval
from pullwright.agent.run import Agent, commit_change
from pullwright.agent.state import AgentState
from pullwright.errors import PullwrightError, UsageError
from pullwright.git.repository import Repository
from pullwright.sandbox.backends import open_sandbox
from pullwright.sandbox.scratch import remove_tree, scratch_folder
from pullwright.settings import NO_MODEL
from worker.jobs.agent.assignment import Assignment, Mainline
from worker.jobs.agent.ci_approval import explain_privileged_ci
from worker.jobs.agent.observer import RunObserver
from worker.jobs.agent.publication import Publication
from worker.jobs.agent.update import merge_again
from worker.jobs.context import JobContext, job_sandbox_settings
from worker.jobs.turns import take_agent_turn
from worker.runs.stopping import Stopped

_MOST_MOVES = 3


async def work_on(
    work: Assignment[Any], state: AgentState, mainline: Mainline, observer: RunObserver
) -> Publication | None:
    """None if the state ends, or waits, with nothing to push."""
    context = work.context
    own = context.settings.work_dir / context.run.id
    try:
        while True:
            await observer.save(state)
            await context.run.heed_stop()
            if state.ending and state.ending.status != "solved":
                if state.wait and state.wait.kind == "diff" and not approval.is_held_for_ci(state):
                    await _add_ci_to_wait(work, state, mainline, observer, own)
                return None
            await _fetch(context, state)
            async with scratch_folder(own) as folder:
                if not state.ending:
                    await _solve(context, state, mainline, observer, folder)
                elif pushed := await _push(work, state, mainline, observer, folder):
                    return pushed
    finally:
        await asyncio.to_thread(remove_tree, own)  # with what an attempt that was killed left


async def _fetch(context: JobContext, state: AgentState) -> None:
    """Another worker may have begun the run."""
    if not await context.git.repo.resolve(f"{state.base}^{{commit}}"):
        await (merge_again(context, state) if state.merge else context.git.fetch({"base": state.base}))


async def _solve(
    context: JobContext, state: AgentState, mainline: Mainline, observer: RunObserver, folder: Path
) -> None:
    settings = context.settings
    if not context.model:
        raise UsageError(NO_MODEL)
    async with context.run.stoppable():
        await take_agent_turn(context, observer.status.show_progress)
        agent = Agent(
            repo=await context.git.repo.borrow(folder / "git"),
            folder=folder,
            config=mainline.loaded.config,
            model=context.model,
            sandbox=await open_sandbox(await job_sandbox_settings(context)),
            author=await context.github.author(),
            budget=settings.agent_budget(),
            observer=observer,
            cache=context.cache,
            index=settings.index_settings(context.cache),
            default_commit=mainline.commit,
        )
        await agent.solve(state)


async def _add_ci_to_wait(
    work: Assignment[Any], state: AgentState, mainline: Mainline, observer: RunObserver, work_dir: Path
) -> None:
    """Tell whoever approves a diff for another reason about CI too, so that they are asked only once."""
    context = work.context
    await _fetch(context, state)
    async with scratch_folder(work_dir) as folder:
        repo, commit = await _commit(context, state, folder)
        if await _hold_for_ci(work, state, mainline, repo, commit):
            await observer.record.save(context.run)


async def _hold_for_ci(
    work: Assignment[Any], state: AgentState, mainline: Mainline, repo: Repository, commit: str
) -> bool:
    target = await work.push_target(state, mainline)
    if explanation := await explain_privileged_ci(work.context, repo, state, commit, target, mainline):
        approval.hold_for_ci(state, explanation)
    return bool(explanation)


async def _commit(context: JobContext, state: AgentState, folder: Path) -> tuple[Repository, str]:
    repo = await context.git.repo.borrow(folder / "git")
    return repo, await commit_change(repo, state, await context.github.author())


async def _push(
    work: Assignment[Any], state: AgentState, mainline: Mainline, observer: RunObserver, folder: Path
) -> Publication | None:
    context, record, base = work.context, observer.record, state.base
    repo, commit = await _commit(context, state, folder)
    if reason := await work.withdrawn(mainline):
        raise Stopped(reason)
    if not record.has_approval(state) and await _hold_for_ci(work, state, mainline, repo, commit):
        return None
    await context.run.heed_stop()
    if pushed := await work.push(state, repo, commit, mainline):
        return pushed
    record.moves += 1
    if record.moves > _MOST_MOVES:
        raise PullwrightError("The branch kept moving while the change was being verified.")
    if state.base != base:
        record.remark = "Someone pushed meanwhile, so the change is being verified again on top of that."
        await context.run.step("branch moved", state.base)
    return None
