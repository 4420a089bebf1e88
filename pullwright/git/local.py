"""Reads a user's own clone. Only `add_branch` writes to it, and none of its hooks or filters ever runs."""

import asyncio
import hashlib
import os
import re
import shlex
import shutil
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Self

from pullwright.errors import UsageError
from pullwright.git.errors import GitError
from pullwright.git.origins import LocalOrigin
from pullwright.git.paths import join_records, split_records
from pullwright.git.process import inherited_env, run_git
from pullwright.git.repository import (
    DEFAULT_AUTHOR,
    LFS_POINTER,
    Author,
    Repository,
    explain_branch_conflict,
    init_git_dir,
    is_revision,
    parse_branches,
)

_CONFIG_ENV = ("HOME", "XDG_CONFIG_HOME", "GIT_CONFIG_GLOBAL", "GIT_CONFIG_SYSTEM", "GIT_CONFIG_NOSYSTEM")
_USUAL_DEFAULTS = ("main", "master", "trunk", "develop")
_ANCESTRY = re.compile(r"[~^]")
_COMMIT_ID = re.compile(r"[0-9a-f]{40}|[0-9a-f]{64}")
_PULL_REF = re.compile(r"(?:pull|merge-requests)/\d+/(?:head|merge)")

# These say how files on disk relate to those in git. None of them names a program.
_WORKTREE_SETTINGS = ("autocrlf", "eol", "filemode", "symlinks", "ignorecase", "precomposeunicode")

_NAME_A_BASE = "name the branch or commit that the change started from with --base"


@dataclass(frozen=True)
class LocalRepository:
    """A clone on the user's machine."""

    root: Path
    git_dir: Path  # holds HEAD and the index
    common_dir: Path  # holds objects and refs; another folder only in a linked worktree
    settings: dict[str, str] = field(repr=False)  # the user's git config, as data

    @classmethod
    async def open(cls, path: Path) -> Self:
        if not path.is_dir():
            raise UsageError(f"{path} is not a folder.")
        try:
            options = "--show-toplevel", "--git-dir", "--git-common-dir"
            outputs = [await _query_with_user_config(path, "rev-parse", option) for option in options]
            listing = await _query_with_user_config(path, "config", "--list", "-z")
        except GitError as error:
            if "not a git repository" in str(error):
                raise UsageError(f"{path.resolve()} is not a git repository, nor inside one.") from None
            raise UsageError(f"Cannot use the clone at {path.resolve()}: {error}") from None
        folders = (os.fsdecode(output.removesuffix(b"\n")) for output in outputs)
        root, git_dir, common_dir = ((path / folder).resolve() for folder in folders)
        records = (os.fsdecode(record).partition("\n") for record in split_records(listing))
        settings = {key: value if has_value else "true" for key, has_value, value in records}
        return cls(root, git_dir, common_dir, settings)

    @property
    def is_shallow(self) -> bool:
        return (self.common_dir / "shallow").exists()

    @property
    def remotes(self) -> list[str]:
        """The names of the remotes, with `origin` first."""
        url_keys = [key for key in self.settings if key.startswith("remote.") and key.endswith(".url")]
        names = [key.removeprefix("remote.")[: -len(".url")] for key in url_keys]
        return sorted(names, key=lambda name: name != "origin")

    async def resolve(self, rev: str) -> str:
        """Return the id of the commit that `rev` names, or raise a UsageError that says what to fetch.

        As in `git checkout`, a remote's branch needs no prefix.
        """
        if found := await self._find(rev):
            return found
        if rev == "HEAD":
            raise UsageError(f"{self.root} has no commits yet on its current branch.")
        name = _ANCESTRY.split(rev)[0]
        advice = ""
        if name and await self._find(name):  # so it is an ancestor that is missing
            if self.is_shallow:
                advice = f" It is a shallow clone: run `{self.fetch_command()}`."
        elif name:
            for remote in self.remotes:
                if found := await self._find(f"refs/remotes/{remote}/{rev.removeprefix('refs/heads/')}"):
                    return found
            is_fetchable_name = is_revision(name) and name.strip("0")
            if is_fetchable_name and (self.remotes or self.is_shallow):
                advice = f" If it has not been fetched, run `{self.fetch_command(name)}`."
        raise UsageError(f"{rev!r} names no commit in {self.root}.{advice}")

    def fetch_command(self, missing: str = "") -> str:
        """Return the shell command that fetches all branches in full, and the ref or commit `missing`."""
        name = missing.removeprefix("refs/").removeprefix("remotes/")
        named = [remote for remote in self.remotes if name.startswith(f"{remote}/")]
        remote = next(iter(named or self.remotes), None)
        words = ["git", "fetch", "--unshallow"] if self.is_shallow else ["git", "fetch"]
        refspecs = [f"+refs/heads/*:refs/remotes/{remote or 'origin'}/*"]
        if _COMMIT_ID.fullmatch(missing):  # after a force push it is on no branch
            refspecs.append(missing)
        elif _PULL_REF.fullmatch(name):
            refspecs.append(f"+refs/{name}:refs/{name}")
        elif missing and not named:
            words.append("--tags")
        return shlex.join([*words, remote or "URL", *refspecs])

    async def current_branch(self) -> str | None:
        """Return the name of the branch that is checked out, or None if HEAD is detached."""
        ref = os.fsdecode(await self._git("symbolic-ref", "--quiet", "HEAD", ok=(0, 1))).strip()
        return ref.removeprefix("refs/heads/") or None

    async def remote_branches(self) -> list[str]:
        return [ref for ref in await self._refs() if ref.startswith("refs/remotes/")]

    async def named_default_branch(self) -> str | None:
        """Return the ref that a remote calls its default, or else one with a usual name, or else None."""
        refs = await self._refs()
        remotes = [f"refs/remotes/{name}" for name in ("origin", *self.remotes)]
        names = [self.settings.get("init.defaultbranch"), *_USUAL_DEFAULTS]
        candidates = [f"{remote}/HEAD" for remote in remotes]
        candidates += [f"{place}/{name}" for name in names if name for place in (*remotes, "refs/heads")]
        return next((refs[candidate] for candidate in candidates if candidate in refs), None)

    async def default_branch(self) -> str:
        """Return the named default branch, or else the only other branch, or else "HEAD"."""
        if named := await self.named_default_branch():
            return named
        if not (refs := await self._refs()):
            await self.resolve("HEAD")
        return _only_other_branch(refs, f"refs/heads/{await self.current_branch() or ''}") or "HEAD"

    async def borrow(self, git_dir: Path) -> Repository:
        """Create a scratch repository that reads the clone's objects, but not its refs."""
        object_format = self.settings.get("extensions.objectformat", "sha1")
        repo = await Repository.create(git_dir, object_format, self.common_dir)
        origin = LocalOrigin(self.root, (self.git_dir, self.common_dir), self._default_branch_tip)
        return replace(repo, origin=origin)

    async def working_tree(self, scratch: Repository) -> str:
        """Store the uncommitted changes and new files as a tree in `scratch`, and return its id."""
        tree = await _store_working_tree(self, scratch)
        if scratch.origin:
            scratch.origin.snapshots[tree] = await self._find("HEAD")
        return tree

    async def author(self) -> Author:
        """Return the user's git identity, or Pullwright's own where none is set."""
        name = os.environ.get("GIT_AUTHOR_NAME") or self.settings.get("user.name")
        email = os.environ.get("GIT_AUTHOR_EMAIL") or self.settings.get("user.email")
        return Author(name or DEFAULT_AUTHOR.name, email or DEFAULT_AUTHOR.email)

    async def branches(self) -> set[str]:
        return set(await self._branches())

    async def add_branch(self, scratch: Repository, sha: str, name: str) -> None:
        """Bring the commit in from `scratch`, which borrows from this clone, as a new branch."""
        tips = await self._git("for-each-ref", "--format=%(objectname)", "refs/heads")
        known = [*tips.decode().split(), await self._find("HEAD")]
        wanted = "".join([f"{sha}\n", *(f"^{tip}\n" for tip in known if tip)])
        pack = await scratch.git("pack-objects", "--revs", "--stdout", "--quiet", stdin=wanted.encode())
        await self._git("unpack-objects", "-q", stdin=pack)
        try:
            await self._git("update-ref", "-m", "pullwright", f"refs/heads/{name}", sha, "")  # only if new
        except GitError as error:
            existing = await self._branches()
            if existing.get(name) != sha:
                raise explain_branch_conflict(error, existing, name) from None

    async def _default_branch_tip(self) -> str | None:
        try:
            return await self._find(await self.default_branch())
        except UsageError:  # no commits yet
            return None

    async def _refs(self) -> dict[str, str]:
        """Map the full name of each local and remote branch to itself, or to the ref that it points at."""
        listing = await self._git(
            "for-each-ref", "--format=%(refname) %(symref)", "refs/heads", "refs/remotes"
        )
        lines = (line.partition(" ") for line in os.fsdecode(listing).split("\n") if line)
        return {name: target or name for name, _, target in lines}

    async def _branches(self) -> dict[str, str]:
        listing = await self._git("for-each-ref", "--format=%(objectname)%09%(refname)", "refs/heads")
        return parse_branches(listing)

    async def _find(self, rev: str) -> str | None:
        if not is_revision(rev):
            return None
        # In two steps, because a suffix would become part of a search such as ":/fix".
        for suffix in "", "^{commit}":
            found = await self._git("rev-parse", "--verify", "--quiet", rev + suffix, ok=(0, 1, 128))
            if len(found.split()) != 1:
                return None
            rev = found.decode().strip()
        return rev

    async def _git(self, *arguments: str, stdin: bytes = b"", ok: Collection[int] = (0,)) -> bytes:
        env = {"GIT_DIR": str(self.git_dir)}
        return await run_git(*arguments, cwd=self.root, env=env, stdin=stdin, ok=ok)


async def _query_with_user_config(path: Path, *arguments: str) -> bytes:
    """Run a query with the user's config, which alone knows their name, ignore file and safe.directory."""
    env = {"GIT_CONFIG_NOSYSTEM": "0"} | inherited_env(_CONFIG_ENV)
    return await run_git(*arguments, cwd=path, env=env)


def _only_other_branch(refs: Collection[str], current: str) -> str | None:
    """Return the one branch that the current one can have started from, ignoring those that `solve` left."""
    for place in "refs/remotes/origin/", "refs/heads/":
        found = [ref for ref in refs if ref.startswith(place) and not ref.startswith(f"{place}agent/")]
        others = [ref for ref in found if ref != current]
        if len(others) == 1:
            return others[0]
    return None


# Uncommitted changes


async def _store_working_tree(local: LocalRepository, scratch: Repository) -> str:
    """Store a clone's files as `git add --all` would, but without its config, hooks and filters."""
    with scratch.temp_dir() as temp_git_dir:
        await asyncio.to_thread(_make_stand_in_git_dir, temp_git_dir, local, scratch.object_format)
        env = {
            "GIT_DIR": str(temp_git_dir),
            "GIT_WORK_TREE": str(local.root),
            "GIT_OBJECT_DIRECTORY": str(scratch.git_dir / "objects"),
        }
        git = partial(run_git, cwd=local.root, env=env, config=_worktree_config(local.settings))

        records = split_records(await git("diff-files", "-z", "--ignore-submodules=dirty"))
        facts = dict(zip(records[1::2], (record.decode().split() for record in records[::2]), strict=True))
        removed = [name for name, (*_, status) in facts.items() if status == "D"]
        touched = {name: blob for name, (_, _, blob, _, status) in facts.items() if status != "D"}
        await git("update-index", "--force-remove", "-z", "--stdin", stdin=join_records(removed))

        attributes = await git("check-attr", "-z", "--stdin", "filter", stdin=join_records(touched))
        records = split_records(attributes)
        filters = dict(zip(records[::3], records[2::3], strict=True))
        in_lfs = {name: touched[name] for name in filters if filters[name] == b"lfs"}
        same = await _unchanged_lfs_files(scratch, local.root, in_lfs)

        new = split_records(await git("ls-files", "-z", "--others", "--exclude-standard"))
        # A nested repository is listed with a trailing slash.
        names = [name for name in (*touched, *new) if name not in same and not name.endswith(b"/")]
        await git(
            "update-index", "--add", "--remove", "--replace", "-z", "--stdin", stdin=join_records(names)
        )
        return (await git("write-tree", "--missing-ok")).decode().strip()


def _make_stand_in_git_dir(temp_git_dir: Path, local: LocalRepository, object_format: str) -> None:
    """Make a git directory with the clone's index and its lists of patterns, and nothing else of it."""
    init_git_dir(temp_git_dir, object_format)
    (temp_git_dir / "info/attributes").unlink()
    sources = {path.name: path for path in (local.git_dir / "index", *local.git_dir.glob("sharedindex.*"))}
    sources |= {name: local.common_dir / name for name in ("info/exclude", "info/attributes")}
    for name, source in sources.items():
        if source.is_file():
            # `copy2` keeps the index's time, which git needs in order to know which entries to trust.
            shutil.copy2(source, temp_git_dir / name)


def _worktree_config(settings: Mapping[str, str]) -> dict[str, str]:
    keys = (f"core.{name}" for name in _WORKTREE_SETTINGS)
    config = {key: settings[key] for key in keys if key in settings}
    home = os.environ.get("XDG_CONFIG_HOME") or "~/.config"
    for key, usual in ("core.excludesfile", "ignore"), ("core.attributesfile", "attributes"):
        config[key] = os.path.expanduser(settings.get(key, f"{home}/git/{usual}"))  # noqa: PTH111 (never raises)
    return config


async def _unchanged_lfs_files(scratch: Repository, root: Path, blobs: Mapping[bytes, str]) -> set[bytes]:
    """Return the LFS files whose content is still the one that their pointer names."""
    contents = await scratch.read_blobs(blobs.values())
    same = set()
    for name, blob in blobs.items():
        pointer = LFS_POINTER.match(contents.get(blob, b""))
        if pointer and pointer[1].decode() == await asyncio.to_thread(_sha256, root / os.fsdecode(name)):
            same.add(name)
    return same


def _sha256(path: Path) -> str | None:
    if path.is_symlink() or not path.is_file():
        return None
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


# The base of a change


async def find_base(
    local: LocalRepository, scratch: Repository, base: str | None, head: str, *, needs_commits: bool
) -> str | None:
    """Return the commit that a change is compared with: that of `base`, or else of the default branch.

    Raises a UsageError that says what to fetch if there is none that shares history with `head`.
    `needs_commits` says that nothing uncommitted is to be reviewed, so the comparison may come out empty.
    That is an error where the clone may just lack the real base, as a CI checkout does.
    None means that a complete clone has no default branch, so only uncommitted work can be reviewed.
    """
    tip = await local.resolve(head)
    if base is not None:
        start = await local.resolve(base)
        await _merge_base(local, scratch, base, start, head, tip)
        return start

    named_default = await local.named_default_branch()
    incomplete = await _describe_incomplete_clone(local)
    branch = named_default or await local.default_branch()
    has_no_default = branch == "HEAD"
    if incomplete and not has_no_default:
        has_no_default = await _is_checked_out_branch(local, branch, tip, is_guess=not named_default)
    if has_no_default:
        if incomplete or needs_commits:
            raise UsageError(_no_default_branch_message(local, incomplete))
        return None

    start, name = await local.resolve(branch), branch.split("/", 2)[2]
    is_merged = await _merge_base(local, scratch, name, start, head, tip) == tip
    # What is uncommitted in a CI checkout is a build's output, and not the change that was meant.
    is_ci_checkout = local.is_shallow and not await local.current_branch()
    may_be_wrong_base = incomplete or not named_default
    if is_merged and (is_ci_checkout or (needs_commits and may_be_wrong_base)):
        cause = f"There is no base to compare with: {name} already has every commit of {head}"
        if local.is_shallow or await _lacks_branches(local):
            raise UsageError(f"{cause}, and {incomplete}. Run `{local.fetch_command()}`, and {_NAME_A_BASE}.")
        raise UsageError(f"{cause}. To review commits, {_NAME_A_BASE}.")
    return start


async def _merge_base(
    local: LocalRepository, scratch: Repository, base: str, start: str, head: str, tip: str
) -> str:
    """Return the merge base of `start` and `tip`, or raise an error that calls them `base` and `head`."""
    try:
        return await scratch.merge_base(start, tip)
    except UsageError:
        if not local.is_shallow:
            raise UsageError(
                f"{base} and {head} have no common ancestor: their histories are unrelated."
            ) from None
        raise UsageError(
            f"There is no base to compare with: this shallow clone ends before {base} and {head} meet. "
            f"Run `{local.fetch_command()}`."
        ) from None


async def _describe_incomplete_clone(local: LocalRepository) -> str | None:
    """Say why the clone may not show where HEAD came from, or return None for an ordinary clone."""
    if local.is_shallow:
        return "this is a shallow clone"
    if await _lacks_branches(local):
        return "this clone has not fetched all branches"
    return None if await local.current_branch() else "HEAD is detached"


async def _lacks_branches(local: LocalRepository) -> bool:
    """Return whether the clone has fetched only some of its remote's branches."""
    if not local.remotes:
        return False
    if "*" not in local.settings.get(f"remote.{local.remotes[0]}.fetch", ""):  # as with --single-branch
        return True
    # Some CI systems fetch one commit into a new repository, and reset its first branch to that.
    has_fetched = (local.git_dir / "FETCH_HEAD").exists() and (local.git_dir / "FETCH_HEAD").stat().st_size
    if not has_fetched:
        return False
    # Fetching a branch by name also records it, so the remote's branches need not be empty.
    fetched, current = await local.remote_branches(), await local.current_branch()
    named = await local.named_default_branch()
    if not named and len(fetched) == 1:
        return await local.resolve(fetched[0]) == await local.resolve("HEAD")
    is_on_remote = any(ref.endswith(f"/{current}") for ref in fetched)
    return not fetched or (named == f"refs/heads/{current}" and not is_on_remote)


async def _is_checked_out_branch(local: LocalRepository, branch: str, tip: str, *, is_guess: bool) -> bool:
    """Return whether the supposed default branch is only the one that the checkout made or fetched."""
    current = await local.current_branch()
    if branch == f"refs/heads/{current}":
        return True
    return is_guess and (branch == f"refs/remotes/origin/{current}" or await local.resolve(branch) == tip)


def _no_default_branch_message(local: LocalRepository, incomplete: str | None) -> str:
    cause = "There is no base to compare with: no default branch was found"
    if incomplete:
        cause += f", and {incomplete}"
    if local.remotes or local.is_shallow:
        return f"{cause}. Run `{local.fetch_command()}`. If that is not enough, {_NAME_A_BASE}."
    return f"{cause}. To review commits, {_NAME_A_BASE}."
