"""What no change may contain, whatever the task says."""

import asyncio
from collections.abc import Iterator

from pullwright.agent.workspace import Workspace
from pullwright.config.models import AgentConfig
from pullwright.git.diff import SUBMODULE, SYMLINK, FileDiff
from pullwright.gitignore import matches
from pullwright.masking.secrets import MASK, find_secrets, may_be_label
from pullwright.privacy import is_credential_file
from pullwright.text import decode

_PROTECTED = (".github", "CODEOWNERS", ".gitmodules")


def protected_paths(config: AgentConfig) -> list[str]:
    """For people and models to read."""
    return [*_PROTECTED, ".env files", "key files", *config.protected]


def is_protected(path: str, config: AgentConfig) -> bool:
    # Case is ignored, as it is on some of the machines that will check the branch out. The two lists are
    # matched apart, so that a `!` in the repository's cannot lift ours.
    built_in = matches(path.lower(), [pattern.lower() for pattern in _PROTECTED])
    return built_in or is_credential_file(path) or matches(path, config.protected)


async def find_violations(workspace: Workspace) -> list[str]:
    changes = workspace.changes
    blobs = await workspace.repo.read_blobs(blob for file in changes for blob in file.blobs)
    found = [f"{path} is a git repository inside the repository." for path in workspace.nested]
    texts = {blob: decode(data) for blob, data in blobs.items()}
    before = "\n".join(texts.get(file.old_blob or "", "") for file in changes)
    for file in changes:
        found += _in_entry(file, workspace.config.agent)
        old, new = (texts.get(blob or "", "") for blob in (file.old_blob, file.new_blob))
        found += await asyncio.to_thread(list, _in_content(file.path, new, before))
        if new.count(MASK) > old.count(MASK) and await workspace.mask(old) != old:
            found.append(f"{file.path} has {MASK} written over a value that was only hidden from you.")
    return found


def _in_entry(file: FileDiff, config: AgentConfig) -> Iterator[str]:
    for path in file.paths:
        if is_protected(path, config):
            yield f"{path} is a protected path."
    if file.new_mode == SYMLINK:
        yield f"{file.path} is a new or changed symbolic link."
    if SUBMODULE in (file.old_mode, file.new_mode):
        yield f"{file.path} is a submodule."


def _in_content(path: str, new: str, before: str) -> Iterator[str]:
    """Whole files are read, so that one which git calls binary hides nothing."""
    for secret in find_secrets(new):
        was_moved = new[secret.start : secret.end] in before
        if not (was_moved or may_be_label(new, secret)):
            line = new.count("\n", 0, secret.start) + 1
            yield (
                f"{path}, line {line}, holds what looks like a secret ({secret.rule}). "
                "A made-up value passes if it has `example` in it."
            )
