"""Keeps the repository's secrets from the model, and secrets and protected paths out of its change.

These rules hold whatever the task says.
"""

import asyncio
import re
from collections.abc import Awaitable, Callable, Iterable, Iterator
from itertools import accumulate

from pullwright.code.file_kinds import is_test
from pullwright.config import AgentConfig, RepoConfig
from pullwright.git.diff import FILE, SUBMODULE, SYMLINK, FileDiff
from pullwright.git.repository import GitEntry, Repository
from pullwright.gitignore import matches
from pullwright.masking import (
    MASK,
    MAX_REPEATED_VALUES,
    find_repeats,
    find_secrets,
    mask,
    mask_spans,
    may_be_label,
    secret_values,
)
from pullwright.masking.syntax import reads_as_words
from pullwright.privacy import is_credential_file, is_private
from pullwright.text import decode, encodable

_ALWAYS_PROTECTED = (".github", "CODEOWNERS", ".gitmodules")
_MAX_FILE_BYTES = 1_000_000
_MAX_TOTAL_BYTES = 50_000_000
_MIN_PRIVATE_TEXT = 8  # characters; anything shorter occurs in every log
_ASSIGNED_VALUE = re.compile(r"""=\s*(?:"([^"]*)"|'([^']*)'|(\S+))""")
_DIFF_INDEX = re.compile(r"^index ([0-9a-f]{7,64})\.\.([0-9a-f]{7,64})\b", re.MULTILINE)
_DIFF_SIGN = re.compile(r"^[+-]", re.MULTILINE)
_URL_PASSWORD = re.compile(r"://[^/:@\s]*:([^/\s]+)@")


async def find_violations(
    repo: Repository, changes: list[FileDiff], config: AgentConfig, hide: Callable[[str], Awaitable[str]]
) -> list[str]:
    """Return a sentence for each guardrail that a change breaks. `hide` masks a text as for the model."""
    blobs = await repo.read_blobs(blob for file in changes for blob in file.blobs)
    texts = {blob: decode(data) for blob, data in blobs.items()}
    all_old_text = "\n".join(texts.get(file.old_blob or "", "") for file in changes)
    violations: list[str] = []
    for file in changes:
        old, new = (texts.get(blob or "", "") for blob in (file.old_blob, file.new_blob))
        violations += _path_violations(file, config)
        violations += await asyncio.to_thread(list, _secret_violations(file.path, new, all_old_text))
        if new.count(MASK) > old.count(MASK) and await hide(old) != old:
            violations.append(f"{file.path} has {MASK} written over a value that was only hidden from you.")
    return violations


def is_protected(path: str, config: AgentConfig) -> bool:
    # Case is ignored, as it is on some of the machines that will check the branch out. The two lists are
    # matched separately, so that a `!` pattern in the repository's list cannot lift ours.
    is_built_in = matches(path.lower(), [pattern.lower() for pattern in _ALWAYS_PROTECTED])
    return is_built_in or is_credential_file(path) or matches(path, config.protected)


def describe_protected_paths(config: AgentConfig) -> list[str]:
    """Return the protected paths as they are listed for the model. Not all of them are patterns."""
    return [*_ALWAYS_PROTECTED, ".env files", "key files", *config.protected]


def _path_violations(file: FileDiff, config: AgentConfig) -> Iterator[str]:
    for path in file.paths:
        if is_protected(path, config):
            yield f"{path} is a protected path."
    if file.new_mode == SYMLINK:
        yield f"{file.path} is a new or changed symbolic link."
    if SUBMODULE in (file.old_mode, file.new_mode):
        yield f"{file.path} is a submodule."


def _secret_violations(path: str, text: str, all_old_text: str) -> Iterator[str]:
    """Report each new secret. The whole file is read, so that one which git calls binary hides nothing."""
    for secret in find_secrets(text):
        was_moved = text[secret.start : secret.end] in all_old_text
        if not (was_moved or may_be_label(text, secret)):
            line = text.count("\n", 0, secret.start) + 1
            yield (
                f"{path}, line {line}, holds what looks like a secret ({secret.rule}). "
                "A made-up value is allowed if it has `example` in it."
            )


class RepositorySecrets:
    """Masks the secrets of the files that the agent may read, even where nothing marks them as secret.

    A line of `grep` output or a hunk may hold a value without the name that shows what it is.
    """

    def __init__(self, repo: Repository, config: RepoConfig) -> None:
        self._repo = repo
        self._config = config
        self._seen_revisions: set[str] = set()
        self._seen_blobs: set[str] = set()
        self._values: list[str] = []
        self._old_values: list[str] = []  # of the files that diffs have shown, the latest first

    async def collect(self, *revisions: str) -> None:
        """Add the secrets in the files of these commits or trees. Each blob is read once."""
        for revision in revisions:
            if revision not in self._seen_revisions:
                entries = await asyncio.to_thread(self._take_unseen, await self._repo.entries(revision))
                blobs = await self._repo.read_blobs(entry.id for entry in entries)
                values = await asyncio.to_thread(_secrets_in_files, entries, blobs)
                self._values = list(dict.fromkeys(self._values + values))[:MAX_REPEATED_VALUES]
                self._seen_revisions.add(revision)

    async def collect_from_diffs(self, text: str) -> None:
        """Add the secrets in the files that a text shows hunks of, as `git log -p` does of old commits."""
        ids = {blob for pair in _DIFF_INDEX.findall(text) for blob in pair} - self._seen_blobs
        if not ids:
            return
        self._seen_blobs |= ids
        sizes = await self._repo.sizes(ids)
        files = (GitEntry("", FILE, blob, size) for blob, size in sizes.items() if size <= _MAX_FILE_BYTES)
        entries = _smallest_within_limit(files)
        blobs = await self._repo.read_blobs(entry.id for entry in entries)
        values = await asyncio.to_thread(_secrets_in_files, entries, blobs)
        self._old_values = list(dict.fromkeys(values + self._old_values))[:MAX_REPEATED_VALUES]

    def mask(self, text: str) -> str:
        """Hide the secrets that the text itself reveals, and every copy of those or of a collected one."""
        text = encodable(text)
        secrets = find_secrets(text)
        # The sign before a line of a diff can hide the form that shows a value to be secret.
        if (unsigned := _DIFF_SIGN.sub(" ", text)) != text:
            secrets += find_secrets(unsigned)
        values = dict.fromkeys(self._values + self._old_values + secret_values(text, secrets))
        spans = [(secret.start, secret.end) for secret in secrets]
        return mask_spans(text, spans + find_repeats(text, values))

    def _take_unseen(self, entries: list[GitEntry]) -> list[GitEntry]:
        files = [
            entry
            for entry in filter(_is_regular_file, entries)
            if entry.id not in self._seen_blobs
            and entry.size <= _MAX_FILE_BYTES
            and not is_private(entry.path, self._config)
        ]
        self._seen_blobs.update(entry.id for entry in files)
        return _smallest_within_limit(files)


async def mask_private_lines(text: str, repo: Repository, revs: Iterable[str], config: RepoConfig) -> str:
    """Mask the lines of private files and the values of .env files in text from outside, such as a CI log."""
    entries = {entry for rev in revs for entry in await repo.entries(rev)}
    private = (entry for entry in entries if _is_regular_file(entry) and is_private(entry.path, config))
    files = await asyncio.to_thread(_smallest_within_limit, private)
    blobs = await repo.read_blobs({entry.id for entry in files})

    def mask_text() -> str:
        # Looking up a prefix first is much faster than searching the text for every line.
        prefixes = {text[at : at + _MIN_PRIVATE_TEXT] for at in range(len(text) - _MIN_PRIVATE_TEXT + 1)}
        pieces = (piece for entry in files for piece in _private_pieces(entry.path, decode(blobs[entry.id])))
        found = {piece for piece in pieces if piece[:_MIN_PRIVATE_TEXT] in prefixes and piece in text}
        return mask(text, found)

    return await asyncio.to_thread(mask_text)


def _is_regular_file(entry: GitEntry) -> bool:
    return entry.mode not in (SUBMODULE, SYMLINK)


def _smallest_within_limit(entries: Iterable[GitEntry]) -> list[GitEntry]:
    """Return as many files as may be read, smallest first, so that large data cannot crowd out a key."""
    ordered = sorted(entries, key=lambda entry: entry.size)
    totals = accumulate(entry.size for entry in ordered)
    return [entry for entry, total in zip(ordered, totals, strict=True) if total <= _MAX_TOTAL_BYTES]


def _secrets_in_files(entries: list[GitEntry], blobs: dict[str, bytes]) -> list[str]:
    """Return the values of the files' secrets, with those of tests last and without tests' plain words."""
    values = []
    for entry in sorted(entries, key=lambda entry: is_test(entry.path)):
        text = decode(blobs.get(entry.id, b""))
        if "\0" not in text:
            found = secret_values(text, find_secrets(text))
            values += [value for value in found if not (reads_as_words(value) and is_test(entry.path))]
    return values


def _private_pieces(path: str, content: str) -> Iterator[str]:
    yield from map(str.strip, content.splitlines())
    if is_credential_file(path):
        yield from map("".join, _ASSIGNED_VALUE.findall(content))
        yield from _URL_PASSWORD.findall(content)
