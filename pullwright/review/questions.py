"""Answers a person's question about a change, or their reply to one of its findings."""

import asyncio
from collections.abc import Sequence
from typing import TYPE_CHECKING

from pydantic import BaseModel

from pullwright.code.changed_files import load_changed_file
from pullwright.config.models import RepoConfig
from pullwright.model.errors import InvalidAnswer
from pullwright.model.messages import SystemMessage, Usage, UserMessage
from pullwright.model.tokens import estimate_tokens
from pullwright.privacy import is_private_change
from pullwright.prompts import render
from pullwright.review.inputs import Change, PriorFinding, ReviewOptions
from pullwright.review.llm.context import ReviewContext
from pullwright.review.llm.excerpts import excerpt_of, heading, pack
from pullwright.review.llm.schemas import QuestionResponse, ThreadResponse
from pullwright.review.llm.tools import Prompt
from pullwright.review.triage import why_skipped
from pullwright.text import clip, shorten, visible

if TYPE_CHECKING:
    from pullwright.model.client import Model


_DIFF_TOKENS = 12_000
_THREAD_DIFF_TOKENS = 4000
_MARGIN = 25
# In characters.
_QUESTION = 4000
_THREAD = 6000
_NAMES = 1000
_LINE = 1000
_ANSWER = 6000
_NOTE = 300


class QuestionReply(BaseModel):
    text: str  # masked, but not yet inert
    dismisses: bool = False  # the writer says that the finding is wrong, or will not be acted on
    note: str | None = None  # one general sentence for later reviews, if they explained why
    usage: Usage


async def ask(
    question: str,
    change: Change,
    config: RepoConfig,
    model: "Model",
    options: ReviewOptions,
    *,
    thread: Sequence[tuple[str, str]] = (),
    finding: PriorFinding | None = None,
) -> QuestionReply:
    """`thread` holds the logins and comments that came before, oldest first. Raises ModelError."""
    sources = await asyncio.to_thread(
        lambda: [load_changed_file(file, change.blobs) for file in change.files]
    )
    case = await ReviewContext.open(change, config, options, sources, model)
    code = ""
    if finding and finding.line:
        code = await case.files.around(finding.path, range(finding.line, finding.line + 1), _MARGIN)
    user = await asyncio.to_thread(_user, case, question, thread, finding, code)
    answer = await _answer(case, user, finding is not None)
    reply = QuestionReply(
        text=shorten(case.redactor.text(answer.answer).strip(), _ANSWER), usage=case.inquiry.usage
    )
    if isinstance(answer, ThreadResponse) and answer.dismisses:
        note = case.line(answer.note or "", _NOTE)
        reply.dismisses, reply.note = True, note if " " in note else None  # not "null" or "N/A"
    return reply


async def _answer(case: ReviewContext, user: str, in_thread: bool) -> QuestionResponse:
    inquiry, shape = case.inquiry, ThreadResponse if in_thread else QuestionResponse
    prompt = Prompt(render("review/prompts/question_system.md", in_thread=in_thread, json=True), user)
    try:
        return await inquiry.ask(prompt, shape, lambda text: shape(answer=text))
    except InvalidAnswer:
        system = render("review/prompts/question_system.md", in_thread=in_thread, json=False)
        plain = await inquiry.model.chat(
            [SystemMessage(text=system), UserMessage(text=user)], [], inquiry.usage
        )
        if not plain.text.strip() or plain.text.lstrip().startswith("{"):
            raise
        return QuestionResponse(answer=plain.text)


def _user(
    case: ReviewContext,
    question: str,
    thread: Sequence[tuple[str, str]],
    finding: PriorFinding | None,
    code: str,
) -> str:
    budget, hide = case.inquiry.budget, case.redactor.text
    claim = ""
    if finding and not case.files.is_private(finding.path):
        place = visible(finding.path) + (
            f", line {finding.line}" if finding.line else " (its lines are gone)"
        )
        claim = shorten(hide(f"{place}: {finding.title}\n{finding.body}"), _LINE)
    values = {
        "background": case.background({finding.path} if finding else {each.path for each in case.sources}),
        "claim": claim,
        "code": clip(code, budget // 3),
        "thread": clip(
            hide("\n\n".join(f"{who}: {text}" for who, text in thread)), min(_THREAD, budget // 4)
        ),
        "question": clip(hide(question), min(_QUESTION, budget // 4)),
    }
    taken = estimate_tokens(render("review/prompts/question_user.md", diff="", others="", **values)) + _NAMES
    room = min(_THREAD_DIFF_TOKENS if finding else _DIFF_TOKENS, budget * 9 // 10 - taken)
    diff, others = _diff(case, f"{question} {finding.path if finding else ''}", max(room, 200))
    return render("review/prompts/question_user.md", diff=diff, others=shorten(others, _NAMES), **values)


def _diff(case: ReviewContext, wanted: str, room: int) -> tuple[str, str]:
    """As much as fits, with the files that `wanted` names first; and the names of those not wholly in it."""
    sources = [source for source in case.sources if not why_skipped(source, case.change, case.config)]
    sources.sort(key=lambda each: (each.path not in wanted, each.path.rpartition("/")[2] not in wanted))
    excerpts = [excerpt_of(source, case.redactor, min(_LINE, room)) for source in sources]
    first, *rest = pack(excerpts, room) or [[]]
    whole = {part.source.path for part in first} - {part.source.path for batch in rest for part in batch}
    others = [file for file in case.change.files if file.path not in whole]
    names = (heading(file, case.redactor) for file in others if not is_private_change(file, case.config))
    return "\n\n".join(part.text for part in first), "\n".join(names)
