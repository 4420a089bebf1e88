"""Whether and when an incomplete review is tried again by itself."""

from datetime import timedelta

from worker.github.markers import digest
from worker.jobs.review.incremental import ReviewRequest
from worker.limits.allowance import Setback
from worker.limits.daily import seconds_to_reset
from worker.pulls.record import Retry
from worker.runs.record import now

_OUTAGE_MINUTES = (2, 5, 10, 20, 30, *[60] * 23)
_MOST_DAYS = 3  # or one huge change could use up every day's tokens


def next_try(
    setback: Setback | None, earlier: Retry | None, run_id: str, wish: ReviewRequest
) -> Retry | None:
    """None for what waiting does not mend, such as a refusal, and once the tries are used up."""
    outages, days = (earlier.outages, earlier.days) if earlier else (0, 0)
    if setback == "outage" and outages < len(_OUTAGE_MINUTES):
        seconds, outages = 60 * _OUTAGE_MINUTES[outages], outages + 1
    elif setback == "day" and days < _MOST_DAYS:
        seconds, days = seconds_to_reset(), days + 1
    else:
        return None
    return Retry(
        run=digest(f"again:{run_id}"),
        due=now() + timedelta(seconds=seconds),
        outages=outages,
        days=days,
        counted=setback == "outage",
        asked=wish.asked,
        may_run=wish.may_run,
    )
