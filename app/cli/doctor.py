"""`pullwright doctor`: checks the installation, and prints each result. The checks are in `app.doctor`."""

import asyncio
import json
from collections.abc import AsyncIterator
from dataclasses import asdict, replace
from typing import TYPE_CHECKING, Annotated

import typer

from app.cli.options import EnvFileOption, FormatOption, OutputFormat, load_cli_settings
from app.diagnostics import Diagnostic
from app.doctor import Part, run_checks
from app.terminal import escape_controls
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
