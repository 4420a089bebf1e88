"""Searches a user's folder."""

import json
from pathlib import Path

from app.local.index import open_folder
from app.terminal import harmless, note
from pullwright.code.search.ranking import SearchHit, search
from pullwright.settings import Settings
from pullwright.text import visible


async def print_search(folder: Path, settings: Settings, query: str, top: int, as_json: bool) -> None:
    with open_folder(folder, settings) as code:
        hits = await search(code, query, top, strict=True)
    if as_json:
        print(json.dumps(list(map(_as_json, hits)), indent=2))
        return
    for hit in hits:
        print(
            harmless(
                f"{hit.score:.2f}  {visible(hit.path)}:{hit.symbols[0].line if hit.symbols else hit.line}"
            )
        )
        for symbol in hit.symbols:
            print(harmless(f"        {symbol.line:>5}  {symbol.kind} {visible(symbol.name)}"))
    if not hits:
        note("Nothing matches.")


def _as_json(hit: SearchHit) -> dict[str, object]:
    symbols = [{"name": symbol.name, "line": symbol.line} for symbol in hit.symbols]
    return {"path": hit.path, "score": round(hit.score, 4), "symbols": symbols}
