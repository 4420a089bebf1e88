"""Runs the checks, and prints each as it ends."""

import importlib
import json
from collections.abc import AsyncIterator, Sequence
from dataclasses import asdict, replace

from rich.console import Console
from rich.table import Table
from rich.text import Text

from app.doctor.checks import Check, Part, failed, failure_of
from app.terminal import harmless
from pullwright.errors import PullwrightError
from pullwright.masking.secrets import mask
from pullwright.settings import Settings
from pullwright.text import count

_MARKS = {
    "ok": ("ok", "green"),
    "warning": ("warn", "yellow"),
    "failed": ("FAIL", "bold red"),
    "skipped": ("skip", "dim"),
}
_NAME_WIDTH = 18


async def examine(settings: Settings, parts: Sequence[Part]) -> AsyncIterator[tuple[Part, Check]]:
    """Whatever goes wrong in one part, the others are still tried."""
    for part in dict.fromkeys(parts):
        try:
            async for check in importlib.import_module(f"app.doctor.{part}").examine(settings):
                yield part, check
        except PullwrightError as error:
            yield part, failure_of(part.title(), error, "See docs/troubleshooting.md.")
        except Exception as error:
            remedy = "Check this part's settings, and report it if they are right."
            yield part, failed(part.title(), f"The check broke off: {error!r}.", remedy)


async def show(checks: AsyncIterator[tuple[Part, Check]], as_json: bool) -> bool:
    """Whether nothing failed."""
    console, shown = Console(highlight=False), []
    async for part, check in checks:
        check = replace(check, detail=_safe(check.detail), remedy=check.remedy and _safe(check.remedy))
        shown.append({"part": part, **asdict(check)})
        if not as_json:
            _print(console, check)
    failures, warnings = (sum(one["status"] == status for one in shown) for status in ("failed", "warning"))
    if as_json:
        print(json.dumps({"healthy": not failures, "checks": shown}, indent=2))
    else:
        console.print(
            f"\n{count(len(shown), 'check')}: {count(failures, 'failure')}, {count(warnings, 'warning')}."
        )
    return not failures


def _safe(text: str) -> str:
    return harmless(mask(text))


def _print(console: Console, check: Check) -> None:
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
