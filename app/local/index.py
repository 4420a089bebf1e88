"""Indexes a user's folder."""

import json
import sys
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from app.local.config import config_in
from pullwright.code.codebase import Codebase, FolderSource, ProgressCallback
from pullwright.settings import Settings
from pullwright.text import count


@contextmanager
def open_folder(folder: Path, settings: Settings) -> Iterator[Codebase]:
    source = FolderSource(folder, settings.data_dir)
    index = settings.index_settings(settings.cache_dir_for(str(folder.resolve())))
    with _progress_bar() as progress:
        # The config is for its `exclude`: what is indexed may go to an embeddings endpoint.
        yield Codebase(index, source, config_in(folder), progress)


async def build_index(folder: Path, settings: Settings, as_json: bool) -> None:
    with open_folder(folder, settings) as code:
        files, unread = await code.ask(lambda index: (len(index.paths), index.left_out))
        if code.settings.embeddings:
            from pullwright.code.search.semantic import embed_all

            await embed_all(code)
    left_out = sorted((code.left_out | unread).items())
    if as_json:
        skipped = [{"path": path, "reason": reason} for path, reason in left_out]
        print(json.dumps({"files": files, "parsed": code.parsed, "skipped": skipped}, indent=2))
        return
    print(f"{count(files, 'file')} in the index; read {code.parsed} new or changed.")
    if reasons := Counter(reason for _, reason in left_out).most_common():
        print(f"Left out: {', '.join(f'{reason} ({number})' for reason, number in reasons)}.")


@contextmanager
def _progress_bar() -> Iterator[ProgressCallback | None]:
    """Only on a terminal, and only once there is much to do."""
    with ExitStack() as stack:
        bar = None

        def show(what: str, done: int, total: int) -> None:
            nonlocal bar
            if total < 20:
                return
            if not bar:
                from rich.console import Console
                from rich.progress import MofNCompleteColumn

                columns = (*ProgressCallback.get_default_columns(), MofNCompleteColumn())
                bar = stack.enter_context(
                    ProgressCallback(*columns, console=Console(stderr=True), transient=True)
                )
                bar.add_task(what)
            bar.update(bar.task_ids[0], description=what, completed=done, total=total)

        yield show if sys.stderr.isatty() else None
