"""What differs between a run on an issue and one on a pull request."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Generic, TypeVar

from jinja2 import Environment, PackageLoader, StrictUndefined

from pullwright.agent.report import AgentReport
from pullwright.agent.state import AgentState
from pullwright.config.loader import LoadedConfig
from pullwright.git.repository import Repository
from worker.github import agent_wording as wording
from worker.jobs.agent.desk import Desk
from worker.jobs.agent.memory import Memory, OwnBranch
from worker.jobs.agent.publication import Publication, assign, open_pull
from worker.jobs.agent.record import AgentRecord
from worker.jobs.context import JobContext
from worker.queue.messages import FollowUpJob, IssueJob
from worker.runs.outcomes import note_pull

J = TypeVar("J", IssueJob, FollowUpJob)

SWITCHED_OFF = "The agent is switched off in the repository's config."

_prompts = Environment(
    loader=PackageLoader(__package__, "prompts"), undefined=StrictUndefined, trim_blocks=True
)


def prompt(name: str, **values: object) -> str:
    return _prompts.get_template(f"{name}.md").render(values).strip()


@dataclass(frozen=True)
class Mainline:
    """What the default branch says."""

    loaded: LoadedConfig
    commit: str
    base: str  # the branch that the agent's work starts from


@dataclass(frozen=True)
class PushTarget:
    """The branch that a run's commit goes to, and that branch's pull request."""

    branch: str
    base: str
    is_new: bool = True  # the push creates the branch, and a pull request is then opened
    is_draft: bool = True
    assigns: bool = False
    has_unapproved_commits: bool = False  # it holds model-written code that was pushed without approval


@dataclass(frozen=True)
class Refusal:
    reason: str
    post: str | None = None  # Markdown, if someone is waiting for an answer


@dataclass(frozen=True)
class Published:
    reason: str
    post: str


class Assignment(ABC, Generic[J]):
    def __init__(self, job: J, context: JobContext) -> None:
        self.job: J = job
        self.context = context
        self.desk = Desk(context.run.redis, job.repo_id, job.number)
        self.memory = Memory(context.run.redis, job.repo_id)

    @abstractmethod
    async def not_an_order(self, loaded: LoadedConfig) -> str | None:
        """Why the event is none of the agent's business. Nothing is posted then."""

    @abstractmethod
    async def refusal(self, mainline: Mainline) -> Refusal | None:
        """Why the order is not accepted."""

    @abstractmethod
    async def begin(self, mainline: Mainline) -> AgentState | Refusal:
        """Called when the run's turn has come."""

    @abstractmethod
    async def withdrawn(self, mainline: Mainline) -> str | None:
        """Asks GitHub whether the work is still wanted, since a webhook can be lost."""

    @abstractmethod
    async def push_target(self, state: AgentState, mainline: Mainline) -> PushTarget:
        """Return where `push` would put the commit."""

    @abstractmethod
    async def push(
        self, state: AgentState, repo: Repository, commit: str, mainline: Mainline
    ) -> Publication | None:
        """None if the state had to be moved to a new base, and needs more work."""

    @abstractmethod
    async def announce(
        self, state: AgentState, report: AgentReport, pushed: Publication, mainline: Mainline
    ) -> Published:
        """Whatever follows the push."""

    async def propose(
        self, state: AgentState, report: AgentReport, base: str, reference: str, assignee: str | None
    ) -> Published:
        """Opens the pull request of a branch that was just made."""
        context = self.context
        assert state.description
        assert report.branch
        approved = not state.steps or (await AgentRecord.load(context.run)).has_approval(state)
        await self.memory.own(report.branch, OwnBranch(trusted=state.task.trusted, approved=approved))
        body = wording.pull_body(state.description, report, reference, context.run.id, state.template)
        pull = await open_pull(context, report.branch, base, state.description.title(), body)
        await note_pull(context.run.redis, self.job.repo_id, pull.number, "open")
        await context.run.step("publish", pull.html_url)
        if assignee:
            await assign(context, pull, assignee)
        facts = await self.memory.learn(state)
        into = base if state.task.follow_up else None
        post = wording.published(report, pull, context.run.id, into, facts)
        return Published(f"Opened a pull request from {report.branch}.", post)
