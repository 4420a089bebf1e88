"""Checks made before a process starts, so that a mistake gives one message and not a restart loop."""

import os
import stat
from pathlib import Path

from pullwright.errors import UsageError
from pullwright.settings import Settings, env_name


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
