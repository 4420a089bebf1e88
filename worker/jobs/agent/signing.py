"""Has GitHub make a commit again, and so sign it, where branch rules ask for that."""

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
from worker.github.errors import Rejected
from worker.github.session import Session
from worker.jobs.context import JobContext

_PROTECTION = """
query($owner: String!, $name: String!, $ref: String!) {
  repository(owner: $owner, name: $name) { ref(qualifiedName: $ref) { refUpdateRule { requiresSignatures } } }
}"""
_ENTRIES_A_REQUEST = 100
_LONGEST_INLINE = 100_000  # bytes


class _Signed(BaseModel):
    """Kept, so that a run which starts again pushes the very same commit."""

    original: str
    commit: str


async def needs_signature(session: Session, branches: Iterable[str]) -> bool:
    """Rulesets and the older branch protection are asked for apart. Some plans and servers lack either."""
    owner, name = session.name.split("/")
    for branch in dict.fromkeys(branches):
        with suppress(Rejected):
            rules = await session.pages(f"rules/branches/{quote(branch, safe='')}")
            if any(rule["type"] == "required_signatures" for rule in rules):
                return True
        with suppress(Rejected):
            found = await session.graphql(_PROTECTION, owner=owner, name=name, ref=f"refs/heads/{branch}")
            if ((found["repository"]["ref"] or {}).get("refUpdateRule") or {}).get("requiresSignatures"):
                return True
    return False


def wants_signature(refusal: GitError) -> bool:
    """Branch protection cannot be read for a branch that is yet to be made, so this is how it shows."""
    return "must have verified signatures" in str(refusal).lower()


async def signed(context: JobContext, repo: Repository, commit: str) -> str:
    """A signed commit with the same tree, parents and message. It is on no branch yet."""
    earlier = await context.run.load("signed", _Signed)
    if earlier and earlier.original == commit:
        with suppress(MissingRef):  # GitHub has cleared it away
            return await _checked(context, repo, commit, earlier.commit)
    writer = context.github.session.allowed(contents="write")
    try:
        made = await _create(writer, repo, commit)
    finally:
        writer.app.forget_token(writer.scope)
    await context.run.save("signed", _Signed(original=commit, commit=made))
    await context.run.step("signed", made)
    return await _checked(context, repo, commit, made)


async def _checked(context: JobContext, repo: Repository, original: str, made: str) -> str:
    """By the object itself, not by what the API says of it."""
    await context.git.fetch({"signed": made})
    if await repo.tree(made) != await repo.tree(original):
        raise PullwrightError("The commit that GitHub signed does not have the tree that was verified.")
    if await _parents(repo, made) != await _parents(repo, original):
        raise PullwrightError("The commit that GitHub signed has other parents than it was given.")
    return made


async def _create(session: Session, repo: Repository, commit: str) -> str:
    """All of it is safe to send twice: at worst an object is left that nothing refers to."""
    parents, tree = await _parents(repo, commit), await repo.tree(commit)
    if await _upload_tree(session, repo, tree, parents) != tree:
        raise PullwrightError(
            "GitHub made another tree than the one that was verified, so it was not signed."
        )
    message = (await repo.git("cat-file", "commit", commit)).partition(b"\n\n")[2].decode()
    # With an author or a committer, GitHub would not sign it.
    request = {"message": message, "tree": tree, "parents": parents}
    made = await session.repeatable("POST", "git/commits", request)
    if not made["verification"]["verified"]:
        raise PullwrightError(
            "The branch rules require signed commits, but GitHub did not sign the App's "
            f"({made['verification']['reason']}). On GitHub Enterprise Server, turn on web commit signing."
        )
    return str(made["sha"])


async def _upload_tree(session: Session, repo: Repository, tree: str, parents: list[str]) -> str:
    """As changes to the parent that is most like it."""
    files = set(await repo.entries(tree))
    held = {parent: set(await repo.entries(parent)) for parent in parents}
    nearest = min(held, key=lambda parent: len(held[parent] ^ files))
    known = {entry.id for entries in held.values() for entry in entries}
    paths = {entry.path for entry in files}
    # Deletions come first, since a file may give way to a folder.
    orders = [_order(entry, sha=None) for entry in held[nearest] if entry.path not in paths]
    changed = files - held[nearest]
    blobs = await repo.read_blobs(entry.id for entry in changed if entry.id not in known)
    for entry in changed:
        source = await _upload(session, blobs[entry.id]) if entry.id in blobs else {"sha": entry.id}
        orders.append(_order(entry, **source))
    made = await repo.tree(nearest)
    for start in range(0, len(orders), _ENTRIES_A_REQUEST):
        request = {"base_tree": made, "tree": orders[start : start + _ENTRIES_A_REQUEST]}
        made = (await session.repeatable("POST", "git/trees", request))["sha"]
    return made


async def _upload(session: Session, content: bytes) -> dict[str, str]:
    """Plain text goes with the tree, since GitHub allows only 80 writes a minute."""
    if 0 < len(content) <= _LONGEST_INLINE and b"\0" not in content and b"\r" not in content:
        with suppress(UnicodeDecodeError):
            return {"content": content.decode()}
    blob = {"content": base64.b64encode(content).decode(), "encoding": "base64"}
    return {"sha": (await session.repeatable("POST", "git/blobs", blob))["sha"]}


def _order(entry: GitEntry, **source: str | None) -> dict[str, Any]:
    try:
        path = encode_path(entry.path).decode()
    except UnicodeDecodeError:
        raise PullwrightError(
            f"GitHub cannot sign a change to {entry.path}: its name is not UTF-8."
        ) from None
    return {
        "path": path,
        "mode": entry.mode,
        "type": "commit" if entry.mode == SUBMODULE else "blob",
        **source,
    }


async def _parents(repo: Repository, commit: str) -> list[str]:
    return (await repo.git("rev-parse", f"{commit}^@")).decode().split()
