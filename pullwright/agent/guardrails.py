"""Finds what no change may contain, whatever the task says, such as secrets and edits to protected paths."""

import asyncio
from collections.abc import Iterator

from pullwright.agent.workspace import Workspace
from pullwright.config import AgentConfig
from pullwright.git.diff import SUBMODULE, SYMLINK, FileDiff
from pullwright.gitignore import matches
from pullwright.masking import MASK, find_secrets, may_be_label
from pullwright.privacy import is_credential_file
from pullwright.text import decode

_ALWAYS_PROTECTED = (".github", "CODEOWNERS", ".gitmodules")


async def find_violations(workspace: Workspace) -> list[str]:
    """Return a sentence for each guardrail that the workspace's change breaks."""
    changes = workspace.changes
    blobs = await workspace.repo.read_blobs(blob for file in changes for blob in file.blobs)
    texts = {blob: decode(data) for blob, data in blobs.items()}
    all_old_text = "\n".join(texts.get(file.old_blob or "", "") for file in changes)
    violations = [f"{path} is a git repository inside the repository." for path in workspace.nested_repos]
    for file in changes:
        old, new = (texts.get(blob or "", "") for blob in (file.old_blob, file.new_blob))
        violations += _path_violations(file, workspace.config.agent)
        violations += await asyncio.to_thread(list, _secret_violations(file.path, new, all_old_text))
        if new.count(MASK) > old.count(MASK) and await workspace.mask(old) != old:
            violations.append(f"{file.path} has {MASK} written over a value that was only hidden from you.")
    return violations


def is_protected(path: str, config: AgentConfig) -> bool:
    """Return whether the agent is forbidden to change this path."""
    # Case is ignored, as it is on some of the machines that will check the branch out. The two lists are
    # matched separately, so that a `!` pattern in the repository's list cannot lift ours.
    is_built_in = matches(path.lower(), [pattern.lower() for pattern in _ALWAYS_PROTECTED])
    return is_built_in or is_credential_file(path) or matches(path, config.protected)


def describe_protected_paths(config: AgentConfig) -> list[str]:
    """Return the protected paths as they are listed for the model. Not all of them are patterns."""
    return [*_ALWAYS_PROTECTED, ".env files", "key files", *config.protected]


def _path_violations(file: FileDiff, config: AgentConfig) -> Iterator[str]:
    for path in file.paths:
        if is_protected(path, config):
            yield f"{path} is a protected path."
    if file.new_mode == SYMLINK:
        yield f"{file.path} is a new or changed symbolic link."
    if SUBMODULE in (file.old_mode, file.new_mode):
        yield f"{file.path} is a submodule."


def _secret_violations(path: str, text: str, all_old_text: str) -> Iterator[str]:
    """Report each new secret. The whole file is read, so that one which git calls binary hides nothing."""
    for secret in find_secrets(text):
        was_moved = text[secret.start : secret.end] in all_old_text
        if not (was_moved or may_be_label(text, secret)):
            line = text.count("\n", 0, secret.start) + 1
            yield (
                f"{path}, line {line}, holds what looks like a secret ({secret.rule}). "
                "A made-up value is allowed if it has `example` in it."
            )
