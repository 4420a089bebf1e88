"""`/agent ask`, and replies in the App's own threads."""

import re

from pullwright.review.history.state import TrackedFinding
from pullwright.review.questions import QuestionReply, ask
from worker.commands.order import Order
from worker.github import command_wording as wording
from worker.github.markers import finding_of
from worker.github.models import Comment
from worker.jobs.review.inputs import Subject, background, fetch_subject, issue_subject
from worker.pulls.notes import Note, Notes
from worker.pulls.record import PullStore
from worker.queue.messages import ReviewJob
from worker.runs.record import Outcome

_MOST_ANSWERS = 3  # in one thread, for an author without write access
_MARKERS = re.compile(r"\A<!-- pullwright:.*\s*")


async def answer_question(order: Order) -> Outcome:
    if not order.command.text:
        return await order.decline(wording.NO_QUESTION)
    if not order.context.model:
        return await order.decline(wording.NO_MODEL)
    job, github = order.job, order.context.github
    comments = await (github.review_comments if job.thread else github.comments)(job.number)
    return await _answer(order, comments, await _finding(order, comments))


async def answer_reply(order: Order) -> Outcome:
    """The author is answered too, a few times. Only someone with write access can dismiss or leave a note."""
    job, github = order.job, order.context.github
    comments = await github.review_comments(job.number)
    if not (known := await _finding(order, comments)):
        return Outcome("skipped", "The thread is not about a finding.")
    if await order.is_for_someone_else():
        return Outcome("skipped", "The reply is addressed to someone else.")
    if not await github.can_write(job.sender):
        answers = await github.own([comment for comment in comments if comment.in_reply_to_id == job.thread])
        if len(answers) >= _MOST_ANSWERS or job.sender != (await github.pull(job.number)).user.login:
            return Outcome("skipped", f"{job.sender} does not have write access.")
        order.context.allowance.count_as_external()
    if not order.context.model:
        return Outcome("skipped", wording.NO_MODEL)
    await order.take_up()
    return await order.or_explain(_answer(order, comments, known))


async def _finding(order: Order, comments: list[Comment]) -> TrackedFinding | None:
    job = order.job
    for first in await order.context.github.own(
        [comment for comment in comments if comment.id == job.thread]
    ):
        record = await PullStore(order.context.run.redis, job.repo_id, job.number).load()
        histories = [record.history, *([record.draft.history] if record.draft else [])]
        found = (known for history in histories for known in history.findings)
        return next((known for known in found if known.id == finding_of(first.body)), None)
    return None


async def _answer(order: Order, comments: list[Comment], known: TrackedFinding | None) -> Outcome:
    job, context = order.job, order.context
    if await context.github.marked(comments, order.marker):
        return Outcome("skipped", "It has been answered.")
    thread = [
        comment for comment in comments if job.thread and job.thread in (comment.id, comment.in_reply_to_id)
    ]
    if not (reply := await context.run.load("reply", QuestionReply)):
        subject = await _subject(order)
        if not subject.loaded.config.review.enabled:
            return await order.decline(wording.SWITCHED_OFF)
        reply = await _ask(order, subject, thread, known)
        await context.run.save("reply", reply)
    dismissed = bool(known) and reply.dismisses and await context.github.can_write(job.sender)
    if known and dismissed:
        await _dismiss(order, known, reply.note, thread[0].html_url)
    tokens = reply.usage.tokens
    await order.reply(
        wording.answer(reply.text, tokens, dismissed=dismissed, note=reply.note if dismissed else None)
    )
    return Outcome("succeeded", "Answered, and dismissed the finding." if dismissed else "Answered.")


async def _subject(order: Order) -> Subject:
    job, context = order.job, order.context
    if job.on_pull:
        return await fetch_subject(context, job.repo_id, await context.github.pull(job.number))
    return await issue_subject(context, job.repo_id, job.number)


async def _ask(
    order: Order, subject: Subject, thread: list[Comment], known: TrackedFinding | None
) -> QuestionReply:
    context = order.context
    assert context.model
    change = await subject.change(context)
    before = [
        (each.user.login, _MARKERS.sub("", each.body)) for each in thread if each.id < order.job.comment_id
    ]
    question = order.command.text
    if thread and not known:
        question = f"(On {thread[0].path}, line {thread[0].line or 'unknown'}.) {question}"
    options, finding = await background(context, subject, change), known.as_prior() if known else None
    return await ask(
        question, change, subject.loaded.config, context.model, options, thread=before, finding=finding
    )


async def _dismiss(order: Order, known: TrackedFinding, note: str | None, url: str) -> None:
    job, redis = order.job, order.context.run.redis
    await PullStore(redis, job.repo_id, job.number).explain(known.id, job.sender)
    if note:
        note_id, path = f"{job.repo_id}-{job.comment_id}", known.finding.path
        await Notes(redis).add(
            Note(
                id=note_id,
                repo=job.repo,
                repo_id=job.repo_id,
                text=note,
                path=path,
                author=job.sender,
                url=url,
            )
        )
    await order.hand_on(ReviewJob(run_id=order.follow_up_id, trigger="feedback", **job.place()))
