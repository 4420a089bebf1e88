"""Creates each comment, review, check run and pull request exactly once.

GitHub has neither idempotency keys nor fencing tokens. So everything that we create carries a marker, and we
search for the marker before we write. Two workers can still write at the same moment, so we search again
afterwards and deduplicate: the oldest stays.
"""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, Generic, Protocol, TypeVar

import structlog

from worker.base.interrupts import detach
from worker.github.app_client import with_retries
from worker.github.errors import GitHubError, RequestRejected
from worker.github.markers import CHECK_NAME
from worker.github.models import CheckRun, Comment, Post
from worker.github.session import RepoSession
from worker.leases import renew_held_leases

_CANCEL_GRACE_SECONDS = 5

logger = structlog.get_logger()


class _HasId(Protocol):
    id: int  # GitHub's ids increase over time


T = TypeVar("T", bound=_HasId)


@dataclass(frozen=True)
class IdempotentCreate(Generic[T]):
    """A POST that is safe to repeat, because it returns what an earlier attempt has created."""

    session: RepoSession
    find_existing: Callable[[], Awaitable[list[T]]]  # returns everything that carries the marker
    parse: Callable[[Any], T]
    # Takes a duplicate and the original. None if GitHub itself allows no duplicates.
    remove_duplicate: Callable[[T, T], Awaitable[None]] | None

    async def create(self, path: str, body: object, *, may_exist: bool = True) -> T:
        """Create the object, or return the existing one.

        A write that timed out or got a 502 may have worked, so every retry searches first. Pass
        `may_exist=False` if only this run could have created the object and it has not tried yet. That
        saves the searches before and after the first attempt.
        """
        is_first_attempt = True

        async def attempt() -> T:
            nonlocal is_first_attempt
            is_only_write = is_first_attempt and not may_exist
            is_first_attempt = False
            if not is_only_write and (existing := await self.find_existing()):
                return await self._deduplicate(existing)
            return await _finish_despite_cancellation(self._post(path, body, is_only_write=is_only_write))

        return await with_retries(attempt)

    async def _post(self, path: str, body: object, *, is_only_write: bool) -> T:
        try:
            created = self.parse(await self.session.send_once("POST", path, body))
        except RequestRejected as error:
            # Where GitHub allows no duplicate, it rejects whoever comes second.
            may_be_second = error.status == 422 and not self.remove_duplicate
            if may_be_second and (existing := await self.find_existing()):
                return await self._deduplicate(existing)
            raise
        if not self.remove_duplicate or (is_only_write and await renew_held_leases()):
            return created
        try:
            return await self._deduplicate([created, *await self.find_existing()])
        except GitHubError as error:
            logger.warning("could not look for a duplicate", cause=str(error))
            return created

    async def _deduplicate(self, found: list[T]) -> T:
        """Return the oldest object, and remove the others."""
        by_id = {item.id: item for item in found}
        original, *duplicates = (by_id[key] for key in sorted(by_id))
        if not self.remove_duplicate:
            return original
        for duplicate in duplicates:
            try:
                await self.remove_duplicate(duplicate, original)
                logger.warning("duplicate removed", duplicate=duplicate.id, of=original.id)
            except GitHubError as error:  # for example, the other worker has already removed it
                logger.warning("duplicate not removed", duplicate=duplicate.id, cause=str(error))
        return original


async def _finish_despite_cancellation(work: Awaitable[T]) -> T:
    """Await `work`, and give it a few more seconds if the job is cancelled.

    A job is cancelled when it loses its lease, and that is just when its write may have made a duplicate.
    """
    task = detach(asyncio.ensure_future(work))
    try:
        return await asyncio.shield(task)
    except asyncio.CancelledError:
        await asyncio.wait([task], timeout=_CANCEL_GRACE_SECONDS)
        raise


class DuplicateRemover:
    """Deletes duplicate posts, or hides those that GitHub cannot delete."""

    def __init__(self, session: RepoSession) -> None:
        # A worker that has lost its lease must still be able to remove the duplicate that it made.
        self._session = replace(session, requires_lease=False)

    async def delete_comment(self, duplicate: Comment, _original: Comment) -> None:
        await self._session.send_idempotent("DELETE", f"issues/comments/{duplicate.id}")

    async def delete_reply(self, duplicate: Comment, _original: Comment) -> None:
        await self._session.send_idempotent("DELETE", f"pulls/comments/{duplicate.id}")

    async def hide_review(self, number: int, duplicate: Post, original: Post) -> None:
        """Empty and dismiss a review, since a submitted review cannot be deleted.

        Its body, which holds the marker, is replaced last, so that it is found again after a crash.
        """
        send = self._session.send_idempotent
        path = f"pulls/{number}/reviews/{duplicate.id}"
        text = f"A duplicate of [this review]({original.html_url})."
        for comment in await self._session.get_all_pages(f"pulls/{number}/comments"):
            if comment["pull_request_review_id"] == duplicate.id:
                with suppress(RequestRejected):  # the other worker was quicker
                    await send("DELETE", f"pulls/comments/{comment['id']}")
        with suppress(RequestRejected):  # the review neither approved nor requested changes
            await send("PUT", f"{path}/dismissals", {"message": text})
        await send("PUT", path, {"body": text})

    async def hide_check(self, duplicate: CheckRun, _original: CheckRun) -> None:
        """Mark a check run as skipped, since it cannot be deleted.

        It is renamed so that it does not hide the original: of the checks with one name, the latest counts.
        """
        update = {
            "name": f"{CHECK_NAME} (duplicate)",
            "status": "completed",
            "conclusion": "skipped",
            "output": {"title": "Duplicate", "summary": f"See the check named {CHECK_NAME}."},
        }
        await self._session.send_idempotent("PATCH", f"check-runs/{duplicate.id}", update)
