"""Runs a command or the tests on a throwaway copy of the user's work tree, and reports the results."""

import asyncio
import contextlib
import json
import sys
from collections.abc import AsyncIterator
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import BinaryIO, Literal

from app.local_config import clone_sandbox_settings, require_valid
from app.terminal import escape_controls, print_note
from pullwright.config.loader import load_config
from pullwright.git.local import LocalRepository
from pullwright.masking import mask
from pullwright.privacy import KEY_FILES_NOTICE
from pullwright.sandbox.backends import open_sandbox
from pullwright.sandbox.base import CommandResult, Echo
from pullwright.sandbox.folders import remove_tree, scratch_folder
from pullwright.sandbox.project_discovery import find_projects
from pullwright.sandbox.projects import WHOLE_REPO, Subproject, guess_project, merge_test_runs, project_named
from pullwright.sandbox.results import TestRun
from pullwright.sandbox.setup.build_envs import BuildEnvs
from pullwright.sandbox.setup.environment import Environment, WorkingCopy
from pullwright.sandbox.tree import display_command
from pullwright.settings import Settings

_TIMEOUT_EXIT_STATUS = 124
_WHY_NO_TESTS_RAN = {"setup": "Setup failed, so no test ran", "build": "The build failed, so no test ran"}


@dataclass(frozen=True)
class ProjectTestOutcome:
    """How far one project's setup, build and tests got, and their result."""

    environment: Environment
    warnings: list[str]
    step: Literal["setup", "build", "test"]  # the last one that ran
    run: TestRun


async def run_command(
    repo: Path, settings: Settings, command_line: str, timeout: float | None, project: str | None
) -> int:
    """Run a shell command in the sandbox, echo its output, and return its exit status."""
    async with _open_projects(repo, settings) as build_envs:
        chosen = project_named(build_envs.projects, project) if project else None
        prepared = chosen or guess_project(build_envs.projects, command_line)
        copy, warnings = await _prepare_copy(build_envs, prepared)
        for warning in warnings:
            print_note(f"pullwright: {warning}")
        if (setup := copy.environment.setup) and not setup.ok:
            print_note(f"{setup.output}\npullwright: setup failed ({setup.command}): {setup.describe()}")
        echo = Echo(partial(_write, sys.stdout.buffer), partial(_write, sys.stderr.buffer))
        environment = copy.environment.for_project(chosen or WHOLE_REPO)
        result = await environment.run(copy.root, command_line, timeout, echo)
    if result.limit:
        print_note(f"pullwright: {result.describe()}")
    return _exit_status(result)


async def run_tests(
    repo: Path, settings: Settings, timeout: float | None, project: str | None
) -> list[ProjectTestOutcome]:
    """Run the tests of the named project, or of each project that has tests."""
    async with _open_projects(repo, settings) as build_envs:
        tested = [each for each in build_envs.projects if each.has_tests] or build_envs.projects[:1]
        chosen = [project_named(build_envs.projects, project)] if project else tested
        if not project and (untested := [each.name for each in build_envs.projects if each not in tested]):
            print_note(f"Projects with no tests: {', '.join(untested)}\n")
        return [await _test_project(build_envs, each, timeout) for each in chosen]


async def _test_project(envs: BuildEnvs, project: Subproject, timeout: float | None) -> ProjectTestOutcome:
    copy, warnings = await _prepare_copy(envs, project)
    environment = copy.environment
    print_note(_describe_environment(environment, warnings))
    outcome = partial(ProjectTestOutcome, environment, warnings)
    if (setup := environment.setup) and not setup.ok:
        return outcome("setup", TestRun(result=setup))
    # The agent's verification builds first too, and tests often need what the build makes.
    if build := environment.commands.build:
        built = await copy.run(build, timeout)
        if not built.ok:
            return outcome("build", TestRun(result=built))
    return outcome("test", await copy.test(seconds=timeout))


@contextlib.asynccontextmanager
async def _open_projects(path: Path, settings: Settings) -> AsyncIterator[BuildEnvs]:
    """Find the projects in the work tree as it is now, and yield their build environments."""
    clone = await LocalRepository.open(path)
    async with scratch_folder() as scratch:
        repository = await clone.borrow(scratch / "git")
        snapshot = await clone.working_tree(repository)
        config = require_valid(await load_config(repository, snapshot))
        projects = await find_projects(repository, snapshot, config, scratch)
        sandbox = await open_sandbox(clone_sandbox_settings(settings, clone))
        cache = settings.cache_dir_for(str(clone.root))
        build_envs = BuildEnvs(repository, snapshot, config, projects, sandbox, scratch, cache)
        with contextlib.closing(build_envs):
            yield build_envs


async def _prepare_copy(build_envs: BuildEnvs, project: Subproject) -> tuple[WorkingCopy, list[str]]:
    """Replace the last copy of the tree, even if setup failed. Also return warnings about what it lacks."""
    checkouts, root = await build_envs.checkouts_for(project), build_envs.folder / "tree"
    await asyncio.to_thread(remove_tree, root)
    await checkouts.check_out([checkouts.base], build_envs.base, root)
    keys = [KEY_FILES_NOTICE] if await checkouts.excludes_credentials(build_envs.base) else []
    copy = WorkingCopy(root, checkouts.base.for_project(project))
    return copy, [*checkouts.base.toolchains.warnings, *checkouts.warnings, *keys]


def _write(stream: BinaryIO, data: bytes) -> None:
    stream.write(data)
    stream.flush()


def _exit_status(result: CommandResult) -> int:
    return _TIMEOUT_EXIT_STATUS if result.limit == "time" else result.exit_code


def _describe_environment(environment: Environment, warnings: list[str]) -> str:
    commands, project = environment.commands, environment.project
    rows: list[tuple[str, str | None]] = []
    if project != WHOLE_REPO:
        rows.append(("Project", project.name))
    for position, toolchain in enumerate(environment.detection.toolchains):
        version = environment.toolchains.versions.get(toolchain.name, "(missing)")
        text = f"{toolchain.name} {version} with {toolchain.manager}"
        if toolchain.wanted:
            text += f"; {toolchain.wanted.source} asks for {toolchain.wanted.text}"
        rows.append(("Also" if position else "Toolchain", text))
    if project.depends_on:
        rows.append(("Needs", ", ".join(project.depends_on)))
    setup = display_command(project.build_env.folder, commands.setup) if commands.setup else None
    if setup and environment.cached:
        setup += " (cached)"
    rows += [
        ("Setup", setup),
        ("Build", commands.build),
        ("Lint", f"{commands.lint} (not run here)" if commands.lint else None),
        ("Test", commands.test),
        *(("Service", f"{each.name} on port {each.port}") for each in environment.context.config.services),
        *(("Warning", warning) for warning in warnings),
    ]
    return "".join(f"{label:<10} {text or 'none'}\n" for label, text in rows)


def print_outcomes(outcomes: list[ProjectTestOutcome], *, as_json: bool) -> None:
    text = "\n\n".join(map(_outcome_text, outcomes))
    if len(outcomes) > 1:
        text += "\n" + "".join(
            f"\n{each.environment.project.name}: {_WHY_NO_TESTS_RAN.get(each.step) or each.run.tally()}"
            for each in outcomes
        )
    if as_json:
        print_note(text)
        print(json.dumps(_overall_json(outcomes), indent=2))
    else:
        print(escape_controls(text))


def _outcome_text(outcome: ProjectTestOutcome) -> str:
    run, result = outcome.run, outcome.run.result
    lines = [f"$ {result.command}", result.output.rstrip(), ""]
    lines += [f"Passed: {name}" for name in run.passed] + [f"Skipped: {name}" for name in run.skipped]
    for name, failure in run.failures.items():
        lines.append(f"Failed to import or compile: {name}" if failure.at_load else f"Failed: {name}")
    lines += [f"Step {step.state}: {step.command}" for step in run.steps]
    if outcome.step == "test" and not run.named:
        lines.append("The command named no tests, so only its exit status is known.")
    lines.append(f"{_WHY_NO_TESTS_RAN.get(outcome.step) or run.tally()} ({result.describe()})")
    if result.ok and run.problem:
        lines.append(run.problem)
    return "\n".join(lines)


def _overall_json(outcomes: list[ProjectTestOutcome]) -> dict[str, object]:
    """Merge the test results of all projects. Other fields come from the first project that failed."""
    if outcomes[0].environment.project == WHOLE_REPO:
        return _outcome_json(outcomes[0])
    worst = next((each for each in outcomes if each.run.problem), outcomes[0])
    run = merge_test_runs({each.environment.project: each.run for each in outcomes})
    projects = [{"name": each.environment.project.name, **_outcome_json(each)} for each in outcomes]
    return _outcome_json(replace(worst, run=run)) | {"projects": projects}


def _outcome_json(outcome: ProjectTestOutcome) -> dict[str, object]:
    run, environment = outcome.run, outcome.environment
    return {
        "command": run.result.command,
        "exit_code": _exit_status(run.result),
        "passed": run.passed,
        "failed": run.failed,
        "skipped": run.skipped,
        "failures": {
            name: {"message": mask(failure.message), "at_load": failure.at_load, "file": run.files.get(name)}
            for name, failure in run.failures.items()
        },
        "step": outcome.step,
        "runner": run.runner,
        "test_steps": [
            step.model_dump(include={"command", "state", "exit_code", "tests"}) for step in run.steps
        ],
        "commands": environment.commands.model_dump(),
        "cached": environment.cached,
        "toolchains": [
            {
                "name": each.name,
                "manager": each.manager,
                "version": environment.toolchains.versions.get(each.name),
                "wanted": each.wanted.text if each.wanted else None,
                "wanted_by": each.wanted.source if each.wanted else None,
            }
            for each in environment.detection.toolchains
        ],
        "warnings": outcome.warnings,
    }
