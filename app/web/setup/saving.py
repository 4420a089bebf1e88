"""Writes the settings that the set-up page takes, in the format of `--env-file`."""

import os
import tempfile
from collections.abc import Mapping
from pathlib import Path

from pullwright.data_format import FORMAT_VERSION
from pullwright.settings import Settings, env_name

_HEADER = (
    f"# Saved by the set-up page. The environment and --env-file overrule it.\n# Format version: {FORMAT_VERSION}\n"
).encode()


def save_settings(settings: Settings, values: Mapping[str, str]) -> None:
    """Adds to the file. Of two lines for one variable, the later counts."""
    path = settings.saved_file
    before = path.read_bytes().rstrip() + b"\n" if path.exists() else _HEADER
    lines = "".join(f"{env_name(field)}={_quoted(value)}\n" for field, value in values.items())
    write_private(path, before + lines.encode())


def write_private(path: Path, data: bytes) -> None:
    """Whole or not at all, on the disk when this returns, and never readable by anyone but the owner."""
    descriptor, name = tempfile.mkstemp(dir=path.parent, prefix=f".{path.name}.")
    try:
        with os.fdopen(descriptor, "wb") as draft:
            draft.write(data)
            draft.flush()
            os.fsync(descriptor)
        Path(name).replace(path)
    finally:
        Path(name).unlink(missing_ok=True)
    folder = os.open(path.parent, os.O_RDONLY)
    try:
        os.fsync(folder)
    finally:
        os.close(folder)


def _quoted(value: str) -> str:
    """Only where needed, since `docker run --env-file` would keep the quotes."""
    if all(character.isalnum() or character in "+/=:._-@" for character in value):
        return value
    return "'" + value.replace("\\", "\\\\").replace("'", "\\'") + "'"
