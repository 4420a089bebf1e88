"""Prints what `pullwright sandbox --test` is about to run, and its results as text or JSON."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from textwrap import indent

from app.progress import is_live
from app.terminal import escape_controls, print_note
from pullwright.masking import mask
from pullwright.sandbox.base import CommandResult
from pullwright.sandbox.projects import WHOLE_REPO, Subproject, merge_test_runs
from pullwright.sandbox.results import TestRun
from pullwright.sandbox.setup.environment import Environment
from pullwright.sandbox.tree import display_command
from pullwright.text import clip

_TIMEOUT_EXIT_STATUS = 124
_WHY_NO_TESTS_RAN = {"setup": "Setup failed, so no test ran", "build": "The build failed, so no test ran"}
_LABEL_WIDTH = 11
_MAX_EXPLAINED_FAILURES = 10
_MAX_MESSAGE_CHARACTERS = 900
_MAX_OUTPUT_LINES = 60


@dataclass(frozen=True)
class ProjectTestOutcome:
    """How far one project's setup, build and tests got, and their result."""

    project: Subproject
    environment: Environment | None  # None if it was interrupted before a recipe was chosen and set up
    step: str  # the last one that ran: "setup", "build" or "test"
    run: TestRun
    warnings: list[str] = field(default_factory=list)  # about the environment
    interrupted: bool = False


def exit_status(result: CommandResult) -> int:
    return _TIMEOUT_EXIT_STATUS if result.limit == "time" else result.exit_code


def describe_environment(environment: Environment, warnings: Sequence[str]) -> str:
    """Return a table of the toolchains, the commands with their sources, and all that they run with."""
    commands, project, config = environment.commands, environment.project, environment.context.config
    sources = environment.sources

    def command(name: str, text: str | None, *remarks: str) -> str:
        notes = [*remarks, f"from {sources[name]}"] if name in sources else remarks
        return f"{text.strip()}  ({'; '.join(notes)})" if text and notes else text or "none"

    rows = [("Project", project.name)] if project != WHOLE_REPO else []
    for position, toolchain in enumerate(environment.detection.toolchains):
        version = environment.toolchains.versions.get(toolchain.name, "(missing)")
        text = f"{toolchain.name} {version} with {toolchain.manager}"
        if toolchain.wanted:
            text += f"; {toolchain.wanted.source} asks for {toolchain.wanted.text}"
        rows.append(("Also" if position else "Toolchain", text))
    if project.depends_on:
        rows.append(("Needs", ", ".join(project.depends_on)))
    setup = display_command(project.build_env.folder, commands.setup) if commands.setup else None
    rows += [
        ("Setup", command("setup", setup, *(["cached"] if environment.cached else []))),
        ("Build", command("build", commands.build)),
        ("Lint", command("lint", commands.lint, "not run here")),
        ("Test", command("test", commands.test)),
        *(("Report", glob) for glob in filter(None, [environment.test_report])),
        *(("Check", f"{each.command}  (not run here; from {each.source})") for each in environment.checks),
        *(("Variable", f"{name}={value}") for name, value in (config.env | environment.member.env).items()),
        *(("Service", f"{each.name} on port {each.port}") for each in config.services),
        *(("Note", note) for note in environment.detection.recipe.notes),
        *(("Warning", warning) for warning in warnings),
    ]
    margin = "\n" + " " * _LABEL_WIDTH
    return "".join(f"{label:<{_LABEL_WIDTH}}{margin.join(text.splitlines())}\n" for label, text in rows)


def print_outcomes(
    outcomes: Sequence[ProjectTestOutcome], *, as_json: bool, interrupted: bool = False
) -> None:
    """Print the results. After an interrupt, `outcomes` has only the projects that had been started."""
    outcomes = [
        replace(each, run=each.run.masked(), warnings=[*map(mask, each.warnings)]) for each in outcomes
    ]
    text = "\n\n".join(map(_outcome_text, outcomes))
    if len(outcomes) > 1:
        text += "\n" + "".join(f"\n{each.project.name}: {_summary(each)}" for each in outcomes)
    if not as_json:
        print(escape_controls(text), flush=True)
        return
    print_note(text)
    print(json.dumps(_overall_json(outcomes) | {"interrupted": interrupted}, indent=2), flush=True)


def _summary(outcome: ProjectTestOutcome) -> str:
    if not outcome.interrupted:
        return _WHY_NO_TESTS_RAN.get(outcome.step) or outcome.run.tally()
    if counts := outcome.run.counts():
        return f"Interrupted, so incomplete: {counts}"
    return "Interrupted before any test had reported its result"


def _outcome_text(outcome: ProjectTestOutcome) -> str:
    """Return the failures and the counts. The output is repeated only at a terminal, where it is gone."""
    run, result = outcome.run, outcome.run.result
    lines = [f"$ {result.command}"] if result.command else []
    step_without_tests_failed = any(step.state == "failed" and not step.tests for step in run.steps)
    is_unexplained = step_without_tests_failed or run.ended_early or (run.problem and not run.failed)
    if is_live() and is_unexplained and result.output.strip() and not outcome.interrupted:
        lines += [*result.output.rstrip().split("\n")[-_MAX_OUTPUT_LINES:], ""]
    for number, (name, failure) in enumerate(run.failures.items()):
        lines.append(f"Failed to import or compile: {name}" if failure.at_load else f"Failed: {name}")
        if failure.message and number < _MAX_EXPLAINED_FAILURES and not _was_shown(failure.message, result):
            lines.append(indent(clip(failure.message, _MAX_MESSAGE_CHARACTERS), "    "))
    lines += [f"Step {step.state}: {step.command}" for step in run.steps]
    lines += [f"Warning: {warning}" for warning in run.warnings]
    lines.append(_summary(outcome) if outcome.interrupted else f"{_summary(outcome)} ({result.describe()})")
    if result.ok and run.problem:
        lines.append(run.problem)
    return "\n".join(lines)


def _was_shown(message: str, result: CommandResult) -> bool:
    """Return whether a failure's message is in output that the user still has, and not only in a report."""
    lines = filter(None, map(str.strip, message.split("\n")))
    return not is_live() and any(line in result.output for line in lines)


def _overall_json(outcomes: Sequence[ProjectTestOutcome]) -> dict[str, object]:
    """Merge the test results of all projects. Other fields come from the first project that failed."""
    if outcomes[0].project == WHOLE_REPO:
        return _outcome_json(outcomes[0])
    worst = max(outcomes, key=lambda each: (each.interrupted, bool(each.run.problem)))
    run = merge_test_runs({each.project: each.run for each in outcomes})
    projects = [{"name": each.project.name, **_outcome_json(each)} for each in outcomes]
    warnings = dict.fromkeys(text for each in outcomes for text in (*each.warnings, *each.run.warnings))
    merged = _outcome_json(replace(worst, run=run)) | {"warnings": [*warnings], "projects": projects}
    return merged | ({"exit_code": worst.run.result.exit_code} if worst.interrupted else {})


def _outcome_json(outcome: ProjectTestOutcome) -> dict[str, object]:
    run = outcome.run
    return {
        "command": run.result.command,
        "exit_code": exit_status(run.result),
        "interrupted": outcome.interrupted,
        "limit": run.result.limit,
        "passed": run.passed,
        "failed": run.failed,
        "skipped": run.skipped,
        "failures": {
            name: {"message": failure.message, "at_load": failure.at_load, "file": run.files.get(name)}
            for name, failure in run.failures.items()
        },
        "step": outcome.step,
        "runner": run.runner,
        "test_steps": [
            step.model_dump(include={"command", "state", "exit_code", "tests"}) for step in run.steps
        ],
        **_environment_json(outcome.environment),
        "warnings": [*outcome.warnings, *run.warnings],
    }


def _environment_json(environment: Environment | None) -> dict[str, object]:
    if not environment:
        empty: dict[str, object] = {key: [] for key in ("checks", "services", "notes", "toolchains")}
        return empty | {"commands": {}, "sources": {}, "env": {}, "test_report": None, "cached": False}
    config = environment.context.config
    env = config.env | environment.member.env
    return {
        "commands": environment.commands.model_dump(),
        "sources": environment.sources,
        "test_report": environment.test_report,
        "checks": [check.model_dump(include={"command", "source"}) for check in environment.checks],
        # With its name, since that may be what shows a value to be a secret.
        "env": {name: mask(f"{name}={value}").partition("=")[2] for name, value in env.items()},
        "services": [{"name": each.name, "port": each.port} for each in config.services],
        "notes": [*map(mask, environment.detection.recipe.notes)],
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
    }
