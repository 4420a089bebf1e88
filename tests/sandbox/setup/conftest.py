"""A real clone, cache and sandbox. `index` is a server that set-up downloads from, and so counts installs."""

import asyncio
import itertools
from dataclasses import dataclass

import pytest

from pullwright.agent.workspace import Workspace
from pullwright.config.models import AgentConfig, RepoConfig
from pullwright.git.local import LocalRepository
from pullwright.sandbox.backends import open_sandbox
from pullwright.sandbox.settings import SandboxSettings
from pullwright.sandbox.setup.checkouts import Checkouts
from tests.support.repos import make_repo

# Each line of deps.lock is an address, and what it serves is the installed package.
INSTALLER = """
import os, urllib.request
os.makedirs("node_modules", exist_ok=True)
text = "".join(urllib.request.urlopen(url).read().decode() for url in open("deps.lock").read().split())
for path in "node_modules/package", os.environ["VIRTUAL_ENV"] + "/package":
    open(path, "w").write(text)
"""


@dataclass
class Project:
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
        """One run."""
        return await Checkouts.open(*await self._arguments(rev, config))

    async def workspace(self, rev="HEAD", trusted=None, **config):
        workspace = await Workspace.open(*await self._arguments(rev, config), trusted)
        await workspace.restore(b"")
        return workspace


@pytest.fixture
def project(scratch, sandbox):
    def project(files, sandbox=sandbox, **config):
        return Project(make_repo(scratch / "clone", files), scratch, sandbox, config)

    return project


@pytest.fixture
def index(serve):
    return serve({"/1": b"one", "/2": b"two"})


@pytest.fixture(scope="session")
def listing_loopback(sandbox):
    return asyncio.run(open_sandbox(SandboxSettings("auto", ["127.0.0.1"])))


@pytest.fixture
def locked(project, index, listing_loopback):
    """A project whose set-up installs what deps.lock names."""
    files = {"install.py": INSTALLER, "deps.lock": f"{index.url}/1", "app.py": "", "hook.py": ""}
    return project(files, listing_loopback, setup="python install.py; python -c 'import hook'")
