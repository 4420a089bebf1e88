"""What a review, a command or an agent run is given to work with, and how it waits for its slot."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from pathlib import Path

from pydantic import BaseModel

from pullwright.model.client import Model
from pullwright.sandbox.settings import SandboxSettings
from pullwright.settings import Settings
from worker.git_cache import CachedRepo
from worker.github.client import RepoClient
from worker.github.models import CheckRun
from worker.jobs.shadow import ShadowGuard
from worker.limits import ConcurrencySlot, RunBudget
from worker.render.agent import queued_status
from worker.render.checks import REVIEWING_OUTPUT, waiting_output
from worker.store.run_context import RunContext


@dataclass(frozen=True)
class JobContext:
    """The clients, caches and limits of one attempt at a job."""

    settings: Settings
    github: RepoClient
    git: CachedRepo
    model: Model | None
    run: RunContext
    cache: Path  # the repository's folder for its index and dependencies
    slot: ConcurrencySlot
    budget: RunBudget  # which meters `model`
    shadow: ShadowGuard  # which `github` asks before each write


class _Waited(BaseModel):
    """A checkpoint that only records that the run's check has said that it waits."""


async def job_sandbox_settings(context: JobContext, *, fork: bool = False) -> SandboxSettings:
    """Return the sandbox settings, with registry credentials only if this job's code may use them."""
    settings = context.settings
    if not settings.registries:
        return settings.sandbox_settings()
    # GitHub is asked each time, since a repository can be made public while a job waits.
    repo = await context.github.repository()
    return settings.sandbox_settings([repo.full_name], private=repo.private, fork=fork)


async def acquire_review_slot(context: JobContext, check: CheckRun) -> None:
    """Take a concurrency slot for a review. If none is free, say so on its check and raise Defer."""

    async def on_wait(reason: str) -> None:
        await context.run.save("waited", _Waited())
        await context.github.update_check(check, {"output": waiting_output(reason)})

    await context.slot.acquire(on_wait)
    if await context.run.load("waited", _Waited):
        await context.github.update_check(check, {"output": REVIEWING_OUTPUT})


async def acquire_agent_slot(context: JobContext, show_status: Callable[[str], Awaitable[None]]) -> None:
    """Take a concurrency slot for an agent run. If none is free, say so and raise Defer.

    Raises LimitReached, before any sandbox is set up, if the repository has reached a daily limit.
    """
    await context.slot.acquire(lambda reason: show_status(queued_status(reason, context.run.id)))
    await context.budget.admit()
