"""A repository's projects and their build environments, and how several projects' test results combine."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import partial

from pullwright.config.models import RepoConfig
from pullwright.sandbox.languages.base import Commands
from pullwright.sandbox.results import TestRun, join_results
from pullwright.sandbox.tree import ROOT


@dataclass(frozen=True)
class BuildEnv:
    """One dependency install, with one image. The members of a workspace share theirs."""

    folder: str = ROOT  # where setup runs
    toolchain: str | None = None  # only this one, where the folder has several
    settings: tuple[tuple[str, str | None], ...] = ()  # in place of those under `agent`

    def apply_settings(self, config: RepoConfig) -> RepoConfig:
        """Return the repository's config with this build environment's own settings in place."""
        return config.model_copy(update={"agent": config.agent.model_copy(update=dict(self.settings))})


@dataclass(frozen=True)
class Subproject:
    """One project of a repository, with its own commands."""

    name: str = ROOT
    path: str = ROOT
    build_env: BuildEnv = BuildEnv()
    commands: Commands | None = field(default=None, compare=False)  # None: those of its build environment
    depends_on: tuple[str, ...] = ()  # files and folders outside it, a change to which affects it
    shared_files: tuple[str, ...] = ()  # its build environment's manifests and lock files
    has_tests: bool = True  # if not, its test command is for a change that adds the first test
    test_advice: str = ""  # where a new test must go
    timeout: float | None = None


# A repository that is one project, at its root.
WHOLE_REPO = Subproject()


def qualify_test_name(project: Subproject, name: str) -> str:
    """Return a test's name across projects, since two of them may each have a `test_api.Case.test_get`."""
    is_unambiguous = project == WHOLE_REPO or project.name == ROOT or name.startswith(f"{project.path}/")
    return name if is_unambiguous else f"{project.name}: {name}"


def merge_test_runs(runs: Mapping[Subproject, TestRun]) -> TestRun:
    """Combine the test runs of several projects into one."""
    parts = [run.renamed(partial(qualify_test_name, project)) for project, run in runs.items()]
    if len(parts) == 1:
        return parts[0]
    return TestRun(
        result=join_results([run.result for run in parts]),
        named=any(run.named for run in parts),
        passed=[name for run in parts for name in run.passed],
        failed=[name for run in parts for name in run.failed],
        skipped=[name for run in parts for name in run.skipped],
        failures={name: failure for run in parts for name, failure in run.failures.items()},
        files={name: file for run in parts for name, file in run.files.items()},
        runner=", ".join(dict.fromkeys(run.runner for run in parts if run.runner)) or None,
        steps=[step for run in parts for step in run.steps],
    )
