"""The model's answers in a run, kept until it ends."""

import asyncio
from collections import defaultdict

from pydantic import BaseModel

from pullwright.model.metering import CachedResponse
from worker.runs.encoding import decode, encode
from worker.runs.store import RunLog


class _Entry(BaseModel):
    question: str
    paid: CachedResponse


class Answers:
    """A `Recall`, for one attempt at a run."""

    def __init__(self, run: RunLog) -> None:
        self._run = run
        self._earlier: dict[str, list[CachedResponse]] | None = None
        self._loading = asyncio.Lock()

    async def take(self, question: str) -> CachedResponse | None:
        async with self._loading:
            if self._earlier is None:
                stored = await self._run.redis.execute_command("LRANGE", self._run.answers_key, 0, -1)
                self._earlier = await asyncio.to_thread(_by_question, stored)
        return found.pop(0) if (found := self._earlier.get(question)) else None

    async def put(self, question: str, paid: CachedResponse) -> None:
        entry = encode(_Entry(question=question, paid=paid))
        await self._run.redis.execute_command("RPUSH", self._run.answers_key, entry)


def _by_question(stored: list[bytes]) -> dict[str, list[CachedResponse]]:
    answers = defaultdict(list)
    for entry in (decode(each, _Entry) for each in stored):
        answers[entry.question].append(entry.paid)
    return answers
