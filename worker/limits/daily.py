"""What one repository has used of its daily runs and tokens."""

from datetime import timedelta

from redis.asyncio import Redis

from pullwright.settings import Settings
from pullwright.text import count
from worker.runs.record import now

KEPT_SECONDS = 2 * 86400
# An agent's first prompt is about this long, so with less left a run would set up its sandbox for nothing.
AGENT_TOKENS = 5000


def day_key(repo_id: int) -> str:
    return f"pullwright:daily:{repo_id}:{now().date()}"


def seconds_to_reset() -> int:
    moment = now()
    midnight = moment.replace(hour=0, minute=0, second=0, microsecond=0) + timedelta(days=1)
    return int((midnight - moment).total_seconds()) + 1


def explanation(setting: str, limit: int) -> str:
    unit = setting.removeprefix("daily_")
    amount = f"{limit:,} {unit.removesuffix('s') if limit == 1 else unit}"
    left = "is used up" if unit == "runs" else "leaves too few for this"
    return f"This repository's limit of {amount} a day (PULLWRIGHT_{setting.upper()}) {left} until 00:00 UTC."


def external_explanation(limit: int) -> str:
    name = "PULLWRIGHT_DAILY_EXTERNAL_RUNS"
    if limit:
        cause = (
            f"This repository's limit of {count(limit, 'run')} a day for external contributors ({name}) "
            "is used up until 00:00 UTC."
        )
    else:
        cause = f"This repository allows no runs for external contributors ({name})."
    return f"{cause} Someone with write access can still ask, with /agent review or /agent ask."


async def refusal(redis: Redis, settings: Settings, repo_id: int) -> str | None:
    """Why a new agent run would be refused now. Reserves nothing."""
    stored = await redis.execute_command("HMGET", day_key(repo_id), "runs", "tokens")
    runs, tokens = (int(value or 0) for value in stored)
    if settings.daily_runs and runs >= settings.daily_runs:
        return explanation("daily_runs", settings.daily_runs)
    if settings.daily_tokens and tokens + AGENT_TOKENS > settings.daily_tokens:
        return explanation("daily_tokens", settings.daily_tokens)
    return None
