"""A run that turns an issue into a draft pull request."""

import asyncio

from pullwright.agent.description import branch_names, check_branch_prefix_is_free
from pullwright.agent.report import AgentReport
from pullwright.agent.state import AgentState, AgentTask
from pullwright.agent.task_text import visible_text
from pullwright.config.loader import LoadedConfig
from pullwright.git.remote import list_remote_branches
from pullwright.git.repository import Repository
from worker.github import agent_wording as wording
from worker.github.client import RepoClient
from worker.github.models import Comment
from worker.jobs.agent.assignment import SWITCHED_OFF, Assignment, Mainline, Published, PushTarget, Refusal
from worker.jobs.agent.publication import Publication, first_free, push_new
from worker.jobs.agent.remarks import all_can_write, quoted, seen_by
from worker.queue.messages import IssueJob

CLOSED = "The issue was closed."
UNLABELLED = "The label was removed."


async def why_withdrawn(github: RepoClient, number: int, label: str) -> str | None:
    issue = await github.issue(number)
    if issue.state != "open":
        return CLOSED
    return None if any(each.name.lower() == label.lower() for each in issue.labels) else UNLABELLED


class IssueAssignment(Assignment[IssueJob]):
    async def not_an_order(self, loaded: LoadedConfig) -> str | None:
        config = loaded.config.agent
        if self.job.label is None:
            return None
        if self.job.label.lower() != config.label.lower():
            return f"The agent starts on the label `{config.label}`, not `{self.job.label}`."
        return None if config.enabled else SWITCHED_OFF

    async def refusal(self, mainline: Mainline) -> Refusal | None:
        job, label = self.job, self.label(mainline)
        if job.by_operator:  # the label shows people what is going on, and lets them stop it
            if not mainline.loaded.config.agent.enabled:
                return Refusal(SWITCHED_OFF)
            path = f"issues/{job.number}/labels"
            await self.context.github.session.repeatable("POST", path, {"labels": [label]})
        elif not await self.context.github.can_write(job.labeller):
            return Refusal(
                f"{job.labeller} does not have write access.", wording.no_access(job.labeller, label)
            )
        if reason := await self.withdrawn(mainline):
            return Refusal(reason, None if job.label else wording.needs_label(label))
        return None

    async def begin(self, mainline: Mainline) -> AgentState:
        context = self.context
        base = await context.git.fetch_one("base", f"refs/heads/{mainline.base}")
        check_branch_prefix_is_free(
            await list_remote_branches(context.git.repo, await context.github.remote())
        )
        return AgentState(task=await self._task(await context.github.comments(self.job.number)), base=base)

    async def withdrawn(self, mainline: Mainline) -> str | None:
        return await why_withdrawn(self.context.github, self.job.number, self.label(mainline))

    async def push_target(self, state: AgentState, mainline: Mainline) -> PushTarget:
        branch = await first_free(self.context, branch_names(state.task.title, self.job.number))
        return PushTarget(branch, mainline.base, assigns=not self.job.by_operator)

    async def push(self, state: AgentState, repo: Repository, commit: str, mainline: Mainline) -> Publication:
        names = branch_names(state.task.title, self.job.number)
        return await push_new(self.context, repo, commit, names, [mainline.base])

    async def announce(
        self, state: AgentState, report: AgentReport, pushed: Publication, mainline: Mainline
    ) -> Published:
        labeller = None if self.job.by_operator else self.job.labeller
        return await self.propose(state, report, mainline.base, f"Closes #{self.job.number}", labeller)

    def label(self, mainline: Mainline) -> str:
        return self.job.label or mainline.loaded.config.agent.label

    async def _task(self, comments: list[Comment]) -> AgentTask:
        job, github = self.job, self.context.github
        own = await github.own(comments)
        seen = [each for each in comments if each not in own and seen_by(each, job.labeller, job.labelled_at)]
        author = (await github.issue(job.number)).user.login
        trusted = await all_can_write(github, [author, *(comment.user.login for comment in seen)])

        def build() -> AgentTask:
            return AgentTask(
                title=visible_text(job.title),
                body=visible_text(job.body),
                comments=quoted(seen),
                reference=f"#{job.number}",
                trusted=trusted,
            )

        return await asyncio.to_thread(build)
