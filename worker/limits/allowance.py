"""Holds one run's model calls to the limits on its tokens, money and time, and to its repository's day."""

import asyncio
import time
import uuid
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial
from typing import Literal

import structlog

from pullwright.model.errors import LimitReached, ModelError, ModelUnavailable, ToolsUnsupported
from pullwright.model.metering import CallUsage, TokenGrant
from pullwright.settings import ModelPurpose, Settings
from pullwright.text import count
from worker import metrics
from worker.cancelling import may_outlive
from worker.limits import daily
from worker.limits.accounts import Account, Bound, Hold, Limits
from worker.limits.pace import wait_for_room
from worker.outages import ANSWER_SECONDS
from worker.runs.lease import renewing
from worker.runs.store import RunLog

_POLL_SECONDS = 0.1

Setback = Literal["outage", "day"]  # what time alone may mend: the model's state, or a day's limit

logger = structlog.get_logger()


class Allowance:
    """A `Meter`, for one attempt at a run."""

    def __init__(self, settings: Settings, work: ModelPurpose, model: str, run: RunLog, repo_id: int) -> None:
        self._settings, self._work, self._model, self._run = settings, work, model, run
        self._kind = "agent" if work == "agent" else "review"  # whose limits hold
        tokens = settings.agent_max_tokens if work == "agent" else settings.review_max_tokens
        limits = Limits(tokens, settings.max_cost(work), settings.daily_tokens, settings.daily_runs)
        self._account = Account(run.redis, run.id, repo_id, limits, settings.price_of(model))
        # The agent keeps its own time, which runs on across attempts and waits.
        self._deadline = None if work == "agent" else time.monotonic() + settings.review_max_seconds
        self._noted: set[str] = set()
        self._external_runs: int | None = None
        self.setback: Setback | None = None

    def count_as_external(self) -> None:
        """Hold the run to the daily cap for external contributors too. Call this before the model."""
        self._external_runs = self._settings.daily_external_runs

    async def waive_admission(self) -> None:
        """For a run that goes on with one that the day has counted. Its tokens count as ever."""
        await self._account.waive()

    async def admit(self, tokens: int = daily.AGENT_TOKENS) -> None:
        """Raises LimitReached unless the day has room for this run. The first call does it at the latest."""
        if bound := await self._account.admit(tokens, self._external_runs):
            raise await self._reached(bound)

    @asynccontextmanager
    async def call(self, prompt_tokens: int, max_output_tokens: int) -> AsyncIterator[TokenGrant]:
        await self.admit(0)
        hold = await self._reserve(prompt_tokens, max_output_tokens)
        grant, started = TokenGrant(hold.max_output_tokens), time.monotonic()
        unanswered, result = CallUsage(0, 0, 0, False), "cancelled"
        deadline = asyncio.timeout(self._deadline and self._deadline - started)
        try:
            async with renewing(partial(self._account.renew, hold)), deadline:
                await self._pace(prompt_tokens + hold.max_output_tokens)
                # Of a call that is broken off, the provider has read the prompt. One it turned down is free.
                unanswered, started = CallUsage(prompt_tokens, 0, 0, False), time.monotonic()
                yield grant
        except TimeoutError:
            if not deadline.expired():
                raise
            raise await self._reached("run_seconds") from None
        except ModelError as error:
            unanswered, result = CallUsage(0, 0, 0, False), error.kind
            if isinstance(error, ModelUnavailable) and not isinstance(error, ToolsUnsupported | LimitReached):
                self.setback = self.setback or "outage"
            logger.warning("model call failed", model=self._model, error=result, detail=str(error))
            raise
        finally:
            self._count(grant.spent, result, time.monotonic() - started)
            settling = asyncio.create_task(self._settle(hold, grant.spent or unanswered, bool(grant.spent)))
            await asyncio.shield(may_outlive(settling))
        if hold.bound and grant.spent and grant.spent.cut_off:
            raise await self._reached(hold.bound)

    async def _reserve(self, prompt_tokens: int, max_output_tokens: int) -> Hold:
        while not self._deadline or time.monotonic() < self._deadline:
            answer = await self._account.reserve(uuid.uuid4().hex, prompt_tokens, max_output_tokens)
            if isinstance(answer, Hold):
                return answer
            if answer:
                raise await self._reached(answer)
            await asyncio.sleep(_POLL_SECONDS)
        raise await self._reached("run_seconds")

    async def _pace(self, tokens: int) -> None:
        if limit := self._settings.tokens_per_minute:
            await wait_for_room(self._run.redis, self._model, self._work, tokens, limit, self._say_paced)

    async def _say_paced(self) -> None:
        if (setting := "tokens_per_minute") not in self._noted:
            self._noted.add(setting)
            metrics.LIMITS.add(setting)
            await self._run.step(
                "waiting",
                f"The model is at its limit of {self._settings.tokens_per_minute:,} tokens a minute "
                "(PULLWRIGHT_TOKENS_PER_MINUTE). This run goes on by itself; reviews go first.",
            )

    async def _settle(self, hold: Hold, spent: CallUsage, answered: bool) -> None:
        async with asyncio.timeout(ANSWER_SECONDS):
            await self._account.settle(hold, spent, answered=answered)

    def _count(self, spent: CallUsage | None, result: str, seconds: float) -> None:
        labels = self._work, self._model
        metrics.MODEL_CALLS.add(*labels, "answered" if spent else result.lower())
        if not spent:
            return
        metrics.MODEL_SECONDS.observe(self._work, seconds=seconds)
        metrics.TOKENS.add(*labels, "input", amount=spent.input_tokens)
        metrics.TOKENS.add(*labels, "output", amount=spent.output_tokens)
        if price := self._account.price:
            cost = price.cost(spent.input_tokens, spent.output_tokens, spent.cached_tokens)
            metrics.COST.add(*labels, amount=cost)

    async def _reached(self, bound: Bound | Literal["run_seconds"]) -> LimitReached:
        setting = bound.replace("run_", f"{self._kind}_max_")
        text = _explanation(setting, limit := getattr(self._settings, setting))
        if setting.startswith("daily_") and limit:  # under a limit of 0, the next day is no better
            self.setback = "day"
        if setting not in self._noted:
            self._noted.add(setting)
            metrics.LIMITS.add(setting)
            logger.warning("limit reached", limit=setting)
            await self._run.step("limit", text)
        return LimitReached(text)


def _explanation(setting: str, limit: float) -> str:
    if setting == "daily_external_runs":
        return daily.external_explanation(int(limit))
    if setting.startswith("daily_"):
        return daily.explanation(setting, int(limit))
    name, unit = f"PULLWRIGHT_{setting.upper()}", setting.rpartition("_")[2]
    if unit == "seconds":
        return f"The limit of {count(int(limit), 'second')} for one run ({name}) was reached."
    amount = f"{limit:,} tokens" if unit == "tokens" else f"${limit:.2f}" if limit >= 0.1 else f"${limit:g}"
    return f"Going on would pass the limit of {amount} for one run ({name})."
