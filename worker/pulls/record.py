"""What Redis keeps of a pull request. Only the holder of its lease saves the record."""

import asyncio
from datetime import datetime
from typing import Any

from pydantic import BaseModel
from redis.asyncio import Redis

from pullwright.review.history.state import ReviewEvent, ReviewHistory
from worker.github.models import CheckRun
from worker.runs.encoding import decode, encode
from worker.runs.lease import confirm_leases
from worker.runs.outcomes import note_findings


def pull_lease(repo_id: int, number: int) -> str:
    """Its name, for `RunLog.exclusive`."""
    return f"review:{repo_id}:{number}"


class Verdict(BaseModel):
    """An approval or request for changes that stands."""

    review_id: int
    event: ReviewEvent
    findings: list[str]  # those that go if someone dismisses it


class Draft(BaseModel):
    """A review, stored before it is posted. Whichever run comes next finds out whether it was."""

    run: str
    check: CheckRun
    history: ReviewHistory  # as it is once this is posted
    marker: str
    requests: list[dict[str, Any]]  # each is tried if GitHub refuses the one before; none, to post nothing
    covers: list[str] = []  # the findings that its verdict rests on
    base: str | None = None  # the branch that the pull request was against


class Retry(BaseModel):
    """The next try at an incomplete review."""

    run: str
    due: datetime
    outages: int  # tries so far, this one included, after the model failed
    days: int  # and after a day's limit
    counted: bool  # among the day's runs, as the try before it was
    asked: bool  # these two as in the first try's wish
    may_run: bool


class PullRecord(BaseModel):
    history: ReviewHistory = ReviewHistory()
    run: str | None = None  # the one that made the history
    earlier_runs: list[str] = []  # those before it, on the same head
    check: CheckRun | None = None  # on the history's head
    posts: int = 0
    url: str | None = None  # of the last review
    unposted: str | None = None  # the last review's body, if GitHub refused it
    posted_in: dict[str, int] = {}  # each finding's review
    verdicts: list[Verdict] = []
    closed: set[str] = set()  # findings whose threads have been resolved once
    draft: Draft | None = None
    retry: Retry | None = None


class PullStore:
    def __init__(self, redis: Redis, repo_id: int, number: int) -> None:
        self._redis, self._repo_id, self._number = redis, repo_id, number
        self._key = f"pullwright:pull:{repo_id}:{number}"

    async def load(self) -> PullRecord:
        stored = await self._redis.get(self._key)
        return await asyncio.to_thread(decode, stored, PullRecord) if stored else PullRecord()

    async def save(self, record: PullRecord) -> None:
        encoded = await asyncio.to_thread(encode, record)
        await confirm_leases()
        await self._redis.set(self._key, encoded)
        await note_findings(self._redis, self._repo_id, self._number, record.history.count_by_state())

    async def explain(self, finding: str, login: str) -> None:
        """Someone with write access has said that the finding is wrong. Needs no lease."""
        await self._redis.execute_command("HSETNX", f"{self._key}:explained", finding, login)

    async def explained(self) -> dict[str, str]:
        found = await self._redis.execute_command("HGETALL", f"{self._key}:explained")
        return {finding.decode(): login.decode() for finding, login in found.items()}


class ShadowStore:
    """The history of reviews that were not posted."""

    def __init__(self, redis: Redis, repo_id: int, number: int) -> None:
        self._redis, self._key = redis, f"pullwright:pull:{repo_id}:{number}:shadow"

    async def load(self) -> ReviewHistory:
        stored = await self._redis.get(self._key)
        return await asyncio.to_thread(decode, stored, ReviewHistory) if stored else ReviewHistory()

    async def save(self, history: ReviewHistory) -> None:
        await self._redis.set(self._key, await asyncio.to_thread(encode, history))
