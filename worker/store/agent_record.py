"""The checkpoint of an agent run. Only the run itself writes it."""

import asyncio
import hashlib
from typing import Self

from pydantic import BaseModel

from pullwright.agent.approval import is_held_for_ci
from pullwright.agent.report import AgentReport, build_report
from pullwright.agent.state import AgentResult, AgentState
from worker.messages import AgentJob
from worker.store.run_context import RunContext
from worker.store.runs import Outcome, OutcomeStatus


class AgentRecord(BaseModel):
    """All that a worker needs to resume an agent run.

    The job and the state hold text and a patch that are not masked, so they are dropped when the run ends.
    """

    job: AgentJob | None = None  # set once the request is accepted; it is queued again after a wait
    state: AgentState | None = None
    ended: tuple[OutcomeStatus, str | None] | None = None  # the final status and its reason
    report: AgentReport | None = None
    taken: list[int] = []  # the ids of the comments whose inbox messages have been applied
    part: int = 0  # how often the run has resumed after a wait; each part has its own status comment
    remark: str = ""  # Markdown for the status comment that says why the run is working now
    moves: int = 0  # how often someone else's push has moved the run's branch
    approved_patch: str | None = None  # the digest of the last diff that a person approved
    approved_branch: bool = False  # whether that approval also covered the branch's earlier commits

    @classmethod
    async def load(cls, run: RunContext) -> Self:
        return await run.load("agent", cls) or cls()

    async def save(self, run: RunContext) -> None:
        await run.save("agent", self)

    def note_approval(self, state: AgentState) -> None:
        """Record that a person approves the diff for which `state` is waiting."""
        self.approved_patch = _digest(state.patch)
        self.approved_branch = is_held_for_ci(state)

    def has_approval(self, state: AgentState) -> bool:
        """Return whether a person has approved exactly the diff that `state` has now."""
        return self.approved_patch == _digest(state.patch)

    async def abort(self, reason: str) -> AgentReport | None:
        """Mark the state as failed, and report how far it got. Return None if the run had not begun."""
        state = self.state
        if not state:
            return None
        if state.wait:
            self.part += 1  # a new status comment, so that the request for approval is not the last post
        state.ending = AgentResult(status="failed", reason=reason, cut_short=True)
        return await asyncio.to_thread(build_report, state)

    async def end(self, run: RunContext, outcome: Outcome, report: AgentReport | None) -> None:
        """Replace the checkpoint with the run's result."""
        await AgentRecord(ended=(outcome.status, outcome.reason), report=report, taken=self.taken).save(run)


def _digest(patch: bytes) -> str:
    return hashlib.sha256(patch).hexdigest()
