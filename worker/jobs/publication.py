"""Puts a verified commit on a new branch and opens its pull request. Safe to do again after a crash."""

from itertools import islice

from pydantic import BaseModel

from pullwright.agent.description import branch_names
from pullwright.errors import PullwrightError
from pullwright.git.errors import BranchTaken
from pullwright.git.remote import branches, push_new_branch
from pullwright.git.repository import Repository
from worker.github.errors import Rejected
from worker.github.markers import with_markers
from worker.github.models import Pull
from worker.jobs.context import JobContext
from worker.jobs.status_comment import run_marker
from worker.queue.messages import IssueJob

_MOST_TRIES = 5


class Publication(BaseModel):
    """Stored before the push. A branch is ours by this record, never by its name."""

    branch: str
    commit: str
    pushed: bool = False


async def push(context: JobContext, job: IssueJob, repo: Repository, commit: str) -> str:
    """Gives the branch's name."""
    earlier = await context.run.load("publication", Publication)
    if earlier and earlier.pushed:
        return earlier.branch
    remote = await context.github.push_remote()
    taken = await branches(repo, remote)
    if earlier and taken.get(earlier.branch) == earlier.commit:
        del taken[earlier.branch]
    free = (name for name in branch_names(job.title, job.number) if name not in taken)
    for name in islice(free, _MOST_TRIES):
        await context.run.save("publication", Publication(branch=name, commit=commit))
        try:
            await push_new_branch(repo, remote, commit, name)
        except BranchTaken:
            continue
        await context.run.save("publication", Publication(branch=name, commit=commit, pushed=True))
        return name
    raise PullwrightError("Every branch name that was tried is taken.")


async def open_pull(context: JobContext, job: IssueJob, head: str, base: str, title: str, body: str) -> Pull:
    mark = run_marker(job)
    request = {"head": head, "base": base, "title": title, "body": with_markers(body, mark)}
    try:
        return await context.github.open_pull(mark, {**request, "draft": True})
    except Rejected as error:
        # Older GitHub Enterprise Servers have no drafts in some repositories.
        if "Draft pull requests are not supported" not in str(error):
            raise
    return await context.github.open_pull(mark, request)
