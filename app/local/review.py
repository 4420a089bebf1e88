"""Works out which change and which config `pullwright review` was asked about, and runs the review."""

import os
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory

from app.local.config import usable
from app.terminal import note, read_input
from pullwright.config import RepoConfig
from pullwright.config_file import CONFIG_PATHS, LoadedConfig, load_config, parse_config
from pullwright.errors import UsageError
from pullwright.git.local import LocalRepository
from pullwright.git.repository import EMPTY_TREE, Repository
from pullwright.model.settings import ModelSettings
from pullwright.review.attributes import read_attributes
from pullwright.review.change import Change
from pullwright.review.engine import review
from pullwright.review.findings import Review, Skipped
from pullwright.review.folders import collect, name_of


@dataclass(frozen=True)
class Target:
    repo: Path
    paths: list[Path]
    base: str | None
    head: str | None
    diff: Path | None

    @property
    def has_revisions(self) -> bool:
        return self.base is not None or self.head is not None

    @property
    def is_whole_files(self) -> bool:
        return bool(self.paths) and not self.has_revisions and not self.diff


@dataclass(frozen=True)
class _Clone:
    local: LocalRepository
    scratch: Repository
    default: str | None  # the default branch's commit, if there is such a branch


async def review_target(target: Target, settings: ModelSettings | None) -> Review:
    if target.diff and target.has_revisions:
        raise UsageError("--diff cannot be combined with --base or --head.")
    if not target.repo.is_dir():
        raise UsageError(f"--repo: {target.repo} is not a folder.")
    paths = [_locate(path, target) for path in target.paths]
    root = _root(target, paths)
    with TemporaryDirectory(prefix="pullwright-") as folder:
        needs_git = not (target.diff or target.is_whole_files)
        clone = await _open(root, Path(folder) / "git") if needs_git or _is_clone(root) else None
        config = await _config(root, clone)
        skipped: list[Skipped] = []
        if clone and needs_git:
            change = await _between(target, clone)
        else:
            change, skipped = _from_disk(target, paths, root)
            if clone and clone.default:
                change = replace(change, attributes=await read_attributes(clone.scratch, clone.default))
        if paths and not target.is_whole_files:
            change = _narrowed(change, paths, root)
        if not change.files:
            note("There is nothing to review.")
        result = await _review(change, config, settings)
    return result.model_copy(update={"skipped": result.skipped + skipped})


async def _review(change: Change, config: RepoConfig, settings: ModelSettings | None) -> Review:
    if not settings:
        return await review(change, config, None)
    from pullwright.model.client import Model

    async with Model(settings) as model:
        return await review(change, config, model)


def _locate(path: Path, target: Target) -> Path:
    """A relative path starts at --repo, or failing that at the current folder."""
    places = [place for place in (target.repo / path, path) if os.path.lexists(place)]
    if target.is_whole_files and not (places and places[0].exists()):
        raise UsageError(f"{path}: no such file or folder.")
    return Path(os.path.realpath(places[0] if places else target.repo / path))


def _root(target: Target, paths: list[Path]) -> Path:
    """Whole files follow the config of the clone that they are in, wherever the command is run."""
    folder = target.repo.resolve()
    clones = {clone for path in paths if (clone := _clone_around(path))} if target.is_whole_files else set()
    if len(clones) > 1:
        raise UsageError("These paths are in different repositories. Review them one repository at a time.")
    return clones.pop() if clones else _clone_around(folder) or folder


def _clone_around(path: Path) -> Path | None:
    return next(filter(_is_clone, (path, *path.parents)), None)


def _is_clone(folder: Path) -> bool:
    return os.path.lexists(folder / ".git")


async def _open(root: Path, git_dir: Path) -> _Clone:
    local = await LocalRepository.open(root)
    try:
        branch = await local.default_branch()
    except UsageError:  # there are no commits yet
        branch = "HEAD"
    return _Clone(
        local, await local.borrow(git_dir), None if branch == "HEAD" else await local.resolve(branch)
    )


async def _config(root: Path, clone: _Clone | None) -> RepoConfig:
    if clone and clone.default:
        loaded = await load_config(clone.scratch, clone.default)
    else:
        name = next((name for name in CONFIG_PATHS if (root / name).is_file()), None)
        loaded = parse_config(read_input(root / name), name) if name else LoadedConfig()
    return usable(loaded)


async def _between(target: Target, clone: _Clone) -> Change:
    local, scratch = clone.local, clone.scratch
    base = clone.default if target.base is None else await local.resolve(target.base)
    if target.head is not None:
        if not base:
            raise UsageError("Cannot tell which branch is the default. Name it with --base.")
        head = await local.resolve(target.head)
        return await Change.between(scratch, await scratch.merge_base(base, head), head)
    if base:
        base = await scratch.merge_base(base, await local.resolve("HEAD"))
    else:
        note("Found no default branch, so only uncommitted changes are reviewed. Name one with --base.")
        base = await local.resolve("HEAD") if await local.branches() else EMPTY_TREE
    return await Change.between(scratch, base, await local.working_tree(scratch))


def _from_disk(target: Target, paths: list[Path], root: Path) -> tuple[Change, list[Skipped]]:
    if target.diff:
        return Change.from_patch(read_input(target.diff)), []
    collection = collect(paths, root)
    return Change.from_files(collection.contents), collection.skipped


def _narrowed(change: Change, paths: list[Path], root: Path) -> Change:
    chosen = set()
    for path in paths:
        if not path.is_relative_to(root):
            raise UsageError(f"{path} is outside {root}.")
        prefix = "" if path == root else f"{name_of(path, root)}/"
        names = {
            file.path
            for file in change.files
            if f"{file.path}/".startswith(prefix) or f"{file.old_path or ''}/".startswith(prefix)
        }
        # A mistyped path must not pass for a clean review.
        if not names and not path.exists():
            raise UsageError(f"{path} is neither in the change nor on disk.")
        chosen |= names
    return replace(change, files=[file for file in change.files if file.path in chosen])
