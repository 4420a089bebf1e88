"""A run that adds a commit to a pull request: on the agent's own branch, or in a pull request into it."""

import asyncio

from pullwright.agent.description import branch_names, check_branch_prefix_is_free
from pullwright.agent.report import AgentReport
from pullwright.agent.state import AgentState, AgentTask, FollowUp, Guidance, Phase
from pullwright.agent.task_text import visible_text
from pullwright.config.loader import LoadedConfig
from pullwright.git.errors import GitError
from pullwright.git.remote import list_remote_branches
from pullwright.git.repository import Repository
from worker.github import agent_wording as wording
from worker.github import follow_up_wording
from worker.github.markers import digest, marker
from worker.github.models import Pull
from worker.jobs.agent.assignment import (
    SWITCHED_OFF,
    Assignment,
    Mainline,
    Published,
    PushTarget,
    Refusal,
    prompt,
)
from worker.jobs.agent.ci_failures import red_ci
from worker.jobs.agent.ci_log import failing_logs
from worker.jobs.agent.follow_up_task import asked_for
from worker.jobs.agent.memory import OwnBranch
from worker.jobs.agent.publication import Publication, first_free, push_new, push_onto
from worker.jobs.agent.record import AgentRecord
from worker.jobs.agent.remarks import all_can_write
from worker.jobs.agent.update import begin_merge
from worker.queue.messages import FollowUpJob
from worker.runs.stopping import Stopped

CLOSED = "The pull request was closed."
MOST_TRIES = 2  # at red CI, on one pull request


class FollowUpAssignment(Assignment[FollowUpJob]):
    async def not_an_order(self, loaded: LoadedConfig) -> str | None:
        job = self.job
        if job.trigger not in ("review", "ci"):
            return None
        if not loaded.config.agent.enabled:
            return SWITCHED_OFF
        pull = await self._pull()
        if not await self._own(pull):
            return "The pull request is not the agent's."
        if job.trigger == "review" and not await self.context.github.can_write(job.sender):
            return f"{job.sender} does not have write access."
        return CLOSED if pull.state != "open" else None

    async def refusal(self, mainline: Mainline) -> Refusal | None:
        pull = await self._pull()
        if pull.state != "open":
            return Refusal(CLOSED, follow_up_wording.CLOSED)
        if not pull.head.repo or pull.head.repo.full_name != pull.base.repo.full_name:
            return Refusal("The branch is in a fork.", follow_up_wording.FORK)
        return None

    async def begin(self, mainline: Mainline) -> AgentState | Refusal:
        job, context, pull = self.job, self.context, await self._pull()
        head, merge_base = await self._fetch(pull, mainline)
        if job.trigger == "ci" and head != job.head:
            return Refusal("CI failed on a commit that is no longer the head.")
        if not await self._own(pull):
            check_branch_prefix_is_free(
                await list_remote_branches(context.git.repo, await context.github.remote())
            )
        title, body = await asyncio.to_thread(lambda: (visible_text(pull.title), visible_text(pull.body)))
        follow_up = FollowUp(title=title, body=body, merge_base=merge_base)
        last = await self.desk.last_task() if job.trigger == "retry" else None
        if job.trigger == "update" or (last and last.follow_up and last.follow_up.merge):
            return await self._merge(pull, head, mainline, follow_up)
        follow_up.log = await self._red_log(pull, head)
        task = last if job.trigger == "retry" else await self._task(pull, bool(follow_up.log))
        if not task:
            nothing = {"command": follow_up_wording.NOTHING_NAMED, "retry": follow_up_wording.NO_EARLIER}
            return Refusal("There is nothing to fix.", nothing.get(job.trigger))
        if job.trigger == "ci" and (refusal := await self._out_of_tries(head)):
            return refusal
        await self.desk.keep_task(task)
        task.follow_up = follow_up
        return AgentState(task=task, base=head)

    async def withdrawn(self, mainline: Mainline) -> str | None:
        return CLOSED if (await self._pull()).state != "open" else None

    async def push_target(self, state: AgentState, mainline: Mainline) -> PushTarget:
        pull = await self._pull()
        if own := await self._own(pull):
            return PushTarget(
                pull.head.ref,
                pull.base.ref,
                is_new=False,
                is_draft=pull.draft,
                has_unapproved_commits=not own.approved,
            )
        assert state.description
        branch = await first_free(self.context, branch_names(state.description.subject, pull.number))
        return PushTarget(branch, pull.head.ref, assigns=bool(self.job.sender))

    async def push(
        self, state: AgentState, repo: Repository, commit: str, mainline: Mainline
    ) -> Publication | None:
        pull = await self._pull()
        head, merge_base = await self._fetch(pull, mainline)
        if head != state.head:
            await (
                self._merge_anew(state, pull, head, mainline)
                if state.merge
                else _move(state, repo, head, merge_base)
            )
            return None
        into = [pull.base.ref, mainline.base]
        if own := await self._own(pull):
            await self._record_approval(state, pull.head.ref, own)
            return await push_onto(self.context, repo, commit, pull.head.ref, head, into)
        assert state.description
        names = branch_names(state.description.subject, pull.number)
        return await push_new(self.context, repo, commit, names, [*into, pull.head.ref])

    async def announce(
        self, state: AgentState, report: AgentReport, pushed: Publication, mainline: Mainline
    ) -> Published:
        pull, run = await self._pull(), self.context.run
        if pushed.branch != pull.head.ref:
            reference = f"Follows up #{pull.number}{follow_up_wording.NO_SQUASH if state.merge else ''}"
            return await self.propose(state, report, pull.head.ref, reference, self.job.sender)
        assert state.description
        await run.step("publish", pushed.commit)
        post = wording.pushed(state.description, report, pushed.commit, run.id)
        return Published(f"Pushed {pushed.commit[:7]} to {pushed.branch}.", post)

    async def _record_approval(self, state: AgentState, branch: str, own: OwnBranch) -> None:
        """Record whether the branch is still approved. Done before the push, so no crash can overstate it."""
        record = await AgentRecord.load(self.context.run)
        if record.has_approval(state):
            own.approved |= record.approved_branch
        elif state.steps:
            own.approved = False
        await self.memory.own(branch, own)

    async def _merge(
        self, pull: Pull, head: str, mainline: Mainline, follow_up: FollowUp
    ) -> AgentState | Refusal:
        trusted = bool(await self._own(pull)) or await all_can_write(self.context.github, [pull.user.login])
        state = await begin_merge(self.context, pull, head, mainline, follow_up, trusted)
        if isinstance(state, AgentState):
            await self.desk.keep_task(state.task)
        return state

    async def _merge_anew(self, state: AgentState, pull: Pull, head: str, mainline: Mainline) -> None:
        """The conflicts may be others now, so only what has been spent is kept."""
        assert state.task.follow_up
        fresh = await self._merge(pull, head, mainline, state.task.follow_up)
        if isinstance(fresh, Refusal):
            raise Stopped(f"Someone pushed meanwhile. {fresh.reason}")
        for name in AgentState.model_fields.keys() - {"facts", "steps", "seconds", "usage"}:
            setattr(state, name, getattr(fresh, name))
        state.steps_granted_at = state.steps

    async def _red_log(self, pull: Pull, head: str) -> str:
        """Without the failures that the base has too, unless a person asks and there are no others."""
        job, git, github = self.job, self.context.git, self.context.github
        tip = await git.fetch_one("tip", f"refs/heads/{pull.base.ref}")
        red = await red_ci(github.session, head, [tip, await git.repo.merge_base(tip, head)])
        if red.inherited and job.trigger == "ci":
            names = sorted({failure.name for failure in red.inherited})
            mark = marker("inherited", digest(repr(names)))
            await github.post_comment(job.number, mark, follow_up_wording.left_alone(pull.base.ref, names))
            await self.context.run.step("left alone", f"The base fails too: {', '.join(names)}")
        asked = red.inherited if job.trigger in ("command", "retry") else []
        return await failing_logs(github.session, red.own or asked)

    async def _task(self, pull: Pull, red: bool) -> AgentTask | None:
        github = self.context.github
        if task := await asked_for(self.job, github, red):
            task.reference = f"#{pull.number}"
            own = await self._own(pull)
            if own and self.job.trigger == "ci":  # nobody asked, so it is still the first task's doing
                task.trusted = own.trusted
            elif not own:  # the model reads its author's description and code
                task.trusted = task.trusted and await all_can_write(github, [pull.user.login])
        return task

    async def _out_of_tries(self, head: str) -> Refusal | None:
        if not await self.desk.claim(f"try:{head}", self.context.run):
            return Refusal("Another run has taken up CI's failure on this commit.")
        if await self.desk.try_number(head) <= MOST_TRIES:
            return None
        mark = marker("tries", "spent")
        await self.context.github.post_comment(
            self.job.number, mark, follow_up_wording.out_of_tries(MOST_TRIES)
        )
        return Refusal(f"CI is still red after {MOST_TRIES} tries.")

    async def _pull(self) -> Pull:
        return await self.context.github.pull(self.job.number)

    async def _own(self, pull: Pull) -> OwnBranch | None:
        """By the record. Someone may have used a deleted branch's name again, but not as the App."""
        opened = await self.context.github.own([pull])
        return await self.memory.branch(pull.head.ref) if opened else None

    async def _fetch(self, pull: Pull, mainline: Mainline) -> tuple[str, str]:
        """The branch's tip, which the API can lag behind, and where it left the code that is trusted."""
        git = self.context.git
        tips = await git.fetch(
            {"head": f"refs/heads/{pull.head.ref}", "trunk": f"refs/heads/{mainline.base}"}
        )
        return tips["head"], await git.repo.merge_base(tips["trunk"], tips["head"])


async def _move(state: AgentState, repo: Repository, head: str, merge_base: str) -> None:
    """What was verified is not what would be pushed, so the model must finish again on the new head."""
    assert state.task.follow_up
    changed = [file.path for file in await repo.diff(state.base, head)]
    try:
        patch = await repo.patch(head, await repo.apply(head, state.patch))
    except GitError:
        patch = b""
    text = prompt("moved", kept=bool(patch), files=len(changed))
    state.guidance.append(Guidance(text=text, revises=False))
    state.base, state.task.follow_up.merge_base = head, merge_base
    state.patch, state.earlier_patches = patch, []
    state.ending, state.verification, state.phase = None, None, Phase.IMPLEMENT
    state.steps_granted_at = state.steps
