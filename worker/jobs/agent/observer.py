"""Follows the agent step by step: takes in what people say, saves the state, and shows each new phase."""

from dataclasses import dataclass, field
from pathlib import Path

from pullwright.agent.approval import CommandNotApplicable
from pullwright.agent.state import AgentState
from worker.disk_faults import DiskFull, has_room
from worker.github import agent_wording as wording
from worker.github import waiting_wording
from worker.github.client import RepoClient
from worker.github.markers import reply_marker
from worker.jobs.agent.inbox import Said, orders
from worker.jobs.agent.record import AgentRecord
from worker.jobs.agent.showing import Showcase
from worker.jobs.agent.status_comment import StatusComment
from worker.runs.store import RunLog


@dataclass(frozen=True)
class RunObserver:
    github: RepoClient
    number: int
    run: RunLog
    record: AgentRecord
    status: StatusComment
    data_dir: Path
    showcase: Showcase = field(default_factory=Showcase)

    async def save(self, state: AgentState) -> None:
        """It looks for orders after saving, which `Desk.rouse` relies on."""
        if not has_room(self.data_dir):  # what the last step found may be the disk's doing
            raise DiskFull
        self.record.state = state
        await self.record.save(self.run)
        while new := [said for said in await orders(self.run) if said.comment_id not in self.record.taken]:
            await self._take(new[0], state)
            await self.record.save(self.run)
        await self.showcase.update(self.run, state)
        if not state.ending or state.ending.status == "solved":
            await self.status.show_progress(wording.progress(state, self.run.id, self.record.remark))

    async def log(self, name: str, detail: str, more: str = "") -> None:
        await self.run.step(name, f"{detail}\n{more}" if more else detail)

    async def _take(self, said: Said, state: AgentState) -> None:
        wait = state.wait
        if said.kind == "approve" and wait and (wait.kind, wait.hash) == ("diff", said.hash):
            self.record.note_approval(state)
        try:
            said.apply(state)
        except CommandNotApplicable as error:  # it fitted when it was given, but another order came first
            await self.github.post_comment(self.number, reply_marker(said.comment_id), str(error))
        else:
            await self.run.step(said.kind, f"by {said.sender}")
            self.record.remark = waiting_wording.taken_in(said.kind == "approve", wait, said.sender)
            self.record.part += wait is not None
        self.record.taken.append(said.comment_id)
