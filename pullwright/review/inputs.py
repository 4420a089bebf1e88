"""What is to be reviewed: two commits, a patch, or whole files.

What a review may draw on besides the change. Every part is optional.
"""

import asyncio
import re
from collections.abc import Awaitable, Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal

from pullwright.code.changed_files import ChangedFile
from pullwright.code.file_kinds import is_data, is_source, read_attributes
from pullwright.code.notebooks import as_script, is_notebook
from pullwright.code.settings import IndexSettings
from pullwright.config.models import RepoConfig
from pullwright.git.diff import FileDiff, Line, all_added, looks_binary, text_lines
from pullwright.git.patch import parse_patch
from pullwright.git.repository import Repository
from pullwright.input_limits import (
    MAX_FILE_BYTES,
    MAX_NOTEBOOK_BYTES,
    MB,
    TooLarge,
    check_content_size,
    check_diff_size,
)
from pullwright.privacy import is_credential_file
from pullwright.review.findings import Finding
from pullwright.sandbox.base import Sandbox
from pullwright.text import decode

_SCRIPT_KEY = "\0script"  # added to a notebook's id, since another path may hold the same bytes
_BATCH_BYTES = 20 * MB  # of files that may turn out to be pictures
_SMALL_NOTEBOOK_BYTES = 100_000
_NOT_TEXT = re.compile("[\x00-\x08\x0e-\x1a\ufffd]")
# UTF-16 seldom has such runs, except in kana, every other byte of which is "0".
_EIGHT_BIT_RUN = re.compile(rb"[\s -/1-~]{10,}")
# A byte order mark stops most languages from running the file as 8-bit code, so it earns more tolerance.
_RUN_AFTER_A_MARK = 32


@dataclass(frozen=True)
class Change:
    files: list[FileDiff]
    title: str = ""
    description: str = ""
    # Whole files, under the ids that `files` give. A patch has none, and images and the like are left out.
    # A notebook is here as a script: see `pullwright.code.notebooks`.
    blobs: Mapping[str, bytes] = field(default_factory=dict, repr=False)
    # The base's .gitattributes files, by folder. The head's could hide the change that brings them.
    attributes: Mapping[str, str] = field(default_factory=dict)
    repo: Repository | None = None
    head: str | None = None
    whole_files: bool = False  # the files as they stand, with nothing to compare them to
    base: str | None = None

    @classmethod
    async def between(
        cls, repo: Repository, base: str, head: str, title: str = "", description: str = ""
    ) -> "Change":
        """`base` is already the merge base. Raises TooLarge, as the other ways to make a change do."""
        files, attributes = await _diff(repo, base, head), await read_attributes(repo, base)
        sizes = await repo.sizes(blob for file in files for blob in file.blobs)
        large = {
            file.path
            for file in files
            if any(sizes.get(blob, 0) > largest_readable(file.path) for blob in file.blobs)
        }
        files = [_as_oversized(file) if file.path in large else file for file in files]
        readable = [file for file in files if file.kind in ("text", "binary") and file.path not in large]
        plain = [file for file in readable if file.kind == "text" and not is_notebook(file.path)]
        # With repeats, since each file's text is split by itself.
        wanted = [blob for file in plain for blob in file.blobs]
        check_content_size(size=(size := sum(sizes.get(blob, 0) for blob in wanted)))
        blobs, converted = await repo.read_blobs(wanted), dict[str, FileDiff]()
        others = [file for file in readable if file.kind == "binary" or is_notebook(file.path)]
        for batch in _batches(others, sizes):
            contents = await repo.read_blobs(blob for file in batch for blob in file.blobs)
            for file in batch:
                converted[file.path], texts = await _as_text(repo, file, contents)
                blobs |= texts
                wanted += texts
                check_content_size(size=(size := size + sum(map(len, texts.values()))))
        files = [converted.get(file.path, file) for file in files]
        check_diff_size(lines=sum(len(hunk.lines) for file in files for hunk in file.hunks))
        check_content_size(lines=await asyncio.to_thread(_count_lines, [blobs.get(id, b"") for id in wanted]))
        return cls(files, title, description, blobs, attributes, repo, head, base=base)

    @classmethod
    def from_patch(cls, data: bytes) -> "Change":
        return cls(parse_patch(data))

    @classmethod
    def from_files(cls, contents: Mapping[str, bytes], oversized: Collection[str] = ()) -> "Change":
        files, blobs = [], dict[str, bytes]()
        for path, data in contents.items():
            file, texts = _readable(FileDiff(path, "added", new_blob=path), {path: data})
            if file.kind == "text":
                file = replace(file, hunks=all_added(text_lines(file.versions(texts)[1])))
            files.append(file)
            blobs |= texts
        files += [FileDiff(path, "added", "binary", oversized=True) for path in oversized]
        return cls(files, blobs=blobs, whole_files=True)

    async def read(self, path: str) -> bytes | None:
        """Any file of the head, changed or not. None if it is missing or too large, or with no repository."""
        most = largest_readable(path)
        data = await self.repo.read(self.head, path, most) if self.repo and self.head else None
        return None if data is None or len(data) > most else data


def largest_readable(path: str) -> int:
    return MAX_NOTEBOOK_BYTES if is_notebook(path) else MAX_FILE_BYTES


def may_be_text(path: str) -> bool:
    """Whether the name alone says that the file holds text, whatever git makes of its bytes."""
    return is_source(path) or is_data(path) or is_notebook(path) or is_credential_file(path)


def is_text(path: str, data: bytes) -> bool:
    """Whether a model can read the file: it may be UTF-16, or code with a few NUL bytes in it."""
    if not looks_binary(data):
        return True
    text = decode(data)
    if "\0" not in text:  # UTF-16 or UTF-32, which would garble any ordinary code that is mixed in
        tolerated = _RUN_AFTER_A_MARK if data.startswith((b"\xff\xfe", b"\xfe\xff")) else 0
        return all(len(run[0]) < tolerated for run in _EIGHT_BIT_RUN.finditer(data))
    return (may_be_text(path) or text.startswith("#!")) and len(_NOT_TEXT.findall(text)) <= len(text) / 10


async def _diff(repo: Repository, base: str, head: str) -> list[FileDiff]:
    try:
        return await repo.diff(base, head, MAX_FILE_BYTES)
    except TooLarge:
        # It may be so only through the pictures in notebooks. Those are then compared as scripts.
        files = await repo.diff(base, head, MAX_FILE_BYTES, [":(exclude,icase)*.ipynb"])
        files += await repo.diff(base, head, _SMALL_NOTEBOOK_BYTES, [":(icase)*.ipynb"])
        check_diff_size(files=len(files))
        return sorted(files, key=lambda file: file.path)


def _count_lines(texts: list[bytes]) -> int:
    return sum(text.count(b"\n") for text in texts)


def _as_oversized(file: FileDiff) -> FileDiff:
    """One that was only renamed has nothing to be read."""
    return file if file.old_blob == file.new_blob else replace(file, kind="binary", hunks=(), oversized=True)


def _batches(files: list[FileDiff], sizes: Mapping[str, int]) -> Iterator[list[FileDiff]]:
    batch, size = [], 0
    for file in files:
        batch.append(file)
        if (size := size + sum(sizes.get(blob, 0) for blob in file.blobs)) >= _BATCH_BYTES:
            yield batch
            batch, size = [], 0
    yield batch


async def _as_text(
    repo: Repository, file: FileDiff, contents: Mapping[str, bytes]
) -> tuple[FileDiff, dict[str, bytes]]:
    """As `_readable`, and with hunks if git gave none for a file that is text after all."""
    file, texts = await asyncio.to_thread(_readable, file, contents)

    def versions() -> list[list[str]]:
        """An earlier version that was no text counts as empty."""
        old, new = file.versions(texts)
        if not is_text(file.path, new):
            return [[], []]
        return [text_lines(old) if is_text(file.path, old) else [], text_lines(new)]

    if file.kind == "binary" and texts:
        old, new = await asyncio.to_thread(versions)
        file = replace(file, hunks=await repo.diff_lines(old, new) if old else all_added(new))
    return file, texts


def _readable(file: FileDiff, contents: Mapping[str, bytes]) -> tuple[FileDiff, dict[str, bytes]]:
    """Return the file with the versions that are worth keeping: none of a picture, a notebook as a script."""
    texts = {blob: contents[blob] for blob in file.blobs if blob in contents}
    if is_notebook(file.path):
        scripts = {blob: script for blob, data in texts.items() if (script := as_script(decode(data)))}
        keys = {blob: blob + _SCRIPT_KEY * (blob in scripts) for blob in texts}
        texts = {keys[blob]: scripts[blob].encode() if blob in scripts else texts[blob] for blob in texts}
        file = replace(file, old_blob=keys.get(file.old_blob or ""), new_blob=keys.get(file.new_blob or ""))
        if any(len(data) > MAX_FILE_BYTES for data in texts.values()):
            return _as_oversized(file), {}
    verdicts = {blob: is_text(file.path, data) for blob, data in texts.items()}
    if not verdicts.get(file.new_blob or "", True):
        file = replace(file, kind="binary")
    # The rules read even what a model cannot.
    return file, texts if may_be_text(file.path) or any(verdicts.values()) else {}


INSTRUCTION_TOKENS = 1500  # for `Options.instructions`


@dataclass(frozen=True)
class PriorFinding:
    """A finding of an earlier review of the same pull request."""

    id: str  # the caller's own; the model never sees it
    path: str
    line: int | None  # at this head; None if its lines are gone
    title: str
    body: str = ""
    state: Literal["open", "dismissed"] = "open"
    tested: bool = False  # reproduction has been tried


@dataclass(frozen=True)
class RevertedLines:
    """Lines of a file's last reviewed diff that a later push has rewritten or taken back."""

    source: ChangedFile  # as of that review
    lines: Sequence[Line]


@dataclass(frozen=True)
class ReviewOptions:
    index: IndexSettings | None = None  # None: no look-ups, and no context around the diff
    instructions: str = ""  # the default branch's instruction files
    issue: str = ""  # the linked issue's title and text
    notes: Sequence[str] = ()  # what maintainers said of wrong findings, newest first
    prior_findings: Sequence[PriorFinding] = ()
    # By path, the places in `FileDiff.hunks` of the hunks that the model is to read. None: all of them.
    hunks_to_read: Mapping[str, Collection[int]] | None = None
    reverted: Sequence[RevertedLines] = ()
    retests: Sequence[Finding] = ()  # earlier findings to put to a test, each with its id in `repeats`
    # Called only once there is a test to run. None: the change's code must not be run.
    sandbox: Callable[[], Awaitable[Sandbox]] | None = None
    cache: Path | None = None  # the repository's own, for its dependencies
    scratch: Path | None = None  # where checkouts go; None for the system's temporary folder
    # The default branch's config, if the review runs with a longer `exclude`. A changed file that only the
    # longer one hides makes the review partial.
    merged_config: RepoConfig | None = None
    trusted: bool = True  # the author has write access, so ignore comments that the change adds count
    context: bool = True
    refute: bool = True
    reproduce: bool = True
    reproduction_seconds: float = 600  # for all of a review's tests, with set-up
