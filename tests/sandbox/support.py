"""Helpers that run setup for the sandbox's tests."""

import itertools
import tempfile
from dataclasses import dataclass
from pathlib import Path

from pullwright.agent.workspace import Workspace
from pullwright.config import AgentConfig, RepoConfig
from pullwright.git.local import LocalRepository
from pullwright.sandbox.base import ResourceLimits
from pullwright.sandbox.languages.detection import detect
from pullwright.sandbox.setup.checkouts import Checkouts
from pullwright.sandbox.setup.environment import Environment, SetupContext
from pullwright.sandbox.toolchains.provide import provide_toolchains
from pullwright.sandbox.toolchains.resolve import resolve_toolchains
from tests.support.repos import write

SHOW_PACKAGE = "cat node_modules/package /pullwright/dependencies/package"


async def prepare_environment(sandbox, tree, scratch, config, recipe=None):
    """Run setup in a plain folder, with no repository and no cache. Its output goes under `scratch`."""
    detection = detect(tree, config, recipe=recipe)
    sandbox = await provide_toolchains(sandbox, detection, config)
    context = SetupContext(
        sandbox, detection, await resolve_toolchains(sandbox, detection), config, ResourceLimits(), scratch
    )
    scratch.mkdir(parents=True, exist_ok=True)
    folder = Path(tempfile.mkdtemp(prefix="environment-", dir=scratch))
    return Environment(context, folder, await context.install(tree, folder))


@dataclass
class CachedRepo:
    """A clone with a dependency cache of its own, on which a test opens one run after another."""

    clone: object
    scratch: object
    sandbox: object
    config: dict
    numbers = itertools.count()

    @property
    def cache(self):
        return self.scratch / "cache"

    def entries(self):
        return sorted(path.name for path in (self.cache / "dependencies").iterdir())

    async def _arguments(self, rev, config):
        clone, folder = await LocalRepository.open(self.clone), self.scratch / f"run-{next(self.numbers)}"
        settings = RepoConfig(agent=AgentConfig(**self.config | config))
        repo = await clone.borrow(folder / "git")
        return repo, await clone.resolve(rev), settings, self.sandbox, folder, self.cache

    async def open(self, rev="HEAD", **config):
        """Return the checkouts of a new run."""
        return await Checkouts.open(*await self._arguments(rev, config))

    async def workspace(self, rev="HEAD", trusted=None, **config):
        workspace = await Workspace.open(*await self._arguments(rev, config), trusted)
        await workspace.restore(b"")
        return workspace


async def edit(workspace, files):
    """Write files in the agent's tree. Return the result of setup, if that made it run again."""
    write(workspace.root, files)
    await workspace.capture(files, set())
    return await workspace.refresh()
