"""What is stored of an agent run. Only the run itself writes it."""

import asyncio
import hashlib

from pydantic import BaseModel

from pullwright.agent.approval import is_held_for_ci
from pullwright.agent.report import AgentReport, build_report
from pullwright.agent.state import AgentResult, AgentState
from worker.queue.messages import AgentJob
from worker.runs.record import Ending, Outcome
from worker.runs.store import RunLog


class AgentRecord(BaseModel):
    """The job and the state hold text and a patch that are not masked, so at the end they go."""

    job: AgentJob | None = None  # from when the order was accepted; what goes back on the queue after a wait
    state: AgentState | None = None
    ended: tuple[Ending, str | None] | None = None
    report: AgentReport | None = None
    taken: list[int] = []  # the comments whose orders have been taken in
    part: int = 0  # how often it has gone on after a wait. Each part has its own status comment
    remark: str = ""  # Markdown: why it is working now
    moves: int = 0  # how often its branch has moved under it
    approved_patch: str | None = None  # the digest of the last diff that a person approved
    approved_branch: bool = False  # whether that request also put the branch's earlier commits to them

    @classmethod
    async def load(cls, run: RunLog) -> "AgentRecord":
        return await run.load("agent", cls) or cls()

    async def save(self, run: RunLog) -> None:
        await run.save("agent", self)

    def note_approval(self, state: AgentState) -> None:
        """Record that a person approves the diff for which `state` is waiting."""
        self.approved_patch, self.approved_branch = _digest(state.patch), is_held_for_ci(state)

    def has_approval(self, state: AgentState) -> bool:
        """Return whether a person has approved exactly the diff that `state` has now."""
        return self.approved_patch == _digest(state.patch)

    async def cut_short(self, reason: str) -> AgentReport | None:
        """Ends the state as failed, and reports how far it came. None if the run had not begun."""
        if not (state := self.state):
            return None
        self.part += state.wait is not None  # so that a request for approval is not the last word
        state.ending = AgentResult(status="failed", reason=reason, cut_short=True)
        return await asyncio.to_thread(build_report, state)

    async def end(self, run: RunLog, outcome: Outcome, report: AgentReport | None) -> None:
        await AgentRecord(ended=(outcome.status, outcome.reason), report=report, taken=self.taken).save(run)


def _digest(patch: bytes) -> str:
    return hashlib.sha256(patch).hexdigest()
