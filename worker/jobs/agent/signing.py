"""Gets a commit signed where branch rules require it.

The App has no signing key, but GitHub signs the commits that an App creates through the API. So the commit is
created again there, and the copy is checked against the original.
"""

import base64
from collections.abc import Iterable
from contextlib import suppress
from typing import Any
from urllib.parse import quote

from pydantic import BaseModel

from pullwright.errors import PullwrightError
from pullwright.git.diff import SUBMODULE
from pullwright.git.errors import GitError, MissingRef
from pullwright.git.paths import encode_path
from pullwright.git.repository import GitEntry, Repository
from worker.github.errors import RequestRejected
from worker.github.session import RepoSession
from worker.jobs.context import JobContext

_PROTECTION_QUERY = """
query($owner: String!, $name: String!, $ref: String!) {
  repository(owner: $owner, name: $name) { ref(qualifiedName: $ref) { refUpdateRule { requiresSignatures } } }
}"""
_MAX_ENTRIES_PER_REQUEST = 100
_MAX_INLINE_BYTES = 100_000


class SignedCommit(BaseModel):
    """The signed copy of a commit. It is saved so that a run which starts again pushes the very same one."""

    original: str
    commit: str


async def requires_signature(session: RepoSession, branches: Iterable[str]) -> bool:
    """Return whether a ruleset or a branch protection rule requires signatures on one of the branches."""
    owner, name = session.name.split("/")
    for branch in dict.fromkeys(branches):
        # The two are separate APIs, and some plans and servers lack either.
        with suppress(RequestRejected):
            rules = await session.get_all_pages(f"rules/branches/{quote(branch, safe='')}")
            if any(rule["type"] == "required_signatures" for rule in rules):
                return True
        with suppress(RequestRejected):
            data = await session.graphql(
                _PROTECTION_QUERY, owner=owner, name=name, ref=f"refs/heads/{branch}"
            )
            ref = data["repository"]["ref"] or {}
            protection = ref.get("refUpdateRule") or {}
            if protection.get("requiresSignatures"):
                return True
    return False


def is_signature_error(error: GitError) -> bool:
    """Return whether a push was rejected as unsigned.

    Branch protection cannot be read for a branch that does not exist yet, so this is the only way to tell.
    """
    return "must have verified signatures" in str(error).lower()


async def sign_commit(context: JobContext, repo: Repository, commit: str) -> str:
    """Return a signed commit with the same tree, parents and message. It is on no branch yet."""
    earlier = await context.run.load("signed", SignedCommit)
    if earlier and earlier.original == commit:
        with suppress(MissingRef):  # GitHub has garbage-collected it
            await _verify_copy(context, repo, commit, earlier.commit)
            return earlier.commit
    writer = context.github.session.with_permissions(contents="write")
    try:
        signed = await _create_commit(writer, repo, commit)
    finally:
        writer.app.evict_token(writer.scope)
    await context.run.save("signed", SignedCommit(original=commit, commit=signed))
    await context.run.add_step("signed", signed)
    await _verify_copy(context, repo, commit, signed)
    return signed


async def _verify_copy(context: JobContext, repo: Repository, original: str, signed: str) -> None:
    """Fetch the signed commit, and compare the object itself rather than what the API says of it."""
    await context.git.fetch({"signed": signed})
    if await repo.tree(signed) != await repo.tree(original):
        raise PullwrightError("The commit that GitHub signed does not have the tree that was verified.")
    if await _parents(repo, signed) != await _parents(repo, original):
        raise PullwrightError("The commit that GitHub signed has other parents than it was given.")


async def _create_commit(session: RepoSession, repo: Repository, commit: str) -> str:
    """Create the commit through the API. A repeated request at worst leaves an unreferenced object."""
    parents = await _parents(repo, commit)
    tree = await repo.tree(commit)
    if await _upload_tree(session, repo, tree, parents) != tree:
        raise PullwrightError(
            "GitHub made another tree than the one that was verified, so it was not signed."
        )
    message = (await repo.git("cat-file", "commit", commit)).partition(b"\n\n")[2].decode()
    # With an author or a committer, GitHub would not sign it.
    request = {"message": message, "tree": tree, "parents": parents}
    created = await session.send_idempotent("POST", "git/commits", request)
    if not created["verification"]["verified"]:
        raise PullwrightError(
            "The branch rules require signed commits, but GitHub did not sign the App's "
            f"({created['verification']['reason']}). On GitHub Enterprise Server, turn on web commit signing."
        )
    return str(created["sha"])


async def _upload_tree(session: RepoSession, repo: Repository, tree: str, parents: list[str]) -> str:
    """Upload the tree as changes to the parent that is most like it, and return GitHub's id for it."""
    entries = set(await repo.entries(tree))
    parent_entries = {parent: set(await repo.entries(parent)) for parent in parents}
    nearest = min(parent_entries, key=lambda parent: len(parent_entries[parent] ^ entries))
    ids_on_github = {entry.id for each in parent_entries.values() for entry in each}
    paths = {entry.path for entry in entries}

    # Deletions come first, since a file may be replaced by a folder.
    changes = [_tree_change(entry, sha=None) for entry in parent_entries[nearest] if entry.path not in paths]
    changed = entries - parent_entries[nearest]
    blobs = await repo.read_blobs(entry.id for entry in changed if entry.id not in ids_on_github)
    for entry in changed:
        source = await _blob_source(session, blobs[entry.id]) if entry.id in blobs else {"sha": entry.id}
        changes.append(_tree_change(entry, **source))

    uploaded = await repo.tree(nearest)
    for start in range(0, len(changes), _MAX_ENTRIES_PER_REQUEST):
        request = {"base_tree": uploaded, "tree": changes[start : start + _MAX_ENTRIES_PER_REQUEST]}
        uploaded = (await session.send_idempotent("POST", "git/trees", request))["sha"]
    return uploaded


async def _blob_source(session: RepoSession, content: bytes) -> dict[str, str]:
    """Return a tree entry's `content`, or upload a blob and return its `sha`.

    Plain text is sent inline, since GitHub allows only 80 writes a minute.
    """
    if 0 < len(content) <= _MAX_INLINE_BYTES and b"\0" not in content and b"\r" not in content:
        with suppress(UnicodeDecodeError):
            return {"content": content.decode()}
    blob = {"content": base64.b64encode(content).decode(), "encoding": "base64"}
    return {"sha": (await session.send_idempotent("POST", "git/blobs", blob))["sha"]}


def _tree_change(entry: GitEntry, **source: str | None) -> dict[str, Any]:
    try:
        path = encode_path(entry.path).decode()
    except UnicodeDecodeError:
        raise PullwrightError(
            f"GitHub cannot sign a change to {entry.path}: its name is not UTF-8."
        ) from None
    entry_type = "commit" if entry.mode == SUBMODULE else "blob"
    return {"path": path, "mode": entry.mode, "type": entry_type, **source}


async def _parents(repo: Repository, commit: str) -> list[str]:
    return (await repo.git("rev-parse", f"{commit}^@")).decode().split()
