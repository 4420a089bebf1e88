"""What an installation needs: the App's manifest, its credentials and a data folder.

The last two are checked before a process starts, so that a mistake gives one message and not a restart loop.
"""

import os
import stat
from importlib.resources import files
from pathlib import Path

import yaml
from pydantic import BaseModel

from pullwright.errors import UsageError
from pullwright.settings import Settings, env_name


class AppManifest(BaseModel):
    """The permissions and events that the App asks GitHub for."""

    name: str
    description: str
    public: bool
    default_permissions: dict[str, str]
    default_events: list[str]


def load_manifest() -> AppManifest:
    return AppManifest.model_validate(yaml.safe_load(files("app").joinpath("app-manifest.yml").read_bytes()))


def missing_for_receiver(settings: Settings) -> list[str]:
    """List the variables that the receiver needs and that are not set."""
    return [] if settings.webhook_secret else [env_name("webhook_secret")]


def missing_for_workers(settings: Settings) -> list[str]:
    """List the variables that a worker needs and that are not set."""
    return [env_name(field) for field in ("app_id", "private_key") if not getattr(settings, field)]


def make_data_folder(folder: Path) -> None:
    """Create the data folder. It holds private repositories' code, so only its owner may enter it."""
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        status = folder.stat()
        is_shared = status.st_mode & stat.S_ISVTX  # never lock others out of a folder such as /tmp
        if status.st_uid == os.getuid() and not is_shared:
            folder.chmod(0o700)
    except OSError as error:
        raise UsageError(f"PULLWRIGHT_DATA_DIR: cannot use {folder}: {error.strerror}.") from None
    if not os.access(folder, os.W_OK | os.X_OK):
        raise UsageError(f"PULLWRIGHT_DATA_DIR: cannot write in {folder}.")
