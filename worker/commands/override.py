"""`/agent override REASON`. It never waits for the lease, which a review that hangs may hold."""

from pullwright.masking.secrets import mask
from pullwright.text import clip
from worker.commands.order import Order
from worker.github import gate_wording as wording
from worker.github.markers import pull_of_check
from worker.pulls.record import pull_lease
from worker.pulls.standing import Gate, Standing
from worker.runs.details import show
from worker.runs.record import Outcome

_REASON_CHARACTERS = 500


async def override(order: Order) -> Outcome:
    job, github, run = order.job, order.context.github, order.context.run
    if not (reason := clip(" ".join(mask(order.command.text).split()), _REASON_CHARACTERS)):
        return await order.decline(wording.NO_REASON)
    pull = await github.pull(job.number)
    if pull.state != "open":
        return await order.decline(wording.NOT_OPEN)
    gate = Gate(run.redis, github, job.repo_id, pull)
    if not (standing := await gate.standing() or await _adopt(order, gate, pull.head.sha)):
        return await order.decline(wording.NO_CHECK)
    if standing.since > job.sent_at:  # a comment names no commit, and a push may have overtaken it
        return await order.decline(wording.UNSEEN)
    if standing.passes:
        return await order.decline(wording.PASSES)
    anchor = f"discussion_r{job.comment_id}" if job.thread else f"issuecomment-{job.comment_id}"
    record = f"{job.sender} overrode the check on {pull.head.sha[:7]}: {reason}"
    await show(run, title=f"Override: {pull.title}")
    await run.step("override", record)
    await gate.override(job.sender, reason, f"{pull.html_url}#{anchor}")
    await order.reply(wording.override_given(pull.head.sha))
    return Outcome("succeeded", record)


async def _adopt(order: Order, gate: Gate, head: str) -> Standing | None:
    """A review that was given up before it began has left a check, and no record of it."""
    job, context = order.job, order.context
    async with context.run.exclusive(pull_lease(job.repo_id, job.number)) as held:
        checks = await context.github.checks(head) if held else []
        latest = max(checks, key=lambda check: check.id, default=None)
        if (
            latest
            and latest.conclusion == "action_required"
            and pull_of_check(latest.external_id) == job.number
        ):
            await gate.begin(latest)
    return await gate.standing()
