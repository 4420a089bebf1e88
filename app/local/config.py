"""The repository config of a user's own clone."""

from app.cli.options import note
from app.cli.review_output import harmless
from pullwright.config import RepoConfig
from pullwright.config_file import load_config
from pullwright.errors import UsageError
from pullwright.git.local import LocalRepository
from pullwright.git.repository import Repository


async def clone_config(clone: LocalRepository, repo: Repository) -> RepoConfig:
    loaded = await load_config(repo, await clone.resolve(await clone.default_branch()))
    if loaded.errors:
        raise UsageError(harmless("\n".join(loaded.errors)))
    for notice in loaded.notices:
        note(harmless(notice))
    return loaded.config
