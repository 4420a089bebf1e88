"""A run that failed without saying so on GitHub keeps its job until that has been done."""

from collections.abc import Awaitable, Callable
from datetime import datetime, timedelta

import structlog
from pydantic import BaseModel

from worker.github.errors import RateLimited, RequestRejected
from worker.queue.messages import Job
from worker.runs.record import now
from worker.runs.store import RunLog, storable

Explain = Callable[[Job, RunLog, str], Awaitable[None]]  # posts the cause; safe to do twice

_SHORTEST_PAUSE = timedelta(seconds=2)
_LONGEST_PAUSE = timedelta(hours=1)
_PATIENCE = timedelta(days=7)

logger = structlog.get_logger()


class _Owed(BaseModel):
    cause: str
    since: datetime
    due: datetime


async def owe(run: RunLog, cause: str) -> None:
    await run.save("owed", _Owed(cause=storable(cause), since=now(), due=now()))


async def say_last_word(explain: Explain, job: Job, run: RunLog) -> float | None:
    """The seconds after which to try again, or None if nothing more is owed."""
    owed = await run.load("owed", _Owed)
    if not owed or now() - owed.since > _PATIENCE:
        return None
    if owed.due <= now():
        # Saved first, so that the pauses grow even if this, too, kills its worker.
        owed.due = now() + min(max(now() - owed.since, _SHORTEST_PAUSE), _LONGEST_PAUSE)
        await run.save("owed", owed)
        try:
            await explain(job, run, owed.cause)
        except RateLimited as limit:
            return max(limit.seconds, 1)
        except Exception as error:
            if isinstance(error, RequestRejected) and not _may_be_lifted(error):
                await run.step("refused", str(error))
                return None
            logger.warning("failure not yet posted", error=type(error).__name__, cause=str(error))
        else:
            return None
    return max((owed.due - now()).total_seconds(), 0)


def _may_be_lifted(refusal: RequestRejected) -> bool:
    """A wrong key or clock gets mended, and a suspension ends."""
    return refusal.status == 401 or (refusal.status == 403 and "suspended" in str(refusal).lower())


def describe_surprise(error: BaseException) -> str:
    """For GitHub. The error's own text can hold the host's paths."""
    kind = error.strerror if isinstance(error, OSError) and error.strerror else type(error).__name__
    return f"Pullwright hit an error ({kind}). The worker's log has the details."
