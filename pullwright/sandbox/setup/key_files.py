"""Learns the secrets of the .env and key files that are put in sandboxes, so that output can be masked."""

import asyncio
import hashlib
import os
from pathlib import Path
from collections.abc import Collection, Iterable
from itertools import accumulate
from posixpath import basename

from pullwright.code.file_kinds import is_test
from pullwright.config import RepoConfig
from pullwright.git.diff import EXECUTABLE, FILE
from pullwright.git.repository import GitEntry, Repository
from pullwright.masking.key_files import Candidate, KnownSecrets, find_candidates
from pullwright.git.paths import encode_path
from pullwright.gitignore import matches
from pullwright.sandbox.files import read_regular
from pullwright.privacy import is_credential_file, is_key_fixture, is_private

_MAX_KEY_BYTES = 4_000_000  # of all key files together
_MAX_PUBLIC_BYTES = 10_000_000
_MAX_PUBLIC_LOOKUPS = 500


class KeyFileReader:
    """Adds the secrets of each tree's key files to `secrets`. Each file is read once."""

    def __init__(self, repo: Repository, config: RepoConfig) -> None:
        self.secrets = KnownSecrets()
        self._repo = repo
        self._config = config
        self._seen: set[bytes] = set()
        self._bytes_left = _MAX_KEY_BYTES

    async def read(self, root: Path, written: Iterable[str], files: Collection[GitEntry]) -> None:
        """Read the key files among the paths that a checkout of `files` has just written to `root`."""
        candidates = await asyncio.to_thread(self._find_new_candidates, root, written)
        if not candidates:
            return
        # Words that the model can read in another file are no secret, and may be part of a test's name.
        words = [each.text for each in candidates if not each.is_random][:_MAX_PUBLIC_LOOKUPS]
        public = await self._find_in_public_files(words, files) if words else set()
        await asyncio.to_thread(self._add, [each.text for each in candidates if each.text not in public])

    def _find_new_candidates(self, root: Path, paths: Iterable[str]) -> list[Candidate]:
        found: list[Candidate] = []
        # They are read from the folder, which also has those of submodules and Git LFS.
        for path in sorted(filter(is_credential_file, paths), key=lambda path: "env" not in basename(path)):
            content = read_regular(root / os.fsdecode(encode_path(path)), self._bytes_left)
            if content and (digest := hashlib.sha256(content).digest()) not in self._seen:
                self._seen.add(digest)
                self._bytes_left -= len(content)
                # A maintainer has let any other file in by name, so only its evident secrets are masked.
                is_fixture = is_key_fixture(path)
                values = find_candidates(basename(path).lower(), content)
                found += [each for each in values if is_fixture or each.is_named or each.is_random]
        return list(dict.fromkeys(found))

    def _add(self, values: Iterable[str]) -> None:
        for value in values:
            self.secrets.add(value)

    async def _find_in_public_files(self, values: list[str], files: Collection[GitEntry]) -> set[str]:
        def choose() -> list[GitEntry]:
            regular = (entry for entry in files if entry.mode in (FILE, EXECUTABLE))
            public = (entry for entry in regular if not is_private(entry.path, self._config))
            return _first_within(sorted(public, key=lambda each: (not is_test(each.path), each.size)), _MAX_PUBLIC_BYTES)

        blobs = await self._repo.read_blobs(entry.id for entry in await asyncio.to_thread(choose))
        content = b"\0".join(blobs.values())
        return await asyncio.to_thread(lambda: {each for each in values if each.encode(errors="replace") in content})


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
