"""Updates the lock files of a tree whose manifests were edited."""

import json
import re
import tomllib
from collections.abc import Collection
from posixpath import basename
from urllib.parse import urlsplit

from pullwright.git.repository import Repository
from pullwright.sandbox.base import MB, CommandResult
from pullwright.sandbox.files import read_regular
from pullwright.sandbox.folders import scratch_folder
from pullwright.sandbox.network.gateway import PackageIndexes, find_indexes
from pullwright.sandbox.network.mirror import NPM_REGISTRY_HOST, is_public_index, public_npm_hosts
from pullwright.sandbox.projects import BuildEnv
from pullwright.sandbox.setup.cache import (
    LOCK_FILE,
    TreeFiles,
)
from pullwright.sandbox.setup.checkouts import Checkouts, SetupFailed
from pullwright.sandbox.tree import SourceTree, get_table, is_under

_MANIFEST = re.compile(r"package\.json|pyproject\.toml|Cargo\.toml|go\.mod|Gemfile|.*\.(?:gemspec|..proj)")
_MANIFEST_BY_TOOLCHAIN = {"python": "pyproject.toml", "node": "package.json"}
_MAX_LOCK_BYTES = 20 * MB
_ADDRESS = re.compile(rb"https?://[\w.-]+(?::\d+)?")
# npm finds a registry's package without this line.
_NPM_RESOLVED_LINE = re.compile(
    rb'^ *"resolved": "(https?://[^/"]+)/[^"]*/-/[^"/]+\.tgz",\r?\n', re.MULTILINE
)


async def relock(checkouts: Checkouts, rev: str, before: TreeFiles) -> dict[str, bytes]:
    """Return each lock file of `rev` that its edited manifests change. Raises SetupFailed.

    The agent cannot do this, having no network. The lock files are taken to have been right for `before`.
    """
    repo, after = checkouts.repo, await checkouts.files(rev)
    # go.mod is both a manifest and a lock file.
    locks = [path for path in after if LOCK_FILE.match(basename(path)) or basename(path) == "go.mod"]
    if not locks or not await _dependencies_changed(repo, checkouts.build_env, before, after):
        return {}
    async with checkouts.stage_change(rev) as staged, scratch_folder(staged.context.scratch) as folder:
        if not staged.context.detection.relock:
            return {}
        result = await staged.context.run_setup(staged.tree, folder, relock=True)
        if not result.ok:
            raise SetupFailed(result)
        present = filter(SourceTree(staged.tree).has, locks)
        written = {lock: read_regular(staged.tree / lock, _MAX_LOCK_BYTES) for lock in present}
    blobs = await repo.read_blobs(after[lock].id for lock in written)
    changed, indexes = {}, await find_indexes()
    for lock, new in written.items():
        old = blobs[after[lock].id]
        cleaned = old if new is None else without_mirror(lock, old, new, result, indexes)
        if cleaned != old:
            changed[lock] = cleaned
    return changed


async def _dependencies_changed(
    repo: Repository, build_env: BuildEnv, before: TreeFiles, after: TreeFiles
) -> bool:
    """Return whether one of the build environment's manifests differs in a part that lock files follow."""
    manifest_name = _MANIFEST_BY_TOOLCHAIN.get(build_env.toolchain or "", "")

    def is_own_manifest(path: str) -> bool:
        is_manifest = bool(_MANIFEST.fullmatch(basename(path))) and path.endswith(manifest_name)
        return is_manifest and is_under(path, build_env.folder)

    entries = [entry for entry in {*before.values()} ^ {*after.values()} if is_own_manifest(entry.path)]
    blobs = await repo.read_blobs(entry.id for entry in entries)

    def locked_parts(files: TreeFiles) -> dict[str, object]:
        return {
            entry.path: _locked_part(entry.path, blobs.get(entry.id, b""))
            for entry in entries
            if files.get(entry.path) == entry
        }

    return locked_parts(before) != locked_parts(after)


def _locked_part(path: str, content: bytes) -> object:
    """Return the part of a manifest that its lock file follows."""
    try:
        if path.endswith(".json"):
            return get_table(json.loads(content)) | {"scripts": None}
        if path.endswith("pyproject.toml"):
            data = tomllib.loads(content.decode())
            keys = ("project",), ("dependency-groups",), ("tool", "uv"), ("tool", "poetry")
            return [get_table(data, *each) for each in keys]
    except (ValueError, RecursionError):
        pass
    return content


def without_mirror(
    lock: str, old: bytes, new: bytes, result: CommandResult, indexes: PackageIndexes
) -> bytes:
    """Keep the worker's package index out of an updated lock file, since others may be unable to reach it.

    Raises SetupFailed for a kind of lock file from which the address cannot be dropped.
    """
    known = set(_ADDRESS.findall(old))
    if lock.endswith(".json"):
        new = _NPM_RESOLVED_LINE.sub(lambda line: line[0] if line[1] in known else b"", new)
    registry = indexes.npm.get("registry", "")
    if registry and not is_public_index(registry) and registry.encode() not in old:
        public = [*public_npm_hosts(old.decode(errors="replace")), NPM_REGISTRY_HOST][0]
        package = rb"(?=(?:@[\w.-]+(?:/|%2[fF]))?[\w.-]+/-/)"
        new = re.sub(re.escape(registry.encode()) + package, f"https://{public}/".encode(), new)
    added_hosts = _host_names(set(_ADDRESS.findall(new)) - known)
    # A mirror's download servers are known only from having been reached.
    used = [*indexes.python, *indexes.npm.values(), *(f"https://{host}" for host in result.hosts)]
    own_hosts = _host_names([url.encode() for url in used if not is_public_index(url)])
    has_mirror = not all(map(is_public_index, [*indexes.python, *indexes.npm.values()]))
    if has_mirror and added_hosts & own_hosts:
        problem = f"{lock} cannot be updated here: it would name the worker's own package index."
        raise SetupFailed(result.model_copy(update={"exit_code": 1, "output": problem}))
    return new


def _host_names(addresses: Collection[bytes]) -> set[str | None]:
    return {urlsplit(address.decode()).hostname for address in addresses}
