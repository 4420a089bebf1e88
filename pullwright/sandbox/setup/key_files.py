"""Learns the secrets of the .env and key files that are put in sandboxes, so that output can be masked."""

import asyncio
import hashlib
import os
import re
from collections.abc import Collection, Iterable
from itertools import accumulate
from pathlib import Path
from posixpath import basename

from pullwright.code.file_kinds import is_test
from pullwright.config import RepoConfig
from pullwright.errors import UsageError
from pullwright.git.diff import EXECUTABLE, FILE
from pullwright.git.paths import encode_path
from pullwright.git.repository import GitEntry, Repository
from pullwright.gitignore import matches
from pullwright.masking.key_files import Candidate, KnownSecrets, find_candidates
from pullwright.privacy import is_credential_file, is_key_fixture, is_private
from pullwright.sandbox.files import read_regular
from pullwright.text import shorten

_MAX_KEY_BYTES = 10_000_000  # of all key files together
_MAX_PUBLIC_BYTES = 10_000_000
_MAX_PUBLIC_LOOKUPS = 500

_KeyFiles = Iterable[tuple[str, bytes | None]]  # paths, with their content if it can be read


class TooManyKeyFiles(UsageError):
    """The key files are too large to be masked, so no command may run beside them."""

    def __init__(self, path: str) -> None:
        super().__init__(
            f"The .env and key files for the sandbox, such as {shorten(path, 200)!r}, hold more than "
            f"{_MAX_KEY_BYTES // 10**6} MB, which is too much to mask in output. List some in `exclude`."
        )


class KeyFileReader:
    """Adds the secrets of each tree's key files to `secrets`. Each file is read once."""

    def __init__(self, repo: Repository, config: RepoConfig) -> None:
        self.secrets = KnownSecrets()
        self._repo = repo
        self._config = config
        self._seen: set[tuple[bool, str, bytes]] = set()
        self._lock = asyncio.Lock()
        self._bytes_left = _MAX_KEY_BYTES

    async def read_committed(self, files: Collection[GitEntry]) -> None:
        """Read the key files among a commit's files, which git can print even if no checkout has them."""
        keys = [
            entry for entry in files if entry.mode in (FILE, EXECUTABLE) and is_credential_file(entry.path)
        ]
        if sum({entry.id: entry.size for entry in keys}.values()) > _MAX_KEY_BYTES:
            raise TooManyKeyFiles(max(keys, key=lambda entry: entry.size).path)
        blobs = await self._repo.read_blobs(entry.id for entry in keys)
        await self._learn(((entry.path, blobs[entry.id]) for entry in keys), files)

    async def read_checkout(self, root: Path, written: Iterable[str], files: Collection[GitEntry]) -> None:
        """Read the key files that a checkout of `files` has just written, also of submodules and LFS."""

        def read(path: str) -> bytes | None:
            file = root / os.fsdecode(encode_path(path))
            if file.lstat().st_size > _MAX_KEY_BYTES:
                raise TooManyKeyFiles(path)
            return read_regular(file, _MAX_KEY_BYTES)

        await self._learn(((path, read(path)) for path in written if is_credential_file(path)), files)

    async def _learn(self, contents: _KeyFiles, files: Collection[GitEntry]) -> None:
        async with self._lock:  # or a second checkout could be used before the first one's secrets are known
            candidates = await asyncio.to_thread(self._find_new_candidates, contents)
            if not candidates:
                return
            # Words that the model can read in another file are no secret, and may be part of a test's name.
            words = [each.text for each in candidates if each.may_be_ordinary][:_MAX_PUBLIC_LOOKUPS]
            public = await self._find_in_public_files(words, files) if words else set()
            await asyncio.to_thread(self._add, [each.text for each in candidates if each.text not in public])

    def _find_new_candidates(self, contents: _KeyFiles) -> list[Candidate]:
        found: list[Candidate] = []
        seen, bytes_left = set(self._seen), self._bytes_left
        for path, content in contents:
            if not content:
                continue
            # A maintainer has let any other file in by name, so only its evident secrets are masked.
            is_fixture, name = is_key_fixture(path), basename(path).lower()
            if (identity := (is_fixture, name, hashlib.sha256(content).digest())) not in seen:
                seen.add(identity)
                if (bytes_left := bytes_left - len(content)) < 0:
                    raise TooManyKeyFiles(path)
                values = find_candidates(name, content)
                found += [each for each in values if is_fixture or each.is_named or each.is_random]
        self._seen, self._bytes_left = seen, bytes_left
        return list(dict.fromkeys(found))

    def _add(self, values: Iterable[str]) -> None:
        for value in values:
            self.secrets.add(value)

    async def _find_in_public_files(self, values: list[str], files: Collection[GitEntry]) -> set[str]:
        def choose() -> list[GitEntry]:
            regular = (entry for entry in files if entry.mode in (FILE, EXECUTABLE))
            public = (entry for entry in regular if not is_private(entry.path, self._config))
            return _first_within(
                sorted(public, key=lambda each: (not is_test(each.path), each.size)), _MAX_PUBLIC_BYTES
            )

        blobs = await self._repo.read_blobs(entry.id for entry in await asyncio.to_thread(choose))
        content = b"\0".join(blobs.values())

        def occurs(value: str) -> bool:
            word = re.escape(value.encode(errors="replace"))
            # The literal comes first, since that makes the search fast.
            return bool(re.search(rb"%s(?![^\W_])(?<![^\W_]%s)" % (word, word), content))

        return await asyncio.to_thread(lambda: set(filter(occurs, values)))


async def find_uncommitted_fixtures(repo: Repository, config: RepoConfig) -> set[GitEntry]:
    """Return the key files in a user's test folders that are new or edited, and so may hold real secrets."""
    found: set[GitEntry] = set()
    for tree, commit in repo.origin.snapshots.items() if repo.origin else ():
        if fixtures := {entry for entry in await repo.entries(tree) if is_key_fixture(entry.path)}:
            found |= fixtures.difference(await repo.entries(commit) if commit else ())
    return {entry for entry in found if not matches(entry.path, config.agent.test_keys)}


def _first_within(entries: list[GitEntry], max_bytes: int) -> list[GitEntry]:
    totals = accumulate(entry.size for entry in entries)
    return [entry for entry, total in zip(entries, totals, strict=True) if total <= max_bytes]
