"""The settings that must hold even when a repository's config cannot be fetched, as they were last read."""

from redis.asyncio import Redis

from pullwright.config.loader import LoadedConfig
from pullwright.config.models import ReviewConfig

_DESPITE_MISTAKES = {"fail_on", "on_incomplete", "shadow"}
_KEPT = {"enabled", *_DESPITE_MISTAKES}


def _key(repo_id: int) -> str:
    return f"pullwright:pull:{repo_id}:policy"


async def last_policy(redis: Redis, repo_id: int) -> ReviewConfig:
    return ReviewConfig.model_validate_json(await redis.get(_key(repo_id)) or "{}")


async def note_policy(redis: Redis, repo_id: int, loaded: LoadedConfig) -> ReviewConfig:
    """Gives the settings to go by. A slip in the file must not open the gate, or end shadow mode."""
    config = loaded.config.review
    if loaded.errors:
        last = await last_policy(redis, repo_id)
        return config.model_copy(update=last.model_dump(include=_DESPITE_MISTAKES))
    await redis.set(_key(repo_id), config.model_dump_json(include=_KEPT))
    return config


async def note_shadow(redis: Redis, repo_id: int, shadow: bool) -> None:
    """Store whether shadow mode is on, and leave the other settings as a review last read them."""
    if (last := await last_policy(redis, repo_id)).shadow != shadow:
        changed = last.model_copy(update={"shadow": shadow})
        await redis.set(_key(repo_id), changed.model_dump_json(include=_KEPT))
