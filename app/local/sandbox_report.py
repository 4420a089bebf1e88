"""What `pullwright sandbox --test` shows."""

import json
from dataclasses import dataclass, replace
from typing import Literal

from app.terminal import harmless, note
from pullwright.masking.secrets import mask
from pullwright.sandbox.base import CommandResult
from pullwright.sandbox.environment import Environment
from pullwright.sandbox.projects.model import WHOLE, shown_in
from pullwright.sandbox.projects.results import merged
from pullwright.sandbox.results import TestRun

_TIMED_OUT = 124
_STOPPED = {"setup": "Set-up failed, so no test ran", "build": "The build failed, so no test ran"}


@dataclass(frozen=True)
class Outcome:
    environment: Environment
    warnings: list[str]
    step: Literal["setup", "build", "test"]  # the last one that ran
    run: TestRun


def exit_status(result: CommandResult) -> int:
    return _TIMED_OUT if result.limit == "time" else result.exit_code


def describe(environment: Environment, warnings: list[str]) -> str:
    """What was detected."""
    rows: list[tuple[str, str | None]] = []
    for each in environment.detection.toolchains:
        version = environment.kit.versions.get(each.name, "(missing)")
        wanted = f"; {each.wanted.source} asks for {each.wanted.text}" if each.wanted else ""
        rows.append(("Also" if rows else "Toolchain", f"{each.name} {version} with {each.manager}{wanted}"))
    commands, project = environment.commands, environment.project
    setup = commands.setup and shown_in(project.site.folder, commands.setup)
    if project != WHOLE:
        rows.insert(0, ("Project", project.name))
        rows += [("Needs", ", ".join(project.needs))] if project.needs else []
    rows += [
        ("Set-up", setup and setup + (" (cached)" if environment.cached else "")),
        ("Build", commands.build),
        ("Lint", commands.lint and f"{commands.lint} (not run here)"),
        ("Test", commands.test),
        *(("Service", f"{each.name} on port {each.port}") for each in environment.bench.config.services),
        *(("Warning", warning) for warning in warnings),
    ]
    return "".join(f"{label:<10} {text or 'none'}\n" for label, text in rows)


def print_outcomes(outcomes: list[Outcome], as_json: bool) -> None:
    text = "\n\n".join(map(_text, outcomes))
    if len(outcomes) > 1:
        text += "\n" + "".join(
            f"\n{each.environment.project.name}: {_STOPPED.get(each.step) or each.run.tally()}"
            for each in outcomes
        )
    if as_json:
        note(text)
        print(json.dumps(_overall(outcomes), indent=2))
    else:
        print(harmless(text))


def _overall(outcomes: list[Outcome]) -> dict[str, object]:
    """The results of all projects; the rest is that of the first that failed."""
    if outcomes[0].environment.project == WHOLE:
        return _summary(outcomes[0])
    worst = next((each for each in outcomes if each.run.problem), outcomes[0])
    run = merged({each.environment.project: each.run for each in outcomes})
    projects = [{"name": each.environment.project.name, **_summary(each)} for each in outcomes]
    return _summary(replace(worst, run=run)) | {"projects": projects}


def _text(outcome: Outcome) -> str:
    run, result = outcome.run, outcome.run.result
    lines = [f"$ {result.command}", result.output.rstrip(), ""]
    lines += [f"Passed: {name}" for name in run.passed] + [f"Skipped: {name}" for name in run.skipped]
    for name, failure in run.failures.items():
        lines.append(f"Failed to import or compile: {name}" if failure.at_load else f"Failed: {name}")
    lines += [f"Step {step.state}: {step.command}" for step in run.steps]
    if outcome.step == "test" and not run.named:
        lines.append("The command named no tests, so only its exit status is known.")
    lines.append(f"{_STOPPED.get(outcome.step) or run.tally()} ({result.describe()})")
    return "\n".join([*lines, run.problem] if result.ok and run.problem else lines)


def _summary(outcome: Outcome) -> dict[str, object]:
    run, environment = outcome.run, outcome.environment
    return {
        "command": run.result.command,
        "exit_code": exit_status(run.result),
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
                "version": environment.kit.versions.get(each.name),
                "wanted": each.wanted and each.wanted.text,
                "wanted_by": each.wanted and each.wanted.source,
            }
            for each in environment.detection.toolchains
        ],
        "warnings": outcome.warnings,
    }
