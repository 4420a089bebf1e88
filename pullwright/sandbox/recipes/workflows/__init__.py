"""Reads recipes and checks from a repository's GitHub workflows, as data.

`jobs` finds the jobs, `steps` follows each, `script` turns a step into commands, `operations` works out what
each command is for, and `stages` and `checks` put them together. This module ranks the jobs.
"""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from posixpath import basename, relpath

from pullwright.sandbox.recipe import Check, MemberSettings, Recipe
from pullwright.sandbox.recipes.roles import Role, program_line
from pullwright.sandbox.recipes.workflows.checks import job_checks
from pullwright.sandbox.recipes.workflows.installs import names_built_package
from pullwright.sandbox.recipes.workflows.jobs import JobReader
from pullwright.sandbox.recipes.workflows.matrix import VersionPreference, suite_part, unusual_count
from pullwright.sandbox.recipes.workflows.operations import Operation
from pullwright.sandbox.recipes.workflows.project import ProjectView
from pullwright.sandbox.recipes.workflows.script import Command
from pullwright.sandbox.recipes.workflows.stages import (
    SIDE_SUITE,
    job_recipe,
    job_tests,
    runs_side_suite,
    service_preparation,
)
from pullwright.sandbox.recipes.workflows.steps import JobRun, quoted
from pullwright.sandbox.tree import ROOT, SourceTree, display_command

_MAX_RECIPES = 3
_MAX_CHECKS = 12
_PART_OF_SUITE = re.compile(
    r"(?<![a-z])(?:(?<!continuous.)integration|acceptance|slow|property|doctests?)(?![a-z])"
)
_SEVERAL_PURPOSES = re.compile(r"(?<![a-z])(?:unit|and)(?![a-z])|[&+]")
_VARIANT = re.compile(
    r"(?<![a-z])(?:release|publish|deploy|nightly|cron|scheduled?|weekly|daily|min|minim\w+|lowest|oldest|old"
    r"|legacy|msrv|compat\w*|upstream|pypy|canary|next|sdist|wheels?|experimental|cross|arm\w*)(?![a-z])"
)
# The words in the name of an ordinary test job. Any other says that the job has a special purpose.
_ORDINARY_WORD = re.compile(
    r"(?:unit|py)?test(?:s|ing)?|unit|specs?|suite|ci|cd|build|builds?|main|run|checks?|job|matrix|all|full|and"
    r"|lint|linux|ubuntu|unix|tox|nox|python|py|node|nodejs|js|go|rust|ruby|java|stable|latest|package|workflow"
    r"|ya?ml|pr|pull|request|push|validate|continuous|integration"
)


def workflow_recipes(definitions: SourceTree, tree: SourceTree, available: Mapping[str, str]) -> list[Recipe]:
    """Return a recipe for each Linux job that tests the project in `tree`, the most promising first.

    Workflows and local actions are read from `definitions`, the root of the default branch. `available` has
    the sandbox's own version of each toolchain, which decides between the entries of a matrix.
    """
    return _recipes(_read(definitions, tree, available))


def workspace_recipe(
    definitions: SourceTree,
    tree: SourceTree,
    available: Mapping[str, str],
    toolchain: str,
    members: Sequence[str],
) -> Recipe | None:
    """Return what the jobs that test a workspace, or one of its members, install and provide.

    It has no build and no test, since each member has its own. `members` are their paths in the repository.
    """
    jobs = _read(definitions, tree, available, toolchain)
    shared = _best_for(jobs, tree.folder)
    own = {path: best for path in members if path != tree.folder and (best := _best_for(jobs, path))}
    chosen = {tree.folder: shared, **own} if shared else own
    recipes = {path: job_recipe(each.run, [], each.project) for path, each in chosen.items()}
    if not recipes:
        return None
    first = next(iter(recipes.values()))
    setups = (
        display_command(relpath(f"/{path}", f"/{tree.folder}"), each.setup)
        for path, each in recipes.items()
        if each.setup
    )
    services = {service.name: service for each in reversed(recipes.values()) for service in each.services}
    recipe = Recipe(
        source=first.source,
        setup="\n".join(f"( {setup} )" if len(recipes) > 1 else setup for setup in setups) or None,
        env=first.env if shared else {},
        services=list(services.values()),
        versions=first.versions,
        notes=list(dict.fromkeys(note for each in recipes.values() for note in each.notes)),
    )
    for path in members:
        if job := own.get(path, shared):
            env = recipes[path].env if path in own else {}
            member = replace(job.project, tree=job.project.repository.subtree(path))
            before_tests = member.script(service_preparation(job.run, job.project), recipe.env | env)
            if env or before_tests:
                recipe.members[path] = MemberSettings(env=env, before_tests=before_tests)
    return recipe


def workflow_checks(
    definitions: SourceTree, tree: SourceTree, available: Mapping[str, str], members: Sequence[str] = ()
) -> list[Check]:
    """Return the lint, format and type checks that any job runs on the project in `tree`, or its members."""
    jobs = _read(definitions, tree, available)
    recipe = next(iter(_recipes(jobs)), None)
    candidates = (each for job in jobs for each in job if each.run.event and not each.run.is_optional)
    checks: dict[str, Check] = {}
    # Of the jobs that run a check, one without tests installs least besides the check's own tools.
    for each in sorted(candidates, key=lambda each: (each.unusual_count, each.is_variant, bool(each.tests))):
        if not each.is_side_job and "autofix" not in each.names:
            for key, check in job_checks(each.run, replace(each.project, members=members), recipe):
                checks.setdefault(key, check)
    return list(checks.values())[:_MAX_CHECKS]


@dataclass(frozen=True)
class _Candidate:
    """A run of a job, with what tells how likely it is to be that of the project's main suite."""

    run: JobRun
    project: ProjectView

    @cached_property
    def tests(self) -> list[Operation]:
        return job_tests(self.run, self.project)

    @cached_property
    def names(self) -> str:
        """The names of the job and of its workflow's file."""
        title = re.sub(r"\$\{\{.*?\}\}", "", self.run.title[:1000])
        return f"{title} {basename(self.run.workflow.path).rpartition('.')[0]}".lower()

    @property
    def unusual_count(self) -> int:
        return unusual_count(self.run.entry)

    @cached_property
    def is_side_job(self) -> bool:
        """Whether it is for something else than the project's own source and its main suite."""
        is_named_so = SIDE_SUITE.search(self.names) or _PART_OF_SUITE.search(self.names)
        installs_package = any(
            each.role is Role.UNAVAILABLE
            and each.language == "node"
            and names_built_package(each.command.words)
            for each in self.run.operations
        )
        return (
            self.run.uses_other_code
            or installs_package
            or bool(self.tests and all(map(runs_side_suite, self.tests)))
            or bool(is_named_so and not _SEVERAL_PURPOSES.search(self.names))
        )

    @property
    def is_variant(self) -> bool:
        """Whether it runs the suite in an unusual way, or not for a change."""
        is_named_so = _VARIANT.search(self.names) and not _SEVERAL_PURPOSES.search(self.names)
        return self.run.is_optional or self.run.event is None or bool(self.unusual_count or is_named_so)

    @property
    def special_words(self) -> int:
        keys = f"{self.run.key} {basename(self.run.workflow.path)}"
        words = re.findall(r"[a-z]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", keys).lower())
        return sum(not _ORDINARY_WORD.fullmatch(word) for word in words)

    @property
    def rank(self) -> tuple[object, ...]:
        """A key that is lower for a better candidate."""
        run = self.run
        return (
            self.is_side_job,
            all(each.language not in (None, self.project.lead.name) for each in self.tests),
            run.event is None,
            self.is_variant,
            self.unusual_count,
            run.event == "push",
            self.special_words,
            not re.search(r"test|unit|spec", self.names),
            "paths" in run.workflow.triggers.get(run.event or "", {}),
        )


def _read(
    definitions: SourceTree, tree: SourceTree, available: Mapping[str, str], toolchain: str | None = None
) -> list[list[_Candidate]]:
    """Return the candidates of each job."""
    if not definitions.has_folder(".github/workflows"):
        return []
    repository = tree if tree.folder == ROOT else SourceTree(tree.root.parents[tree.folder.count("/")])
    project = ProjectView(repository, tree, toolchain)
    wanted = {name: toolchain.wanted for name, toolchain in project.toolchains.items()}
    jobs = JobReader(definitions, repository, VersionPreference(wanted, available)).read()
    return [[_Candidate(run, project) for run in job] for job in jobs]


def _best_for(jobs: Sequence[Sequence[_Candidate]], folder: str) -> _Candidate | None:
    """Return the job that runs the main suite of the workspace, or of the member, in a folder."""
    runs = [each for job in jobs for each in job if each.run.event]
    if not runs:
        return None
    project = replace(runs[0].project, tree=runs[0].project.repository.subtree(folder))
    fitting = (
        each
        for each in (replace(each, project=project) for each in runs)
        if any(test.language in (None, project.toolchain) for test in each.tests) and not each.is_side_job
    )
    return min(fitting, key=lambda each: each.rank, default=None)


def _recipes(jobs: Sequence[Sequence[_Candidate]]) -> list[Recipe]:
    tested = (sorted((each for each in job if each.tests), key=lambda each: each.rank) for job in jobs)
    ranked = sorted(filter(None, tested), key=lambda job: job[0].rank)
    recipes: dict[object, Recipe] = {}
    for best, *others in ranked:
        # Convention's tests are more likely the whole suite than those of a job with a special purpose.
        is_special = best.is_side_job or best.run.event is None
        is_special |= bool(recipes) and (best.is_variant or best.special_words > 0)
        if (is_special and best.project.lead.commands.test) or len(recipes) == _MAX_RECIPES:
            continue
        parts = _other_parts(best, others)
        recipe = job_recipe(best.run, [each.run for each in parts], best.project)
        recipe.notes += _notes_on_other_tests([best, *parts], [*others, *(job[0] for job in ranked)])
        recipes.setdefault((recipe.setup, recipe.build, recipe.test), recipe)
    return list(recipes.values())


def _other_parts(best: _Candidate, others: Sequence[_Candidate]) -> list[_Candidate]:
    """Return the entries of a matrix that run the rest of the suite.

    Such an entry differs in a variable that is named for a part, or runs other tests after the same installs.
    """

    def installs(each: _Candidate) -> list[str]:
        own = (operation.command for operation in each.run.operations if operation.role is Role.INSTALL)
        return [
            command.text for command in (*own, *(install for test in each.tests for install in test.installs))
        ]

    parts: dict[object, _Candidate] = {}
    for each in (best, *others):
        is_comparable = installs(each) == installs(best) and each.run.versions == best.run.versions
        tests = [_without_options(test.command) for test in (each if is_comparable else best).tests]
        part = suite_part(each.run.entry)
        if not each.is_side_job and each.is_variant == best.is_variant:
            parts.setdefault(repr(tests) if part == suite_part(best.run.entry) else part, each)
    return [each for each in parts.values() if each is not best]


def _without_options(command: Command) -> str:
    return re.sub(r" -\S*|/(?!\S)", "", program_line(command.values))


def _notes_on_other_tests(chosen: Sequence[_Candidate], others: Sequence[_Candidate]) -> list[str]:
    """Name the tests that other jobs run for a change, since they may be a part of the suite."""
    own = {_without_options(test.command) for each in chosen for test in each.tests}
    commands = (test.command for each in others if not each.is_variant for test in each.tests)
    texts = list(dict.fromkeys(quoted(each.text) for each in commands if _without_options(each) not in own))
    return [f"Other jobs of CI also run {', '.join(texts[:3])}."] if texts else []
