"""The token that opens the dashboard, the API and the metrics."""

import secrets
import tempfile
from contextlib import suppress
from pathlib import Path

import structlog

from pullwright.masking.secrets import register_secret
from pullwright.settings import Settings
from pullwright.text import decode


def token_file(settings: Settings) -> Path:
    return settings.data_dir / "admin-token"


def admin_token(settings: Settings) -> str | None:
    """The operator's, or else one that is made once and kept. None, which admits nobody, if it cannot be."""
    if settings.admin_token:
        return settings.admin_token.get_secret_value()
    path = token_file(settings)
    try:
        if not path.exists():
            _generate(path)
        token = decode(path.read_bytes()).strip()
    except OSError as error:
        structlog.get_logger().warning("the API is off: set PULLWRIGHT_ADMIN_TOKEN", cause=str(error))
        return None
    if token:
        register_secret(token)
    return token or None


def _generate(path: Path) -> None:
    """Whole and private from the start. Of receivers that start together, the first one's counts."""
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    with tempfile.NamedTemporaryFile("w", dir=path.parent) as draft, suppress(FileExistsError):
        print(secrets.token_urlsafe(32), file=draft, flush=True)
        path.hardlink_to(draft.name)
