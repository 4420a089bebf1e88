"""What the agent keeps of a repository from run to run: facts, and which branches are its own."""

import json
from dataclasses import dataclass

from pydantic import BaseModel
from redis.asyncio import Redis

from pullwright.agent.memory import updated_facts
from pullwright.agent.state import AgentState

_SWAP = """
if (redis.call('GET', KEYS[1]) or '[]') ~= ARGV[1] then return 0 end
redis.call('SET', KEYS[1], ARGV[2])
return 1
"""


class OwnBranch(BaseModel):
    trusted: bool  # of the task that it was made for
    approved: bool = False  # a person has approved all the model-written code on it


@dataclass(frozen=True)
class Memory:
    redis: Redis
    repo_id: int

    async def facts(self) -> list[str]:
        return list(json.loads(await self.redis.get(self._key("facts")) or "[]"))

    async def learn(self, state: AgentState) -> list[str]:
        """Gives the facts that the run has added. Another run may be adding its own."""
        while True:
            stored = await self.facts()
            facts = updated_facts(stored, state)
            values = [json.dumps(stored), json.dumps(facts)]
            if facts == stored or await self.redis.register_script(_SWAP)([self._key("facts")], values):
                return [
                    fact for fact in facts if fact not in state.facts and fact in updated_facts([], state)
                ]

    async def own(self, branch: str, record: OwnBranch) -> None:
        await self.redis.set(f"{self._key('branches')}:{branch}", record.model_dump_json())

    async def branch(self, name: str) -> OwnBranch | None:
        stored = await self.redis.get(f"{self._key('branches')}:{name}")
        return OwnBranch.model_validate_json(stored) if stored else None

    def _key(self, part: str) -> str:
        return f"pullwright:{part}:{self.repo_id}"
