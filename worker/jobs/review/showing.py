"""Gives the dashboard a review's findings, those that were not posted too."""

from pullwright.review.findings import DroppedFinding, Review
from pullwright.review.history.update import HistoryUpdate
from worker.runs.details import show
from worker.runs.store import RunLog


async def show_review(run: RunLog, result: Review, step: HistoryUpdate) -> None:
    repeats = [
        DroppedFinding(finding=each, cause="already reviewed", reason="Posted by an earlier review.")
        for each in step.repeats
    ]
    unposted = [*step.suppressed, *repeats]
    posted = [finding for finding in result.findings if all(finding != each.finding for each in unposted)]
    shown = result.model_copy(update={"findings": posted, "dropped": [*result.dropped, *unposted]})
    await show(run, review=shown.model_dump(exclude={"usage", "verdict"}))
