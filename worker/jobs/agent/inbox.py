"""What people have told a run. A command only leaves its order here: the run alone changes its state."""

from typing import Literal

from pydantic import BaseModel

from pullwright.agent import approval
from pullwright.agent.state import AgentState
from worker.runs.store import RunLog, run_key


class Said(BaseModel):
    kind: Literal["approve", "revise", "answer"]
    comment_id: int
    sender: str
    hash: str = ""  # of the wait that the sender saw
    text: str = ""  # masked
    trusted: bool = True  # False if the text quotes someone without write access

    def apply(self, state: AgentState) -> None:
        """Raises NotApplicable, and then changes nothing."""
        if self.kind == "approve":
            approval.approve(state, self.hash)
            return
        if self.text and state.ending and state.ending.status in ("solved", "already_done"):
            state.ending = None  # nothing has been published yet, so the revision overtakes it
        approval.revise(state, self.text)
        state.task.trusted &= self.trusted


async def leave_order(run: RunLog, said: Said) -> None:
    await run.redis.zadd(_key(run), {said.model_dump_json(): said.comment_id})


async def orders(run: RunLog) -> list[Said]:
    return [Said.model_validate_json(stored) for stored in await run.redis.zrange(_key(run), 0, -1)]


def _key(run: RunLog) -> str:
    return f"{run_key(run.id)}:orders"
