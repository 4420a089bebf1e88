"""An agent run's inbox, and the agent's memory of a repository."""

import json
from dataclasses import dataclass
from typing import Literal

from pydantic import BaseModel

from pullwright.agent import approval
from pullwright.agent.memory import updated_facts
from pullwright.agent.state import AgentState
from worker.redis import Redis
from worker.store import keys
from worker.store.run_context import RunContext

_COMPARE_AND_SET = """
if (redis.call('GET', KEYS[1]) or '[]') ~= ARGV[1] then return 0 end
redis.call('SET', KEYS[1], ARGV[2])
return 1
"""


class InboxMessage(BaseModel):
    """What a person has told a run. A command only leaves it in the inbox; the run applies it itself."""

    kind: Literal["approve", "revise", "answer"]
    comment_id: int
    sender: str
    hash: str = ""  # of the request for approval that the sender saw
    text: str = ""  # masked
    trusted: bool = True  # False if the text quotes someone without write access

    def apply(self, state: AgentState) -> None:
        """Change the run's state as the message asks, or raise CommandNotApplicable and change nothing."""
        if self.kind == "approve":
            approval.approve(state, self.hash)
            return
        if self.text and state.ending and state.ending.status in ("solved", "already_done"):
            state.ending = None  # nothing has been published yet, so the revision replaces the result
        approval.revise(state, self.text)
        state.task.trusted &= self.trusted


async def add_to_inbox(run: RunContext, message: InboxMessage) -> None:
    await run.redis.zadd(keys.inbox_key(run.id), {message.model_dump_json(): message.comment_id})


async def read_inbox(run: RunContext) -> list[InboxMessage]:
    """Return all messages that the run has been sent, oldest first."""
    stored = await run.redis.zrange(keys.inbox_key(run.id), 0, -1)
    return list(map(InboxMessage.model_validate_json, stored))


class AgentBranch(BaseModel):
    """What is known of a branch that the agent made."""

    trusted: bool  # whether the task that it was made for was trusted
    approved: bool = False  # whether a person has approved all the model-written code on it


@dataclass(frozen=True)
class AgentMemory:
    """What the agent keeps of a repository from run to run: facts, and which branches are its own."""

    redis: Redis
    repo_id: int

    async def facts(self) -> list[str]:
        return list(json.loads(await self.redis.get(keys.facts_key(self.repo_id)) or "[]"))

    async def learn(self, state: AgentState) -> list[str]:
        """Merge a run's facts into the stored ones, and return those that the run added."""
        compare_and_set = self.redis.register_script(_COMPARE_AND_SET)
        while True:  # another run may be adding its own
            stored = await self.facts()
            merged = updated_facts(stored, state)
            arguments = [json.dumps(stored), json.dumps(merged)]
            if merged == stored or await compare_and_set([keys.facts_key(self.repo_id)], arguments):
                from_this_run = updated_facts([], state)
                return [fact for fact in merged if fact in from_this_run and fact not in state.facts]

    async def save_branch(self, name: str, branch: AgentBranch) -> None:
        await self.redis.set(keys.agent_branch_key(self.repo_id, name), branch.model_dump_json())

    async def load_branch(self, name: str) -> AgentBranch | None:
        """Return what is known of the branch, or None if the agent did not make it."""
        stored = await self.redis.get(keys.agent_branch_key(self.repo_id, name))
        return AgentBranch.model_validate_json(stored) if stored else None
