"""The interface for what differs between a run on an issue and a run on a pull request.

It also has the helpers with which both turn people's comments into a task.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime
from typing import Generic, TypeVar

from pullwright.agent.report import AgentReport
from pullwright.agent.state import AgentState
from pullwright.agent.task_text import visible_text
from pullwright.config.loader import LoadedConfig
from pullwright.git.repository import Repository
from worker.github.client import RepoClient
from worker.github.models import Comment
from worker.jobs.agent.publish import PushRecord, assign, open_draft_pull
from worker.jobs.context import JobContext
from worker.messages import FollowUpJob, IssueJob
from worker.render import agent as render
from worker.store.agent import AgentBranch, AgentMemory
from worker.store.agent_record import AgentRecord
from worker.store.stats import record_agent_pull

J = TypeVar("J", IssueJob, FollowUpJob)


@dataclass(frozen=True)
class DefaultBranch:
    """The default branch's tip, and the config that was read from it."""

    loaded: LoadedConfig
    commit: str
    agent_base: str  # the branch that the agent's work starts from: `agent.base`, or the default branch


@dataclass(frozen=True)
class PushTarget:
    """The branch that a run's commit goes to, and that branch's pull request."""

    branch: str
    base: str
    is_new: bool = True  # the push creates the branch, and a pull request is then opened
    is_draft: bool = True
    assigns: bool = False  # the new pull request is assigned to someone
    has_unapproved_commits: bool = False  # it holds model-written code that was pushed without approval


@dataclass(frozen=True)
class Declined:
    """The reason why the agent does not take on a request."""

    reason: str
    post: str | None = None  # Markdown, if someone is waiting for an answer


@dataclass(frozen=True)
class Announcement:
    """How a successful push is reported: `reason` in the run's outcome, and `post` in its status comment."""

    reason: str
    post: str


class AgentWorkflow(ABC, Generic[J]):
    """The steps that depend on the kind of job, in the order in which the job calls them."""

    def __init__(self, job: J, context: JobContext) -> None:
        self.job: J = job
        self.context = context
        self.memory = AgentMemory(context.run.redis, job.repo_id)

    @abstractmethod
    async def skip_reason(self, loaded: LoadedConfig) -> str | None:
        """Return why the event is not a request to the agent, if it is not. Nothing is posted then."""

    @abstractmethod
    async def check_request(self, default: DefaultBranch) -> Declined | None:
        """Return why the request is declined, or None to accept it."""

    def label(self, default: DefaultBranch) -> str | None:
        """Return the label whose removal stops the run, if there is one."""
        return None

    @abstractmethod
    async def cancel_reason(self, default: DefaultBranch) -> str | None:
        """Return why the work is no longer wanted, if so. This asks GitHub, since a webhook can be lost."""

    @abstractmethod
    async def initial_state(self, default: DefaultBranch) -> AgentState | Declined:
        """Build the task and the state that the engine starts from, once it is this run's turn."""

    @abstractmethod
    async def push_target(self, state: AgentState, default: DefaultBranch) -> PushTarget:
        """Return where `push` would put the commit."""

    @abstractmethod
    async def push(
        self, state: AgentState, repo: Repository, commit: str, default: DefaultBranch
    ) -> PushRecord | None:
        """Push the commit. Return None if the branch has moved, so that the state needs more work."""

    @abstractmethod
    async def announce(
        self, state: AgentState, report: AgentReport, pushed: PushRecord, default: DefaultBranch
    ) -> Announcement:
        """Open a pull request if the push needs one, and return what to report."""

    async def _open_pull(
        self, state: AgentState, report: AgentReport, base: str, reference: str, assignee: str | None
    ) -> Announcement:
        """Open the pull request for a branch that the run has just created."""
        context, run = self.context, self.context.run
        assert state.description
        assert report.branch
        has_model_code = state.steps > 0
        approved = not has_model_code or (await AgentRecord.load(run)).has_approval(state)
        await self.memory.save_branch(
            report.branch, AgentBranch(trusted=state.task.trusted, approved=approved)
        )
        body = render.pull_body(state.description, report, reference, run.id, state.template)
        pull = await open_draft_pull(context, report.branch, base, state.description.title(), body)
        await record_agent_pull(run.redis, self.job.repo_id, pull.number, "open")
        await run.add_step("publish", pull.html_url)
        if assignee:
            await assign(context, pull, assignee)
        facts = await self.memory.learn(state)
        into = base if state.task.follow_up else None
        post = render.opened_status(report, pull, run.id, into, facts)
        return Announcement(f"Opened a pull request from {report.branch}.", post)


def was_seen_by(comment: Comment, login: str, moment: datetime) -> bool:
    """Return whether the comment already had its present text when `login` made a request at `moment`.

    GitHub's times are whole seconds. Within the same second, only the person's own comments are certain.
    """
    if comment.user.login == login:
        return comment.updated_at <= moment
    return comment.updated_at < moment


def quote_comments(comments: Iterable[Comment]) -> list[str]:
    """Return the comments as the model is shown them. This parses Markdown, so call it in a thread."""
    quotes = []
    for comment in comments:
        if text := visible_text(comment.body):
            quotes.append(f"{comment.user.login} wrote{_location(comment)}:\n{text}")
    return quotes


def _location(comment: Comment) -> str:
    if not comment.path:
        return ""
    return f" on {comment.path}, line {comment.line}" if comment.line else f" on {comment.path}"


async def all_can_write(github: RepoClient, logins: Iterable[str]) -> bool:
    """Return whether all these accounts have write access. The App itself counts as having it."""
    for login in logins:
        if login != await github.login() and not await github.can_write(login):
            return False
    return True
