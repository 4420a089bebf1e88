"""The commands that check things: `doctor` the installation, and `check-config` a repository's config."""

import asyncio
import json
from collections.abc import AsyncIterator
from dataclasses import asdict, replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from app.cli.options import EnvFileOption, FormatOption, OutputFormat, RepoOption, load_cli_settings
from app.diagnostics import Diagnostic
from app.doctor import Part, run_checks
from app.terminal import escape_controls, print_note, read_input
from pullwright.config.loader import CONFIG_PATHS, MAX_CONFIG_BYTES, LoadedConfig, parse_config
from pullwright.errors import UsageError
from pullwright.masking import mask
from pullwright.text import count

if TYPE_CHECKING:
    from rich.console import Console


_MARKS = {
    "ok": ("ok", "green"),
    "warning": ("warn", "yellow"),
    "failed": ("FAIL", "bold red"),
    "skipped": ("skip", "dim"),
}
_NAME_WIDTH = 18
# Where people put the file by mistake.
_WRONG_PLACES = (
    "pullwright.y*ml",
    ".pullwright.y*ml",
    ".github/*[Pp]ull[Ww]right*.y*ml*",
    ".github/*/pullwright.y*ml",
)


def doctor_command(
    context: typer.Context,
    parts: Annotated[list[Part] | None, typer.Argument(help="Check only these.")] = None,
    output: FormatOption = OutputFormat.TEXT,
    env_file: EnvFileOption = None,
) -> None:
    """Try each part of the installation, and say how to fix what fails."""
    checks = run_checks(load_cli_settings(context, env_file), parts or list(Part))
    if not asyncio.run(_report(checks, output)):
        raise typer.Exit(1)


async def _report(checks: AsyncIterator[tuple[Part, Diagnostic]], output: OutputFormat) -> bool:
    """Print the checks and their totals, and tell whether none failed."""
    from rich.console import Console

    console, rows = Console(highlight=False), []
    async for part, check in checks:
        remedy = escape_controls(mask(check.remedy)) if check.remedy else check.remedy
        check = replace(check, detail=escape_controls(mask(check.detail)), remedy=remedy)
        rows.append({"part": part, **asdict(check)})
        if output is OutputFormat.TEXT:
            _print_check(console, check)
    failures = sum(row["status"] == "failed" for row in rows)
    warnings = sum(row["status"] == "warning" for row in rows)
    if output is OutputFormat.JSON:
        print(json.dumps({"healthy": not failures, "checks": rows}, indent=2))
    else:
        problems = f"{count(failures, 'failure')}, {count(warnings, 'warning')}"
        console.print(f"\n{count(len(rows), 'check')}: {problems}.")
    return not failures


def _print_check(console: "Console", check: Diagnostic) -> None:
    from rich.table import Table
    from rich.text import Text

    mark, style = _MARKS[check.status]
    rows = [(Text(mark.ljust(4), style), Text(check.name.ljust(_NAME_WIDTH), "bold"), Text(check.detail))]
    if check.remedy:
        rows.append((Text(" " * 4), Text(" " * _NAME_WIDTH), Text(f"-> {check.remedy}", style.split()[-1])))
    if not console.is_terminal:  # one line each, for grep
        print(*("  ".join(cell.plain for cell in row) for row in rows), sep="\n", flush=True)
        return
    grid = Table.grid(padding=(0, 2))
    for width in (4, _NAME_WIDTH, None):
        grid.add_column(width=width, overflow="fold")
    for row in rows:
        grid.add_row(*row)
    console.print(grid)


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
