"""Syncs a pull request's findings with its review threads, in both directions.

People dismiss a finding by resolving its thread, giving it a thumbs down or dismissing its review. The App
resolves the threads of findings that are fixed or dismissed, and withdraws verdicts that no longer hold.
"""

from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager
from dataclasses import replace
from typing import Self

from pullwright.config.models import ReviewConfig
from pullwright.review.history.state import DismissalKind, ReviewEvent, TrackedFinding, choose_review_event
from worker.github.errors import RequestRejected
from worker.github.threads import FindingThread, ReviewFeedback, read_feedback, set_resolved
from worker.jobs.review.inputs import is_trusted
from worker.jobs.review.publish import ReviewPublisher
from worker.render.review import DISMISSAL_MESSAGES, with_test_result


class ThreadSync:
    """`open` reads people's feedback before a review, and `update_github` writes the result after it."""

    def __init__(self, publisher: ReviewPublisher) -> None:
        self._publisher = publisher
        self._github = publisher.context.github
        self._record = publisher.record
        self._feedback = ReviewFeedback()

    @classmethod
    async def open(cls, publisher: ReviewPublisher) -> Self:
        """Read the feedback from GitHub, and apply it to the history."""
        sync = cls(publisher)
        if publisher.record.history.findings or publisher.record.verdicts:
            async with _tolerate_rejection(publisher):
                sync._feedback = await read_feedback(sync._github.session, publisher.pull.number)
            await sync._apply_feedback()
        return sync

    async def update_github(self, config: ReviewConfig) -> None:
        """Bring the threads and the App's verdicts in line with the history."""
        publisher, history = self._publisher, self._record.history
        for tracked in history.findings:
            if thread := self._feedback.threads.get(tracked.id):
                async with _tolerate_rejection(publisher):
                    await self._update_thread(tracked, thread)
        if self._record.verdicts:
            trusted = await is_trusted(self._github, publisher.pull)
            current_verdict = choose_review_event(history, config, author_can_write=trusted)
            await withdraw_verdicts(publisher, keep=current_verdict)
        await publisher.save()

    def resolvers(self) -> dict[str, str]:
        """Return who resolved each finding's thread, by finding id, unless that was the App."""
        return {
            finding_id: thread.resolved_by
            for finding_id, thread in self._feedback.threads.items()
            if thread.resolved and thread.resolved_by and finding_id not in self._record.closed
        }

    async def _apply_feedback(self) -> None:
        record, dismissed_by = self._record, self._feedback.dismissed_by
        rebutted_by = await self._publisher.store.load_rebuttals()
        change_requests = [verdict for verdict in record.verdicts if verdict.event == "REQUEST_CHANGES"]
        for tracked in record.history.findings:
            if tracked.id in rebutted_by:
                tracked.dismiss("explained", rebutted_by[tracked.id])
            if tracked.state == "open":
                review_ids = [
                    verdict.review_id for verdict in change_requests if tracked.id in verdict.findings
                ]
                await self._dismiss(tracked, "review dismissed", map(dismissed_by.get, review_ids))
            if thread := self._feedback.threads.get(tracked.id):
                if not thread.resolved:
                    tracked.reopen()
                elif tracked.state != "dismissed":
                    await self._dismiss(tracked, "resolved", [thread.resolved_by])
                await self._dismiss(tracked, "thumbed down", thread.thumbs_down)
            elif tracked.id in record.posted_in:  # it is in a review's body, so that review's reactions count
                logins = self._feedback.thumbs_down.get(record.posted_in[tracked.id], [])
                await self._dismiss(tracked, "thumbed down", logins)
        record.verdicts = [verdict for verdict in record.verdicts if verdict.review_id not in dismissed_by]
        await self._publisher.save()

    async def _dismiss(
        self, tracked: TrackedFinding, how: DismissalKind, logins: Iterable[str | None]
    ) -> None:
        """Dismiss the finding if one of these people has write access.

        That needs checking, since a pull request's author can resolve its threads, and anyone can react.
        """
        if tracked.dismissal and tracked.dismissal[0] != "resolved":
            return
        for login in logins:
            if login and not login.endswith("[bot]") and await self._github.can_write(login):
                tracked.dismiss(how, login)
                return

    async def _update_thread(self, tracked: TrackedFinding, thread: FindingThread) -> None:
        """Add any new test result to the comment, and resolve or reopen the thread.

        The App resolves a thread only once. If a person reopens it, it stays open.
        """
        if body := with_test_result(thread.body, tracked.finding, tracked.id):
            await self._github.edit_comment(thread.comment_id, body, in_thread=True)
        is_closed = tracked.state != "open"
        was_closed = tracked.id in self._record.closed
        if is_closed == was_closed:
            return
        if thread.resolved != is_closed:
            await set_resolved(self._github.session, thread, resolved=is_closed)
            self._feedback.threads[tracked.id] = replace(thread, resolved=is_closed, resolved_by=None)
        if is_closed:
            self._record.closed.add(tracked.id)
        else:
            self._record.closed.remove(tracked.id)


async def withdraw_verdicts(publisher: ReviewPublisher, keep: ReviewEvent | None) -> None:
    """Dismiss the App's own approvals and requests for changes, except those of the kind to `keep`."""
    github, record = publisher.context.github, publisher.record
    for verdict in [verdict for verdict in record.verdicts if verdict.event != keep]:
        async with _tolerate_rejection(publisher):
            message = DISMISSAL_MESSAGES[verdict.event]
            await github.dismiss_review(publisher.pull.number, verdict.review_id, message)
            record.verdicts.remove(verdict)
            await publisher.save()


@asynccontextmanager
async def _tolerate_rejection(publisher: ReviewPublisher) -> AsyncIterator[None]:
    """Log a rejected request and go on; the next run tries again.

    Branch protection or a missing permission must not fail the review.
    """
    try:
        yield
    except RequestRejected as error:
        await publisher.context.run.add_step("refused", str(error))
