"""What a follow-up is asked to do, from a command, a review or red CI."""

import asyncio

from pullwright.agent.state import AgentTask
from pullwright.agent.task_text import visible_text
from worker.commands.parsing import parse_command
from worker.github.client import RepoClient
from worker.github.models import Comment
from worker.jobs.agent.assignment import prompt
from worker.jobs.agent.remarks import all_can_write, quoted, seen_by
from worker.queue.messages import FollowUpJob


async def asked_for(job: FollowUpJob, github: RepoClient, red: bool) -> AgentTask | None:
    """None if the order names nothing to do."""
    remarks = await _remarks(job, github)
    text = "" if job.trigger == "ci" else await asyncio.to_thread(visible_text, job.text)
    if not (text or remarks):
        return AgentTask(title=prompt("red_ci")) if red and job.trigger != "review" else None
    return AgentTask(
        title=prompt("requested", sender=job.sender, review=job.trigger == "review", thread=job.thread),
        body=text,
        comments=await asyncio.to_thread(quoted, remarks),
        trusted=await all_can_write(github, (remark.user.login for remark in remarks)),
    )


async def _remarks(job: FollowUpJob, github: RepoClient) -> list[Comment]:
    if job.trigger != "review" and not job.thread:
        return []
    comments = await github.review_comments(job.number)
    if job.thread:
        before = (each for each in comments if job.thread in (each.id, each.in_reply_to_id))
        own = await github.own(comments)
        return [
            each
            for each in before
            if each.id < job.source_id and (each in own or seen_by(each, job.sender, job.ordered_at))
        ]
    inline = [each for each in comments if each.pull_request_review_id == job.source_id]
    # One that holds a command is carried out as that.
    return await asyncio.to_thread(lambda: [each for each in inline if not parse_command(each.body)])
