"""What is stored of a pull request: its review history, and the state of its check."""

import asyncio
from datetime import datetime
from typing import Any

from pydantic import BaseModel

from pullwright.review.history.state import ReviewEvent, ReviewHistory
from worker.github.models import CheckRun, Pull
from worker.leases import confirm_leases
from worker.redis import Redis
from worker.render.checks import CheckResult, overridden_result
from worker.store import keys
from worker.store.codec import decode, encode
from worker.store.stats import record_findings

_PASSING_CONCLUSIONS = ("success", "neutral", "skipped")  # what GitHub accepts for a required check
_STATE_FIELD = "standing"  # the stored name of a check's state, in its hash


class PostedVerdict(BaseModel):
    """An approval or a request for changes that is still in force."""

    review_id: int
    event: ReviewEvent
    findings: list[str]  # those that are dismissed if someone dismisses it


class PendingReview(BaseModel):
    """A review that is stored before it is posted. After a crash, the next run finds out whether it was."""

    run: str
    check: CheckRun
    history: ReviewHistory  # as it will be once this is posted
    marker: str
    requests: list[dict[str, Any]]  # each is tried if GitHub refuses the one before; empty to post nothing
    covers: list[str] = []  # the findings that its verdict rests on
    base: str | None = None  # the branch that the pull request was against


class ScheduledRetry(BaseModel):
    """The next attempt at an incomplete review. worker/jobs/retry.py decides when it is due."""

    run: str
    due: datetime
    outages: int  # the retries so far, this one included, that followed an outage
    days: int  # and those that followed a daily limit
    counted: bool  # whether the attempt before it has already counted towards the day's runs
    asked: bool  # this and `may_run` are carried over from the first attempt's request
    may_run: bool


class PullRecord(BaseModel):
    """What the reviews of one pull request have found and posted."""

    history: ReviewHistory = ReviewHistory()
    run: str | None = None  # the one that made the history
    earlier_runs: list[str] = []  # those before it, on the same head
    check: CheckRun | None = None  # on the history's head
    posts: int = 0
    url: str | None = None  # of the last review
    unposted: str | None = None  # the last review's body, if GitHub refused it
    posted_in: dict[str, int] = {}  # finding id -> the id of the review that it was posted in
    verdicts: list[PostedVerdict] = []
    closed: set[str] = set()  # findings whose threads have been resolved once
    draft: PendingReview | None = None
    retry: ScheduledRetry | None = None


class PullStore:
    """Loads and saves one pull request's record. Only the holder of the pull request's lock may save it."""

    def __init__(self, redis: Redis, repo_id: int, number: int) -> None:
        self._redis = redis
        self._repo_id = repo_id
        self._number = number
        self._key = keys.pull_key(repo_id, number)
        self._rebuttals_key = keys.rebuttals_key(repo_id, number)

    async def load(self) -> PullRecord:
        stored = await self._redis.get(self._key)
        return await asyncio.to_thread(decode, stored, PullRecord) if stored else PullRecord()

    async def save(self, record: PullRecord) -> None:
        encoded = await asyncio.to_thread(encode, record)
        await confirm_leases()
        await self._redis.set(self._key, encoded)
        await record_findings(self._redis, self._repo_id, self._number, record.history.count_by_state())

    async def add_rebuttal(self, finding_id: str, login: str) -> None:
        """Record that someone with write access has explained why a finding is wrong. Needs no lock."""
        await self._redis.execute_command("HSETNX", self._rebuttals_key, finding_id, login)

    async def load_rebuttals(self) -> dict[str, str]:
        """Return who first rebutted each finding, by the finding's id."""
        stored = await self._redis.execute_command("HGETALL", self._rebuttals_key)
        return {finding_id.decode(): login.decode() for finding_id, login in stored.items()}


class ShadowStore:
    """Loads and saves the history of a pull request's reviews in shadow mode, which were not posted."""

    def __init__(self, redis: Redis, repo_id: int, number: int) -> None:
        self._redis = redis
        self._key = keys.shadow_history_key(repo_id, number)

    async def load(self) -> ReviewHistory:
        stored = await self._redis.get(self._key)
        return await asyncio.to_thread(decode, stored, ReviewHistory) if stored else ReviewHistory()

    async def save(self, history: ReviewHistory) -> None:
        await self._redis.set(self._key, await asyncio.to_thread(encode, history))


class _ForChange(BaseModel):
    """A value that holds only for one head against one base branch."""

    head: str
    base: str  # against another branch, the same head is a different change

    def applies_to(self, pull: Pull) -> bool:
        return (self.head, self.base) == (pull.head.sha, pull.base.ref)


class CheckOverride(_ForChange):
    """A maintainer's `/agent override`, which makes the check pass."""

    by: str
    reason: str
    url: str  # of the comment


class CheckState(_ForChange):
    """The state of a pull request's check. An override is laid over it, and a merge group repeats it."""

    since: datetime  # when its first check began, by GitHub's clock
    check: CheckRun  # its latest
    result: CheckResult | None = None  # the review's own; None while the check is in progress
    override: CheckOverride | None = None  # stored apart, since its writer holds no lock

    @property
    def passes(self) -> bool:
        """Whether the review's own result passes, without any override."""
        return self.result is not None and self.result["conclusion"] in _PASSING_CONCLUSIONS

    @property
    def effective_result(self) -> CheckResult | None:
        """The result to show on GitHub, with any override applied."""
        if self.override and not self.passes:
            return overridden_result(self.result, self.override.by, self.override.reason, self.override.url)
        return self.result

    @property
    def blocks_merge(self) -> bool:
        result = self.effective_result
        return not result or result["conclusion"] not in _PASSING_CONCLUSIONS


class CheckStore:
    """Loads and saves the state of one pull request's check."""

    def __init__(self, redis: Redis, repo_id: int, pull: Pull) -> None:
        self._redis = redis
        self._pull = pull
        self._key = keys.check_key(repo_id, pull.number)

    async def load(self) -> CheckState | None:
        """Return the state with its override, or None if it is not for the current head and base."""
        stored, stored_override = await self._redis.execute_command(
            "HMGET", self._key, _STATE_FIELD, "override"
        )
        state = CheckState.model_validate_json(stored) if stored else None
        if not state or not state.applies_to(self._pull):
            return None
        override = CheckOverride.model_validate_json(stored_override) if stored_override else None
        state.override = override if override and override.applies_to(self._pull) else None
        return state

    async def save(self, state: CheckState) -> None:
        stored = state.model_dump_json(exclude={"override"})
        await self._redis.execute_command("HSET", self._key, _STATE_FIELD, stored)

    async def save_override(self, by: str, reason: str, url: str) -> None:
        """Store that the user `by` lets the current head merge."""
        head, base = self._pull.head.sha, self._pull.base.ref
        override = CheckOverride(head=head, base=base, by=by, reason=reason, url=url)
        await self._redis.execute_command("HSET", self._key, "override", override.model_dump_json())
