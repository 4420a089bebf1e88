"""Gives the dashboard the agent's plan, diff and tests."""

import asyncio
from dataclasses import dataclass, field

from pullwright.agent.report import readable_patch
from pullwright.agent.state import AgentState
from worker.runs.details import show
from worker.runs.store import RunLog


@dataclass
class Showcase:
    _shown: dict[str, object] = field(default_factory=dict)

    async def update(self, run: RunLog, state: AgentState) -> None:
        """Only what has changed, since it is called after every step."""
        follow_up = state.task.follow_up
        parts: dict[str, object] = state.model_dump(include={"plan", "risk", "verification"})
        parts |= {"title": follow_up.title if follow_up else state.task.title, "diff": state.patch}
        changed = {name: part for name, part in parts.items() if part != self._shown.get(name, ...)}
        if "diff" in changed:
            changed["diff"] = await asyncio.to_thread(readable_patch, state.patch) or None
        if changed:
            await show(run, **changed)
        self._shown = parts
