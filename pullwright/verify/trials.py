"""One build and one run of the tests, on a clean checkout in a fresh sandbox.

Keeps what a project's build and tests gave on a base, for later runs on the same commit.
"""

import hashlib
import json
from collections.abc import Iterable, Mapping, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from pathlib import Path

from pydantic import TypeAdapter

from pullwright.agent.workspace import Workspace
from pullwright.errors import UsageError
from pullwright.sandbox.base import CommandResult, SandboxError
from pullwright.sandbox.projects.model import Subproject, merge_test_runs
from pullwright.sandbox.results import TestRun, join_results
from pullwright.sandbox.setup.cache import Installation
from pullwright.sandbox.setup.folder_cache import FolderCache
from pullwright.sandbox.tree import ROOT, is_under

_MOST_NAMES = 50  # on a command line


@dataclass(frozen=True)
class Trial:
    build: CommandResult | None = None
    tests: TestRun | None = None  # None if there is no test command, or the build failed
    cached: bool = False  # by an earlier run

    @property
    def built(self) -> bool:
        return not self.build or self.build.ok

    @property
    def runs(self) -> list[TestRun]:
        """Empty if the tree does not compile. A build that was killed does not show that."""
        if self.build and self.build.limit:
            return [TestRun(result=self.build)]
        return [self.tests] if self.tests else []


async def run_trials(workspace: Workspace, rev: str, projects: Iterable[Subproject]) -> Trial:
    """Of several projects, but of none whose set-up fails on the base."""
    usable = [project for project in projects if await workspace.build_envs.is_set_up(project)]
    return combine_trials({project: await run_trial(workspace, project, rev) for project in usable})


def combine_trials(trials: Mapping[Subproject, Trial]) -> Trial:
    builds = [each.build for each in trials.values() if each.build]
    runs = {project: each.tests for project, each in trials.items() if each.tests}
    cached = all(each.cached for each in trials.values())
    return Trial(join_results(builds) if builds else None, merge_test_runs(runs) if runs else None, cached)


async def run_trial(
    workspace: Workspace,
    project: Subproject,
    rev: str,
    names: Sequence[str] = (),
    seconds: float | None = None,
) -> Trial:
    """With `names`, other tests may be left out. The commands are always the base's. Raises SetupFailed."""
    commands = (await workspace.build_envs.checkouts_for(project)).base.for_project(project).commands
    if not commands.build and not commands.test:
        return Trial()
    if project.path != ROOT and not any(
        is_under(e.path, project.path) for e in await workspace.repo.entries(rev)
    ):
        gone = CommandResult(
            command=commands.test or "", exit_code=0, output="Its folder is gone.", seconds=0
        )
        return Trial(tests=TestRun(result=gone, named=True))
    async with workspace.build_envs.fresh_copy(project, rev) as copy:
        copy.pin_commands()
        build = (await copy.run(commands.build)).masked() if commands.build else None
        if not commands.test or (build and not build.ok):
            return Trial(build)
        if 0 < len(names) <= _MOST_NAMES:
            with suppress(UsageError):  # the command cannot be narrowed
                return Trial(build, (await copy.test(names=names, seconds=seconds)).masked())
        return Trial(build, (await copy.test(seconds=seconds)).masked())


_FORMAT = 2
_FILE = "trial.json"
_TRIAL = TypeAdapter(Trial)


def baseline_key(commit: str, project: Subproject, installed: Installation) -> str:
    """All that decides a result. The recipe has the image; the record tells one install from the next."""
    environment = installed.environment.for_project(project)
    parts = [
        [_FORMAT, commit, project.path, project.timeout, installed.inputs.recipe],
        [environment.commands.model_dump(), environment.detection.scripts],
        environment.context.config.model_dump(mode="json", include={"env", "services"}),
        environment.record.model_dump(mode="json"),
    ]
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()


class BaselineCache:
    """No sandbox can reach it. Its methods block, and a disk that fails only costs a run of the tests."""

    def __init__(self, cache: Path) -> None:
        # A day at most, since tests can also depend on the date.
        self._store = FolderCache(cache / "results", max_entries=200, max_age_seconds=24 * 3600)

    def find(self, key: str) -> Trial | None:
        if not (held := self._store.find(key)):
            return None
        with closing(held), suppress(OSError, ValueError):
            return replace(_TRIAL.validate_json((held.path / _FILE).read_bytes()), cached=True)
        return None

    def keep(self, key: str, trial: Trial) -> None:
        """Only a run that came to its end: what stops one may be the machine."""
        if old := self._store.find(key):
            self._store.discard(old)
        if trial.built and trial.tests and not trial.tests.ended_early:
            with suppress(OSError, ValueError, SandboxError), closing(self._store.draft()) as draft:
                size = (draft.path / _FILE).write_bytes(_TRIAL.dump_json(trial))
                self._store.publish(draft, key, size)
