"""Posts a review exactly once, and keeps the pull request's record in step with what GitHub has.

A review is saved as a draft before it is sent. If the run dies in between, the next run on the pull request
finds out whether the draft was posted, and finishes the work.
"""

import asyncio
from collections import Counter
from dataclasses import dataclass
from typing import Any, Self

from pullwright.config.models import ReviewConfig
from pullwright.review.findings import Review
from pullwright.review.history.state import ReviewEvent, blocking_findings, choose_review_event
from pullwright.review.inputs import Change
from pullwright.review.placement import anchor_findings
from worker.github.errors import RequestRejected
from worker.github.markers import marker, with_markers
from worker.github.models import CheckRun, Post, Pull
from worker.jobs.context import JobContext
from worker.jobs.review.incremental import ReviewRequest
from worker.render.checks import had_nothing_to_read
from worker.render.review import ReviewUpdate, inline_comment, review_body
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
        if await self.context.github.is_own(self.pull):
            event: ReviewEvent = "COMMENT"  # GitHub accepts no verdict on one's own pull request
        else:
            event = _choose_event(record, update, config, request)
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
            covers=[
                tracked.id for tracked in (*update.history_update.new, *blocking_findings(history, config))
            ],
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
            if _is_current(draft, pull):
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
        if record.run and record.history.head == draft.history.head:
            record.earlier_runs = [*record.earlier_runs, record.run]
        else:
            record.earlier_runs = []
        record.run = draft.run
        record.check = draft.check
        record.draft = None
        record.unposted = None
        if posted:
            await self.context.run.add_step("publish", posted.html_url)
            record.posts += 1
            record.url = posted.html_url
            earlier_ids = {tracked.id for tracked in record.history.findings}
            for tracked in draft.history.findings:
                if tracked.id not in earlier_ids:
                    record.posted_in[tracked.id] = posted.id
            event = draft.requests[0]["event"]
            if event != "COMMENT":
                record.verdicts.append(PostedVerdict(review_id=posted.id, event=event, findings=draft.covers))
        elif draft.requests:
            record.unposted = draft.requests[-1]["body"]
        record.history = draft.history
        await self.save()


def _is_current(draft: PendingReview, pull: Pull) -> bool:
    is_same_base = draft.base in (None, pull.base.ref)
    return pull.state == "open" and pull.head.sha == draft.history.head and is_same_base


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
    if update.history_update.new or update.history_update.not_reproduced:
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
    new = [
        tracked.finding.model_copy(update={"repeats": tracked.id}) for tracked in update.history_update.new
    ]
    placement = anchor_findings(new, change.files, config)

    def build(comments: list[dict[str, Any]]) -> dict[str, Any]:
        body = with_markers(review_body(update, placement, event, inline=bool(comments)), review_marker)
        return {"commit_id": change.head, "event": event, "body": body, "comments": comments}

    inline = [inline_comment(finding, finding.repeats or "") for finding in placement.inline]
    return [build(inline), build([])] if inline else [build([])]
