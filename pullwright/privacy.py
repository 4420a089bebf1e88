"""Decides which files are private: never shown to a model, and put in a sandbox only if tests need them."""

import re
from collections.abc import Iterable, Sequence
from fnmatch import translate

from pullwright.config import RepoConfig
from pullwright.git.diff import FileDiff
from pullwright.gitignore import matches
from pullwright.text import shorten

_CREDENTIAL_NAMES = (
    *(".env", ".env.*", ".env-*", "*.env", ".envrc"),
    *("*.pem", "*.key", "*.p8", "*.p12", "*.pfx", "*.ppk", "*.jks", "*.keystore"),
    *("id_rsa", "id_dsa", "id_ecdsa", "id_ed25519", ".netrc", ".pypirc", ".pgpass", ".htpasswd"),
    ".git-credentials",
)
_TEMPLATES = (".env.example", ".env.sample", ".env.template")  # made to be shared
_CREDENTIAL_NAME = re.compile("|".join(map(translate, _CREDENTIAL_NAMES)))
_TEST_FOLDER = re.compile(
    r"(?:^|/)(?:(?i:(?:[\w.-]*[._-])?(?:tests?|specs?|fixtures?|mocks?|e2e)_*"
    r"|(?:unit|integration)tests?|test[-_]?(?:data|certs?|keys|files|fixtures|resources|assets|suites?|cases))"
    r"|[\w.]*[a-z]Tests?)/"
)
_MAX_LISTED_PATHS = 10
_MAX_LISTED_CHARACTERS = 200  # of each


def is_credential_file(path: str) -> bool:
    """Return whether this is an .env or key file. Only the name counts, so a folder `x.key` hides nothing."""
    name = path.rpartition("/")[2].lower()
    return name not in _TEMPLATES and bool(_CREDENTIAL_NAME.match(name))


def is_key_fixture(path: str) -> bool:
    """Return whether this is an .env or key file in a folder of tests or of their data."""
    return is_credential_file(path) and bool(_TEST_FOLDER.search(path))


def is_private(path: str, config: RepoConfig) -> bool:
    """Return whether a file must not be shown to a model."""
    return is_credential_file(path) or matches(path, config.exclude)


def is_private_change(file: FileDiff, config: RepoConfig) -> bool:
    """Return whether a changed file has a private path, before or after. Not even its name is then shown."""
    return any(is_private(path, config) for path in file.paths)


def is_excluded_from_sandbox(path: str, config: RepoConfig) -> bool:
    """Return whether a file is kept out of every sandbox.

    A test folder or `agent.test_keys` lets a key file in, but never one that `exclude` lists.
    """
    is_key = is_credential_file(path) and not (is_key_fixture(path) or matches(path, config.agent.test_keys))
    return is_key or matches(path, config.exclude)


def describe_absent_keys(paths: Sequence[str]) -> str:
    """Return the warning that these .env and key files are not in the sandbox, with its remedy."""
    names = ", ".join(shorten(repr(path)[1:-1], _MAX_LISTED_CHARACTERS) for path in paths[:_MAX_LISTED_PATHS])
    more = f" and {len(paths) - _MAX_LISTED_PATHS} more" if len(paths) > _MAX_LISTED_PATHS else ""
    return (
        f"These .env and key files are kept out of the sandbox: {names}{more}. If setup or tests need one, "
        "a maintainer can list it under `agent.test_keys`, or commit it in a test folder."
    )


def sandbox_exclusion_rules(config: RepoConfig) -> list[str]:
    """List the rules behind `is_excluded_from_sandbox`, for use in cache keys.

    Whatever was built under other rules may hold a private file.
    """
    allowed = (f"allow {pattern}" for pattern in (_TEST_FOLDER.pattern, *config.agent.test_keys))
    return [*_CREDENTIAL_NAMES, *allowed, *config.exclude]


def exclude_moved_files(changes: Iterable[FileDiff], config: RepoConfig) -> RepoConfig:
    """Return the config, also excluding each file that these changes move out of a private path."""

    def is_exposed(old: str, new: str) -> bool:
        return is_excluded_from_sandbox(old, config) or (is_key_fixture(old) and not is_credential_file(new))

    moved = (file for file in changes if file.old_path and is_exposed(file.old_path, file.path))
    globs = ["/" + re.sub(r"[^\w/.-]", "?", file.path) for file in moved]
    return config.model_copy(update={"exclude": [*config.exclude, *globs]})
