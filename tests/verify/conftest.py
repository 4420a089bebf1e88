"""Proves changes in a real repository and sandbox, with no agent and no model."""

import asyncio
from contextlib import asynccontextmanager, closing

import pytest

from pullwright.config.loader import load_config
from pullwright.git.local import LocalRepository
from pullwright.sandbox.folders import scratch_folder
from pullwright.sandbox.project_discovery import find_projects
from pullwright.sandbox.setup.build_envs import BuildEnvs
from pullwright.verify.project_prover import DeclaredTests
from pullwright.verify.proof import FailureHistory
from pullwright.verify.prover import Prover
from tests.support.repos import make_repo
from tests.support.sandbox import default_sandbox


@pytest.fixture(scope="session")
def real_sandbox():
    return asyncio.run(default_sandbox())


@pytest.fixture(scope="session")
def shared_installs(tmp_path_factory):
    return tmp_path_factory.mktemp("installs")


@pytest.fixture
def cache_folder(tmp_path, shared_installs):
    """A repository's cache. All tests share its dependency installs, but not its test results."""
    folder = tmp_path / "cache"
    folder.mkdir()
    (folder / "dependencies").symlink_to(shared_installs)
    return folder


@pytest.fixture
def open_build_envs(tmp_path, real_sandbox, cache_folder):
    """Opens the build environments at HEAD. A second call reuses the first one's repository."""

    @asynccontextmanager
    async def open_build_envs(files, sandbox=real_sandbox):
        folder = tmp_path / "clone"
        clone = await LocalRepository.open(folder if folder.exists() else make_repo(folder, files))
        async with scratch_folder(tmp_path) as scratch:
            repo, base = await clone.borrow(scratch / "git"), await clone.resolve("HEAD")
            config = (await load_config(repo, base)).config
            projects = await find_projects(repo, base, config, scratch)
            with closing(
                BuildEnvs(repo, base, config, projects, sandbox, scratch, cache_folder)
            ) as build_envs:
                yield build_envs

    return open_build_envs


@pytest.fixture
def prove(open_build_envs):
    """Proves the change that writes the files of `change` into a repository with `files`."""

    async def prove(files, change, declared=None, **options):
        async with open_build_envs(files, **options) as build_envs:
            repo, base = build_envs.repo, build_envs.base
            tree = await repo.with_files(base, {path: text.encode() for path, text in change.items()})
            return await Prover(build_envs, base).prove(tree, declared or DeclaredTests(), FailureHistory())

    return prove
