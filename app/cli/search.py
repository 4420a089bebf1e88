"""`pullwright search`: rank a folder's files for a query."""

import asyncio
import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from app.cli.index import open_codebase
from app.cli.options import EnvFileOption, FormatOption, OutputFormat, RepoOption, load_cli_settings
from app.terminal import escape_controls, print_note, read_text
from pullwright.errors import UsageError
from pullwright.settings import Settings
from pullwright.text import visible

if TYPE_CHECKING:
    from pullwright.code.search.ranking import SearchHit


def command(
    context: typer.Context,
    words: Annotated[
        list[str] | None, typer.Argument(metavar="QUERY", help="A question, some names, or a whole issue.")
    ] = None,
    file: Annotated[
        Path | None, typer.Option(help="Read the query from this file; - is standard input.")
    ] = None,
    repo: RepoOption = Path(),
    top: Annotated[int, typer.Option(min=1, metavar="N", help="How many files to list.")] = 10,
    output: FormatOption = OutputFormat.TEXT,
    env_file: EnvFileOption = None,
) -> None:
    """Rank a folder's files for a question or an issue, indexing them first if need be."""
    if bool(words) == bool(file):
        raise UsageError("Give either a query, or --file.")
    query = read_text(file, " ".join(words or []), "query")
    if not query.strip():
        raise UsageError(f"{file} is empty." if file else "The query is empty.")
    hits = asyncio.run(_search(repo, load_cli_settings(context, env_file), query, top))
    if output is OutputFormat.JSON:
        print(json.dumps(list(map(_as_json, hits)), indent=2))
    else:
        _print_hits(hits)


async def _search(folder: Path, settings: Settings, query: str, top: int) -> list["SearchHit"]:
    from pullwright.code.search.ranking import search

    with open_codebase(folder, settings) as code:
        return await search(code, query, top, strict=True)


def _print_hits(hits: list["SearchHit"]) -> None:
    for hit in hits:
        line = hit.symbols[0].line if hit.symbols else hit.line
        print(escape_controls(f"{hit.score:.2f}  {visible(hit.path)}:{line}"))
        for symbol in hit.symbols:
            print(escape_controls(f"        {symbol.line:>5}  {symbol.kind} {visible(symbol.name)}"))
    if not hits:
        print_note("Nothing matches.")


def _as_json(hit: "SearchHit") -> dict[str, object]:
    symbols = [{"name": symbol.name, "line": symbol.line} for symbol in hit.symbols]
    return {"path": hit.path, "score": round(hit.score, 4), "symbols": symbols}
