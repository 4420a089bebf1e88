"""The commands for a folder's code index: `index` builds or updates it, and `search` queries it."""

import asyncio
import json
import sys
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from app.cli.options import EnvFileOption, FormatOption, OutputFormat, RepoOption, load_cli_settings
from app.terminal import escape_controls, print_note, read_text
from pullwright.errors import UsageError
from pullwright.settings import Settings
from pullwright.text import count, visible

if TYPE_CHECKING:
    from pullwright.code.codebase import Codebase, ProgressCallback
    from pullwright.code.search import SearchHit


_MIN_FILES_FOR_BAR = 20


def index_command(
    context: typer.Context,
    repo: RepoOption = Path(),
    output: FormatOption = OutputFormat.TEXT,
    env_file: EnvFileOption = None,
) -> None:
    """Index a folder's code, or bring its index up to date. Nothing is written into the folder."""
    asyncio.run(_build_index(repo, load_cli_settings(context, env_file), output))


async def _build_index(folder: Path, settings: Settings, output: OutputFormat) -> None:
    with _open_codebase(folder, settings) as code:
        files, unread = await code.query(lambda index: (len(index.paths), index.left_out))
        if code.settings.embeddings:
            from pullwright.code.embeddings import embed_all

            await embed_all(code)
    left_out = sorted((code.left_out | unread).items())
    if output is OutputFormat.JSON:
        skipped = [{"path": path, "reason": reason} for path, reason in left_out]
        print(json.dumps({"files": files, "parsed": code.parsed, "skipped": skipped}, indent=2))
        return
    print(f"{count(files, 'file')} in the index; read {code.parsed} new or changed.")
    if reasons := Counter(reason for _, reason in left_out).most_common():
        print(f"Left out: {', '.join(f'{reason} ({number})' for reason, number in reasons)}.")


@contextmanager
def _open_codebase(folder: Path, settings: Settings) -> Iterator["Codebase"]:
    """Open a folder for indexing and searching, with a progress bar for slow work."""
    from app.local_config import read_work_tree_config
    from pullwright.code.codebase import Codebase, FolderSource

    source = FolderSource(folder, settings.data_dir)
    index = settings.index_settings(settings.cache_dir_for(str(folder.resolve())))
    with _progress_bar() as progress:
        # The config's `exclude` matters here, since what is indexed may be sent to an embeddings endpoint.
        yield Codebase(index, source, read_work_tree_config(folder), progress)


@contextmanager
def _progress_bar() -> Iterator["ProgressCallback | None"]:
    """Yield a callback that draws a progress bar once there is much to do, or None without a terminal."""
    with ExitStack() as stack:
        bar = None

        def show(what: str, done: int, total: int) -> None:
            nonlocal bar
            if total < _MIN_FILES_FOR_BAR:
                return
            if not bar:
                from rich import progress
                from rich.console import Console

                columns = (*progress.Progress.get_default_columns(), progress.MofNCompleteColumn())
                bar = progress.Progress(*columns, console=Console(stderr=True), transient=True)
                stack.enter_context(bar)
                bar.add_task(what)
            bar.update(bar.task_ids[0], description=what, completed=done, total=total)

        yield show if sys.stderr.isatty() else None


def search_command(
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
        return
    for hit in hits:
        line = hit.symbols[0].line if hit.symbols else hit.line
        print(escape_controls(f"{hit.score:.2f}  {visible(hit.path)}:{line}"))
        for symbol in hit.symbols:
            print(escape_controls(f"        {symbol.line:>5}  {symbol.kind} {visible(symbol.name)}"))
    if not hits:
        print_note("Nothing matches.")


async def _search(folder: Path, settings: Settings, query: str, top: int) -> list["SearchHit"]:
    from pullwright.code.search import search

    with _open_codebase(folder, settings) as code:
        return await search(code, query, top, strict=True)


def _as_json(hit: "SearchHit") -> dict[str, object]:
    symbols = [{"name": symbol.name, "line": symbol.line} for symbol in hit.symbols]
    return {"path": hit.path, "score": round(hit.score, 4), "symbols": symbols}
