"""A repository's projects: which a change affects or a person means, and how their results combine."""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from posixpath import dirname, normpath

from pullwright.code.file_kinds import is_documentation
from pullwright.config import RepoConfig
from pullwright.errors import UsageError
from pullwright.sandbox.base import WORKSPACE
from pullwright.sandbox.languages.base import Commands
from pullwright.sandbox.recipe import Check
from pullwright.sandbox.results import TestRun, join_results
from pullwright.sandbox.tree import ROOT, folder_prefix, is_under


@dataclass(frozen=True)
class BuildEnv:
    """One dependency install, with one image. The members of a workspace share theirs."""

    folder: str = ROOT  # where setup runs
    toolchain: str | None = None  # only this one, where the folder has several
    settings: tuple[tuple[str, str | None], ...] = ()  # in place of those under `agent`

    def apply_settings(self, config: RepoConfig) -> RepoConfig:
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
    checks: Sequence[Check] | None = field(
        default=None, compare=False
    )  # None: those of its build environment
    test_report: str | None = None


# A repository that is one project, at its root.
WHOLE_REPO = Subproject()
_PROGRAMS_BY_TOOLCHAIN = {"python": r"python[\d.]*|pytest|uv|ruff", "node": r"node|npm|npx|pnpm|yarn"}


@dataclass(frozen=True)
class AffectedReason:
    """Why a change affects a project: through its own file, a shared file, or a project that it needs."""

    kind: str  # "changed", "shares" or "depends on"
    subject: str  # the file or the project


def owning_projects(projects: Sequence[Subproject], path: str) -> list[Subproject]:
    """Return the innermost project that contains the path. There are several if toolchains share a folder."""
    containing = [project for project in projects if is_under(path, project.path)]
    depth = max((len(folder_prefix(project.path)) for project in containing), default=0)
    return [project for project in containing if len(folder_prefix(project.path)) == depth]


def affected_projects(
    projects: Sequence[Subproject], paths: Collection[str]
) -> dict[Subproject, AffectedReason]:
    """Return the projects that a change to these paths may break, in order. In doubt, one is included."""
    if [*projects] == [WHOLE_REPO]:
        return {WHOLE_REPO: AffectedReason("changed", ROOT)}
    causes: dict[Subproject, AffectedReason] = {}
    for path in paths:
        for project in owning_projects(projects, path):
            causes.setdefault(project, AffectedReason("changed", path))
    for path in paths:
        for project in _projects_sharing(projects, path):
            causes.setdefault(project, AffectedReason("shares", path))
        dependents = [each for each in projects if any(is_under(path, need) for need in each.depends_on)]
        for project in dependents:
            subject = next(
                (owner.name for owner in owning_projects(projects, path) if owner.path != ROOT), path
            )
            causes.setdefault(project, AffectedReason("depends on", subject))
    pending = [*causes]
    for reached in pending:  # grows as dependents are found
        for project in projects:
            if project not in causes and _depends_on(project, reached):
                causes[project] = AffectedReason("depends on", reached.name)
                pending.append(project)
    return {project: causes[project] for project in projects if project in causes}


def _depends_on(project: Subproject, other: Subproject) -> bool:
    inside = other.path != ROOT and any(is_under(need, other.path) for need in project.depends_on)
    return inside or any(is_under(other.path, need) for need in project.depends_on)


def _projects_sharing(projects: Sequence[Subproject], path: str) -> list[Subproject]:
    """Return the projects that may read a file beside or between them, such as settings or a schema."""
    if is_documentation(path):
        return []
    if users := [project for project in projects if path in project.shared_files]:
        return users
    folders = {ROOT, *(folder for each in projects for folder in (each.path, each.build_env.folder))}
    folder = max(
        (each for each in folders if is_under(path, each)), key=lambda each: len(folder_prefix(each))
    )
    owned = any(each.path == folder and (each.has_tests or folder != ROOT) for each in projects)
    if owned and (dirname(path) or ROOT) != folder:
        return []
    return [project for project in projects if is_under(project.path, folder)]


def extend_projects(before: Sequence[Subproject], now: Sequence[Subproject]) -> list[Subproject]:
    """Return the base's projects with what a pull request has added. It can take nothing away.

    It may add dependencies, and members of a workspace for which the base has a build environment.
    """
    known_paths = {ROOT, *(each.path for each in before)}
    known_envs = {each.build_env for each in before}
    new = [each for each in now if each.path not in known_paths and each.build_env in known_envs]

    def dependencies(project: Subproject) -> tuple[str, ...]:
        declared = (need for each in now if each.path == project.path for need in each.depends_on)
        # A new project's folder still affects what it did while it was no project.
        kept = (each.path for each in new if project in affected_projects(before, [f"{each.path}/file"]))
        return tuple(dict.fromkeys([*project.depends_on, *declared, *kept]))

    return [*(replace(project, depends_on=dependencies(project)) for project in before), *new]


def project_named(projects: Sequence[Subproject], name: str) -> Subproject:
    """Return the project with this name, or else this path. Raises UsageError."""
    found = [each for each in projects if each.name == name]
    found += [each for each in projects if each.path == _normalize_path(name)]
    if not found:
        raise UsageError(f"There is no project {name!r}. There are: {_list_names(projects)}.")
    return found[0]


def guess_project(
    projects: Sequence[Subproject], command: str, likely: Sequence[Subproject] = ()
) -> Subproject:
    """Return the project whose programs a command calls, or whose folder it names. `likely` breaks a tie."""

    def score(project: Subproject) -> tuple[bool, int, bool]:
        folder = rf"(?<![\w-]){re.escape(project.path)}(?![\w.-])"
        names_folder = project.path != ROOT and bool(re.search(folder, command))
        programs = _PROGRAMS_BY_TOOLCHAIN.get(project.build_env.toolchain or "")
        is_match = bool(re.search(rf"\b(?:{programs})\b", command)) if programs else names_folder
        return is_match, len(project.path) if names_folder else 0, project in likely

    return max(projects, key=score)


def group_by_project(projects: Sequence[Subproject], paths: Sequence[str]) -> dict[Subproject, list[str]]:
    """Return each project with those of the paths that lie in it. Raises UsageError for a path in no project.

    A project that lies wholly inside one of the paths gets an empty list, which stands for all of it.
    """
    if [*projects] == [WHOLE_REPO]:
        return {WHOLE_REPO: [*paths]}
    normalized = [*map(_normalize_path, paths)]
    whole = [each for each in projects if any(is_under(each.path, path) for path in normalized)]
    chosen: dict[Subproject, list[str]] = {project: [] for project in whole}
    for path in normalized:
        containing = owning_projects(projects, path)
        if not containing and not any(is_under(each.path, path) for each in whole):
            raise UsageError(f"{path} is in no project. There are: {_list_names(projects)}.")
        for project in containing:
            if project not in whole:
                chosen.setdefault(project, []).append(path)
    return chosen


def _normalize_path(path: str) -> str:
    return normpath(path.removeprefix(f"{WORKSPACE}/"))


def _list_names(projects: Sequence[Subproject]) -> str:
    return ", ".join(project.name for project in projects)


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
        warnings=list(dict.fromkeys(text for run in parts for text in run.warnings)),
    )
