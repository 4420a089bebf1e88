"""Acts on a comment: checks the sender's access, and passes the command to its handler."""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from worker.base.interrupts import Defer
from worker.command_syntax import ParsedCommand, parse_command
from worker.github.client import RepoClient
from worker.github.errors import ShadowMode
from worker.jobs.commands import agent, ask, review
from worker.jobs.commands.context import ACCEPTED_STEP, CommandContext, add_reaction, comment_dedup_id
from worker.jobs.context import JobContext
from worker.jobs.retry import COMMENT_LOCK_BUSY_SECONDS
from worker.messages import CommandJob
from worker.render import commands as render
from worker.store.run_context import RunContext
from worker.store.runs import Outcome

_USEFUL_IN_SHADOW = ("review", "review full", "stop")  # they have an effect besides what they post


@dataclass(frozen=True)
class _CommandSpec:
    handler: Callable[[CommandContext], Awaitable[Outcome]]
    usage: str  # what follows `/agent`
    description: str
    pulls_only: bool = False


# In the order in which help lists them. A new command must also be in `command_syntax.COMMAND_NAMES`.
_COMMANDS = {
    "review": _CommandSpec(
        review.request_review, "review", "Review what has not been reviewed yet", pulls_only=True
    ),
    "review full": _CommandSpec(
        review.request_review, "review full", "Review the whole change again", pulls_only=True
    ),
    "override": _CommandSpec(
        review.override, "override REASON", "Let this head merge despite the check", pulls_only=True
    ),
    "ask": _CommandSpec(
        ask.answer_question, "ask QUESTION", "Answer a question about the change or the code"
    ),
    "fix": _CommandSpec(
        agent.fix, "fix WHAT", "Have the agent make a tested follow-up commit", pulls_only=True
    ),
    "update": _CommandSpec(
        agent.update, "update", "Merge the base, resolve conflicts and verify again", pulls_only=True
    ),
    "approve": _CommandSpec(
        agent.steer, "approve", "Approve the plan, diff or further steps that the agent waits for"
    ),
    "revise": _CommandSpec(
        agent.steer, "revise WHAT", "Have the agent plan again, whether it is waiting or working"
    ),
    "stop": _CommandSpec(agent.stop, "stop", "Stop the agent"),
    "retry": _CommandSpec(agent.retry, "retry", "Start the agent's last task afresh"),
}


async def acknowledge(job: CommandJob, github: RepoClient, run: RunContext) -> ParsedCommand | None:
    """Parse the comment, and react to it if it holds a command.

    This is called before the git cache is opened, so that the reaction never waits for a fetch.
    """
    command = await asyncio.to_thread(parse_command, job.body)
    if command:
        try:
            await add_reaction(job, github, run)
        except ShadowMode:
            if command.name not in _USEFUL_IN_SHADOW:
                raise
    return command


async def run_command(job: CommandJob, command: ParsedCommand | None, job_context: JobContext) -> Outcome:
    """Run the comment's command. Without one, treat the comment as a reply to a finding or to a question."""
    context = CommandContext(job, command or ParsedCommand("", job.body), job_context)
    async with context.run.try_lock(comment_dedup_id(job)) as held:
        if not held:
            raise Defer(COMMENT_LOCK_BUSY_SECONDS)
        if command:
            return await context.reply_on_failure(_dispatch(context))
        if job.thread:
            return await ask.answer_thread_reply(context)
        return await agent.take_answer(context)


async def _dispatch(context: CommandContext) -> Outcome:
    job, name = context.job, context.command.name
    can_write = await context.github.can_write(job.sender)
    # People without write access are answered only once, so that they cannot flood a conversation.
    spec = _COMMANDS.get(name)
    if not spec:
        commands = [(each.usage, each.description) for each in _COMMANDS.values()]
        text = render.help_text(commands, unknown=None if name == "help" else name)
        await context.reply(text, dedup_key=None if can_write else f"help:{job.sender}")
        return Outcome("succeeded", "Replied with the list of commands.")
    if not can_write:
        await context.reply(render.needs_write_access(job.sender), dedup_key=f"no access:{job.sender}")
        return Outcome("skipped", f"{job.sender} does not have write access.")
    if spec.pulls_only and not job.on_pull:
        return await context.decline(render.needs_pull_request(name))
    await context.run.add_step(ACCEPTED_STEP, f"/agent {name}, by {job.sender}")
    return await spec.handler(context)
