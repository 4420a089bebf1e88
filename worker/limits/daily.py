"""The limits on a repository's runs and tokens in one UTC day, and the messages that explain them."""

from datetime import timedelta

from pullwright.settings import Settings
from pullwright.text import count
from worker.base.clock import now
from worker.redis import Redis
from worker.store.limits import load_daily_usage

# An agent's first prompt is about this long, so with less left a run would set up its sandbox for nothing.
MIN_AGENT_TOKENS = 5000


async def daily_limit_refusal(redis: Redis, settings: Settings, repo_id: int) -> str | None:
    """Return why a new agent run would be refused now, or None if it would not. Nothing is reserved."""
    runs, tokens = await load_daily_usage(redis, repo_id)
    if settings.daily_runs and runs >= settings.daily_runs:
        return describe_daily_limit("daily_runs", settings.daily_runs)
    if settings.daily_tokens and tokens + MIN_AGENT_TOKENS > settings.daily_tokens:
        return describe_daily_limit("daily_tokens", settings.daily_tokens)
    return None


def seconds_to_reset() -> int:
    """Return the time until the daily limits start again, just after midnight UTC."""
    moment = now()
    midnight = moment.replace(hour=0, minute=0, second=0, microsecond=0) + timedelta(days=1)
    return int((midnight - moment).total_seconds()) + 1


def describe_daily_limit(setting: str, limit: int) -> str:
    """Tell a user that the daily limit in the field `setting` has been reached."""
    if setting == "daily_external_runs":
        return _describe_external_limit(limit)
    unit = setting.removeprefix("daily_")
    amount = f"{limit:,} {unit.removesuffix('s') if limit == 1 else unit}"
    state = "is used up" if unit == "runs" else "has too few left for this run"
    return (
        f"This repository's limit of {amount} a day (PULLWRIGHT_{setting.upper()}) {state} until 00:00 UTC."
    )


def _describe_external_limit(limit: int) -> str:
    name = "PULLWRIGHT_DAILY_EXTERNAL_RUNS"
    if limit:
        cause = (
            f"This repository's limit of {count(limit, 'run')} a day for external contributors ({name}) "
            "is used up until 00:00 UTC."
        )
    else:
        cause = f"This repository allows no runs for external contributors ({name})."
    return f"{cause} Someone with write access can still ask, with /agent review or /agent ask."
