"""Builds the prompt for a batch, and works out how much of the diff one can hold.

Has the model read the batches, and gets as much as it can out of those that fail.

What the change does, and the model's judgement of it as a whole.
"""

import asyncio
import json
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field

from pullwright.model.errors import (
    AnswerTruncated,
    ContentFiltered,
    ContextWindowExceeded,
    ModelError,
    ModelRefused,
    ModelUnavailable,
)
from pullwright.model.messages import Message, SystemMessage, UserMessage
from pullwright.model.schema import strict_schema
from pullwright.model.tokens import estimate_tokens
from pullwright.privacy import is_private_change
from pullwright.prompts import render
from pullwright.review.findings import Assessment, Judgement
from pullwright.review.llm.context import ReviewContext
from pullwright.review.llm.excerpts import Batch, excerpt_of, heading
from pullwright.review.llm.prior_findings import EarlierFindings
from pullwright.review.llm.schemas import FollowUpReviewResponse, ReviewResponse, SummaryResponse
from pullwright.review.llm.tools import Prompt, ToolLoop
from pullwright.review.redaction import Redactor
from pullwright.text import shorten, visible

# Models miss more as a diff grows, long before their window is full.
_MOST_TOKENS = 16_000
_LEAST_TOKENS = 200
# Reviews also get worse as context grows that the model did not ask for.
_SURROUNDINGS_TOKENS = 1500
_LEAST_SURROUNDINGS = 400
_NAMES_CHARACTERS = 1000
_UNDONE_CHARACTERS = 6000
_UNDONE_FILES = 20
_UNDONE_WIDTH = 300
_LINE_CHARACTERS = 10_000


class Prompter:
    def __init__(self, case: ReviewContext, judged: bool) -> None:
        """`judged`: the model is to see the whole change, so it can judge it as a whole."""
        change, budget = case.change, case.inquiry.budget
        self._case = case
        self.earlier = EarlierFindings(case)
        self.shape: type[ReviewResponse] = FollowUpReviewResponse if self.earlier else ReviewResponse
        self._system = render("review/prompts/review_system.md", judged=judged, earlier=bool(self.earlier))
        self._in_part = case.options.hunks_to_read is not None and not judged
        self._names_limit = min(_NAMES_CHARACTERS, budget // 10)
        self._surroundings = min(_SURROUNDINGS_TOKENS, budget // 10) if case.context else 0
        self._undone = _undone(case, min(_UNDONE_CHARACTERS, budget // 4))
        files = [file for file in change.files if not is_private_change(file, case.config)]
        self._names = {file.path: heading(file, case.redactor) for file in files if not change.whole_files}

        fixed = self._system + json.dumps(strict_schema(self.shape))
        fixed += self._user({file.path for file in files}, "", "")
        free = budget - estimate_tokens(fixed) - self._names_limit - self._surroundings
        self.room = min(max(free, _LEAST_TOKENS), _MOST_TOKENS)  # tokens of diff in a batch
        self.width = min(_LINE_CHARACTERS, self.room)  # characters of a line

    async def prompt(self, batch: Batch) -> Prompt:
        files = {excerpt.source.path: excerpt.source.file for excerpt in batch}
        diff = "\n\n".join(excerpt.text for excerpt in batch)
        context = self._case.context
        tokens = min(self._surroundings, max(len(diff) // 15, _LEAST_SURROUNDINGS))  # a fifth of the diff
        around = await context.surroundings(list(files.values()), tokens) if context else ""
        return Prompt(self._system, self._user(set(files), diff, around))

    def bare(self, batch: Batch) -> Prompt:
        """With no other file's code."""
        paths, diff = {excerpt.source.path for excerpt in batch}, "\n\n".join(each.text for each in batch)
        return Prompt(self._system, self._user(paths, diff, "", with_undone=False), may_look_up=False)

    def _user(self, paths: set[str], diff: str, surroundings: str, *, with_undone: bool = True) -> str:
        others = "\n".join(name for path, name in self._names.items() if path not in paths)
        return render(
            "review/prompts/review_user.md",
            whole_files=self._case.change.whole_files,
            in_part=self._in_part,
            background=self._case.background(paths),
            earlier=self.earlier.listing(paths),
            others=shorten(others, self._names_limit),
            surroundings=surroundings,
            undone=self._undone if with_undone else "",
            diff=diff,
        )


def _undone(case: ReviewContext, limit: int) -> str:
    """Lists what an earlier push had changed and the head no longer does, within `limit` characters."""
    shown = [each for each in case.options.reverted if not is_private_change(each.source.file, case.config)]
    # A push often takes a secret back, and the present change then knows nothing of it.
    redactor = Redactor((block for each in shown for block in each.source.new + each.source.old), "")
    parts = []
    for each in shown[:_UNDONE_FILES]:
        excerpt = excerpt_of(each.source, redactor, _UNDONE_WIDTH)
        wanted = {f"{line.new or line.old} {line.sign}" for line in each.lines}
        rows = [row.partition(" ")[2] for row in excerpt.rows if row[: row.find(" ") + 2] in wanted]
        text = case.redactor.text("\n".join([f"In {visible(each.source.path)}:", *rows]))
        parts.append(shorten(text, limit // min(len(shown), _UNDONE_FILES)))
    return "\n".join(parts)


_AT_ONCE = 6
# Bounds on what a model that fails at any size can cost.
_MOST_HALVINGS = 5
_MOST_LOSSES_IN_A_ROW = 8


@dataclass
class Reading:
    answers: list[tuple[Batch, ReviewResponse]] = field(default_factory=list)
    losses: list[tuple[Batch, ModelError]] = field(default_factory=list)


class Reader:
    def __init__(self, inquiry: ToolLoop, prompter: Prompter) -> None:
        self._inquiry = inquiry
        self._prompter = prompter
        self._slots = asyncio.Semaphore(_AT_ONCE)
        self._reading = Reading()
        self._losses_in_a_row = 0
        self._fatal: ModelError | None = None

    async def read(self, batches: list[Batch]) -> Reading:
        async with asyncio.TaskGroup() as group:
            for batch in batches:
                group.create_task(self._in_turn(batch))
        return self._reading

    async def _in_turn(self, batch: Batch) -> None:
        async with self._slots:
            await self._ask(batch, _MOST_HALVINGS)

    async def _ask(self, batch: Batch, halvings: int) -> None:
        if self._fatal:
            self._reading.losses.append((batch, self._fatal))
            return
        try:
            answer = await self._answer(batch)
        except ModelError as error:
            await self._recover(batch, halvings, error)
        else:
            self._reading.answers.append((batch, answer))
            self._losses_in_a_row = 0

    async def _answer(self, batch: Batch) -> ReviewResponse:
        prompt = await self._prompter.prompt(batch)
        try:
            return await self._inquiry.ask(prompt, self._prompter.shape)
        except ContentFiltered:
            # What the filter objects to may be a neighbour's code, shown with this file or looked up.
            bare = self._prompter.bare(batch)
            if len(batch) > 1 or (bare.user == prompt.user and not prompt.found):
                raise
        return await self._inquiry.ask(bare, self._prompter.shape)

    async def _recover(self, batch: Batch, halvings: int, error: ModelError) -> None:
        if len(batch) > 1 and isinstance(error, ContextWindowExceeded | AnswerTruncated | ModelRefused):
            await self._ask(batch[: len(batch) // 2], halvings)
            await self._ask(batch[len(batch) // 2 :], halvings)
        elif (
            halvings
            and isinstance(error, ContextWindowExceeded | AnswerTruncated)
            and len(halves := batch[0].halves()) > 1
        ):
            for half in halves:
                await self._ask([half], halvings - 1)
        else:
            self._give_up(batch, error)

    def _give_up(self, batch: Batch, error: ModelError) -> None:
        self._reading.losses.append((batch, error))
        # A refusal is about one file, and says nothing of the next.
        self._losses_in_a_row += not isinstance(error, ModelRefused)
        if isinstance(error, ModelUnavailable) or self._losses_in_a_row >= _MOST_LOSSES_IN_A_ROW:
            self._fatal = error


_SUMMARY_CHARACTERS = 600
_NOTE_CHARACTERS = 240
_PART_CHARACTERS = 1500
_NAMED_FILES = 15


async def sum_up(
    case: ReviewContext, answers: Sequence[tuple[Batch, ReviewResponse]], judged: bool
) -> tuple[str, Judgement]:
    """No batch of several saw enough to judge, so then their accounts are put to the model together."""
    largest_first = sorted(answers, key=lambda pair: -sum(len(part.rows) for part in pair[0]))
    summary = next((answer.summary for _, answer in largest_first if answer.summary.strip()), "")
    overview = SummaryResponse(summary=summary)
    if judged and len(answers) == 1:
        overview.judgement = answers[0][1].judgement
    elif judged and any(answer.judgement for _, answer in answers):
        with suppress(ModelError):
            overview = await _overview(case, largest_first)
    assessments = {
        opinion.on: Assessment(ok=opinion.ok, note=case.line(opinion.note, _NOTE_CHARACTERS))
        for opinion in overview.judgement or []
        if opinion.on != "as_described" or case.texts["about"] or case.texts["issue"]
    }
    return case.line(overview.summary.strip() or summary, _SUMMARY_CHARACTERS), Judgement(**assessments)


async def _overview(case: ReviewContext, answers: Sequence[tuple[Batch, ReviewResponse]]) -> SummaryResponse:
    parts = [shorten(case.redactor.text(_account(*pair)), _PART_CHARACTERS) for pair in answers]
    accounts = shorten("\n\n".join(parts), case.inquiry.budget)
    messages: list[Message] = [
        SystemMessage(text=render("review/prompts/summary_system.md")),
        UserMessage(
            text=render(
                "review/prompts/summary_user.md", background=case.background(set()), accounts=accounts
            )
        ),
    ]
    return await case.inquiry.model.structured(messages, SummaryResponse, case.inquiry.usage)


def _account(batch: Batch, answer: ReviewResponse) -> str:
    opinions = (f"{each.on}: {'yes' if each.ok else 'no'}. {each.note}" for each in answer.judgement or [])
    names = list(dict.fromkeys(excerpt.heading for excerpt in batch))
    return "\n".join([answer.summary, *opinions, f"{len(names)} files: {', '.join(names[:_NAMED_FILES])}"])
