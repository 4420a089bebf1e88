"""Files that are never shown to a model."""

from fnmatch import fnmatchcase

from pullwright.config import RepoConfig
from pullwright.globs import matches

_CREDENTIAL_NAMES = (
    *(".env", ".env.*", ".env-*", "*.env", ".envrc"),
    *("*.pem", "*.key", "*.p8", "*.p12", "*.pfx", "*.ppk", "*.jks", "*.keystore"),
    *("id_rsa", "id_dsa", "id_ecdsa", "id_ed25519", ".netrc", ".pypirc", ".pgpass", ".htpasswd"),
    ".git-credentials",
)
_TEMPLATES = (".env.example", ".env.sample", ".env.template")  # made to be shared


def holds_credentials(path: str) -> bool:
    """An .env or key file. Only the last part counts, so that a folder called `x.key` hides nothing."""
    name = path.rpartition("/")[2].lower()
    return name not in _TEMPLATES and any(fnmatchcase(name, pattern) for pattern in _CREDENTIAL_NAMES)


def is_private(path: str, config: RepoConfig) -> bool:
    return holds_credentials(path) or matches(path, config.exclude)
