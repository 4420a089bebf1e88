"""Shadow mode: the check that every write to a repository on GitHub has to pass."""

import base64
import re
from dataclasses import dataclass
from difflib import get_close_matches
from typing import Any

from redis.asyncio import Redis

from pullwright.config.loader import CONFIG_PATHS, MAX_CONFIG_BYTES, LoadedConfig, parse_config
from pullwright.text import decode
from worker.github.errors import Rejected
from worker.github.session import Session
from worker.github.transport import persistently
from worker.pulls.policy import last_policy, note_shadow

NOTHING_POSTED = "Shadow mode, so nothing was posted."

_EMPTY_REPOSITORY = 409
_LARGEST_DOWNLOAD = 10 * MAX_CONFIG_BYTES
_COMMENT = re.compile(r"(?:^|\s)#.*")
# A key and the first word of its value, in text that need not be valid YAML.
_KEY = re.compile(
    r"""(?<![\w/-])(?=([\w-]{5,12})["']?(?:[ \t]{0,9}[:=]|[ \t]{1,9}(?=true))\s{0,99}["']?(\w{0,9}))"""
)


class ShadowMode(Exception):
    """A write was not sent, because the repository is in shadow mode."""

    def __init__(self) -> None:
        super().__init__(NOTHING_POSTED)


@dataclass
class ShadowGuard:
    """Knows whether one job may write. It reads the config at the job's first write, unless it was told."""

    session: Session  # may read the repository's contents
    redis: Redis
    known: bool | None = None

    def use_config(self, loaded: LoadedConfig) -> None:
        """Take the mode from a config that the job has fetched anyway, which saves the requests for it."""
        self.known = None if loaded.errors else loaded.config.review.shadow

    async def is_on(self) -> bool:
        return await persistently(self._is_on)

    async def check(self, *, fresh: bool = False) -> None:
        """Raise ShadowMode if it is on. With `fresh`, read the config again."""
        if fresh:
            self.known = None
        if await self.is_on():
            raise ShadowMode

    async def before_write(self) -> None:
        """Like `check`, but with one try, since the write that calls this has retries of its own."""
        if await self._is_on():
            raise ShadowMode

    async def _is_on(self) -> bool:
        if self.known is None:
            repo_id, data = self.session.scope.repo_id, await self._read_config()
            loaded = parse_config(data, CONFIG_PATHS[0])
            if loaded.errors:
                self.known = asks_for_shadow(data) or (await last_policy(self.redis, repo_id)).shadow
            else:
                await note_shadow(self.redis, repo_id, loaded.config.review.shadow)
                self.known = loaded.config.review.shadow
        return self.known

    async def _read_config(self) -> bytes:
        """Return the default branch's config file, or nothing if it has none.

        This uses the API, since a reaction must not wait for a fetch, and some jobs never fetch. Listing
        trees tells a missing file from a refused request, which both get 404 from the contents API.
        """
        folder = CONFIG_PATHS[0].partition("/")[0]
        try:
            entry = (await self._entries("HEAD", "tree")).get(folder)
        except Rejected as error:
            if error.status != _EMPTY_REPOSITORY:
                raise
            return b""
        files = await self._entries(entry["sha"], "blob") if entry else {}
        for path in CONFIG_PATHS:
            if file := files.get(path.partition("/")[2]):
                if file["size"] > _LARGEST_DOWNLOAD:
                    return b" " * (MAX_CONFIG_BYTES + 1)  # enough for it to be refused as too large
                blob = await self.session.send("GET", f"git/blobs/{file['sha']}")
                return base64.b64decode(blob["content"])
        return b""

    async def _entries(self, tree: str, kind: str) -> dict[str, Any]:
        listing = await self.session.send("GET", f"git/trees/{tree}")
        return {entry["path"]: entry for entry in listing["tree"] if entry["type"] == kind}


def asks_for_shadow(data: bytes) -> bool:
    """Tell whether a config with mistakes was meant to switch shadow mode on.

    The mistake may be in this very key, so a misspelt or misplaced one counts, with any value but false.
    """
    text = _COMMENT.sub("", decode(data[:MAX_CONFIG_BYTES])).lower()
    return any(
        value not in ("false", "no", "off") and get_close_matches(key, ["shadow", "shadow_mode"], cutoff=0.82)
        for key, value in _KEY.findall(text)
    )
