"""Finds a set-up that suits a tree, or makes one and keeps it."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from pullwright.git.repository import GitEntry
from pullwright.sandbox.environment import Environment
from pullwright.sandbox.files import disk_usage
from pullwright.sandbox.inputs import SCOPES, Files, Inputs, Scope
from pullwright.sandbox.setting_up import Bench, read_record
from pullwright.sandbox.store import Store
from pullwright.sandbox.toolchains.project import Project

_FORMAT = 1  # of an entry's folder


@dataclass(frozen=True)
class Staged:
    """A checkout that set-up has not run in."""

    bench: Bench
    tree: Path
    files: Files
    left_out: Sequence[str]  # what could not be fetched, and what is excluded

    @cached_property
    def inputs(self) -> Inputs:
        bench, kit = self.bench, self.bench.kit
        programs = [bench.sandbox.identity, dict(kit.versions), list(kit.path)]
        commands = [bench.detection.setup_script(), bench.variables]
        # What was installed with the operator's credentials is not for a run without them, such as a fork's.
        # And an install that skipped an optional download must run again once its host is allowed.
        network = [bench.sandbox.registries, bench.sandbox.hosts, sorted(bench.config.setup_hosts)]
        recipe = [_FORMAT, programs, commands, network, list(self.left_out)]
        return Inputs.read(Project(self.tree), self.files, bench.detection, bench.config.setup or "", recipe)

    def key(self, scope: Scope) -> str:
        return self.inputs.key(self.files, scope)


@dataclass(frozen=True)
class Installed:
    environment: Environment
    inputs: Inputs
    files: Files  # of the tree that it is for

    def outdated_by(self, files: Files) -> list[GitEntry]:
        """Both versions of each file that differs, and that set-up depends on."""
        return self.inputs.changed(
            self.files, files, self.inputs.scope(self.environment.record.produced.paths)
        )

    def outdated_while_editing(self, files: Files) -> bool:
        """An editable install runs Python from the tree, so such an edit is not worth waiting for a build."""
        return any(self.inputs.declares(e) or not e.path.endswith(".py") for e in self.outdated_by(files))


async def find(staged: Staged, stores: Sequence[Store]) -> Installed | None:
    def look() -> Installed | None:
        for key in map(staged.key, SCOPES):
            for store in stores:
                if not (held := store.find(key)):
                    continue
                if record := read_record(held.path):
                    cached = record.setup is not None
                    environment = Environment(staged.bench, held.path, record, cached, held)
                    return Installed(environment, staged.inputs, staged.files)
                store.discard(held)
        return None

    return await asyncio.to_thread(look)


async def install(staged: Staged, store: Store, *, trusted: bool) -> Installed:
    """Set-up can run any file, so the result for a tree that is not trusted is for that very tree alone."""
    inputs = await asyncio.to_thread(lambda: staged.inputs)
    draft = await asyncio.to_thread(store.draft)
    try:
        record = await staged.bench.install(staged.tree, draft.path)
        if not record.setup or record.setup.ok:
            key = await asyncio.to_thread(
                staged.key, inputs.scope(record.produced.paths) if trusted else "all"
            )
            await asyncio.to_thread(store.publish, draft, key, await disk_usage([draft.path]))
    except BaseException:
        draft.close()
        raise
    return Installed(Environment(staged.bench, draft.path, record, held=draft), inputs, staged.files)
