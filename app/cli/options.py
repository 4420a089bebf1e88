"""What the commands have in common."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from pullwright.settings import Settings, load_settings


class Format(StrEnum):
    TEXT = "text"
    JSON = "json"


EnvFile = Annotated[Path | None, typer.Option("--env-file", help="Read settings from this file too.")]
Repo = Annotated[Path, typer.Option("--repo", help="The repository.")]
Output = Annotated[Format, typer.Option("--format", help="With json, all else goes to standard error.")]


def settings_for(context: typer.Context, env_file: Path | None) -> Settings:
    """`--env-file` may come before or after the command's name."""
    settings = load_settings(env_file or context.obj)
    settings.mask_secrets()
    return settings
