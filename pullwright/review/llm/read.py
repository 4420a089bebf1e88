"""The first pass: the model reads the diff in batches, reports findings and says what the change does."""

import asyncio
import json
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field

from pullwright.model.errors import (
    AnswerTruncated,
    ContentFiltered,
    ContextWindowExceeded,
    LimitReached,
    ModelError,
    ModelRefused,
    ModelUnavailable,
)
from pullwright.model.structured import strict_schema
from pullwright.model.tokens import estimate_tokens
from pullwright.privacy import is_private_change
from pullwright.prompts import render
from pullwright.review.coverage import Coverage
from pullwright.review.findings import Assessment, Judgement
from pullwright.review.llm.context import ReviewContext
from pullwright.review.llm.excerpts import Batch, file_heading, make_excerpt, pack_batches
from pullwright.review.llm.prior_findings import PriorFindingList
from pullwright.review.llm.schemas import FollowUpReviewResponse, ReviewResponse, SummaryResponse
from pullwright.review.llm.tools import Prompt, ToolLoop
from pullwright.review.redaction import Redactor
from pullwright.review.triage import MAX_WRAPPED_CHARS, Triage
from pullwright.text import count, shorten, visible

# Models miss more as a diff grows, long before their context window is full.
_MAX_BATCH_TOKENS = 16_000
_MIN_BATCH_TOKENS = 200
# Reviews also get worse with more context that the model did not ask for.
_MAX_SURROUNDINGS_TOKENS = 1500
_MIN_SURROUNDINGS_TOKENS = 400
_MAX_LINE_CHARS = 10_000
_MAX_FILE_LIST_CHARS = 1000
_MAX_REVERTED_CHARS = 6000
_MAX_REVERTED_FILES = 20
_MAX_REVERTED_LINE_CHARS = 300

_MAX_CONCURRENT_BATCHES = 6
# These two bound what a model that fails at any size can cost.
_MAX_SPLITS = 5
_MAX_CONSECUTIVE_FAILURES = 8

_MAX_SUMMARY_CHARS = 600
_MAX_ASSESSMENT_CHARS = 240
_MAX_BATCH_REPORT_CHARS = 1500
_MAX_FILES_PER_BATCH_REPORT = 15


@dataclass
class ReadResult:
    """The model's response to each batch, and the error for each batch that it could not read."""

    asked_to_judge: bool  # the model was given the whole change, and asked to judge it as a whole
    responses: list[tuple[Batch, ReviewResponse]] = field(default_factory=list)
    failures: list[tuple[Batch, ModelError]] = field(default_factory=list)


async def read_diff(
    context: ReviewContext, triage: Triage, prior: PriorFindingList, on_prompts_ready: Callable[[], None]
) -> ReadResult:
    """Have the model read the diff, and record what it did and did not read in `triage.coverage`.

    `on_prompts_ready` is called when the CPU-bound work is done, and the rest is mostly waiting.
    """
    result = ReadResult(asked_to_judge=triage.reads_everything and not context.change.whole_files)
    prompts = await asyncio.to_thread(_PromptBuilder, context, prior, judge=result.asked_to_judge)
    batches = await asyncio.to_thread(_make_batches, context, triage, prompts)
    on_prompts_ready()
    await _BatchReader(context.tool_loop, prompts, result).read_all(batches)
    _record_coverage(context, result, triage.coverage)
    return result


class _PromptBuilder:
    """Builds the prompt for each batch, and works out how much of the diff one batch can hold."""

    def __init__(self, context: ReviewContext, prior: PriorFindingList, *, judge: bool) -> None:
        change, budget = context.change, context.tool_loop.prompt_budget
        self.response_type: type[ReviewResponse] = FollowUpReviewResponse if prior else ReviewResponse
        self._context = context
        self._prior = prior
        self._system = render("review/prompts/review_system.md", judge=judge, has_prior=bool(prior))
        self._is_incremental = context.options.hunks_to_read is not None and not judge
        self._file_list_limit = min(_MAX_FILE_LIST_CHARS, budget // 10)
        self._surroundings_limit = min(_MAX_SURROUNDINGS_TOKENS, budget // 10) if context.code_tools else 0
        self._reverted = _describe_reverted(context, min(_MAX_REVERTED_CHARS, budget // 4))
        public_files = [file for file in change.files if not is_private_change(file, context.config)]
        self._headings: dict[str, str] = {}
        if not change.whole_files:
            self._headings = {file.path: file_heading(file, context.redactor) for file in public_files}

        overhead = self._system + json.dumps(strict_schema(self.response_type))
        overhead += self._render_user({file.path for file in public_files}, "", "", self._reverted)
        free_tokens = budget - estimate_tokens(overhead) - self._file_list_limit - self._surroundings_limit
        self.batch_tokens = min(max(free_tokens, _MIN_BATCH_TOKENS), _MAX_BATCH_TOKENS)
        self.line_width = min(_MAX_LINE_CHARS, self.batch_tokens)

    async def build(self, batch: Batch) -> Prompt:
        files = {excerpt.path: excerpt.diff for excerpt in batch}
        diff = "\n\n".join(excerpt.text for excerpt in batch)
        surroundings = ""
        if tools := self._context.code_tools:
            fifth_of_diff = len(diff) // 15  # in tokens, at three characters each
            max_tokens = min(self._surroundings_limit, max(fifth_of_diff, _MIN_SURROUNDINGS_TOKENS))
            surroundings = await tools.code_around(list(files.values()), max_tokens)
        return Prompt(self._system, self._render_user(set(files), diff, surroundings, self._reverted))

    def build_without_other_code(self, batch: Batch) -> Prompt:
        """Build a prompt that shows only the batch's own code, and allows no tool calls."""
        diff = "\n\n".join(excerpt.text for excerpt in batch)
        user = self._render_user({excerpt.path for excerpt in batch}, diff, surroundings="", reverted="")
        return Prompt(self._system, user, allow_tools=False)

    def _render_user(self, paths: set[str], diff: str, surroundings: str, reverted: str) -> str:
        others = "\n".join(heading for path, heading in self._headings.items() if path not in paths)
        return render(
            "review/prompts/review_user.md",
            whole_files=self._context.change.whole_files,
            incremental=self._is_incremental,
            background=self._context.background(paths),
            prior_findings=self._prior.render(paths),
            others=shorten(others, self._file_list_limit),
            surroundings=surroundings,
            reverted=reverted,
            diff=diff,
        )


def _describe_reverted(context: ReviewContext, max_chars: int) -> str:
    """List the lines that an earlier push changed and the head no longer does."""
    reverts = [
        revert
        for revert in context.options.reverted
        if not is_private_change(revert.file.diff, context.config)
    ]
    # A push often reverts a secret, and the current change's redactor then knows nothing about it.
    old_redactor = Redactor(block for revert in reverts for block in revert.file.new + revert.file.old)
    shown = reverts[:_MAX_REVERTED_FILES]
    parts = []
    for revert in shown:
        excerpt = make_excerpt(revert.file, old_redactor, _MAX_REVERTED_LINE_CHARS)
        wanted = {(str(line.new or line.old), line.sign) for line in revert.lines}
        lines = [f"In {visible(excerpt.path)}:"]
        for row in excerpt.rows:
            number, _, signed_text = row.partition(" ")
            if (number, signed_text[:1]) in wanted:
                lines.append(signed_text)
        parts.append(shorten(context.redactor.mask("\n".join(lines)), max_chars // len(shown)))
    return "\n".join(parts)


def _make_batches(context: ReviewContext, triage: Triage, prompts: _PromptBuilder) -> list[Batch]:
    excerpts = [make_excerpt(file, context.redactor, prompts.line_width) for file in triage.to_read]
    cause = (
        f"A file's long lines hold over {MAX_WRAPPED_CHARS:,} characters, so they were cut for the model. "
        "If it needs no review, list it in `review.ignore`"
    )
    for excerpt in excerpts:
        if excerpt.is_cut:
            triage.coverage.miss(excerpt.path, "partly reviewed: a long line was cut", cause)
    return pack_batches(excerpts, prompts.batch_tokens)


class _BatchReader:
    """Sends batches to the model concurrently. A failed batch is split and retried if that can help."""

    def __init__(self, tool_loop: ToolLoop, prompts: _PromptBuilder, result: ReadResult) -> None:
        self._tool_loop = tool_loop
        self._prompts = prompts
        self._result = result
        self._consecutive_failures = 0
        self._fatal_error: ModelError | None = None  # once set, no further request is made

    async def read_all(self, batches: list[Batch]) -> None:
        slots = asyncio.Semaphore(_MAX_CONCURRENT_BATCHES)

        async def read_in_slot(batch: Batch) -> None:
            async with slots:
                await self._read(batch, _MAX_SPLITS)

        async with asyncio.TaskGroup() as group:
            for batch in batches:
                group.create_task(read_in_slot(batch))

    async def _read(self, batch: Batch, splits_left: int) -> None:
        if self._fatal_error:
            self._result.failures.append((batch, self._fatal_error))
            return
        try:
            response = await self._ask(batch)
        except ModelError as error:
            await self._split_and_retry(batch, splits_left, error)
        else:
            self._result.responses.append((batch, response))
            self._consecutive_failures = 0

    async def _ask(self, batch: Batch) -> ReviewResponse:
        prompt = await self._prompts.build(batch)
        try:
            return await self._tool_loop.ask(prompt, self._prompts.response_type)
        except ContentFiltered:
            # The filter may object to another file's code, which came as context or from a tool call.
            minimal = self._prompts.build_without_other_code(batch)
            had_other_code = minimal.user != prompt.user or bool(prompt.tool_results)
            if len(batch) > 1 or not had_other_code:
                raise
        return await self._tool_loop.ask(minimal, self._prompts.response_type)

    async def _split_and_retry(self, batch: Batch, splits_left: int, error: ModelError) -> None:
        is_too_large = isinstance(error, ContextWindowExceeded | AnswerTruncated)
        if len(batch) > 1 and (is_too_large or isinstance(error, ModelRefused)):
            middle = len(batch) // 2
            await self._read(batch[:middle], splits_left)
            await self._read(batch[middle:], splits_left)
            return
        halves = batch[0].split()
        if is_too_large and splits_left and len(halves) > 1:
            for half in halves:
                await self._read([half], splits_left - 1)
        else:
            self._give_up(batch, error)

    def _give_up(self, batch: Batch, error: ModelError) -> None:
        self._result.failures.append((batch, error))
        if not isinstance(error, ModelRefused):  # a refusal is about one file, and says nothing of the next
            self._consecutive_failures += 1
        if isinstance(error, ModelUnavailable) or self._consecutive_failures >= _MAX_CONSECUTIVE_FAILURES:
            self._fatal_error = error


def _record_coverage(context: ReviewContext, result: ReadResult, coverage: Coverage) -> None:
    coverage.model_failed = bool(result.failures)
    for batch, response in result.responses:
        paths = [excerpt.path for excerpt in batch]
        coverage.read.update(paths)
        if response.malformed_count:
            cause = f"The model reported {count(response.malformed_count, 'finding')} that could not be read"
            coverage.mark_finding_lost(paths, cause)
    for batch, error in result.failures:
        coverage.limit_reached = isinstance(error, LimitReached)
        reason = coverage.failure_reason
        if isinstance(error, ContentFiltered):
            reason = "blocked by a content filter"
        cause = context.one_line(error)
        for excerpt in batch:
            extent = "partly reviewed" if excerpt.path in coverage.read else "not reviewed"
            coverage.miss(excerpt.path, f"{extent}: {reason}", cause)


async def summarize(context: ReviewContext, result: ReadResult) -> tuple[str, Judgement]:
    """Return the model's description of the change, and its judgement if it read all of the change."""
    largest_first = sorted(result.responses, key=lambda pair: -sum(len(excerpt.rows) for excerpt in pair[0]))
    responses = [response for _, response in largest_first]
    summary = next((response.summary for response in responses if response.summary.strip()), "")
    raw_assessments = None
    if result.asked_to_judge and not result.failures:
        if len(responses) == 1:
            raw_assessments = responses[0].judgement
        elif any(response.judgement for response in responses):
            # No single batch saw enough to judge, so the model is asked to combine their reports.
            with suppress(ModelError):
                combined = await _combine_reports(context, largest_first)
                summary, raw_assessments = combined.summary.strip() or summary, combined.judgement

    has_description = bool(context.description or context.issue)
    assessments = {
        raw.on: Assessment(ok=raw.ok, note=context.one_line(raw.note, _MAX_ASSESSMENT_CHARS))
        for raw in raw_assessments or []
        if has_description or raw.on != "as_described"
    }
    return context.one_line(summary.strip(), _MAX_SUMMARY_CHARS), Judgement(**assessments)


async def _combine_reports(
    context: ReviewContext, responses: list[tuple[Batch, ReviewResponse]]
) -> SummaryResponse:
    reports = [
        shorten(context.redactor.mask(_batch_report(batch, response)), _MAX_BATCH_REPORT_CHARS)
        for batch, response in responses
    ]
    system = render("review/prompts/summary_system.md")
    user = render(
        "review/prompts/summary_user.md",
        background=context.background(set()),
        reports=shorten("\n\n".join(reports), context.tool_loop.prompt_budget),
    )
    return await context.tool_loop.ask_without_tools(system, user, SummaryResponse)


def _batch_report(batch: Batch, response: ReviewResponse) -> str:
    assessments = (f"{raw.on}: {'yes' if raw.ok else 'no'}. {raw.note}" for raw in response.judgement or [])
    headings = list(dict.fromkeys(excerpt.heading for excerpt in batch))
    files = f"{len(headings)} files: {', '.join(headings[:_MAX_FILES_PER_BATCH_REPORT])}"
    return "\n".join([response.summary, *assessments, files])
