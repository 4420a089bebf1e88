"""What an agent run says of itself: its status comment and its pull request."""

from collections.abc import Sequence

from pullwright import markdown_escape
from pullwright.agent.description import Description
from pullwright.agent.report import AgentReport
from pullwright.agent.state import AgentState, Phase, Plan
from pullwright.sandbox.base import CommandResult
from pullwright.text import count
from worker.github.layout import bullets, folded, output, paragraphs, phrase, prose, small
from worker.github.models import Pull
from worker.github.proof_wording import described, evidence
from worker.queue.messages import AgentJob, IssueJob

_DOING = {
    Phase.UNDERSTAND: "reading the code",
    Phase.PLAN: "planning",
    Phase.IMPLEMENT: "making the change",
    Phase.TEST: "running tests",
    Phase.DEBUG: "looking into a failure",
    Phase.VERIFY: "verifying the change",
    Phase.PUBLISH: "pushing the change",
}
AGAIN = "`/agent retry` starts afresh."
_LONGEST_PATCH = 6000  # characters that are shown


def no_access(labeller: str, label: str) -> str:
    return (
        f"**Not started.** {markdown_escape.code(labeller)} added the {markdown_escape.code(label)} label, but only someone with "
        "write access can start a run. A maintainer can start one with `/agent retry`."
    )


def needs_label(label: str) -> str:
    return f"**Not started.** The agent works only on an open issue with the {markdown_escape.code(label)} label."


def not_started(cause: str, details: Sequence[str] = (), advice: str = "") -> str:
    return paragraphs(f"**Not started.** {phrase(cause, 2000)}", bullets(map(phrase, details)), advice)


def queued(run_id: str) -> str:
    text = "**Queued.** This starts when the run before it has ended."
    return paragraphs(text, small(f"run {markdown_escape.code(run_id)}"))


def occasion(job: AgentJob) -> str:
    """Why a run that no command asked for has begun."""
    if isinstance(job, IssueJob) or job.trigger in ("command", "update", "retry"):
        return ""
    return (
        f"CI failed on {job.head}."
        if job.trigger == "ci"
        else f"{markdown_escape.code(job.sender)} requested changes."
    )


def progress(state: AgentState, run_id: str, remark: str) -> str:
    return paragraphs(
        remark,
        f"**Working on this:** {_DOING[state.phase] if state.messages else 'setting up'}.",
        _plan(state.plan),
        small(f"run {markdown_escape.code(run_id)}"),
    )


def published(report: AgentReport, pull: Pull, run_id: str, into: str | None, facts: Sequence[str]) -> str:
    why = (
        f" It goes into {markdown_escape.code(into)}, since the agent pushes only to its own branches."
        if into
        else ""
    )
    return paragraphs(
        f"**Opened {'draft ' if pull.draft else ''}pull request #{pull.number}.**{why}",
        evidence(report.verification),
        folded("Plan", _plan(report.plan)),
        folded("Remembered for later runs", bullets(map(phrase, facts))),
        footer(report, run_id),
    )


def pushed(description: Description, report: AgentReport, commit: str, run_id: str) -> str:
    return paragraphs(
        f"**Pushed {commit}:** {phrase(description.title())}",
        prose(description.why),
        bullets(map(phrase, description.changes), 4000),
        f"**Breaking change:** {phrase(description.breaking)}" if description.breaking else "",
        f"**Not done:** {phrase(description.not_done, 1000)}" if description.not_done else "",
        evidence(report.verification),
        _authorship(report, run_id),
    )


def already_done(report: AgentReport, run_id: str) -> str:
    tests = report.verification.tests if report.verification else None
    return paragraphs(
        "**This looks done already,** so nothing was changed. The agent's account:",
        prose(report.reason or ""),
        f"Pullwright ran {markdown_escape.code(tests.result.command[:300])}: {tests.tally()}."
        if tests
        else "",
        f"If something is missing, say what in a comment. Then {AGAIN}",
        footer(report, run_id),
    )


def failed(report: AgentReport, run_id: str, on_pull: bool = False, merging: bool = False) -> str:
    branch = f"The change is on the branch {markdown_escape.code(report.branch)}." if report.branch else ""
    result = "Not updated" if merging else "No fix was made" if on_pull else "No pull request was opened"
    return paragraphs(
        f"**{result}.** {phrase(report.reason or '', 1000)}",
        branch or "Nothing was pushed.",
        work_so_far(report),
        AGAIN,
        footer(report, run_id),
    )


def stopped(reason: str, report: AgentReport | None, run_id: str) -> str:
    return paragraphs(
        f"**Stopped.** {phrase(reason)} Nothing was pushed.",
        _patch(report) if report else "",
        footer(report, run_id) if report else small(f"run {markdown_escape.code(run_id)}"),
    )


def pull_body(
    description: Description, report: AgentReport, reference: str, run_id: str, template: str = ""
) -> str:
    return paragraphs(
        described(description, report, reference, template),
        _authorship(report, run_id),
    )


def work_so_far(report: AgentReport) -> str:
    problems = report.verification.problems if report.verification else []
    tried = (f"{phrase(each.hypothesis, 200)} ({phrase(each.outcome, 200)})" for each in report.attempts)
    actions = (each for each in report.actions if not each.startswith("give_up"))  # that is the reason
    refused = "**Its last attempt was refused:**" if report.steps else "**What is wrong:**"
    return paragraphs(
        _plan(report.plan),
        paragraphs(refused, bullets(map(phrase, problems))) if problems else "",
        paragraphs("**What it tried:**", bullets(tried, 3000)) if report.attempts else "",
        _failure(report.failure),
        folded("What it did", bullets(map(markdown_escape.code, actions), 8000)),
        _patch(report),
    )


def plan_in_full(plan: Plan | None) -> str:
    if not plan:
        return ""
    lists = {
        "**Tests will show:**": plan.tests,
        "**Tests that it removes or skips:**": plan.removed_tests,
        "**Tests whose expected behaviour changes:**": plan.changed_tests,
    }
    return paragraphs(
        _plan(plan, 30_000),
        *(
            paragraphs(heading, bullets(map(phrase, items), 4000))
            for heading, items in lists.items()
            if items
        ),
    )


def footer(report: AgentReport, run_id: str, remark: str = "") -> str:
    tokens = report.usage.tokens
    return small(
        remark, count(report.steps, "step"), f"{tokens:,} tokens", f"run {markdown_escape.code(run_id)}"
    )


def _authorship(report: AgentReport, run_id: str) -> str:
    if not report.steps:
        return small("Merged by git, with no model", f"run {markdown_escape.code(run_id)}")
    return footer(report, run_id, "Written by a model: review it before merging")


def _plan(plan: Plan | None, limit: int = 6000) -> str:
    if not plan:
        return ""
    edits = (
        f"{(edit.action or 'modify').capitalize()} {markdown_escape.code(edit.path)}"
        + (f": {phrase(edit.change)}" if edit.change else "")
        for edit in plan.edits
    )
    return paragraphs(f"**Goal:** {phrase(plan.goal)}", bullets(edits, limit))


def _patch(report: AgentReport) -> str:
    return folded("The patch, kept with the run", output(report.patch, _LONGEST_PATCH, "diff"))


def _failure(result: CommandResult | None) -> str:
    if not result:
        return ""
    heading = f"{markdown_escape.code(result.command[:500])}: {result.describe()}"
    return folded("The last failure", paragraphs(heading, output(result.output, 3000)))
