"""Recognises a full disk or a damaged git cache. Neither is the job's fault, so the job is retried."""

import errno
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from pullwright.git.errors import GitError
from pullwright.git.repository import Repository

MIN_FREE_BYTES = 50_000_000
DISK_FULL = "The worker's disk is full."

_FULL_DISK_MESSAGE = re.compile(r"No space left on device|Disk quota exceeded|Out of diskspace|disk is full")
# Git has no exit status for damage. A false alarm costs one fetch.
_DAMAGE_MESSAGE = re.compile(
    r"is corrupt|corrupt (loose|packed)|inflate:|object file \S+ is empty|unable to (read|unpack|parse)"
    r"|could not (read|parse) (object|commit|[0-9a-f]{40})|bad (object|tree|config|file|ref|pack)"
    r"|not a git repository|not a tree object|not a valid (object|commit) name|partial or damaged"
    r"|cannot lock ref|\.lock': File exists|packed-refs|packfile|non-monotonic index|index file"
    r"|did not send all necessary objects|unresolved deltas?|invalid sha1 pointer"
    r"|(missing|broken) (blob|tree|ref)",
    re.IGNORECASE,
)


# Neither of these is a PullwrightError, which the engine would take for the end of the work.
class DiskFull(Exception):
    """The worker's disk has no room."""


class CacheDamaged(Exception):
    """The worker's copy of a repository is corrupt. The message is git's."""


class DiskCheckedRepository(Repository):
    """A repository whose git commands raise DiskFull or CacheDamaged when that is why they fail.

    So do those of the repositories that borrow its objects.
    """

    async def git(self, *arguments: str | bytes, **options: Any) -> bytes:
        with detect_disk_faults(self.git_dir):
            return await super().git(*arguments, **options)


@contextmanager
def detect_disk_faults(git_dir: Path) -> Iterator[None]:
    """Raise DiskFull or CacheDamaged in place of a GitError that means one of them."""
    try:
        yield
    except GitError as error:
        if is_disk_full(error) or not has_free_space(git_dir):
            raise DiskFull from error
        if _DAMAGE_MESSAGE.search(_local_output(error)):
            raise CacheDamaged(str(error)) from error
        raise


def is_disk_full(error: BaseException) -> bool:
    if isinstance(error, OSError):
        return error.errno in (errno.ENOSPC, errno.EDQUOT)
    if isinstance(error, GitError):
        return bool(_FULL_DISK_MESSAGE.search(_local_output(error)))
    return isinstance(error, DiskFull)


def has_free_space(folder: Path) -> bool:
    """Return whether the disk of `folder`, which need not exist yet, has room for a job."""
    existing = next(path for path in (folder, *folder.absolute().parents) if path.exists())
    return shutil.disk_usage(existing).free >= MIN_FREE_BYTES


def _local_output(error: GitError) -> str:
    """Return git's message without the server's lines, which are about the server's disk."""
    return "\n".join(line for line in str(error).split("\n") if "remote: " not in line)
