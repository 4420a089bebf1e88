"""What is stored of a repository: its installation, its last policy and its notes, and their removal."""

import time
from collections.abc import Collection
from datetime import datetime

from pydantic import BaseModel, Field

from pullwright.config import ReviewConfig
from pullwright.config.loader import LoadedConfig
from worker.base.clock import now
from worker.redis import Redis
from worker.store import keys
from worker.store.runs import delete_matching_keys
from worker.store.stats import delete_repo_stats

# The policy is the part of the review config that must hold even when the config cannot be fetched.
_KEPT_DESPITE_ERRORS = {"fail_on", "on_incomplete", "shadow"}
_POLICY_FIELDS = {"enabled", *_KEPT_DESPITE_ERRORS}


async def register_repo(redis: Redis, repo_id: int, installation_id: int) -> None:
    """Record that there is data of the repository, and which installation it belongs to."""
    await redis.execute_command("HSET", keys.KNOWN_REPOS_KEY, repo_id, installation_id)


async def is_known_repo(redis: Redis, repo_id: int) -> bool:
    return bool(await redis.execute_command("HEXISTS", keys.KNOWN_REPOS_KEY, repo_id))


async def load_known_repos(redis: Redis) -> dict[int, int]:
    """Return the installation id of each registered repository, by the repository's id."""
    stored = await redis.execute_command("HGETALL", keys.KNOWN_REPOS_KEY)
    return {int(repo_id): int(installation_id) for repo_id, installation_id in stored.items()}


async def load_policy(redis: Redis, repo_id: int) -> ReviewConfig:
    """Return the policy as it was last read. The other fields have their defaults."""
    return ReviewConfig.model_validate_json(await redis.get(keys.policy_key(repo_id)) or "{}")


async def update_policy(redis: Redis, repo_id: int, loaded: LoadedConfig) -> ReviewConfig:
    """Store the policy of a config that was just read, and return the review settings to use.

    If the config has errors, the last policy is used: a typo must not unblock merging or end shadow mode.
    """
    config = loaded.config.review
    if loaded.errors:
        last = await load_policy(redis, repo_id)
        return config.model_copy(update=last.model_dump(include=_KEPT_DESPITE_ERRORS))
    await _save_policy(redis, repo_id, config)
    return config


async def save_shadow_mode(redis: Redis, repo_id: int, *, shadow: bool) -> None:
    """Store whether shadow mode is on, and leave the rest of the policy as a review last read it."""
    last = await load_policy(redis, repo_id)
    if last.shadow != shadow:
        await _save_policy(redis, repo_id, last.model_copy(update={"shadow": shadow}))


async def _save_policy(redis: Redis, repo_id: int, config: ReviewConfig) -> None:
    await redis.set(keys.policy_key(repo_id), config.model_dump_json(include=_POLICY_FIELDS))


class RepoNote(BaseModel):
    """What a maintainer said about a wrong finding. It is given to the repository's later reviews."""

    id: str  # the repository's id and the comment's, joined by a hyphen
    repo: str
    repo_id: int
    text: str
    path: str  # of the finding
    author: str
    url: str  # of the thread
    created_at: datetime = Field(default_factory=now)


class NoteStore:
    """Adds, lists and removes the notes of all repositories."""

    def __init__(self, redis: Redis) -> None:
        self._redis = redis

    async def add(self, note: RepoNote) -> None:
        """Store the note, unless its repository has one with the same text."""
        existing = await self.for_repos(note.repo_id)
        if any(other.text.casefold() == note.text.casefold() for other in existing):
            return
        async with self._redis.pipeline() as pipeline:
            pipeline.hset(keys.notes_key(note.repo_id), note.id, note.model_dump_json())
            pipeline.sadd(keys.NOTE_REPOS_KEY, note.repo_id)
            await pipeline.execute()

    async def for_repos(self, *repo_ids: int) -> list[RepoNote]:
        """Return the notes of these repositories, newest first."""
        async with self._redis.pipeline(transaction=False) as pipeline:
            for repo_id in repo_ids:
                pipeline.hvals(keys.notes_key(repo_id))
            replies = await pipeline.execute()
        notes = [RepoNote.model_validate_json(stored) for reply in replies for stored in reply]
        return sorted(notes, key=lambda note: note.created_at, reverse=True)

    async def all(self) -> list[RepoNote]:
        repo_ids = await self._redis.execute_command("SMEMBERS", keys.NOTE_REPOS_KEY)
        return await self.for_repos(*map(int, repo_ids))

    async def remove(self, note_id: str) -> bool:
        """Delete a note, and return whether it existed."""
        repo_id = note_id.partition("-")[0]
        return bool(await self._redis.execute_command("HDEL", keys.notes_key(repo_id), note_id))


class RepoRemoval(BaseModel):
    """A request to delete the data of repositories on which the App is no longer installed."""

    installation_id: int
    repo_ids: list[int]
    uninstalled: bool  # then it covers all of the installation's repositories, listed or not

    async def schedule(self, redis: Redis, delay_seconds: float = 0) -> None:
        await redis.zadd(keys.REMOVALS_KEY, {self.model_dump_json(): time.time() + delay_seconds})

    async def mark_done(self, redis: Redis) -> None:
        await redis.zrem(keys.REMOVALS_KEY, self.model_dump_json())


async def load_due_removals(redis: Redis) -> list[RepoRemoval]:
    stored = await redis.zrangebyscore(keys.REMOVALS_KEY, "-inf", time.time())
    return list(map(RepoRemoval.model_validate_json, stored))


async def delete_repos(redis: Redis, repo_ids: Collection[int]) -> None:
    """Delete all that is stored of these repositories, apart from their runs."""
    await delete_matching_keys(redis, keys.REPO_SUBKEY, set(map(str, repo_ids)))
    for repo_id in repo_ids:
        await delete_repo_stats(redis, repo_id)
        await redis.execute_command("SREM", keys.NOTE_REPOS_KEY, repo_id)
        await redis.execute_command("HDEL", keys.KNOWN_REPOS_KEY, repo_id)  # workers then drop its caches
