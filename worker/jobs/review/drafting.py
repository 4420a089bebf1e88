"""Decides whether a round is worth a post, and writes the requests for it."""

import asyncio
from collections import Counter
from typing import Any

from pullwright.config.models import ReviewConfig
from pullwright.review.findings import Review
from pullwright.review.history.state import ReviewEvent, blocking_findings, choose_review_event
from pullwright.review.inputs import Change
from pullwright.review.placement import anchor_findings
from worker.github.check_wording import had_nothing_to_read
from worker.github.finding_wording import inline_comment
from worker.github.markers import marker, with_markers
from worker.github.models import CheckRun
from worker.github.review_wording import Round, review_body
from worker.jobs.review.ledger import Ledger
from worker.jobs.review.rounds import Wish
from worker.pulls.record import Draft, PullRecord


async def draft(
    ledger: Ledger, round: Round, change: Change, config: ReviewConfig, check: CheckRun, wish: Wish
) -> Draft:
    record, history = ledger.record, round.advance.history
    is_own = bool(await ledger.context.github.own([ledger.pull]))  # GitHub takes no verdict on those
    event = "COMMENT" if is_own else _event(record, round, config, wish)
    mark = marker("review", f"{history.head}:{record.posts}")
    requests = []
    if event != "COMMENT" or wish.awaits_reply or _is_news(record, round):
        requests = await asyncio.to_thread(_requests, round, change, config, event, mark)
    covers = [known.id for known in (*round.advance.new, *blocking_findings(history, config))]
    return Draft(
        run=ledger.context.run.id,
        check=check,
        history=history,
        marker=mark,
        requests=requests,
        covers=covers,
        base=ledger.pull.base.ref,
    )


def _event(record: PullRecord, round: Round, config: ReviewConfig, wish: Wish) -> ReviewEvent:
    """A verdict that stands is not given again, unless there is a new reason for it."""
    history = round.advance.history
    event = choose_review_event(history, config, author_can_write=wish.trusted)
    standing = [verdict for verdict in record.verdicts if verdict.event == event]
    covered = {finding for verdict in standing for finding in verdict.findings}
    is_said = standing and all(known.id in covered for known in blocking_findings(history, config))
    return "COMMENT" if is_said or not (round.review or wish.asked) else event


def _is_news(record: PullRecord, round: Round) -> bool:
    before, step = record.history.last, round.advance
    after = step.history.current_review()
    if step.new or step.not_reproduced:
        return True
    if _ignored(after) - _ignored(before):
        return True
    if had_nothing_to_read(after):  # the check says so
        return False
    if not before or (had_nothing_to_read(before) and not record.posts):
        return True
    # While a limit or an outage lasts, it is said once, however much of the change it leaves unread.
    return before.status != after.status and not (before.interrupted and after.interrupted)


def _ignored(review: Review | None) -> Counter[tuple[str, str]]:
    """Counts the rules that added ignore comments name, by file, so that a moved comment is no news."""
    comments = review.ignore_comments if review else []
    return Counter((comment.path, rule) for comment in comments for rule in comment.rules)


def _requests(
    round: Round, change: Change, config: ReviewConfig, event: ReviewEvent, mark: str
) -> list[dict[str, Any]]:
    """One bad anchor fails a whole review, and GitHub does not say which. So the second has none."""
    # Placing makes copies, which carry their ids along in `repeats`.
    new = [known.finding.model_copy(update={"repeats": known.id}) for known in round.advance.new]
    placement = anchor_findings(new, change.files, config)
    comments = [inline_comment(finding, finding.repeats or "") for finding in placement.inline]
    return [
        {
            "commit_id": change.head,
            "event": event,
            "body": with_markers(review_body(round, placement, event, inline=bool(inline)), mark),
            "comments": inline,
        }
        for inline in ([comments, []] if comments else [[]])
    ]
