"""Takes in what people did with findings, and brings threads and verdicts in line with the history."""

from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager
from dataclasses import dataclass, replace
from typing import Self

from pullwright.config.models import ReviewConfig
from pullwright.review.history.state import DismissalKind, ReviewEvent, TrackedFinding, choose_review_event
from worker.github.errors import Rejected
from worker.github.finding_wording import with_test_result
from worker.github.review_wording import WITHDRAWN
from worker.github.threads import Feedback, Thread, read_feedback, set_resolved
from worker.jobs.review.inputs import is_trusted
from worker.jobs.review.ledger import Ledger


@dataclass(frozen=True)
class Upkeep:
    ledger: Ledger
    feedback: Feedback

    @classmethod
    async def begin(cls, ledger: Ledger) -> Self:
        feedback = Feedback()
        if ledger.record.history.findings or ledger.record.verdicts:
            async with _if_allowed(ledger):
                feedback = await read_feedback(ledger.context.github.session, ledger.pull.number)
            await cls(ledger, feedback)._listen()
        return cls(ledger, feedback)

    async def finish(self, config: ReviewConfig) -> None:
        ledger, record = self.ledger, self.ledger.record
        for known in record.history.findings:
            if thread := self.feedback.threads.get(known.id):
                async with _if_allowed(ledger):
                    await self._tend(known, thread)
        if record.verdicts:
            trusted = await is_trusted(ledger.context.github, ledger.pull)
            await withdraw_verdicts(
                ledger, keep=choose_review_event(record.history, config, author_can_write=trusted)
            )
        await ledger.save()

    def resolvers(self) -> dict[str, str]:
        """By a finding's id, who resolved its thread, unless that was the App."""
        threads = (pair for pair in self.feedback.threads.items() if pair[0] not in self.ledger.record.closed)
        return {key: thread.resolved_by for key, thread in threads if thread.resolved and thread.resolved_by}

    async def _listen(self) -> None:
        record, dismissals = self.ledger.record, self.feedback.dismissals
        explained = await self.ledger.store.explained()
        requests = [verdict for verdict in record.verdicts if verdict.event == "REQUEST_CHANGES"]
        for known in record.history.findings:
            if known.id in explained:
                known.dismiss("explained", explained[known.id])
            if known.state == "open":
                logins = (dismissals.get(each.review_id) for each in requests if known.id in each.findings)
                await self._dismiss(known, "review dismissed", logins)
            if thread := self.feedback.threads.get(known.id):
                if not thread.resolved:
                    known.reopen()
                elif known.state != "dismissed":
                    await self._dismiss(known, "resolved", [thread.resolved_by])
                await self._dismiss(known, "thumbed down", thread.thumbs_down)
            elif known.id in record.posted_in:
                await self._dismiss(
                    known, "thumbed down", self.feedback.critics.get(record.posted_in[known.id], [])
                )
        record.verdicts = [verdict for verdict in record.verdicts if verdict.review_id not in dismissals]
        await self.ledger.save()

    async def _dismiss(self, known: TrackedFinding, how: DismissalKind, logins: Iterable[str | None]) -> None:
        """A pull request's author can resolve its threads, and anyone can react."""
        if known.dismissal and known.dismissal[0] != "resolved":
            return
        for login in logins:
            if login and not login.endswith("[bot]") and await self.ledger.context.github.can_write(login):
                known.dismiss(how, login)
                return

    async def _tend(self, known: TrackedFinding, thread: Thread) -> None:
        """A thread is resolved once. If a person opens it again, it stays open."""
        github, closed = self.ledger.context.github, self.ledger.record.closed
        if body := with_test_result(thread.body, known.finding, known.id):
            await github.edit_comment(thread.comment_id, body, in_thread=True)
        if (done := known.state != "open") != (known.id in closed):
            if thread.resolved != done:
                await set_resolved(github.session, thread, done)
                self.feedback.threads[known.id] = replace(thread, resolved=done, resolved_by=None)
            closed ^= {known.id}


async def withdraw_verdicts(ledger: Ledger, keep: ReviewEvent | None) -> None:
    """Dismiss the App's own verdicts, but for those of one kind."""
    record = ledger.record
    for verdict in [verdict for verdict in record.verdicts if verdict.event != keep]:
        async with _if_allowed(ledger):
            await ledger.context.github.dismiss_review(
                ledger.pull.number, verdict.review_id, WITHDRAWN[verdict.event]
            )
            record.verdicts.remove(verdict)
            await ledger.save()


@asynccontextmanager
async def _if_allowed(ledger: Ledger) -> AsyncIterator[None]:
    """Branch protection or a missing permission must not cost the review. The next run tries again."""
    try:
        yield
    except Rejected as refusal:
        await ledger.context.run.step("refused", str(refusal))
