"""Finds the lint, format and type checks among a job's operations."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

from pullwright.sandbox.recipe import Check, Recipe
from pullwright.sandbox.recipes.roles import Role, program_line
from pullwright.sandbox.recipes.workflows.installs import is_project_install
from pullwright.sandbox.recipes.workflows.operations import Operation
from pullwright.sandbox.recipes.workflows.project import ProjectView
from pullwright.sandbox.recipes.workflows.script import Command
from pullwright.sandbox.recipes.workflows.stages import AFFECTS_INSTALL, Stages, needs_downloads
from pullwright.sandbox.recipes.workflows.steps import JobRun
from pullwright.sandbox.recipes.workflows.words import without_options


def job_checks(run: JobRun, project: ProjectView, recipe: Recipe | None) -> Iterator[tuple[str, Check]]:
    """Yield a job's checks, each with a key that its repeats share. They run after `recipe`'s build."""
    formatters: list[Operation] = []
    for index, each in enumerate(run.operations):
        if not project.owns(each.command) or not each.command.is_known or each.is_partial:
            continue
        operations = []
        if each.role is Role.FORMAT:
            formatters.append(each)
        elif each.role is Role.DIFF and formatters:
            operations, formatters = [*formatters, each], []
        elif each.role is Role.CHECK and not needs_downloads(each):
            operations = [each]
        # The failure of a command that has a fallback, or that a pipe follows, does not fail CI.
        if operations and not each.command.fallback and "|" not in each.command.suffix:
            key = project.script((replace(each.command, env={}) for each in operations), {})
            yield key, _check(operations, run.operations[:index], run.source, project, recipe)


def _check(
    operations: Sequence[Operation],
    earlier: Sequence[Operation],
    source: str,
    project: ProjectView,
    recipe: Recipe | None,
) -> Check:
    stages = Stages.divide([each for each in earlier if each.role in (Role.INSTALL, Role.BUILD)], project)
    stages.setup = [each for each in stages.setup if _only_adds(each.command, project)]
    # A JavaScript check may read what the build makes. Others read the source, or build it themselves.
    first = operations[0]
    reads_build = first.language == "node" and not re.search("format|prettier|fmt", first.command.text)
    built = recipe.build.split(" && ") if recipe and recipe.build else []
    stages.build = [
        each
        for each in stages.build
        if reads_build and each.command.folder == first.command.folder and each.command.text not in built
    ]
    installs = [_as_addition(each) for each in stages.setup_commands(operations)]
    shared = recipe.env if recipe else {}
    command = project.script((each.command for each in (*stages.build, *operations)), shared)
    return Check(
        command=command, source=source, setup=project.script(installs, shared, fallbacks=True) or None
    )


def _as_addition(install: Command) -> Command:
    """Return an install that upgrades nothing that the tests use, with only the variables that it needs."""
    env = {name: value for name, value in install.env.items() if AFFECTS_INSTALL.fullmatch(name)}
    return replace(install, words=tuple(without_options(install.words, ("-U", "--upgrade"))), env=env)


def _only_adds(install: Command, project: ProjectView) -> bool:
    """Return whether an install neither repeats the project's own, nor changes what that has installed."""
    line = program_line(install.values)
    is_in_project = install.folder in (project.tree.folder, *project.members)
    if re.match(r"(?:npm|pnpm|yarn|bun)\b", line) and "--global" not in install.words:
        return is_project_install(install.values) and not (is_in_project and project.lead.name == "node")
    changes_versions = re.search(r"\b(?:uninstall|update|get)\b|--resolution|--force-reinstall", line)
    return not changes_versions and not (is_in_project and is_project_install(install.values))
