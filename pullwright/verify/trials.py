"""Runs trials, and caches those of a base commit.

A trial is one build and one run of the tests, on a clean checkout in a fresh sandbox.
"""

import hashlib
import json
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from pydantic import TypeAdapter

from pullwright.errors import UsageError
from pullwright.masking import mask
from pullwright.sandbox.base import CommandResult
from pullwright.sandbox.folders import FolderCache
from pullwright.sandbox.projects import Subproject, merge_test_runs
from pullwright.sandbox.recipe import CONVENTION_SOURCE
from pullwright.sandbox.results import TestRun, join_results
from pullwright.sandbox.setup.build_envs import BuildEnvs
from pullwright.sandbox.setup.cache import Installation
from pullwright.sandbox.tree import ROOT, display_command, is_under
from pullwright.verify.proof import CommandKind, CommandSource

_MAX_TEST_NAMES = 50  # on one command line
_CACHE_FORMAT = 2
_CACHE_FILE = "trial.json"


@dataclass(frozen=True)
class Trial:
    """The result of building one tree and running its tests."""

    build: CommandResult | None = None  # None if there is no build command
    tests: TestRun | None = None  # None if there is no test command, or the build failed
    cached: bool = False  # whether it was read from the cache

    @property
    def built(self) -> bool:
        return not self.build or self.build.ok

    @property
    def runs(self) -> list[TestRun]:
        """The test run as a list, which is empty if the tree does not compile.

        A build that was killed at a limit does not show that, so it counts as a run with no results.
        """
        if self.build and self.build.limit:
            return [TestRun(result=self.build)]
        return [self.tests] if self.tests else []


async def run_trial(
    envs: BuildEnvs, project: Subproject, rev: str, names: Sequence[str] = (), seconds: float | None = None
) -> Trial:
    """Build and test one project at a commit or tree. The commands are always the base's.

    If `names` are given, other tests may be left out. Raises SetupFailed.
    """
    commands = (await envs.checkouts_for(project)).base.for_project(project).commands
    if not commands.build and not commands.test:
        return Trial()
    tried = None if names or seconds else envs.take_trial(project, rev)
    if tried and (tried.tests or (tried.build and not tried.build.ok)):
        return Trial(tried.build and tried.build.masked(), tried.tests and tried.tests.masked())
    if project.path != ROOT:
        entries = await envs.repo.entries(rev)
        if not any(is_under(entry.path, project.path) for entry in entries):
            output = "Its folder no longer exists."
            result = CommandResult(command=commands.test or "", exit_code=0, output=output, seconds=0)
            return Trial(tests=TestRun(result=result, named=True))
    async with envs.fresh_copy(project, rev) as copy:
        copy.pin_commands()
        build = (await copy.run(commands.build)).masked() if commands.build else None
        if not commands.test or (build and not build.ok):
            return Trial(build)
        if 0 < len(names) <= _MAX_TEST_NAMES:
            with suppress(UsageError):  # the command cannot select tests by name
                return Trial(build, (await copy.test(names=names, seconds=seconds)).masked())
        return Trial(build, (await copy.test(seconds=seconds)).masked())


async def run_trials(envs: BuildEnvs, projects: Iterable[Subproject], rev: str) -> Trial:
    """Build and test several projects, skipping those whose setup fails on the base."""
    usable = [project for project in projects if await envs.is_set_up(project)]
    return combine_trials({project: await run_trial(envs, project, rev) for project in usable})


async def command_sources(envs: BuildEnvs, projects: Iterable[Subproject]) -> list[CommandSource]:
    """Return the commands that set up, build and test these projects, and where each came from."""
    found: list[CommandSource] = []
    for project in projects:
        environment = (await envs.checkouts_for(project)).base.for_project(project)
        detection = environment.detection
        commands: dict[CommandKind, tuple[str, str | None]] = {
            "setup": (project.build_env.folder, detection.commands.setup),
            "build": (project.path, environment.commands.build),
            "test": (project.path, environment.commands.test),
        }
        for kind, (folder, command) in commands.items():
            if not command:
                continue
            source = environment.sources.get(kind, CONVENTION_SOURCE)
            shown = display_command(folder, command)
            entry = CommandSource(kind=kind, command=mask(shown), source=mask(source))
            if entry not in found:  # the members of a workspace share one setup
                found.append(entry)
    return found


def combine_trials(trials: Mapping[Subproject, Trial]) -> Trial:
    builds = [trial.build for trial in trials.values() if trial.build]
    runs = {project: trial.tests for project, trial in trials.items() if trial.tests}
    return Trial(
        build=join_results(builds) if builds else None,
        tests=merge_test_runs(runs) if runs else None,
        cached=all(trial.cached for trial in trials.values()),
    )


def baseline_key(commit: str, project: Subproject, installed: Installation) -> str:
    """Return the cache key of a base's trial: a digest of everything that decides its result.

    The recipe includes the image, and the record tells one dependency install from the next.
    """
    environment = installed.environment.for_project(project)
    parts = [
        [_CACHE_FORMAT, commit, project.path, project.timeout, installed.inputs.recipe],
        [environment.commands.model_dump(), environment.detection.scripts, environment.member.env],
        environment.context.config.model_dump(mode="json", include={"env", "services"}),
        environment.record.model_dump(mode="json"),
    ]
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()


class BaselineCache:
    """Keeps the trials of base commits on disk, where no sandbox can reach them, for later runs.

    Its methods block. Disk errors are ignored, since they only cost another run of the tests.
    """

    _adapter = TypeAdapter(Trial)

    def __init__(self, cache: Path) -> None:
        # Entries expire after a day, because tests can also depend on the date.
        self._store = FolderCache(cache / "results", max_entries=200, max_age_seconds=24 * 3600)

    def get(self, key: str) -> Trial | None:
        if data := self._store.read_file(key, _CACHE_FILE):
            with suppress(ValueError):
                return replace(self._adapter.validate_json(data), cached=True)
        return None

    def put(self, key: str, trial: Trial) -> None:
        """Replace the cached trial. One that stopped early is not kept, as the machine may be the cause."""
        self._store.forget(key)
        if trial.built and trial.tests and not trial.tests.ended_early:
            with suppress(ValueError):
                self._store.write_file(key, _CACHE_FILE, self._adapter.dump_json(trial))
