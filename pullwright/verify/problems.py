"""Puts the reasons why a change is refused into words.

The author of a change with a plan is the agent, and is also told which of its tools would help.
"""

from pullwright.sandbox.results import TestRun
from pullwright.verify.compare import WHOLE_COMMAND
from pullwright.verify.proof import BROKEN_MEANINGS, STEP_PREFIX, CheckResult, ProofRow

_MAX_ERRORS_SHOWN = 20


def explain_missing_results(base: TestRun | None, after: TestRun) -> tuple[str, str | None]:
    """Return why a run without individual results shows nothing, and the problem if the base did better."""
    base_had_passes = bool(base and base.passed)
    if after.result.ok:
        reason = (
            "the test command succeeded, but reported no individual results, so it is not known what ran."
        )
        problem = (
            "The test command reported individual results on the base branch, but none with this change."
        )
        return reason, problem if base_had_passes else None
    failure = after.result.describe()
    base_failed_too = not base or base.ended_early or not (base_had_passes or base.result.ok)
    lost_a_pass = base and not after.result.limit and not set(base.passed).issubset(after.passed)
    if base_failed_too and not lost_a_pass:
        return f"the test command failed ({failure}), as it does on the base.", None
    return f"the test command failed ({failure}).", f"The tests failed: {failure}."


def blocking_problem(row: ProofRow, *, has_plan: bool) -> str | None:
    """Return why this row blocks the change, if it does."""
    name = f"The step `{row.name.removeprefix(STEP_PREFIX)}`" if row.is_step else row.name
    if row.name == WHOLE_COMMAND:
        name = "The test command"
    if row.meaning == "undeclared change of behaviour":
        return (
            f"{name} passes only with your edits to the tests (the base's version of it: {row.original}). "
            "Keep the old behaviour; or, if the task changes it, call plan again with the test or its file "
            "in `changed_tests`."
        )
    if row.meaning not in BROKEN_MEANINGS:
        return None
    if row.after == "flaky":
        advice = " Remove the cause: calling finish again does not clear a failure." if has_plan else ""
        problem = "both failed and passed with your change, and was not shown to be flaky on the base."
        return f"{name} {problem}{advice}"
    if row.after == "not run":
        return f"{name} ran on the base, and does not run to completion with your change."
    if row.meaning == "new failure":
        return f"{name} {row.after} with your change."
    if row.after in ("gone", "skipped"):
        problem = f"{name} passed on the base and is now {row.after}"
        if has_plan:
            advice = "Restore it; or, if the task requires this, call plan again with it in `removed_tests`."
            return f"{problem}. {advice}"
        if row.original:
            return f"{problem}. Left as it was, it {row.original} with your change."
        return f"{problem}, though no edit to the tests explains that."
    return f"{name} passed on the base and now {row.after}."


def check_problem(check: CheckResult) -> str | None:
    """Return why this check blocks the change, with its new errors on the following lines, if it does."""
    if check.state != "failed":
        return None
    lines = [f"The check `{check.command}` fails: {check.reason}."]
    lines += [f"  {error}" for error in check.new_errors[:_MAX_ERRORS_SHOWN]]
    return "\n".join(lines)
