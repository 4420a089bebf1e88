"""What a command's handler is given: the comment, and the means to reply to it and to queue work."""

import re
from collections.abc import Awaitable

from worker.command_syntax import ParsedCommand
from worker.github.client import RepoClient
from worker.github.errors import RequestRejected
from worker.github.markers import reply_marker
from worker.jobs.context import JobContext
from worker.jobs.retry import RETRYABLE_ERRORS, describe_failure
from worker.messages import CommandJob, Job, digest
from worker.queue.producer import enqueue
from worker.render.commands import command_failed
from worker.store.run_context import RunContext
from worker.store.runs import Outcome

# Once a run has logged this step, its comment must get a reply, even if it holds no command.
ACCEPTED_STEP = "command"

_LEADING_MENTION = re.compile(r"\s*@([\w-]+)")


class CommandContext:
    """One comment and its command.

    Replies and queued jobs are keyed by the comment's id, so a second delivery or a retry adds nothing.
    """

    def __init__(self, job: CommandJob, command: ParsedCommand, job_context: JobContext) -> None:
        self.job = job
        self.command = command
        self.job_context = job_context
        self.github = job_context.github
        self.run = job_context.run
        self.next_run_id = digest(f"{job.repo_id}:{job.comment_id}")  # for the job that `queue_job` is given

    async def queue_job(self, job: Job) -> None:
        """Queue the one job that this command leads to."""
        await self.run.add_step("queued", await enqueue(self.run.redis, job, comment_dedup_id(self.job)))

    async def reply(self, body: str, dedup_key: str | None = None) -> None:
        """Reply where the comment was written. Of the replies with one `dedup_key`, only one is posted."""
        job = self.job
        await self.github.post_comment(
            job.number, reply_marker(dedup_key or job.comment_id), body, job.thread
        )

    async def decline(self, reason: str) -> Outcome:
        """Reply with the reason, which is not escaped, and skip the command."""
        await self.reply(reason)
        return Outcome("skipped", reason)

    async def reply_on_failure(self, work: Awaitable[Outcome]) -> Outcome:
        """Await the work. If it fails for good, tell the sender, who has only seen a reaction so far."""
        try:
            return await work
        except RETRYABLE_ERRORS:
            raise
        except Exception as error:
            cause = describe_failure(error)
            await self.reply(command_failed(cause))
            return Outcome("failed", cause)

    async def is_for_someone_else(self) -> bool:
        """Return whether the comment starts by mentioning an account other than the App's."""
        mention = _LEADING_MENTION.match(self.job.body)
        if not mention:
            return False
        return f"{mention[1]}[bot]".lower() != (await self.github.login()).lower()

    async def accept_plain_comment(self) -> None:
        """Acknowledge a comment without a command that turns out to be meant for the App."""
        await self.run.add_step(ACCEPTED_STEP, f"A reply, by {self.job.sender}")
        await add_reaction(self.job, self.github, self.run)


def comment_dedup_id(job: CommandJob) -> str:
    return f"comment:{job.repo_id}:{job.comment_id}"


async def add_reaction(job: CommandJob, github: RepoClient, run: RunContext) -> None:
    """Show the sender that the comment has been seen."""
    try:
        await github.react(job.comment_id, "eyes", in_thread=job.thread is not None)
    except RequestRejected as error:  # on a locked conversation, say
        await run.add_step("refused", str(error))
