"""What a run asks of people, and the replies to their orders."""

from collections.abc import Iterator

from pullwright import markdown_escape
from pullwright.agent.report import AgentReport
from pullwright.agent.state import Wait
from pullwright.text import count
from worker.github.agent_wording import footer, plan_in_full, work_so_far
from worker.github.layout import bullets, folded, paragraphs, phrase, prose, small
from worker.github.proof_wording import evidence

ANSWER_NEEDS_ACCESS = (
    "The run goes on when someone with write access answers. What is written here before then goes to the "
    "agent with that answer, so they can just confirm it."
)
NO_REVISION = "Say what should change, as in `/agent revise Keep the old function`."
TOO_LATE = "The run ended before it could take this in."
STOPPED = "Stopped. Nothing more will be pushed; `/agent retry` starts afresh."
STOPPED_LATE = "Too late: the run had already pushed its change."
NONE_TO_STOP = "No run is under way here. One that is still queued will not start."

_SUBJECTS = {"question": "the question", "plan": "the plan", "diff": "the diff", "steps": "more steps"}
_INLINE_BYTES = 10_000  # of a diff, beside the evidence
_PAGE_BYTES = 20_000  # a fence, or making text inert, can add twice as much
_MOST_PAGES = 10


def no_run(on_pull: bool) -> str:
    return f"No run is under way here. {'`/agent fix ...`' if on_pull else '`/agent retry`'} starts one."


def taken_in(approved: bool, wait: Wait | None, sender: str) -> str:
    if approved and wait:
        return f"{markdown_escape.code(sender)} approved {_SUBJECTS[wait.kind]}."
    answered = wait and wait.kind == "question"
    return (
        f"{markdown_escape.code(sender)} {'answered the question' if answered else 'asked for a revision'}."
    )


def paused(report: AgentReport, run_id: str, remark: str) -> str:
    assert report.wait
    need = (
        "to ask a question"
        if report.wait.kind == "question"
        else f"for approval of {_SUBJECTS[report.wait.kind]}"
    )
    return paragraphs(remark, f"**Paused** {need}: see below.", footer(report, run_id))


def posts(report: AgentReport, on_pull: bool) -> list[str]:
    """The request comes last. Before it are the pages of a diff that is too long to go in it."""
    wait = report.wait
    assert wait
    pages: list[str] = []
    if wait.kind == "question":
        how = "Reply with `/agent revise YOUR ANSWER`" if on_pull else "Reply in a comment"
        parts = [
            "**A question, before going on:**",
            prose(wait.text, 4000),
            f"{how}, and the run goes on. It takes someone with write access.",
        ]
    elif wait.kind == "plan":
        parts = [
            f"**This plan needs approval.** {wait.text}",
            plan_in_full(report.plan),
            _risks(report),
            _choices("carries it out"),
        ]
    elif wait.kind == "diff":
        pages, diff = _diff(report)
        why, *reasons = wait.text.split("\n")  # the reasons quote the repository's workflows
        parts = [
            f"**This change needs approval before it is pushed.** {why}",
            bullets(map(phrase, reasons)),
            f"**Goal:** {phrase(report.plan.goal)}" if report.plan else "",
            diff,
            evidence(report.verification),
            _risks(report),
            _choices("pushes exactly this change", can_revise=bool(report.plan)),
        ]
    else:
        parts = [
            f"**Not finished yet.** {wait.text} Nothing was pushed.",
            work_so_far(report),
            _choices("gives it as many steps again"),
        ]
    return [*pages, paragraphs(*parts, small(f"{wait.kind} {markdown_escape.code(wait.hash)}"))]


def _choices(approval: str, can_revise: bool = True) -> str:
    revise = ["`/agent revise WHAT TO CHANGE` has it plan again."] if can_revise else []
    return paragraphs(
        "Someone with write access decides:",
        bullets([f"`/agent approve` {approval}.", *revise, "`/agent stop` ends the run."]),
    )


def _risks(report: AgentReport) -> str:
    reasons = [reason.text for reason in report.risk.reasons] if report.risk else []
    risks = bullets(
        (phrase(text, 300) for text in [*reasons, *(report.plan.risks if report.plan else [])]), 3000
    )
    return paragraphs(f"**Risk: {report.risk.level}.**", risks) if report.risk and risks else ""


def _diff(report: AgentReport) -> tuple[list[str], str]:
    """Whoever approves must be able to read all of it, or be told that they cannot."""
    if not report.patch:
        return [], "The commit only merges the base branch, so it has no diff of its own."
    if len(report.patch.encode()) <= _INLINE_BYTES:
        return [], markdown_escape.code_block(report.patch, "diff")
    pieces = list(_pieces(report.patch))
    pages = [
        folded(f"The diff, part {number} of {len(pieces)}", markdown_escape.code_block(piece, "diff"))
        for number, piece in enumerate(pieces[:_MOST_PAGES], 1)
    ]
    where = f"The diff is in the {count(len(pages), 'comment')} above."
    if len(pieces) > _MOST_PAGES:
        unseen = sum(piece.count("\n") for piece in pieces[_MOST_PAGES:])
        where = f"**The diff is too long to show:** its last {unseen:,} lines are not in the comments above."
    return pages, paragraphs(where, bullets(map(markdown_escape.code, report.files), 4000))


def _pieces(text: str) -> Iterator[str]:
    """Cut between lines where there are any."""
    while text:
        piece = text[:_PAGE_BYTES].encode()[:_PAGE_BYTES].decode(errors="ignore")
        if len(piece) < len(text):
            piece = piece[: piece.rfind("\n") + 1] or piece
        yield piece
        text = text[len(piece) :]
