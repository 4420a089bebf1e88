"""Runs a command or the tests on a throwaway copy of a user's work tree."""

import asyncio
import contextlib
import sys
from collections.abc import AsyncIterator
from functools import partial
from pathlib import Path
from typing import BinaryIO

from app.local.config import clone_sandbox_settings, usable
from app.local.sandbox_report import Outcome, describe, exit_status
from app.terminal import note
from pullwright.config.loader import load_config
from pullwright.git.local import LocalRepository
from pullwright.privacy import KEY_FILES_NOTICE
from pullwright.sandbox.backends import open_sandbox
from pullwright.sandbox.base import Echo
from pullwright.sandbox.environment import Copy
from pullwright.sandbox.projects.choosing import meant_by, named
from pullwright.sandbox.projects.discovery import find_projects
from pullwright.sandbox.projects.model import WHOLE, Subproject
from pullwright.sandbox.projects.sites import Sites
from pullwright.sandbox.results import TestRun
from pullwright.sandbox.scratch import remove_tree, scratch_folder
from pullwright.settings import Settings


async def run_command(
    repo: Path, settings: Settings, line: str, timeout: float | None, project: str | None
) -> int:
    async with _opened(repo, settings) as sites:
        chosen = named(sites.projects, project) if project else None
        copy, warnings = await _prepared(sites, chosen or meant_by(sites.projects, line))
        for warning in warnings:
            note(f"pullwright: {warning}")
        if (setup := copy.environment.setup) and not setup.ok:
            note(f"{setup.output}\npullwright: set-up failed ({setup.command}): {setup.describe()}")
        echo = Echo(partial(_write, sys.stdout.buffer), partial(_write, sys.stderr.buffer))
        result = await copy.environment.within(chosen or WHOLE).run(copy.root, line, timeout, echo)
    if result.limit:
        note(f"pullwright: {result.describe()}")
    return exit_status(result)


def _write(stream: BinaryIO, data: bytes) -> None:
    stream.write(data)
    stream.flush()


async def run_tests(
    repo: Path, settings: Settings, timeout: float | None, project: str | None
) -> list[Outcome]:
    """One outcome for each project that has tests."""
    async with _opened(repo, settings) as sites:
        tested = [each for each in sites.projects if each.has_tests] or sites.projects[:1]
        chosen = [named(sites.projects, project)] if project else tested
        if not project and (idle := [each.name for each in sites.projects if each not in tested]):
            note(f"Projects with no tests: {', '.join(idle)}\n")
        return [await _test(*await _prepared(sites, each), timeout) for each in chosen]


async def _test(copy: Copy, warnings: list[str], timeout: float | None) -> Outcome:
    environment = copy.environment
    note(describe(environment, warnings))
    outcome = partial(Outcome, environment, warnings)
    if (setup := environment.setup) and not setup.ok:
        return outcome("setup", TestRun(result=setup))
    # The agent's verification builds first too, and tests often need what the build makes.
    if build := environment.commands.build:
        built = await copy.run(build, timeout)
        if not built.ok:
            return outcome("build", TestRun(result=built))
    return outcome("test", await copy.test(seconds=timeout))


@contextlib.asynccontextmanager
async def _opened(path: Path, settings: Settings) -> AsyncIterator[Sites]:
    """The projects of the work tree as it is now."""
    clone = await LocalRepository.open(path)
    async with scratch_folder() as scratch:
        repository = await clone.borrow(scratch / "git")
        snapshot = await clone.working_tree(repository)
        config = usable(await load_config(repository, snapshot))
        projects = await find_projects(repository, snapshot, config, scratch)
        sandbox = await open_sandbox(clone_sandbox_settings(settings, clone))
        cache = settings.cache_dir_for(str(clone.root))
        with contextlib.closing(
            Sites(repository, snapshot, config, projects, sandbox, scratch, cache)
        ) as sites:
            yield sites


async def _prepared(sites: Sites, project: Subproject) -> tuple[Copy, list[str]]:
    """A copy in place of the last one, also if its set-up failed; and what the copy lacks."""
    checkouts, root = await sites.of(project), sites.folder / "tree"
    await asyncio.to_thread(remove_tree, root)
    await checkouts.lay_out([checkouts.base], sites.base, root)
    keys = [KEY_FILES_NOTICE] if await checkouts.leaves_out_keys(sites.base) else []
    copy = Copy(root, checkouts.base.within(project))
    return copy, [*checkouts.base.kit.warnings, *checkouts.missing, *keys]
