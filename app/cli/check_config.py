import json
from pathlib import Path
from typing import Annotated

import typer

from app.cli.options import Format, Output, Repo
from app.terminal import harmless, note, read_input
from pullwright.config.loader import CONFIG_PATHS, MAX_CONFIG_BYTES, LoadedConfig, parse_config
from pullwright.errors import UsageError

# Where people put the file by mistake.
_NEAR_MISSES = (
    "pullwright.y*ml",
    ".pullwright.y*ml",
    ".github/*[Pp]ull[Ww]right*.y*ml*",
    ".github/*/pullwright.y*ml",
)


def command(
    file: Annotated[
        Path | None, typer.Argument(help="By default, the repository's own. - is standard input.")
    ] = None,
    repo: Repo = Path(),
    schema: Annotated[bool, typer.Option("--schema", help="Print the config's JSON Schema.")] = False,
    output: Output = Format.TEXT,
) -> None:
    """Check a repository's config."""
    if schema:
        from pullwright.config.json_schema import config_schema

        print(json.dumps(config_schema(), indent=2))
        return
    if file is None or file.is_dir():
        file = _config_of(file or repo)
    name = "standard input" if str(file) == "-" else str(file)
    loaded = parse_config(read_input(file, MAX_CONFIG_BYTES), name) if file else LoadedConfig()
    if output is Format.JSON:
        config = None if loaded.errors else loaded.config.model_dump(mode="json")
        found = {"errors": loaded.errors, "config": config}
        print(json.dumps({"file": file and str(file), "valid": not loaded.errors, **found}, indent=2))
    for line in loaded.errors:
        note(line)
    if loaded.errors:
        raise typer.Exit(2)
    if output is Format.TEXT:
        print(
            harmless(f"{name} is valid.") if file else f"There is no {CONFIG_PATHS[0]}: the defaults apply."
        )


def _config_of(folder: Path) -> Path | None:
    """From the work tree, so that a change can be checked before it is committed."""
    if not folder.is_dir():
        raise UsageError(f"{folder} is not a folder.")
    here = folder.resolve()
    root = next((one for one in (here, *here.parents) if (one / ".git").exists()), here)
    root = folder if root == here else root
    found = [root / path for path in CONFIG_PATHS if (root / path).exists()]
    for other in found[1:]:
        note(f"{other} is not read, since there is a {CONFIG_PATHS[0]}.")
    if not found:
        for path in (path for pattern in _NEAR_MISSES for path in sorted(root.glob(pattern))):
            note(f"{path} is not read. If it is the config, move it to {CONFIG_PATHS[0]}.")
    return found[0] if found else None
