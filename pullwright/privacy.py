"""Files that are never shown to a model, or put where its commands run."""

import re
from collections.abc import Iterable
from fnmatch import translate

from pullwright.config.models import RepoConfig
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
    "If set-up or tests need one, a maintainer can list it under `agent.test_keys`."
)


def is_credential_file(path: str) -> bool:
    """An .env or key file. Only the last part counts, so that a folder called `x.key` hides nothing."""
    name = path.rpartition("/")[2].lower()
    return name not in _TEMPLATES and bool(_CREDENTIAL_NAME.match(name))


def is_private(path: str, config: RepoConfig) -> bool:
    return is_credential_file(path) or matches(path, config.exclude)


def is_private_change(file: FileDiff, config: RepoConfig) -> bool:
    """Not even the name of such a file goes to the model."""
    return any(is_private(path, config) for path in file.paths)


def is_excluded_from_sandbox(path: str, config: RepoConfig) -> bool:
    """Of every sandbox. `agent.test_keys` lets a key file in, but never an excluded one."""
    is_key = is_credential_file(path) and not matches(path, config.agent.test_keys)
    return is_key or matches(path, config.exclude)


def sandbox_exclusion_rules(config: RepoConfig) -> list[str]:
    """All that `is_excluded_from_sandbox` goes by. What was made under other rules may hold a private file."""
    return [*_CREDENTIAL_NAMES, *(f"allow {glob}" for glob in config.agent.test_keys), *config.exclude]


def exclude_moved_files(changes: Iterable[FileDiff], config: RepoConfig) -> RepoConfig:
    """The config, also excluding each file that these changes move out of a private path."""
    moved = [
        file.path for file in changes if file.old_path and is_excluded_from_sandbox(file.old_path, config)
    ]
    globs = ["/" + re.sub(r"[^\w/.-]", "?", path) for path in moved]
    return config.model_copy(update={"exclude": [*config.exclude, *globs]})
