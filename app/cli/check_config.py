"""`pullwright check-config`: validates a repository's config."""

import json
from pathlib import Path
from typing import Annotated

import typer

from app.cli.options import FormatOption, OutputFormat, RepoOption
from app.terminal import escape_controls, print_note, read_input
from pullwright.config.loader import CONFIG_PATHS, MAX_CONFIG_BYTES, LoadedConfig, parse_config
from pullwright.errors import UsageError

# Where people put the file by mistake.
_WRONG_PLACES = (
    "pullwright.y*ml",
    ".pullwright.y*ml",
    ".github/*[Pp]ull[Ww]right*.y*ml*",
    ".github/*/pullwright.y*ml",
)


def check_config_command(
    file: Annotated[
        Path | None, typer.Argument(help="The file, or - for standard input. Default: the repository's own.")
    ] = None,
    *,
    repo: RepoOption = Path(),
    schema: Annotated[bool, typer.Option("--schema", help="Print the config's JSON Schema.")] = False,
    output: FormatOption = OutputFormat.TEXT,
) -> None:
    """Check a repository's config."""
    if schema:
        from pullwright.config import config_schema

        print(json.dumps(config_schema(), indent=2))
        return
    if file is None or file.is_dir():
        file = _find_config(file or repo)
    name = "standard input" if str(file) == "-" else str(file)
    loaded = parse_config(read_input(file, MAX_CONFIG_BYTES), name) if file else LoadedConfig()
    if output is OutputFormat.JSON:
        report = {
            "file": str(file) if file else None,
            "valid": not loaded.errors,
            "errors": loaded.errors,
            "config": None if loaded.errors else loaded.config.model_dump(mode="json"),
        }
        print(json.dumps(report, indent=2))
    for line in loaded.errors:
        print_note(line)
    if loaded.errors:
        raise typer.Exit(2)
    if output is OutputFormat.TEXT:
        verdict = f"{name} is valid." if file else f"There is no {CONFIG_PATHS[0]}: the defaults apply."
        print(escape_controls(verdict))


def _find_config(folder: Path) -> Path | None:
    """Find the config in the work tree, committed or not, and point out look-alikes that are not read."""
    if not folder.is_dir():
        raise UsageError(f"{folder} is not a folder.")
    absolute = folder.resolve()
    candidates = (absolute, *absolute.parents)
    root = next((candidate for candidate in candidates if (candidate / ".git").exists()), absolute)
    if root == absolute:
        root = folder  # so that messages name it as the user did
    found = [root / path for path in CONFIG_PATHS if (root / path).exists()]
    for other in found[1:]:
        print_note(f"{other} is not read, since there is a {CONFIG_PATHS[0]}.")
    if not found:
        for path in (path for pattern in _WRONG_PLACES for path in sorted(root.glob(pattern))):
            print_note(f"{path} is not read. If it is the config, move it to {CONFIG_PATHS[0]}.")
    return found[0] if found else None
