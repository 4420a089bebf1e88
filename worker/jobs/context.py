from dataclasses import dataclass
from pathlib import Path

import structlog
from redis.exceptions import RedisError

from pullwright.data_format import NewerFormat
from pullwright.errors import PullwrightError
from pullwright.model.client import Model
from pullwright.sandbox.settings import SandboxSettings
from pullwright.settings import Settings
from worker.disk_faults import CacheDamaged, DiskFull, is_disk_full
from worker.git_cache import CachedRepo
from worker.github.client import RepoClient
from worker.github.errors import GitHubUnavailable, RateLimited, RepoMoved, ShadowMode
from worker.jobs.shadow import ShadowGuard
from worker.limits.allowance import Allowance
from worker.limits.slots import Turn
from worker.queue.last_word import describe_surprise
from worker.queue.postponing import Postpone
from worker.runs.lease import LeaseLost
from worker.runs.stopping import Stopped
from worker.runs.store import RunLog

# After these the job runs again or was told to stop, so they must not be reported as its failure.
PASSING = (
    NewerFormat,
    RateLimited,
    GitHubUnavailable,
    RepoMoved,
    DiskFull,
    CacheDamaged,
    Postpone,
    LeaseLost,
    RedisError,
    Stopped,
    ShadowMode,
)


@dataclass(frozen=True)
class JobContext:
    settings: Settings
    github: RepoClient
    git: CachedRepo
    model: Model | None
    run: RunLog
    cache: Path  # the repository's own
    turn: Turn
    allowance: Allowance  # that `model` is held to
    shadow: ShadowGuard  # that `github` asks before each write


def cause_of(error: Exception) -> str:
    """What may be said on GitHub. Other errors' text can hold the host's paths, so it goes to the log.

    A full disk is not the job's failure, so for that it raises DiskFull. It also raises one of `PASSING`
    that a task group has wrapped, which no `except` clause could see.
    """
    if isinstance(error, ExceptionGroup):
        first, *_ = map(cause_of, error.exceptions)
        return first
    if isinstance(error, PASSING):
        raise error
    if is_disk_full(error):
        raise DiskFull from error
    if isinstance(error, PullwrightError):
        return str(error)
    structlog.get_logger().error("unexpected error", exc_info=error)
    return describe_surprise(error)


async def job_sandbox_settings(context: JobContext, *, fork: bool = False) -> SandboxSettings:
    """Return the sandbox settings, with registry credentials only if this job's code may use them."""
    settings = context.settings
    if not settings.registries:
        return settings.sandbox_settings()
    # GitHub is asked each time, since a repository can be made public while a job waits.
    repo = await context.github.repository()
    return settings.sandbox_settings([repo.full_name], private=repo.private, fork=fork)
