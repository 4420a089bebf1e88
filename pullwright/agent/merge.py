"""Prepares a run that merges a base branch into a pull request.

The run's base is git's own merge, with the base branch's version of each file that conflicts. So the run's
patch holds only the resolutions, and only they go through the guardrails, the risk rating and the review.
"""

from datetime import UTC, datetime

from pullwright.agent.description import Description
from pullwright.agent.guardrails import is_protected
from pullwright.agent.state import Merge
from pullwright.code.file_kinds import skip_reason
from pullwright.config import RepoConfig
from pullwright.git.diff import EXECUTABLE, FILE
from pullwright.git.repository import DEFAULT_AUTHOR, Repository, add_parent, merge_commits, take_paths_from
from pullwright.privacy import exclude_moved_files, is_private

# This is fixed so that every worker makes the same base commit. That commit is never pushed.
_BASE_COMMIT_DATE = datetime(2000, 1, 1, tzinfo=UTC)


async def prepare_merge(repo: Repository, head: str, tip: str) -> tuple[str, str, list[str]]:
    """Return the run's base commit, the tree with conflict markers, and the files that conflict."""
    result = await merge_commits(repo, head, tip)
    tree = await take_paths_from(repo, result.tree, result.conflicts, tip)
    commit = await repo.commit(tree, head, "Merge", DEFAULT_AUTHOR, _BASE_COMMIT_DATE)
    return await add_parent(repo, commit, tip), result.tree, result.conflicts


async def find_unresolvable_conflicts(repo: Repository, merge: Merge, config: RepoConfig) -> dict[str, str]:
    """Return the conflicting paths that the agent must leave to a person, each with the reason."""
    if not merge.conflicts:
        return {}
    merge_base = await repo.merge_base(merge.head, merge.tip)
    config = exclude_moved_files(await repo.diff(merge_base, merge.marked), config)
    entries = [
        entry
        for rev in (merge.head, merge.tip, merge.marked)
        for entry in await repo.entries(rev)
        if entry.path in merge.conflicts
    ]
    blobs = await repo.read_blobs(entry.id for entry in entries)
    reasons = {}
    for entry in entries:
        if is_private(entry.path, config) or is_protected(entry.path, config.agent):
            reasons[entry.path] = "protected or private"
        elif entry.mode not in (FILE, EXECUTABLE):
            reasons[entry.path] = "a link or a submodule"
        elif b"\0" in blobs[entry.id] or blobs[entry.id].startswith(b"version https://git-lfs"):
            reasons[entry.path] = "binary"
        elif skip_reason(entry.path) == "lock file":
            reasons[entry.path] = "a lock file"
    return reasons


def describe_merge(merge: Merge, resolution: Description | None = None) -> Description:
    """Return a merge commit's description: a fixed title, and the model's account of any conflicts."""
    title = {"type": "chore", "scope": None, "subject": f"merge {merge.source} into {merge.target}"}
    if resolution:
        return resolution.model_copy(update=title)
    return Description.model_validate({**title, "why": "There were no conflicts.", "changes": []})
