"""Keeps a repository's secrets from the agent's model, also where they turn up with nothing around them.

A line of `grep` output or a hunk may hold a value without the name that shows it to be a secret.

Takes what private files hold out of text that was made where they are present, such as a CI log.
"""

import asyncio
import re
from collections.abc import Iterable, Iterator

from pullwright.code.file_kinds import is_test
from pullwright.config.models import RepoConfig
from pullwright.git.diff import SUBMODULE, SYMLINK
from pullwright.git.repository import GitEntry, Repository
from pullwright.masking.literals import reads_as_words
from pullwright.masking.secrets import (
    MAX_REPEATED_VALUES,
    Span,
    find_repeats,
    find_secrets,
    mask,
    mask_spans,
    secret_values,
)
from pullwright.privacy import is_credential_file, is_private
from pullwright.text import decode, encodable

_MAX_FILE_BYTES = 1_000_000
# Of one revision. The smallest files come first, and settings are small.
_MAX_TOTAL_BYTES = 50_000_000


class RepositorySecrets:
    def __init__(self, repo: Repository, config: RepoConfig) -> None:
        self._repo = repo
        self._config = config
        self._revisions: set[str] = set()
        self._blobs: set[str] = set()
        self._values: list[str] = []

    async def collect(self, *revisions: str) -> None:
        """Add the secrets in the files of these commits or trees. Each blob is read once."""
        for revision in revisions:
            if revision not in self._revisions:
                entries = await asyncio.to_thread(self._unread, await self._repo.entries(revision))
                blobs = await self._repo.read_blobs(entry.id for entry in entries)
                found = await asyncio.to_thread(_values_in, entries, blobs)
                self._values = list(dict.fromkeys(self._values + found))[:MAX_REPEATED_VALUES]
                self._revisions.add(revision)

    def spans_in(self, text: str) -> list[Span]:
        """Return where the text holds a secret of its own, or a copy of a collected one."""
        secrets = find_secrets(text)
        values = dict.fromkeys(self._values + secret_values(text, secrets))
        return [(secret.start, secret.end) for secret in secrets] + find_repeats(text, values)

    def mask(self, text: str) -> str:
        text = encodable(text)
        return mask_spans(text, self.spans_in(text))

    def _unread(self, entries: list[GitEntry]) -> list[GitEntry]:
        files = [e for e in entries if e.id not in self._blobs and e.mode not in (SUBMODULE, SYMLINK)]
        files = [e for e in files if e.size <= _MAX_FILE_BYTES and not is_private(e.path, self._config)]
        self._blobs.update(entry.id for entry in files)
        total = 0
        return [
            e for e in sorted(files, key=lambda e: e.size) if (total := total + e.size) <= _MAX_TOTAL_BYTES
        ]


def _values_in(entries: list[GitEntry], blobs: dict[str, bytes]) -> list[str]:
    """Return the secrets' values, those of tests last. Plain words that a test uses as one are left out."""
    values = []
    for entry in sorted(entries, key=lambda entry: is_test(entry.path)):
        if "\0" not in (text := decode(blobs.get(entry.id, b""))):
            found = secret_values(text, find_secrets(text))
            values += [value for value in found if not (reads_as_words(value) and is_test(entry.path))]
    return values


_SHORTEST = 8  # anything shorter is in every log
_MOST_BYTES = 50_000_000
_VALUE = re.compile(r"""=\s*(?:"([^"]*)"|'([^']*)'|(\S+))""")
_PASSWORD = re.compile(r"://[^/:@\s]*:([^/\s]+)@")


async def without_private_lines(text: str, repo: Repository, revs: Iterable[str], config: RepoConfig) -> str:
    """Masks each line of a private file in `revs`, and each value of an .env file."""
    entries = [entry for rev in revs for entry in await repo.entries(rev)]
    chosen = await asyncio.to_thread(_to_read, entries, config)
    blobs = await repo.read_blobs({entry.id for entry in chosen})

    def masked() -> str:
        starts = {text[at : at + _SHORTEST] for at in range(len(text) - _SHORTEST + 1)}
        pieces = (piece for entry in chosen for piece in _pieces(entry.path, decode(blobs[entry.id])))
        return mask(text, {piece for piece in pieces if piece[:_SHORTEST] in starts and piece in text})

    return await asyncio.to_thread(masked)


def _to_read(entries: list[GitEntry], config: RepoConfig) -> list[GitEntry]:
    """The smallest first, so that a large data set does not crowd out a key."""
    private = {e for e in entries if e.mode not in (SUBMODULE, SYMLINK) and is_private(e.path, config)}
    total = 0
    return [e for e in sorted(private, key=lambda e: e.size) if (total := total + e.size) <= _MOST_BYTES]


def _pieces(path: str, content: str) -> Iterator[str]:
    yield from map(str.strip, content.splitlines())
    if is_credential_file(path):
        yield from map("".join, _VALUE.findall(content))
        yield from _PASSWORD.findall(content)
