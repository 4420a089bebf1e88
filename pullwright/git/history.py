"""Copies a repository's history up to one commit, without its private files, for untrusted code to read.

The copy is one pack of what that commit and its tags lead to. A commit keeps its id unless it, or one of its
ancestors, holds a private file. It is then rewritten, since even a file's id would confirm a guessed secret.
"""

import asyncio
import hashlib
import io
import re
import struct
import zlib
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from itertools import pairwise
from pathlib import Path

from pydantic import BaseModel

from pullwright.git.diff import SUBMODULE
from pullwright.git.errors import GitError
from pullwright.git.paths import decode_path, encode_path, split_records
from pullwright.git.repository import Repository, batches_by_size, blob_id
from pullwright.git.worktree import SkipPath, is_entry_skipped

MAX_COMMITS = 10_000
MAX_OLD_BYTES = 200 * 1024**2  # of the files' earlier versions, as git has compressed them
MAX_REWRITTEN_BYTES = 64 * 1024**2  # of folder listings that are searched for private files
_MAX_LISTING_BYTES = 32 * 1024**2  # about 250,000 changed files
_COMMITS_AT_ONCE = 250
_RAW_DIFF = ("diff-tree", "--stdin", "-r", "--root", "--raw", "-z")
_SIGNATURE_HEADER = re.compile(rb"^gpgsig\S* .*\n(?: .*\n)*", re.MULTILINE)
_TAG_SIGNATURE = re.compile(rb"^-----BEGIN [A-Z ]+-----\n.*", re.MULTILINE | re.DOTALL)
_PACK_TYPES = {"commit": 1, "tree": 2, "blob": 3, "tag": 4}
_NOT_FETCHED = b"This version of the file was not fetched: the clone is partial.\n"


@dataclass(frozen=True, slots=True)
class Tag:
    """A tag's own object, which is the commit itself unless it is annotated, and the commit that it names."""

    id: str
    commit: str


class History(BaseModel):
    """What a git directory needs, besides the copied objects, to show the history."""

    head: str
    refs: dict[str, str] = {}  # ids by full name
    shallow: list[str] = []  # the commits whose parents are left out
    warning: str = ""  # what is missing that the repository itself has


@dataclass(frozen=True, slots=True)
class _Change:
    """How a commit changed one file. A merge has an old version for each parent."""

    commit: str
    path: bytes
    mode: str
    old: list[str]
    new: str | None  # None if it was deleted


def parse_tags(listing: bytes) -> dict[str, Tag]:
    """Return tags by their full name, from the output of `git show-ref --tags --dereference`."""
    lines = (line.partition(" ") for line in decode_path(listing).split("\n") if line)
    ids = {name: sha for sha, _, name in lines}
    return {name: Tag(sha, ids.get(name + "^{}", sha)) for name, sha in ids.items() if "^" not in name}


async def copy_history(
    repo: Repository, commit: str, tags: Mapping[str, Tag], folder: Path, skip: SkipPath, private: SkipPath
) -> History:
    """Write the history of `commit` as a pack in `folder`/objects. `folder`/work is left to be removed.

    Paths in `skip` are in no revision. Of other `private` paths, only the content at `commit` is kept.
    """
    work = await repo.borrow(folder / "work")
    try:
        return await _copy(work, commit, tags, folder, skip, private)
    except GitError as error:  # damage to old objects must not stop work on the files that are whole
        (work.git_dir / "shallow").write_text(f"{commit}\n")
        history = await _copy(work, commit, tags, folder, skip, private)
        history.warning = f"The sandbox's git history has only its last commit: {str(error).splitlines()[0]}"
        return history


async def _copy(
    work: Repository, commit: str, tags: Mapping[str, Tag], folder: Path, skip: SkipPath, private: SkipPath
) -> History:
    graph = _Graph(work, await _read_parents(work, commit))
    changes, sizes = await _scan_within_limits(graph)
    entries = await work.entries(commit)
    shown = (entry.id for entry in entries if not is_entry_skipped(skip, entry.path, entry.mode))
    present = await asyncio.to_thread(set, shown)
    dropped = await _find_private_versions(work, changes, present, skip, private)
    rewriter = _Rewriter(work, dropped)
    await rewriter.rewrite_commits(graph)
    refs = await rewriter.rewrite_tags({name: tag for name, tag in tags.items() if tag.commit in graph.kept})

    history = History(head=rewriter.commit(commit), refs=refs, warning=graph.warning)
    if tags and graph.ends and not refs:
        history.warning = f"The sandbox's git history ends after {len(graph.kept)} commits, before any tag."
    history.shallow = sorted({rewriter.commit(each) for each in graph.shallow})
    # A partial clone lacks old versions, at which `git log -p` and `git blame` would stop with an error.
    withheld = {blob for blobs in dropped.values() for blob in blobs}
    if missing := {blob for blob, size in sizes.items() if size is None} - withheld:
        placeholder = await work.write_blob(_NOT_FETCHED)
        history.refs |= {f"refs/replace/{blob}": placeholder for blob in missing}
    (work.git_dir / "shallow").write_text("".join(f"{each}\n" for each in history.shallow))
    (folder / "objects/pack").mkdir(parents=True, exist_ok=True)
    wanted = "".join(f"{each}\n" for each in {history.head, *history.refs.values()})
    options = "--revs", "--quiet", "--delta-base-offset", "--window=3", "--missing=allow-any"
    await work.git(
        "pack-objects", *options, str(folder.resolve() / "objects/pack/pack"), stdin=wanted.encode()
    )
    return history


# Which commits are copied


async def _read_parents(work: Repository, commit: str) -> dict[str, list[str]]:
    listing = await work.git("rev-list", "--parents", f"--max-count={MAX_COMMITS}", commit, "--")
    return {ids[0]: ids[1:] for ids in map(str.split, listing.decode().splitlines())}


class _Graph:
    """The commits to copy: the newest ones, and their parents, at which the history then ends."""

    def __init__(self, work: Repository, parents: dict[str, list[str]]) -> None:
        self.work = work
        self.head = next(iter(parents))
        self.parents = parents  # of the newest commits, newest first
        self.has_old_trees = True
        file = work.git_dir / "shallow"
        self._shallow_in_clone = set(file.read_text().split()) if file.exists() else set()
        self.cut(len(parents))

    def cut(self, count: int) -> None:
        """Keep only this many of the newest commits, and make git see it so."""
        self.parents = dict(list(self.parents.items())[:count])
        # Git hides all of a shallow commit's parents, so a merge cannot itself be the end of just one line.
        self.kept = dict.fromkeys(
            [self.head, *(each for parents in self.parents.values() for each in parents)]
        )
        self.ends = [commit for commit in self.kept if commit not in self.parents]
        self.shallow = {*self.ends, *self._shallow_in_clone.intersection(self.kept)}
        (self.work.git_dir / "shallow").write_text("".join(f"{each}\n" for each in self.shallow))

    @property
    def warning(self) -> str:
        if not self.has_old_trees:
            return (
                "The sandbox's git history has no earlier versions of files: the clone is partial or damaged."
            )
        return ""

    def oldest_first(self) -> Iterator[str]:
        """Yield each commit after its parents."""
        done, pending = set(), [self.head]
        while pending:
            if waiting := [parent for parent in self.parents.get(pending[-1], ()) if parent not in done]:
                pending += waiting
            elif (commit := pending.pop()) not in done:
                done.add(commit)
                yield commit


async def _scan_within_limits(graph: _Graph) -> tuple[list[_Change], dict[str, int | None]]:
    """Cut the graph to the limits. Return its changes, and each old version's size (None if absent)."""
    work = graph.work
    while True:
        # Each end is compared with the one before it, which lists far less than all of its files would.
        lines = [*graph.parents, *graph.ends[:1], *(f"{end} {other}" for other, end in pairwise(graph.ends))]
        commits = "".join(f"{line}\n" for line in lines)
        limit = _MAX_LISTING_BYTES if graph.parents else None
        try:
            listing = await work.git(*_RAW_DIFF, "-c", stdin=commits.encode(), max_bytes=limit)
        except GitError:
            graph.has_old_trees = False
            entries = await work.entries(graph.head)
            return [_Change(graph.head, encode_path(e.path), e.mode, [], e.id) for e in entries], {}
        if limit is None or len(listing) <= limit:
            break
        graph.cut(len(graph.parents) // 3)
    changes = await asyncio.to_thread(_parse_changes, listing)
    old = {blob: None for change in changes if change.mode != SUBMODULE for blob in change.old}
    sizes = await _stored_sizes(work, old)
    counted, total = set(), 0
    for change in changes:
        if change.commit not in graph.parents:
            break
        total += sum(sizes.get(blob) or 0 for blob in change.old if blob not in counted)
        counted.update(change.old)
        if total > MAX_OLD_BYTES:
            graph.cut(list(graph.parents).index(change.commit))
            break
    return changes, sizes


def _parse_changes(listing: bytes) -> list[_Change]:
    changes, commit = [], ""
    records = iter(split_records(listing))
    for record in records:
        if not record.startswith(b":"):
            commit = record.decode()
            continue
        *facts, _ = record.decode().lstrip(":").split()
        modes, ids = facts[: len(facts) // 2], facts[len(facts) // 2 :]
        old = [blob for mode, blob in zip(modes[:-1], ids, strict=False) if mode not in ("000000", SUBMODULE)]
        changes.append(_Change(commit, next(records), modes[-1], old, ids[-1] if int(modes[-1]) else None))
    return changes


async def _stored_sizes(work: Repository, blobs: Iterable[str]) -> dict[str, int | None]:
    wanted = "".join(f"{blob}\n" for blob in blobs).encode()
    if not wanted:
        return {}
    listing = await work.git(
        "cat-file", "--buffer", "--batch-check=%(objectname) %(objectsize:disk)", stdin=wanted
    )
    rows = map(str.split, listing.decode().splitlines())
    return {blob: int(size) if size.isdigit() else None for blob, size in rows}


# Which files are left out


async def _find_private_versions(
    work: Repository, changes: list[_Change], present: set[str], skip: SkipPath, private: SkipPath
) -> dict[bytes, set[str]]:
    """Return the ids to leave out, by path. `present` is the content that the checkout shows anyway."""
    versions: dict[bytes, set[str]] = defaultdict(set)
    modes = {}
    for change in changes:
        if change.new:
            versions[change.path].add(change.new)
            modes[change.path] = change.mode

    def matching(rule: SkipPath, paths: Iterable[bytes]) -> set[bytes]:
        return {path for path in paths if is_entry_skipped(rule, decode_path(path), modes[path])}

    skipped = await asyncio.to_thread(matching, skip, versions)
    tainted = skipped | await asyncio.to_thread(matching, private, versions)
    tainted = await _follow_renames(work, changes, tainted)
    harmless = present | {blob_id(b"", work.object_format)}
    secret = {blob for path in tainted for blob in versions[path]} - harmless
    found = {path: blobs if path in skipped else blobs & secret for path, blobs in versions.items()}
    return {path: blobs for path, blobs in found.items() if blobs}


async def _follow_renames(work: Repository, changes: list[_Change], paths: set[bytes]) -> set[bytes]:
    """Return the paths together with every earlier or later name of their files."""
    added: dict[str, set[bytes]] = defaultdict(set)
    deleted: dict[str, set[bytes]] = defaultdict(set)
    for change in changes:
        if not change.old or not change.new:
            (added if change.new else deleted)[change.commit].add(change.path)
    candidates = {commit: added[commit] | deleted[commit] for commit in added.keys() & deleted.keys()}
    found, renames = set(paths), []
    while True:
        commits = [commit for commit, names in candidates.items() if not names.isdisjoint(found)]
        for commit in commits:
            del candidates[commit]
        renames += await _find_renames(work, commits)
        if not (more := {name for pair in renames if not found.isdisjoint(pair) for name in pair} - found):
            return found
        found |= more


async def _find_renames(work: Repository, commits: list[str]) -> list[tuple[bytes, bytes]]:
    if not commits:
        return []
    command = *_RAW_DIFF, "-m", "--no-commit-id", "--diff-filter=R", "-l1000"
    stdin = "".join(f"{commit}\n" for commit in commits).encode()
    try:
        records = split_records(await work.git(*command, "--find-renames", stdin=stdin))
    except GitError:  # a partial clone lacks the content to compare
        records = split_records(await work.git(*command, "--find-renames=100%", stdin=stdin))
    empty = blob_id(b"", work.object_format).encode()  # git pairs any two empty files
    renames = zip(records[::3], records[1::3], records[2::3], strict=True)
    return [(old, new) for facts, old, new in renames if empty not in facts]


# Rewriting

_TreeAt = tuple[bytes, str]  # a folder, which is empty or ends in a slash, and the id of a tree found there


@dataclass
class _Rewriter:
    """Writes copies of commits, trees and tags that lead to none of the dropped files."""

    work: Repository
    dropped: dict[bytes, set[str]]
    _commits: dict[str, str] = field(default_factory=dict)
    _trees: dict[_TreeAt, str] = field(default_factory=dict)
    _unwritten: dict[str, bytes] = field(default_factory=dict)  # as entries of a pack
    _tree_bytes: int = 0

    def __post_init__(self) -> None:
        self._folders = {path[: slash.end()] for path in self.dropped for slash in re.finditer(b"/", path)}
        self._id_bytes = hashlib.new(self.work.object_format).digest_size
        self._tree_entry = re.compile(rb"(\d+) ([^\0]+)\0(.{%d})" % self._id_bytes, re.DOTALL)
        self._empty_tree = hashlib.new(self.work.object_format, b"tree 0\0").hexdigest()

    def commit(self, original: str) -> str:
        return self._commits.get(original, original)

    async def rewrite_commits(self, graph: _Graph) -> None:
        if not self.dropped and graph.has_old_trees:
            return
        self._add("tree", b"")
        contents = await self._read(graph.kept)
        roots = {
            commit: (b"", content.split(None, 2)[1].decode())
            for commit, content in contents.items()
            if graph.has_old_trees or commit == graph.head
        }
        # The newest come first, so that the history can end where the limit is reached.
        done = 0
        for batch in batches_by_size(graph.parents.values(), lambda _: 1, _COMMITS_AT_ONCE):
            commits = [graph.head, *(parent for parents in batch for parent in parents)]
            await self._rewrite_trees({roots[commit] for commit in commits if commit in roots})
            await self._write()
            done += len(batch)
            if self._tree_bytes > MAX_REWRITTEN_BYTES:
                graph.cut(done)
                break
        await self._rewrite_trees({roots[graph.head]})  # in case it is the only commit

        def rewrite_all() -> None:
            for commit in graph.oldest_first():
                root = self._trees[roots[commit]] if commit in roots else self._empty_tree
                self._commits[commit] = self._rewrite_commit(commit, contents[commit], root)

        await asyncio.to_thread(rewrite_all)
        await self._write()

    async def rewrite_tags(self, tags: Mapping[str, Tag]) -> dict[str, str]:
        """Return the id of each tag's copy, which points straight at the copy of its commit."""
        contents = await self._read(tag.id for tag in tags.values() if tag.id != tag.commit)
        refs = {}
        for name, tag in tags.items():
            target = self.commit(tag.commit)
            header, content = f"object {target}\ntype commit\n".encode(), contents.get(tag.id)
            if content is None:
                refs[name] = target
            elif content.startswith(header):
                refs[name] = tag.id
            else:
                refs[name] = self._add("tag", header + _TAG_SIGNATURE.sub(b"", content.split(b"\n", 2)[2]))
        await self._write()
        return refs

    def _rewrite_commit(self, commit: str, content: bytes, tree: str) -> str:
        links, separator, rest = content.partition(b"\nauthor ")
        parents = (f"parent {self.commit(parent)}" for parent in links.decode().split()[3::2])
        new_links = "\n".join([f"tree {tree}", *parents]).encode()
        if new_links == links:
            return commit
        headers, _, message = rest.partition(b"\n\n")
        unsigned = _SIGNATURE_HEADER.sub(b"", headers + b"\n")
        return self._add("commit", new_links + separator + unsigned + b"\n" + message)

    async def _rewrite_trees(self, trees: set[_TreeAt]) -> None:
        """Rewrite these trees, after those of their subtrees that may hold a dropped file."""
        if not (trees := trees - self._trees.keys()):
            return
        contents = await self._read({tree for _, tree in trees})
        self._tree_bytes += sum(map(len, contents.values()))
        await self._rewrite_trees(await asyncio.to_thread(self._find_subtrees, trees, contents))
        rewritten = ((each, self._rewrite_tree(each, contents[each[1]])) for each in trees)
        self._trees |= await asyncio.to_thread(dict, rewritten)

    def _find_subtrees(self, trees: set[_TreeAt], contents: dict[str, bytes]) -> set[_TreeAt]:
        return {
            (folder + name + b"/", raw_id.hex())
            for folder, tree in trees
            for mode, name, raw_id in self._tree_entry.findall(contents[tree])
            if mode.endswith(b"40000") and folder + name + b"/" in self._folders
        }

    def _rewrite_tree(self, location: _TreeAt, content: bytes) -> str:
        folder, tree = location
        kept = []
        for mode, name, raw_id in self._tree_entry.findall(content):
            old = raw_id.hex()
            new = self._trees.get((folder + name + b"/", old), old)
            was_emptied = new != old and new == self._empty_tree
            if not was_emptied and old not in self.dropped.get(folder + name, ()):
                kept.append(b"%s %s\0%s" % (mode, name, bytes.fromhex(new)))
        rewritten = b"".join(kept)
        return tree if rewritten == content else self._add("tree", rewritten)

    async def _read(self, ids: Iterable[str]) -> dict[str, bytes]:
        wanted = "".join(f"{each}\n" for each in ids).encode()
        stream = io.BytesIO(
            await self.work.git("cat-file", "--buffer", "--batch", stdin=wanted) if wanted else b""
        )
        contents = {}
        while header := stream.readline().decode().split():
            if not header[-1].isdigit():
                raise GitError(f"The object {header[0]} is missing: the clone is partial or damaged.")
            contents[header[0]] = stream.read(int(header[-1]) + 1)[:-1]
        return contents

    def _add(self, kind: str, content: bytes) -> str:
        """Note an object to write, and return its id."""
        header = f"{kind} {len(content)}\0".encode()
        object_id = hashlib.new(self.work.object_format, header + content).hexdigest()
        # An entry starts with its type and size, in groups of seven bits.
        start, size = [_PACK_TYPES[kind] << 4 | len(content) & 15], len(content) >> 4
        while size:
            start[-1] |= 128
            start.append(size & 127)
            size >>= 7
        self._unwritten[object_id] = bytes(start) + zlib.compress(content, 0)
        return object_id

    async def _write(self) -> None:
        """Store the new objects as one pack, which is far quicker than a file for each."""
        if self._unwritten:
            pack = struct.pack(">4sII", b"PACK", 2, len(self._unwritten)) + b"".join(self._unwritten.values())
            checksum = hashlib.new(self.work.object_format, pack).digest()
            await self.work.git("index-pack", "--stdin", stdin=pack + checksum)
            self._unwritten = {}
