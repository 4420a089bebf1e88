"""`/agent approve`, `/agent revise`, and the answer to the agent's question."""

import asyncio

from pullwright.agent.approval import CommandNotApplicable
from pullwright.agent.task_text import visible_text
from worker.commands.order import Order
from worker.github import waiting_wording as wording
from worker.github.markers import marker
from worker.github.models import Comment
from worker.jobs.agent.desk import Desk
from worker.jobs.agent.inbox import Said, leave_order, orders
from worker.jobs.agent.record import AgentRecord
from worker.jobs.agent.remarks import all_can_write, quoted, seen_by
from worker.runs.record import Outcome
from worker.runs.store import RunLog

REPEAT = Outcome("skipped", "The comment came before, in another delivery.")


def desk_of(order: Order) -> Desk:
    return Desk(order.context.run.redis, order.job.repo_id, order.job.number)


async def is_repeat(order: Order) -> bool:
    return not await desk_of(order).claim(f"said:{order.job.comment_id}", order.context.run)


async def steer(order: Order) -> Outcome:
    if await is_repeat(order):
        return REPEAT
    if not (target := await _target(order)):
        return await order.decline(wording.no_run(order.job.on_pull))
    return await _tell(order, *target)


async def take_answer(order: Order) -> Outcome:
    """For a plain comment on an issue."""
    job, github = order.job, order.context.github
    target = await _target(order)
    if target and await _was_left(order, target[0]):
        return REPEAT if await is_repeat(order) else await _tell(order, *target)
    wait = target[1].state.wait if target and target[1].state else None
    if not target or not wait or wait.kind != "question":
        return Outcome("skipped", "The comment holds no command, and no question is open.")
    if await order.is_for_someone_else():
        return Outcome("skipped", "The comment is addressed to someone else.")
    if not await _request_seen(order, await github.comments(job.number), target[0], wait.hash):
        return Outcome("skipped", "The comment was written before the question.")
    if not await github.can_write(job.sender):
        await order.reply(wording.ANSWER_NEEDS_ACCESS, f"answer:{target[0].id}:{wait.hash}")
        return Outcome("skipped", f"{job.sender} does not have write access.")
    await order.take_up()
    return await order.or_explain(steer(order))


async def _target(order: Order) -> tuple[RunLog, AgentRecord] | None:
    """The run whose turn it is, unless it was ordered after the comment was written."""
    for entry in (await desk_of(order).live())[:1]:
        if entry.stamp[0] <= order.job.sent_at:
            run = RunLog(order.context.run.redis, entry.run_id)
            return run, await AgentRecord.load(run)
    return None


async def _was_left(order: Order, run: RunLog) -> bool:
    return any(said.comment_id == order.job.comment_id for said in await orders(run))


async def _tell(order: Order, run: RunLog, record: AgentRecord) -> Outcome:
    if not await _was_left(order, run):
        try:
            await leave_order(run, await _said(order, run, record))
        except CommandNotApplicable as error:
            return await order.decline(str(error))
    await desk_of(order).rouse(run.id)
    record = await AgentRecord.load(run)
    if record.ended and order.job.comment_id not in record.taken:
        return await order.decline(wording.TOO_LATE)
    return Outcome("succeeded", f"Passed on to run {run.id}.")


async def _said(order: Order, run: RunLog, record: AgentRecord) -> Said:
    """Raises NotApplicable if it does not fit the run. That is tried here, on a copy, to answer at once."""
    job, github, state = order.job, order.context.github, record.state
    wait = state.wait if state else None
    comments = await github.comments(job.number) if wait else []
    request = await _request_seen(order, comments, run, wait.hash) if wait else None
    said = Said(kind="revise", comment_id=job.comment_id, sender=job.sender)
    if order.command.name == "approve":
        if not wait:
            raise CommandNotApplicable("Nothing is waiting for approval.")
        said.kind, said.hash = "approve", wait.hash if request else ""
    elif not (text := await asyncio.to_thread(visible_text, order.command.text)):
        raise CommandNotApplicable(wording.NO_REVISION)
    elif wait and request and wait.kind == "question":
        # An answer is often "as they say", so it takes with it what was written since the question.
        own = await github.own(comments)
        since = [each for each in comments if request.id < each.id < job.comment_id and each not in own]
        between = [each for each in since if seen_by(each, job.sender, job.sent_at)]
        said.kind, said.text = "answer", "\n\n".join([text, *await asyncio.to_thread(quoted, between)])
        said.trusted = await all_can_write(github, (each.user.login for each in between))
    else:
        said.text = text
    if state:
        said.apply(state)
    return said


async def _request_seen(order: Order, comments: list[Comment], run: RunLog, hash: str) -> Comment | None:
    """The comment that asks for what the run is waiting for, if it was there when the order was written."""
    job = order.job
    request = await order.context.github.marked(comments, marker("wait", f"{run.id}:{hash}"))
    if not request:
        return None
    # Ids rise with time, but a review thread's are another series.
    return (
        request if (request.created_at < job.sent_at if job.thread else request.id < job.comment_id) else None
    )
