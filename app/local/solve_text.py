"""An agent run as the terminal shows it."""

from collections.abc import Iterator

from app.terminal import harmless
from pullwright.agent.report import AgentReport
from pullwright.text import count
from pullwright.verify.proof import ProjectResult, Proof

_MOST_ROWS = 30
_WITHOUT_A_TERMINAL = {
    "question": "Put the answer in the task and run again, or run at a terminal.",
    "plan": "Run again with --approve, or at a terminal.",
    "diff": "Run again with --approve, or at a terminal.",
    "steps": "Raise `agent.max_steps` and the operator's step limit, or run at a terminal.",
}


def describe(report: AgentReport) -> str:
    wait = report.wait
    return _joined(*_findings(report), _ending(report), _WITHOUT_A_TERMINAL[wait.kind] if wait else "")


def request(report: AgentReport) -> str:
    """What a person needs to see to answer a waiting run."""
    return _joined(*_findings(report), _ending(report))


def _joined(*parts: str) -> str:
    return harmless("\n\n".join(filter(None, (part.strip("\n") for part in parts))))


def _findings(report: AgentReport) -> Iterator[str]:
    if report.wait and report.wait.kind == "question":
        return
    yield "\n".join(_plan(report))
    yield report.patch if report.status in ("failed", "needs_input") else ""
    yield "\n".join(f"Tried: {each}" for each in report.attempts)
    yield f"$ {report.failure.command}\n{report.failure.output}" if report.failure else ""
    if verification := report.verification:
        if verification.proof:
            yield "\n".join(_table(verification.proof))
        yield "\n".join(_checks(report))


def _plan(report: AgentReport) -> Iterator[str]:
    if plan := report.plan:
        yield f"Goal: {plan.goal}"
        yield from (f"  {edit.action} {edit.path}: {edit.change}".removesuffix(": ") for edit in plan.edits)
        yield from (f"  test: {test}" for test in plan.tests)
        yield from (f"  changes what is expected by: {test}" for test in plan.changed_tests)
    if plan and report.risk:
        yield f"Risk: {report.risk.level}"
        yield from (f"  {text}" for text in [*(reason.text for reason in report.risk.reasons), *plan.risks])


def _table(proof: Proof) -> Iterator[str]:
    if not proof.rows:
        return
    rows = [("Test", "", "Before", "After", "")]
    rows += [(row.name, row.kind, row.before, row.after, row.meaning) for row in proof.rows[:_MOST_ROWS]]
    widths = [min(max(map(len, column)), 70) for column in zip(*rows, strict=True)]
    yield from ("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)
    if len(proof.rows) > _MOST_ROWS:
        yield f"and {count(len(proof.rows) - _MOST_ROWS, 'more row')}; --format json has them all"


def _checks(report: AgentReport) -> Iterator[str]:
    assert report.verification
    verification, proof = report.verification, report.verification.proof
    if proof and proof.projects:
        yield from map(_project, proof.projects)
    elif tests := verification.tests:
        yield f"{tests.result.command}: {tests.tally()}"
        yield from (f"  {step.command}: {step.state}" for step in tests.steps)
    if proof:
        yield proof.summary
        yield from (f"  No longer holds as written: {name}" for name in proof.behaviour_changes[:_MOST_ROWS])
        yield from [f"The agent says: {proof.explanation}"] * bool(proof.explanation)
        yield from (f"Existing tests were edited in {path}." for path in proof.edited_files)
        yield from (f"How the tests are run was changed in {path}." for path in proof.runner_config)
        if proof.control == "unavailable":
            yield "No control test could be run, so the test report was not checked for forgery."
    if review := verification.review:
        yield from (f"Left as it is: {each.path}:{each.line}: {each.title}" for each in review.findings)
        yield from [f"The review of the diff is incomplete. {review.note}"] * bool(review.note)
    yield from (f"New lint error: {problem}" for problem in verification.lint)
    yield from verification.caveats
    yield from verification.problems


def _project(each: ProjectResult) -> str:
    cause = {None: "", "changed": " (changed)"}.get(each.cause, f" ({each.cause} {each.subject})")
    return ": ".join(filter(None, [f"{each.name}{cause}", each.state, each.unverified or each.result]))


def _ending(report: AgentReport) -> str:
    match report.status:
        case "solved":
            return f"The change is on the branch {report.branch}."
        case "failed":
            return f"Not solved. {report.reason}"
        case "already_done":
            return f"Already done, so nothing was changed. {report.reason}"
        case "needs_input":
            asks = report.wait and report.wait.kind == "question"
            return f"{'The agent asks:' if asks else 'Waiting for you.'} {report.reason}"
    return ""
