"""What becomes of a job when GitHub or the disk lets it down. A job that waits holds no worker."""

from collections.abc import Awaitable, Callable, Sequence
from typing import TypeVar

import structlog
from pydantic import BaseModel

from pullwright.errors import PullwrightError
from worker.disk_faults import DISK_FULL, CacheDamaged, is_disk_full
from worker.github.errors import GitHubUnavailable, RateLimited, RepoMoved, RequestRejected
from worker.github.models import RepoLocation
from worker.queue.messages import Job
from worker.queue.postponing import Postpone
from worker.runs.store import RunLog, run_key

T = TypeVar("T")

GONE = "The App is no longer installed on the repository, or the repository was deleted."
_DAMAGED = "The worker's copy of the repository is damaged, although it was fetched anew. Check its disk."
_OUTAGE_PAUSES = (10, 60, 300, 900, 3600)
_LONGEST_LIMIT_PAUSE = 3600
_DISK_PAUSES = (10, 60, 300)
_DAMAGE_PAUSES = (0, 0)  # the next worker's cache may be damaged too

logger = structlog.get_logger()


class _Count(BaseModel):
    count: int = 0


async def following_moves(job: Job, run: RunLog, work: Callable[[Job], Awaitable[T]]) -> T:
    """Does the work where the repository is now, and again if it is renamed or transferred meanwhile."""
    place = await run.load("place", RepoLocation)
    while True:
        try:
            return await work(job.model_copy(update=place.model_dump()) if place else job)
        except RepoMoved as moved:
            if not (place := moved.location):
                logger.warning("repository out of reach", repo=job.repo, cause=GONE)
                raise RequestRejected(GONE, 404) from None
            await run.save("place", place)
            await run.step("moved", f"The repository is now {place.repo}.")


async def putting_off(run: RunLog, work: Awaitable[T]) -> T:
    """Raises Postpone after what may pass, and an error that names it once it has lasted too long."""
    try:
        return await work
    except RateLimited as limit:
        limit = await _grown(run, limit) if limit.is_guess else limit
        await run.step("waiting", str(limit))
        raise Postpone(max(limit.seconds, 1)) from None
    except GitHubUnavailable as outage:
        raise await next_pause(run, "outages", _OUTAGE_PAUSES, str(outage)) or outage from None
    except CacheDamaged as damage:
        note = f"The git cache is damaged, so it is fetched anew. {damage}"
        raise await next_pause(run, "damage", _DAMAGE_PAUSES, note) or PullwrightError(_DAMAGED) from None
    except Exception as error:
        if not is_disk_full(error):
            raise
        pause = await next_pause(run, "full disk", _DISK_PAUSES, DISK_FULL)
        raise pause or PullwrightError(DISK_FULL) from None


async def _grown(run: RunLog, limit: RateLimited) -> RateLimited:
    """GitHub may ban an App that keeps trying at the same pace."""
    key = f"{run_key(run.id)}:limited"
    async with run.redis.pipeline() as steps:
        steps.incr(key)
        steps.expire(key, 2 * _LONGEST_LIMIT_PAUSE)
        times, _ = await steps.execute()
    return RateLimited(min(limit.seconds * 2 ** (times - 1), _LONGEST_LIMIT_PAUSE))


async def next_pause(run: RunLog, name: str, pauses: Sequence[float], note: str) -> Postpone | None:
    """None once the run has had all the pauses of that name."""
    earlier = (await run.load(name, _Count) or _Count()).count
    if earlier >= len(pauses):
        return None
    await run.save(name, _Count(count=earlier + 1))
    await run.step("waiting", note)
    return Postpone(pauses[earlier])
