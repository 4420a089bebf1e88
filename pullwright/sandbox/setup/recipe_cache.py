"""Remembers which recipe works for a project, for as long as the files that it depends on stay the same."""

import asyncio
import hashlib
import json
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from pydantic import BaseModel

from pullwright.git.repository import Repository, branch_has_held_tree, default_branch_tip
from pullwright.sandbox.folders import FolderCache
from pullwright.sandbox.recipe import MODEL_SOURCE, Recipe
from pullwright.sandbox.setup.cache import SetupInputs

_FILE = "recipe.json"
_MAX_ENTRIES = 200
# Choosing again costs only time, and an earlier choice may be due to a passing failure.
_CHOICE_SECONDS = 7 * 24 * 3600
_FOUND_SECONDS = 90 * 24 * 3600


class _Entry(BaseModel):
    recipe: Recipe
    # The blob of each file that it depends on, or None if there was no such file.
    files: dict[str, str | None]
    is_final: bool  # it works, or a search has already failed to find a better one


@dataclass(frozen=True)
class RecipeCache:
    """The cached recipes of one project. Disk errors are ignored, since they only cost another trial.

    A recipe serves other trees only if it works and was chosen on the default branch, whose files are
    trusted. Any other is kept for that very tree.
    """

    _folder: Path | None
    _repo: Repository
    _base: str
    _blobs: Mapping[str, str]  # the base's, by path
    _project_key: str
    _shared_key: str
    _tree_key: str

    @classmethod
    async def open(
        cls, folder: Path | None, repo: Repository, base: str, inputs: tuple[object, object]
    ) -> "RecipeCache":
        """Open the cache. `inputs` are the project's identity, and what else the choice depends on."""
        entries, declaring = await repo.entries(base), SetupInputs("", frozenset())
        manifests = [(entry.path, entry.id) for entry in entries if declaring.declares(entry)]
        keys = _digest(inputs[0]), _digest(inputs, manifests), _digest(inputs, await repo.tree(base))
        return cls(folder, repo, base, {entry.path: entry.id for entry in entries}, *keys)

    async def get(self, *, must_have_searched: bool) -> Recipe | None:
        """Return the recipe that was chosen for these files, if any."""
        for key in self._tree_key, self._shared_key:
            entry = await asyncio.to_thread(self._read, "recipes", key)
            is_current = entry and all(self._blobs.get(path) == blob for path, blob in entry.files.items())
            if entry and is_current and (entry.is_final or not must_have_searched):
                return entry.recipe
        return None

    async def last_found(self) -> Recipe | None:
        """Return the last recipe that a model found for the project, whatever files it was for."""
        entry = await asyncio.to_thread(self._read, "found-recipes", self._project_key)
        return entry.recipe if entry else None

    async def put(self, recipe: Recipe, *, works: bool, searched: bool) -> None:
        """Store a choice. `searched` says that no search needs to be made for it again."""
        if not self._folder:
            return
        files = {path: self._blobs.get(path) for path in recipe.files if recipe.source == MODEL_SOURCE}
        entry = _Entry(recipe=recipe, files=files, is_final=works or searched)
        tip = await default_branch_tip(self._repo) if works else None
        is_shared = bool(tip and await branch_has_held_tree(self._repo, tip, self._base))
        await asyncio.to_thread(self._write, "recipes", self._tree_key, entry)
        if is_shared:
            await asyncio.to_thread(self._write, "recipes", self._shared_key, entry)
        if is_shared and recipe.source == MODEL_SOURCE:
            await asyncio.to_thread(self._write, "found-recipes", self._project_key, entry)

    def _store(self, name: str) -> FolderCache | None:
        seconds = _CHOICE_SECONDS if name == "recipes" else _FOUND_SECONDS
        if not self._folder:
            return None
        return FolderCache(self._folder / name, max_entries=_MAX_ENTRIES, max_age_seconds=seconds)

    def _read(self, name: str, key: str) -> _Entry | None:
        store = self._store(name)
        if store and (data := store.read_file(key, _FILE)):
            with suppress(ValueError):
                return _Entry.model_validate_json(data)
        return None

    def _write(self, name: str, key: str, entry: _Entry) -> None:
        if store := self._store(name):
            with suppress(ValueError):
                store.write_file(key, _FILE, entry.model_dump_json().encode())


def _digest(*parts: object) -> str:
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()
