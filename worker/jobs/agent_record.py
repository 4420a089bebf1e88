"""What is stored of an agent run."""

from pydantic import BaseModel

from pullwright.agent.report import Report
from pullwright.agent.state import State
from worker.runs.store import RunLog


class AgentRecord(BaseModel):
    """One or the other: the state holds the exact, unmasked patch, so at the end the report replaces it."""

    state: State | None = None
    report: Report | None = None

    @classmethod
    async def load(cls, run: RunLog) -> "AgentRecord":
        return await run.load("agent", cls) or cls()

    async def save(self, run: RunLog) -> None:
        await run.save("agent", self)
