"""Describes a verification, or the runs before an interrupt, for `solve` and `verify`."""

import json
from collections.abc import Iterator, Sequence

from pydantic import BaseModel

from pullwright.agent.state import Verification
from pullwright.masking import mask
from pullwright.progress import Step
from pullwright.sandbox.recipe import MODEL_SOURCE
from pullwright.text import count, shorten
from pullwright.verify.proof import ProjectResult, Proof, ProofRow, rows_to_show

_MAX_ROWS = 20
_MAX_LISTED = 10
_MAX_NAME_COLUMN = 70
_MAX_COMMAND_CHARACTERS = 200


def describe_verification(verification: Verification) -> str:
    """Return the commands, the table of tests, the results and the verdict. The caller escapes them."""
    proof = verification.proof
    sections = [
        _command_lines(verification),
        _table(proof.rows if proof else []),
        _result_lines(verification),
        _remarks(verification),
        _limited(verification.problems, "problem"),
        _verdict_lines(proof) if proof else [],
    ]
    return "\n\n".join(filter(None, map("\n".join, sections)))


def interrupted_json(result: BaseModel, steps: Sequence[Step]) -> str:
    """Return a command's result so far as JSON, with the commands that had run when it was interrupted."""
    runs = [
        {
            "stages": [*map(mask, step.stages)],
            "command": mask(step.command or ""),
            "finished": step.finished,
            "outcome": mask(step.outcome),
            "failed": [*map(mask, step.failures)],
        }
        for step in steps
    ]
    return json.dumps(result.model_dump(mode="json") | {"interrupted": True, "runs": runs}, indent=2)


def _command_lines(verification: Verification) -> Iterator[str]:
    for each in verification.commands:
        # Nobody has read what the model worked out, so none of that is left out.
        command = each.command if each.source == MODEL_SOURCE else _on_one_line(each.command)
        yield f"{each.kind.capitalize():<6} {command}  (from {each.source})"
    if any(each.source == MODEL_SOURCE for each in verification.commands):
        yield "To keep the model's commands, write them to the config with `pullwright init`."


def _table(rows: Sequence[ProofRow]) -> Iterator[str]:
    if not rows:
        return
    shown, left_out = rows_to_show(rows, _MAX_ROWS)
    lines = [("Test", "", "Before", "After", "")]
    lines += [(row.name, row.kind, row.before, row.after, row.meaning) for row in shown]
    widths = [min(max(map(len, column)), _MAX_NAME_COLUMN) for column in zip(*lines, strict=True)]
    yield from ("  ".join(map(str.ljust, line, widths)).rstrip() for line in lines)
    if left_out:
        yield f"Not listed: {left_out}. --format json has them all."


def _result_lines(verification: Verification) -> Iterator[str]:
    proof = verification.proof
    if proof and proof.projects:
        yield from (_project_line(project) for project in proof.projects if project.state != "left out")
        if left_out := [project.name for project in proof.projects if project.state == "left out"]:
            yield f"Left out, as the change does not affect them: {shorten(', '.join(left_out), 500)}"
    elif tests := verification.tests:
        on_base = f" (on the base: {proof.on_base})" if proof and proof.on_base else ""
        yield f"{_on_one_line(tests.result.command)}: {tests.tally()}{on_base}"
        yield from _limited([f"  {step.command}: {step.state}" for step in tests.steps], "step")
    for check in verification.checks:
        reason = f": {check.reason}" if check.reason and check.state != "failed" else ""
        yield f"Check {_on_one_line(check.command)}  (from {check.source}): {check.state}{reason}"


def _project_line(project: ProjectResult) -> str:
    name = project.name
    if project.cause == "changed":
        name += " (changed)"
    elif project.cause:
        name += f" ({project.cause} {project.subject})"
    return ": ".join(filter(None, [name, project.state, project.unverified or project.result]))


def _remarks(verification: Verification) -> Iterator[str]:
    if proof := verification.proof:
        yield from _limited([f"Existing tests were edited in {path}." for path in proof.edited_files], "file")
        yield from (f"How the tests are run was changed in {path}." for path in proof.runner_config)
        if proof.control == "unavailable":
            yield "No control test could be run, so the test report was not checked for forgery."
    if review := verification.review:
        yield from (f"Left as it is: {each.path}:{each.line}: {each.title}" for each in review.findings)
        if review.note:
            yield f"The review of the diff is incomplete. {review.note}"
    yield from _limited([f"New lint error: {problem}" for problem in verification.lint], "lint error")
    yield from verification.tests.warnings if verification.tests else ()
    yield from verification.caveats


def _verdict_lines(proof: Proof) -> Iterator[str]:
    yield proof.summary
    yield from _limited([f"  No longer holds as written: {name}" for name in proof.behaviour_changes], "test")
    if proof.explanation:
        yield f"The agent says: {proof.explanation}"


def _limited(lines: Sequence[str], noun: str) -> list[str]:
    more = len(lines) - _MAX_LISTED
    return [*lines[:_MAX_LISTED], f"and {count(more, f'more {noun}')}"] if more > 0 else list(lines)


def _on_one_line(command: str) -> str:
    lines = (line.strip() for line in command.replace("\\\n", " ").splitlines())
    return shorten("; ".join(filter(None, lines)), _MAX_COMMAND_CHARACTERS)
