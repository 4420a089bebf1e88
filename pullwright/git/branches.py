"""When a new branch's name is taken, here or on a remote."""

from collections.abc import Mapping

from pullwright.git.errors import BranchTaken, GitError


def read_branches(listing: bytes) -> dict[str, str]:
    """Commit ids by branch name, from lines of an id, a tab and a ref."""
    pairs = (line.partition("\trefs/heads/") for line in listing.decode(errors="replace").split("\n"))
    return {name: sha for sha, _, name in pairs if name}


def explain_refusal(error: GitError, existing: Mapping[str, str], name: str) -> GitError:
    """Why the branch could not be made: one of the existing branches, or else `error` itself."""
    for other in existing:
        if other == name or other.startswith(f"{name}/"):
            return BranchTaken(f"The branch {other} already exists.")
        if name.startswith(f"{other}/"):
            # Not BranchTaken: no suffix would help.
            return GitError(f"Git cannot make the branch {name} while a branch named {other} exists.")
    return error
