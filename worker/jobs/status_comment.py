"""The one comment on an issue that follows a run from start to end."""

import time

from pullwright.agent.state import State
from worker.github import agent_wording as wording
from worker.github.client import RepoClient
from worker.github.errors import GitHubError, RateLimited, Rejected
from worker.github.markers import digest, marker, with_markers
from worker.jobs.agent_record import AgentRecord
from worker.queue.messages import IssueJob
from worker.runs.store import RunLog


def order_marker(job: IssueJob) -> str:
    """Names one act of labelling. A delivery's GUID cannot: it is not signed, so a replay may change it."""
    order = repr((job.labeller, job.labelled_at.timestamp(), job.title, job.body))
    return marker("order", digest(order))


def run_marker(job: IssueJob) -> str:
    return marker("run", job.run_id)


class StatusComment:
    """Also the agent's observer: it saves each step with the run, and shows each new phase."""

    def __init__(self, github: RepoClient, job: IssueJob, run: RunLog) -> None:
        self._github = github
        self._job = job
        self._run = run
        self._id: int | None = None
        self._shown = ""
        self._quiet_until = 0.0

    async def show(self, text: str) -> None:
        if (pause := self._quiet_until - time.monotonic()) > 0:
            raise RateLimited(pause)
        body = with_markers(text, run_marker(self._job), order_marker(self._job))
        if self._id is None:
            comment = await self._github.post_comment(self._job.number, run_marker(self._job), body)
            self._id, self._shown = comment.id, comment.body
        if body == self._shown:
            return
        try:
            await self._github.edit_comment(self._id, body)
        except Rejected as error:
            if error.status != 404:
                raise
            # Someone deleted it.
            self._id = (await self._github.post_comment(self._job.number, run_marker(self._job), body)).id
        self._shown = body

    async def save(self, state: State) -> None:
        await AgentRecord(state=state).save(self._run)
        if time.monotonic() < self._quiet_until:
            return
        try:
            await self.show(wording.progress(state, self._run.id))
        except GitHubError as error:  # progress is not worth stopping the work for
            pause = error.seconds if isinstance(error, RateLimited) else 0
            self._quiet_until = time.monotonic() + pause
            await self._run.step("status comment", str(error))

    async def log(self, name: str, detail: str) -> None:
        await self._run.step(name, detail)
