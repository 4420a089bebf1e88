"""Shadow mode, in which jobs read a repository but write nothing to it. Every write passes this guard."""

import base64
import re
from dataclasses import dataclass
from difflib import get_close_matches
from typing import Any

from pullwright.config.loader import CONFIG_PATHS, MAX_CONFIG_BYTES, LoadedConfig, parse_config
from pullwright.text import decode
from worker.github.app_client import with_retries
from worker.github.errors import ShadowMode, ignore_rejection
from worker.github.session import RepoSession
from worker.store.repos import load_policy, save_shadow_mode
from worker.store.run_context import RunContext

_EMPTY_REPOSITORY_STATUS = 409
_MAX_DOWNLOAD_BYTES = 10 * MAX_CONFIG_BYTES
_YAML_COMMENT = re.compile(r"(?:^|\s)#.*")
# Matches a key and the first word of its value, in text that need not be valid YAML.
_KEY_AND_VALUE = re.compile(
    r"""(?<![\w/-])(?=([\w-]{5,12})["']?(?:[ \t]{0,9}[:=]|[ \t]{1,9}(?=true))\s{0,99}["']?(\w{0,9}))"""
)


@dataclass
class ShadowGuard:
    """Decides whether one job may write. It reads the config at the first write, unless it was given one."""

    session: RepoSession  # must be allowed to read the repository's contents
    run: RunContext
    enabled: bool | None = None  # None until the config has been read

    def use_config(self, loaded: LoadedConfig) -> None:
        """Take the mode from a config that the job has fetched anyway, which saves the requests for it."""
        self.enabled = None if loaded.errors else loaded.config.review.shadow

    async def is_on(self) -> bool:
        return await with_retries(self._is_on)

    async def raise_if_on(self) -> None:
        if await self.is_on():
            raise ShadowMode

    async def before_write(self) -> None:
        """Like `raise_if_on`, but without retries, since the write that calls this has its own."""
        if await self._is_on():
            raise ShadowMode

    async def before_push(self) -> None:
        """Like `raise_if_on`, but read the config again: an agent may have worked for an hour since."""
        self.enabled = None
        await self.raise_if_on()

    async def _is_on(self) -> bool:
        if self.enabled is None:
            redis, repo_id = self.run.redis, self.session.scope.repo_id
            data = await self._read_config()
            loaded = parse_config(data, CONFIG_PATHS[0])
            if loaded.errors:
                self.enabled = asks_for_shadow(data) or (await load_policy(redis, repo_id)).shadow
            else:
                await save_shadow_mode(redis, repo_id, shadow=loaded.config.review.shadow)
                self.enabled = loaded.config.review.shadow
        return self.enabled

    async def _read_config(self) -> bytes:
        """Return the default branch's config file, or nothing if it has none.

        This uses the API, since a reaction must not wait for a fetch, and some jobs never fetch. Listing
        trees tells a missing file from a refused request, which both get 404 from the contents API.
        """
        folder = None
        with ignore_rejection(_EMPTY_REPOSITORY_STATUS):
            folder = (await self._list_tree("HEAD", "tree")).get(CONFIG_PATHS[0].partition("/")[0])
        files = await self._list_tree(folder["sha"], "blob") if folder else {}
        for path in CONFIG_PATHS:
            if file := files.get(path.partition("/")[2]):
                if file["size"] > _MAX_DOWNLOAD_BYTES:
                    return b" " * (MAX_CONFIG_BYTES + 1)  # enough for it to be refused as too large
                blob = await self.session.send_once("GET", f"git/blobs/{file['sha']}")
                return base64.b64decode(blob["content"])
        return b""

    async def _list_tree(self, tree: str, entry_type: str) -> dict[str, Any]:
        listing = await self.session.send_once("GET", f"git/trees/{tree}")
        return {entry["path"]: entry for entry in listing["tree"] if entry["type"] == entry_type}


def asks_for_shadow(data: bytes) -> bool:
    """Return whether an invalid config was meant to switch shadow mode on.

    The error may be in this very key, so a misspelt or misplaced one counts, with any value but false.
    """
    text = _YAML_COMMENT.sub("", decode(data[:MAX_CONFIG_BYTES])).lower()
    return any(
        value not in ("false", "no", "off") and get_close_matches(key, ["shadow", "shadow_mode"], cutoff=0.82)
        for key, value in _KEY_AND_VALUE.findall(text)
    )
