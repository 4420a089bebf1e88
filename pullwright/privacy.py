"""Decides which files are private: never shown to a model, and never put in a sandbox."""

import re
from collections.abc import Iterable
from fnmatch import translate

from pullwright.config import RepoConfig
from pullwright.git.diff import FileDiff
from pullwright.gitignore import matches

_CREDENTIAL_NAMES = (
    *(".env", ".env.*", ".env-*", "*.env", ".envrc"),
    *("*.pem", "*.key", "*.p8", "*.p12", "*.pfx", "*.ppk", "*.jks", "*.keystore"),
    *("id_rsa", "id_dsa", "id_ecdsa", "id_ed25519", ".netrc", ".pypirc", ".pgpass", ".htpasswd"),
    ".git-credentials",
)
_TEMPLATES = (".env.example", ".env.sample", ".env.template")  # made to be shared
_CREDENTIAL_NAME = re.compile("|".join(map(translate, _CREDENTIAL_NAMES)))

KEY_FILES_NOTICE = (
    "The repository's .env and key files are kept out of the sandbox. "
    "If setup or tests need one, a maintainer can list it under `agent.test_keys`."
)


def is_credential_file(path: str) -> bool:
    """Return whether this is an .env or key file. Only the name counts, so a folder `x.key` hides nothing."""
    name = path.rpartition("/")[2].lower()
    return name not in _TEMPLATES and bool(_CREDENTIAL_NAME.match(name))


def is_private(path: str, config: RepoConfig) -> bool:
    """Return whether a file must not be shown to a model."""
    return is_credential_file(path) or matches(path, config.exclude)


def is_private_change(file: FileDiff, config: RepoConfig) -> bool:
    """Return whether a changed file has a private path, before or after. Not even its name is then shown."""
    return any(is_private(path, config) for path in file.paths)


def is_excluded_from_sandbox(path: str, config: RepoConfig) -> bool:
    """Return whether a file is kept out of every sandbox.

    `agent.test_keys` lets a key file in, but never one that `exclude` lists.
    """
    is_key = is_credential_file(path) and not matches(path, config.agent.test_keys)
    return is_key or matches(path, config.exclude)


def sandbox_exclusion_rules(config: RepoConfig) -> list[str]:
    """List the rules behind `is_excluded_from_sandbox`, for use in cache keys.

    Whatever was built under other rules may hold a private file.
    """
    return [*_CREDENTIAL_NAMES, *(f"allow {glob}" for glob in config.agent.test_keys), *config.exclude]


def exclude_moved_files(changes: Iterable[FileDiff], config: RepoConfig) -> RepoConfig:
    """Return the config, also excluding each file that these changes move out of a private path."""
    moved = (file for file in changes if file.old_path and is_excluded_from_sandbox(file.old_path, config))
    globs = ["/" + re.sub(r"[^\w/.-]", "?", file.path) for file in moved]
    return config.model_copy(update={"exclude": [*config.exclude, *globs]})
