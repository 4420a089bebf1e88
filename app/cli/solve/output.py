"""The text that `pullwright solve` prints about a run: its plan, its proof and how it ended."""

from collections.abc import Iterator

from app.terminal import escape_controls
from pullwright.agent.report import AgentReport
from pullwright.text import count
from pullwright.verify.proof import ProjectResult, Proof

_MAX_ROWS = 30
_ADVICE_WITHOUT_TERMINAL = {
    "question": "Put the answer in the task and run again, or run at a terminal.",
    "plan": "Run again with --approve, or at a terminal.",
    "diff": "Run again with --approve, or at a terminal.",
    "steps": "Raise `agent.max_steps` and the operator's step limit, or run at a terminal.",
}


def describe_report(report: AgentReport) -> str:
    """Describe a run that has stopped. If it is still waiting, say how to continue."""
    advice = _ADVICE_WITHOUT_TERMINAL[report.wait.kind] if report.wait else ""
    return _join_sections(*_sections(report), _status_line(report), advice)


def describe_progress(report: AgentReport) -> str:
    """Describe a waiting run, with all that a person needs in order to answer it."""
    return _join_sections(*_sections(report), _status_line(report))


def _join_sections(*parts: str) -> str:
    return escape_controls("\n\n".join(filter(None, (part.strip("\n") for part in parts))))


def _sections(report: AgentReport) -> Iterator[str]:
    if report.wait and report.wait.kind == "question":
        return
    yield "\n".join(_plan_lines(report))
    yield report.patch if report.status in ("failed", "needs_input") else ""
    yield "\n".join(f"Tried: {each}" for each in report.attempts)
    yield f"$ {report.failure.command}\n{report.failure.output}" if report.failure else ""
    if verification := report.verification:
        if verification.proof:
            yield "\n".join(_proof_table(verification.proof))
        yield "\n".join(_verification_lines(report))


def _plan_lines(report: AgentReport) -> Iterator[str]:
    if plan := report.plan:
        yield f"Goal: {plan.goal}"
        yield from (f"  {edit.action} {edit.path}: {edit.change}".removesuffix(": ") for edit in plan.edits)
        yield from (f"  test: {test}" for test in plan.tests)
        yield from (f"  changes what is expected by: {test}" for test in plan.changed_tests)
    if plan and report.risk:
        yield f"Risk: {report.risk.level}"
        yield from (f"  {text}" for text in [*(reason.text for reason in report.risk.reasons), *plan.risks])


def _proof_table(proof: Proof) -> Iterator[str]:
    if not proof.rows:
        return
    rows = [("Test", "", "Before", "After", "")]
    rows += [(row.name, row.kind, row.before, row.after, row.meaning) for row in proof.rows[:_MAX_ROWS]]
    widths = [min(max(map(len, column)), 70) for column in zip(*rows, strict=True)]
    yield from ("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)
    if len(proof.rows) > _MAX_ROWS:
        yield f"and {count(len(proof.rows) - _MAX_ROWS, 'more row')}; --format json has them all"


def _verification_lines(report: AgentReport) -> Iterator[str]:
    assert report.verification
    verification, proof = report.verification, report.verification.proof
    if proof and proof.projects:
        yield from map(_project_line, proof.projects)
    elif tests := verification.tests:
        yield f"{tests.result.command}: {tests.tally()}"
        yield from (f"  {step.command}: {step.state}" for step in tests.steps)
    if proof:
        yield proof.summary
        yield from (f"  No longer holds as written: {name}" for name in proof.behaviour_changes[:_MAX_ROWS])
        if proof.explanation:
            yield f"The agent says: {proof.explanation}"
        yield from (f"Existing tests were edited in {path}." for path in proof.edited_files)
        yield from (f"How the tests are run was changed in {path}." for path in proof.runner_config)
        if proof.control == "unavailable":
            yield "No control test could be run, so the test report was not checked for forgery."
    if review := verification.review:
        yield from (f"Left as it is: {each.path}:{each.line}: {each.title}" for each in review.findings)
        if review.note:
            yield f"The review of the diff is incomplete. {review.note}"
    yield from (f"New lint error: {problem}" for problem in verification.lint)
    yield from verification.caveats
    yield from verification.problems


def _project_line(project: ProjectResult) -> str:
    name = project.name
    if project.cause == "changed":
        name += " (changed)"
    elif project.cause:
        name += f" ({project.cause} {project.subject})"
    return ": ".join(filter(None, [name, project.state, project.unverified or project.result]))


def _status_line(report: AgentReport) -> str:
    match report.status:
        case "solved":
            return f"The change is on the branch {report.branch}."
        case "failed":
            return f"Not solved. {report.reason}"
        case "already_done":
            return f"Already done, so nothing was changed. {report.reason}"
        case "needs_input":
            if report.wait and report.wait.kind == "question":
                return f"The agent asks: {report.reason}"
            return f"Waiting for you. {report.reason}"
    return ""
