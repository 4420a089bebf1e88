"""Posts a review exactly once, and keeps its threads, its verdict and the stored record in step.

A review is saved as a draft before it is sent. If the run dies in between, the next run on the pull request
finds out whether the draft was posted, and finishes the work.
"""

import asyncio
from collections import Counter
from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager
from dataclasses import dataclass, replace
from typing import Any, Self

from pullwright.config import ReviewConfig
from pullwright.review.findings import Review
from pullwright.review.history.state import (
    DismissalKind,
    ReviewEvent,
    TrackedFinding,
    blocking_findings,
    choose_review_event,
)
from pullwright.review.inputs import Change
from pullwright.review.placement import anchor_findings
from worker.github.client import FindingThread, ReviewFeedback, read_feedback, set_resolved
from worker.github.errors import RequestRejected
from worker.github.markers import marker, with_markers
from worker.github.models import CheckRun, Post, Pull
from worker.jobs.context import JobContext
from worker.jobs.review.incremental import ReviewRequest, is_trusted
from worker.render.checks import had_nothing_to_read
from worker.render.review import (
    DISMISSAL_MESSAGES,
    ReviewUpdate,
    inline_comment,
    review_body,
    with_test_result,
)
from worker.store.pulls import PendingReview, PostedVerdict, PullRecord, PullStore


@dataclass(frozen=True)
class ReviewPublisher:
    """Holds a pull request's record while a run has the lock, and publishes reviews into it."""

    context: JobContext
    pull: Pull
    store: PullStore
    record: PullRecord

    @classmethod
    async def open(cls, context: JobContext, repo_id: int, pull: Pull) -> Self:
        """Load the record, and publish any draft that an interrupted run has left."""
        store = PullStore(context.run.redis, repo_id, pull.number)
        publisher = cls(context, pull, store, await store.load())
        if publisher.record.draft:
            await publisher.publish_draft()
        return publisher

    async def save(self) -> None:
        await self.store.save(self.record)

    async def save_draft(
        self,
        update: ReviewUpdate,
        change: Change,
        config: ReviewConfig,
        check: CheckRun,
        request: ReviewRequest,
    ) -> None:
        """Decide what to post for the update, which may be nothing, and save that as the record's draft."""
        record, history = self.record, update.history
        is_own = await self.context.github.is_own(self.pull)  # GitHub accepts no verdict on one's own
        event: ReviewEvent = "COMMENT" if is_own else _choose_event(record, update, config, request)
        review_marker = marker("review", f"{history.head}:{record.posts}")
        requests = []
        if event != "COMMENT" or request.awaits_reply or _is_worth_posting(record, update):
            requests = await asyncio.to_thread(_build_requests, update, change, config, event, review_marker)
        record.draft = PendingReview(
            run=self.context.run.id,
            check=check,
            history=history,
            marker=review_marker,
            requests=requests,
            covers=[tracked.id for tracked in (*update.changes.new, *blocking_findings(history, config))],
            base=self.pull.base.ref,
        )
        await self.save()

    async def publish_draft(self) -> bool:
        """Post the draft and commit it to the record. Return False if it was stale, and was dropped."""
        github, draft = self.context.github, self.record.draft
        assert draft
        posted = None
        if draft.requests:
            pull = await github.pull(self.pull.number)
            is_same_change = pull.head.sha == draft.history.head and draft.base in (None, pull.base.ref)
            if pull.state == "open" and is_same_change:
                posted = await self._post(draft)
            else:
                # An interrupted run may have posted it before the pull request moved on.
                posted = await github.find_marked(await github.reviews(pull.number), draft.marker)
                if not posted:
                    self.record.draft = None
                    await self.save()
                    return False
        await self._commit(draft, posted)
        return True

    async def _post(self, draft: PendingReview) -> Post | None:
        """Send the draft's requests in turn until GitHub accepts one. Return None if it rejects them all."""
        github, number = self.context.github, self.pull.number
        while True:
            request = draft.requests[0]
            try:
                posted = await github.post_review(number, draft.marker, request)
                # A rejected review can stay on GitHub without its comments. It then gets this request's body.
                if not request["comments"] and posted.body != request["body"]:
                    await github.edit_review(number, posted.id, request["body"])
                return posted
            except RequestRejected as error:
                await self.context.run.add_step("refused", str(error))
            if len(draft.requests) == 1:
                return None
            del draft.requests[0]
            await self.save()  # or a job that starts again would take such a leftover for the whole review

    async def _commit(self, draft: PendingReview, posted: Post | None) -> None:
        """Make the draft's history the record's, and note the review that was posted for it."""
        record = self.record
        is_same_head = record.history.head == draft.history.head
        record.earlier_runs = [*record.earlier_runs, record.run] if record.run and is_same_head else []
        record.run, record.check = draft.run, draft.check
        record.draft = record.unposted = None
        if posted:
            await self.context.run.add_step("publish", posted.html_url)
            record.posts += 1
            record.url = posted.html_url
            earlier_ids = {tracked.id for tracked in record.history.findings}
            new_ids = [tracked.id for tracked in draft.history.findings if tracked.id not in earlier_ids]
            record.posted_in |= dict.fromkeys(new_ids, posted.id)
            event = draft.requests[0]["event"]
            if event != "COMMENT":
                record.verdicts.append(PostedVerdict(review_id=posted.id, event=event, findings=draft.covers))
        elif draft.requests:
            record.unposted = draft.requests[-1]["body"]
        record.history = draft.history
        await self.save()


def _choose_event(
    record: PullRecord, update: ReviewUpdate, config: ReviewConfig, request: ReviewRequest
) -> ReviewEvent:
    """Choose the review's verdict. One that stands is not given again, unless there is a new reason."""
    if not update.review and not request.asked:
        return "COMMENT"
    event = choose_review_event(update.history, config, author_can_write=request.trusted)
    same_verdicts = [verdict for verdict in record.verdicts if verdict.event == event]
    covered = {finding_id for verdict in same_verdicts for finding_id in verdict.findings}
    if same_verdicts and all(tracked.id in covered for tracked in blocking_findings(update.history, config)):
        return "COMMENT"
    return event


def _is_worth_posting(record: PullRecord, update: ReviewUpdate) -> bool:
    """Return whether the update tells people anything that no earlier review has."""
    before, after = record.history.last, update.history.current_review()
    if update.changes.new or update.changes.not_reproduced:
        return True
    if _ignored_rules(after) - _ignored_rules(before):
        return True
    if had_nothing_to_read(after):  # the check says so
        return False
    if not before or (had_nothing_to_read(before) and not record.posts):
        return True
    # A limit or an outage is reported once while it lasts, however much of the change it leaves unread.
    return before.status != after.status and not (before.interrupted and after.interrupted)


def _ignored_rules(review: Review | None) -> Counter[tuple[str, str]]:
    """Count the rules that added ignore comments name, by file, so that a moved comment is not new."""
    comments = review.ignore_comments if review else []
    return Counter((comment.path, rule) for comment in comments for rule in comment.rules)


def _build_requests(
    update: ReviewUpdate, change: Change, config: ReviewConfig, event: ReviewEvent, review_marker: str
) -> list[dict[str, Any]]:
    """Anchor the new findings in the diff, and return the requests that would post the review.

    One bad anchor fails a whole review, and GitHub does not say which. So a review with inline comments is
    followed by a fallback that has all the findings in its body.
    """
    # Placement makes copies of the findings, so each one carries its id along in `repeats`.
    new = [tracked.finding.model_copy(update={"repeats": tracked.id}) for tracked in update.changes.new]
    placement = anchor_findings(new, change.files, config)

    def build(comments: list[dict[str, Any]]) -> dict[str, Any]:
        body = with_markers(review_body(update, placement, event, inline=bool(comments)), review_marker)
        return {"commit_id": change.head, "event": event, "body": body, "comments": comments}

    inline = [inline_comment(finding, finding.repeats or "") for finding in placement.inline]
    return [build(inline), build([])] if inline else [build([])]


# Threads and verdicts


class ThreadSync:
    """Syncs findings with their review threads: `open` reads before a review, `update_github` writes after.

    People dismiss a finding by resolving its thread, giving it a thumbs down or dismissing its review. The
    App resolves the threads of findings that are fixed or dismissed, and withdraws verdicts that no longer
    hold.
    """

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
                review_ids = [each.review_id for each in change_requests if tracked.id in each.findings]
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
        """Add any new test result, and resolve or reopen the thread. One that a person reopens stays open."""
        if body := with_test_result(thread.body, tracked.finding, tracked.id):
            await self._github.edit_comment(thread.comment_id, body, in_thread=True)
        is_closed, was_closed = tracked.state != "open", tracked.id in self._record.closed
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
    """Log a rejection and go on, so that branch protection cannot fail the review. The next run retries."""
    try:
        yield
    except RequestRejected as error:
        await publisher.context.run.add_step("refused", str(error))
