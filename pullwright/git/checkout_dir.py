"""Writes the .git folder of a checkout that untrusted code will use. Nothing here reads one back."""

import hashlib
import os
import re
import struct
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

from pullwright.git.diff import SUBMODULE
from pullwright.git.history import History
from pullwright.git.paths import encode_path
from pullwright.git.repository import DEFAULT_AUTHOR, GitEntry, Repository

# The sandbox's user takes the files over, which changes all but their size and time of modification.
_CONFIG = """[core]
\trepositoryformatversion = {version}
\tbare = false
\tcheckStat = minimal
\ttrustctime = false
[gc]
\tauto = 0
"""
# Files are checked out byte for byte, so converting them back would make them look changed.
_ATTRIBUTES = b"* -text !eol -ident -filter !working-tree-encoding\n"
_PATTERN_CHARACTER = re.compile(rb"[\\*?\[ ]")
_EXTENDED, _SKIP_WORKTREE, _INTENT_TO_ADD = 0x4000, 0x4000, 0x2000
_MAX_NAME_LENGTH = 0xFFF


@dataclass(frozen=True)
class Index:
    """What git is to take for the tracked files of a checkout."""

    entries: Collection[GitEntry]
    fresh: Collection[str] = ()  # the paths that were just written with their entry's content
    unwatched: Collection[str] = ()  # those that differ from it by design, as LFS files and setup's output do
    planned: Collection[GitEntry] = ()  # new files, listed as by `git add --intent-to-add`

    def encode(self, root: Path, object_format: str) -> bytes:
        """Return the index in git's format. Git itself would have to look into the untrusted folder."""
        empty = hashlib.new(object_format, b"blob 0\0").hexdigest()
        records = {}
        for entry in self.entries:
            name = encode_path(entry.path)
            is_fresh = entry.path in self.fresh and entry.mode != SUBMODULE
            status = os.lstat(bytes(root) + b"/" + name) if is_fresh else None
            flags = _SKIP_WORKTREE if entry.path in self.unwatched else 0
            records[name] = _index_record(name, entry.mode, entry.id, status, flags)
        for entry in self.planned:
            name = encode_path(entry.path)
            records[name] = _index_record(name, entry.mode, empty, None, _INTENT_TO_ADD)
        version = 3 if self.unwatched or self.planned else 2
        content = struct.pack(">4sII", b"DIRC", version, len(records))
        content += b"".join(records[name] for name in sorted(records))
        return content + hashlib.new(object_format, content).digest()


def _index_record(name: bytes, mode: str, blob: str, status: os.stat_result | None, flags: int) -> bytes:
    seconds, nanoseconds = divmod(status.st_mtime_ns if status else 0, 10**9)
    fields = 0, 0, seconds, nanoseconds, 0, 0, int(mode, 8), 0, 0, status.st_size if status else 0
    record = struct.pack(">10I", *(each % 2**32 for each in fields)) + bytes.fromhex(blob)
    length = min(len(name), _MAX_NAME_LENGTH)
    record += struct.pack(">HH", length | _EXTENDED, flags) if flags else struct.pack(">H", length)
    record += name
    return record + b"\0" * (8 - len(record) % 8)


def create_git_dir(
    root: Path, history: History, object_format: str, ignored: Iterable[str], patterns: Iterable[str]
) -> None:
    """Create `root`/.git with HEAD detached, as in CI. It has no index, and no objects yet.

    Git ignores the paths in `ignored`, and whatever matches `patterns`.
    """
    config = _CONFIG.format(version=int(object_format != "sha1"))
    if object_format != "sha1":
        config += f"[extensions]\n\tobjectformat = {object_format}\n"
    names = (encode_path(path) for path in ignored if "\n" not in path)
    excludes = [
        *map(encode_path, patterns),
        *(b"/" + _PATTERN_CHARACTER.sub(rb"\\\g<0>", name) for name in names),
    ]
    files = {
        "HEAD": f"{history.head}\n".encode(),
        "config": config.encode(),
        "packed-refs": _packed_refs(history.refs),
        "info/attributes": _ATTRIBUTES,
        "info/exclude": b"".join(line + b"\n" for line in excludes),
    }
    if history.shallow:
        files["shallow"] = "".join(f"{commit}\n" for commit in history.shallow).encode()
    for folder in "", "hooks", "info", "objects", "objects/info", "refs", "refs/heads", "refs/tags":
        (root / ".git" / folder).mkdir()
    for name, content in files.items():
        (root / ".git" / name).write_bytes(content)


def link_objects(root: Path, objects: Path) -> None:
    """Make a new git directory read the objects in another folder too."""
    (root / ".git/objects/info/alternates").write_bytes(bytes(objects) + b"\n")


def write_index(root: Path, index: Index, object_format: str) -> None:
    """Give a git directory an index. It must have none, and must itself be no symlink."""
    with (root / ".git/index").open("xb") as file:
        file.write(index.encode(root, object_format))
    # Git then compares the content of each file from that same second, whose time cannot show an edit.
    second = int((root / ".git/index").stat().st_mtime)
    os.utime(root / ".git/index", (second, second))


async def add_blobs(root: Path, source: Repository, blobs: Collection[str]) -> None:
    """Copy blobs into a git directory in which no command has run yet."""
    if blobs:
        wanted = "".join(f"{blob}\n" for blob in blobs).encode()
        pack = await source.git("pack-objects", "--stdout", "--quiet", "--window=0", stdin=wanted)
        await Repository(root / ".git", source.object_format).git("index-pack", "--stdin", stdin=pack)


async def commit_entries(
    root: Path, history: History, entries: Collection[GitEntry], object_format: str, *, amend: bool
) -> None:
    """Commit these files at the head of `history`, in a git directory in which no command has run yet.

    With `amend`, the commit takes the place of the head, and gets its tags.
    """
    repo, head = Repository(root / ".git", object_format), history.head
    with repo.temp_dir() as folder:
        (folder / "index").write_bytes(Index(entries).encode(root, object_format))
        tree = (await repo.git("write-tree", env={"GIT_INDEX_FILE": str(folder / "index")})).decode().strip()
    if amend:
        commit = await _copy_object(repo, "commit", head, f"tree {tree}")
        if head in history.shallow:
            (root / ".git/shallow").write_text("".join(f"{each}\n" for each in (*history.shallow, commit)))
        await _move_tags(repo, history, commit)
    else:
        commit = await repo.commit(tree, head, "The change", DEFAULT_AUTHOR, datetime.now(UTC))
    (root / ".git/HEAD").write_text(f"{commit}\n")


async def _move_tags(repo: Repository, history: History, commit: str) -> None:
    """Move the tags at the head of `history` to another commit."""
    moved = {history.head: commit}
    listing = await repo.git("for-each-ref", "--format=%(objectname) %(object)")
    for tag, _, target in (line.partition(" ") for line in listing.decode().splitlines()):
        if target == history.head:
            moved[tag] = await _copy_object(repo, "tag", tag, f"object {commit}")
    refs = {name: moved.get(sha, sha) for name, sha in history.refs.items()}
    (repo.git_dir / "packed-refs").write_bytes(_packed_refs(refs))


async def _copy_object(repo: Repository, kind: str, sha: str, first_line: str) -> str:
    """Store a commit or a tag again with another first line, which says what it points to."""
    _, _, fields = (await repo.git("cat-file", kind, sha)).partition(b"\n")
    content = f"{first_line}\n".encode() + fields
    # Old objects can have an author or a date that git would no longer write.
    copy = await repo.git("hash-object", "-t", kind, "-w", "--literally", "--stdin", stdin=content)
    return copy.decode().strip()


def _packed_refs(refs: Mapping[str, str]) -> bytes:
    return b"".join(encode_path(f"{sha} {name}\n") for name, sha in refs.items())
