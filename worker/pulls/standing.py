"""Where a pull request's check stands, which is what an override changes and a merge group repeats."""

from datetime import datetime
from typing import Any

from pydantic import BaseModel
from redis.asyncio import Redis

from worker.github.client import RepoClient
from worker.github.markers import pull_number_of_check
from worker.github.models import CheckRun, Pull
from worker.render.checks import blocked_result, overridden_result
from worker.runs.record import now

_PASSES = ("success", "neutral", "skipped")  # what GitHub takes for a required check


class _Bound(BaseModel):
    head: str
    base: str  # the branch: another one makes another change of the same head

    def is_of(self, pull: Pull) -> bool:
        return (self.head, self.base) == (pull.head.sha, pull.base.ref)


class Override(_Bound):
    by: str
    reason: str
    url: str  # of the comment


class Standing(_Bound):
    since: datetime  # when its first check began, by GitHub's clock
    check: CheckRun  # its latest
    result: dict[str, Any] | None = None  # the review's own; None while the check is in progress
    override: Override | None = None  # stored apart, since its writer holds no lease

    @property
    def passes(self) -> bool:
        """With no override."""
        return self.result is not None and self.result["conclusion"] in _PASSES

    @property
    def shown(self) -> dict[str, Any] | None:
        if (override := self.override) and not self.passes:
            return overridden_result(self.result, override.by, override.reason, override.url)
        return self.result

    @property
    def holds_up(self) -> bool:
        return not (shown := self.shown) or shown["conclusion"] not in _PASSES


class Gate:
    """Only the holder of the pull request's lease may `begin` and `conclude`."""

    def __init__(self, redis: Redis, github: RepoClient, repo_id: int, pull: Pull) -> None:
        self._redis, self._github, self._repo_id, self._pull = redis, github, repo_id, pull
        self._key = f"pullwright:pull:{repo_id}:{pull.number}:check"

    async def standing(self) -> Standing | None:
        """None unless it is of the pull request as it is now."""
        stored, given = await self._redis.execute_command("HMGET", self._key, "standing", "override")
        if not stored or not (standing := Standing.model_validate_json(stored)).is_of(self._pull):
            return None
        override = Override.model_validate_json(given) if given else None
        standing.override = override if override and override.is_of(self._pull) else None
        return standing

    async def is_latest(self, check: CheckRun | None) -> bool:
        """Whether that check is complete, and is the one that GitHub goes by."""
        standing = await self.standing()
        return bool(check and standing and standing.result and standing.check.id == check.id)

    async def begin(self, check: CheckRun) -> None:
        before, pull = await self.standing(), self._pull
        if not before or before.check.id != check.id:
            since = before.since if before else check.started_at or now()
            await self._save(Standing(head=pull.head.sha, base=pull.base.ref, since=since, check=check))

    async def conclude(self, check: CheckRun, result: dict[str, Any]) -> None:
        standing = await self.standing()
        if standing and standing.check.id == check.id:
            await self._save(standing.model_copy(update={"result": result}))
            await self._show()
        else:
            await self._github.finish_check(check, result)

    async def override(self, by: str, reason: str, url: str) -> None:
        pull = self._pull
        given = Override(head=pull.head.sha, base=pull.base.ref, by=by, reason=reason, url=url)
        await self._redis.execute_command("HSET", self._key, "override", given.model_dump_json())
        await self._show()

    async def _save(self, standing: Standing) -> None:
        stored = standing.model_dump_json(exclude={"override"})
        await self._redis.execute_command("HSET", self._key, "standing", stored)

    async def _show(self) -> None:
        """Reviews and an override can write at once. Each looks again, so the last write has all."""
        gates, sent = await self._sharing(), None
        while (results := await self._results(gates)) != sent:
            for check, result in results:
                await self._github.finish_check(check, result)
            sent = results

    async def _sharing(self) -> list["Gate"]:
        """Of the open pull requests with this head. GitHub keeps checks by commit, and goes by the latest."""
        head = self._pull.head.sha
        numbers = {pull_number_of_check(check.external_id) for check in await self._github.checks(head)}
        if not numbers - {None, self._pull.number}:
            return []
        pulls = [await self._github.pull(number) for number in sorted(filter(None, numbers))]
        current = (pull for pull in pulls if pull.state == "open" and pull.head.sha == head)
        return [Gate(self._redis, self._github, self._repo_id, pull) for pull in current]

    async def _results(self, sharing: list["Gate"]) -> list[tuple[CheckRun, dict[str, Any]]]:
        """No check on a commit passes while one of its pull requests is held up."""
        standings = {gate._pull.number: found for gate in sharing if (found := await gate.standing())}
        blocker = next(((number, each.shown) for number, each in standings.items() if each.holds_up), None)
        if own := await self.standing():
            standings[self._pull.number] = own
        return [
            (each.check, blocked_result(*blocker, shown) if blocker and not each.holds_up else shown)
            for each in standings.values()
            if (shown := each.shown)
        ]
