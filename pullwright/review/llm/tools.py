"""Lets the model read and search the repository's code, through tool calls, before it answers."""

import asyncio
import sqlite3
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, TypeVar

from pullwright.code.codebase import Codebase
from pullwright.code.context import diff_context
from pullwright.code.index import StaleIndex
from pullwright.code.tools import CODE_TOOLS
from pullwright.config.models import RepoConfig
from pullwright.errors import PullwrightError, UsageError
from pullwright.git.diff import FileDiff
from pullwright.model.errors import ContextWindowExceeded, InvalidAnswer, ModelError, ToolsUnsupported
from pullwright.model.messages import (
    AssistantMessage,
    Message,
    SystemMessage,
    ToolCall,
    ToolResult,
    ToolSpec,
    Usage,
    UserMessage,
)
from pullwright.model.structured import Shape, parse_answer, parse_arguments, schema_name
from pullwright.privacy import exclude_moved_files
from pullwright.prompts import render, untrusted
from pullwright.review.inputs import Change, ReviewOptions
from pullwright.review.redaction import Redactor
from pullwright.text import clip, visible

if TYPE_CHECKING:
    from pullwright.model.client import Model

_Result = TypeVar("_Result")

# The first query may have to index the repository. What is indexed by then is kept for the next review.
_INDEX_TIMEOUT_SECONDS = 120
_TOOLS_BY_NAME = {tool.function: tool for tool in CODE_TOOLS}

# Each round sends the whole prompt again, so rounds cost more than tool calls do.
_MAX_ROUNDS_PER_PROMPT = 3
_MAX_CALLS_PER_PROMPT = 8
_MAX_CALLS_PER_REVIEW = 60
_MAX_RESULT_CHARS_PER_PROMPT = 24_000
_MAX_RESULT_CHARS = 8000
_MIN_RESULT_CHARS = 800
# A smaller context window is better spent on the diff.
_MIN_BUDGET_FOR_TOOLS = 12_000
_TOOL_DEFINITION_TOKENS = 1500


class CodeTools:
    """The review's access to the code index. If it fails, the review goes on and `failure` says why."""

    def __init__(self, codebase: Codebase, change: Change, redactor: Redactor) -> None:
        self.failure: str | None = None
        self.specs = [
            ToolSpec(name, " ".join((tool.__doc__ or "").split()), tool)
            for name, tool in _TOOLS_BY_NAME.items()
        ]
        self._codebase = codebase
        self._change = change
        self._redactor = redactor
        self._lock = asyncio.Lock()

    @classmethod
    def for_change(
        cls, change: Change, config: RepoConfig, options: ReviewOptions, redactor: Redactor
    ) -> "CodeTools | None":
        """Return the tools for the change's head, or None if this review cannot or must not use an index."""
        if not (options.context and options.index and change.repo and change.head):
            return None
        config = exclude_moved_files(change.files, config)
        return cls(Codebase.at(options.index, change.repo, change.head, config), change, redactor)

    @property
    def is_available(self) -> bool:
        return self.failure is None

    async def code_around(self, files: list[FileDiff], max_tokens: int) -> str:
        """Return the masked code around these files' hunks, which the model gets without asking."""
        code_by_path = None
        async with self._lock:  # so that one batch does not parse what another is already having indexed
            if self.is_available and not self._change.whole_files:
                query = diff_context(self._codebase, files, self._change.blobs, max_tokens)
                code_by_path = await self._query_index(query)
        text = "\n".join(f"In {visible(path)}:\n{code}" for path, code in (code_by_path or {}).items())
        return await asyncio.to_thread(self._redactor.mask, text)

    async def run(self, call: ToolCall, max_chars: int) -> str:
        """Run a tool call. Return its masked result, or a message that tells the model what went wrong."""
        if call.name not in _TOOLS_BY_NAME:
            return f"There is no such tool. Use {', '.join(_TOOLS_BY_NAME)}."
        try:
            tool = parse_arguments(call, _TOOLS_BY_NAME[call.name])
        except InvalidAnswer as error:
            return str(error)

        async def run_tool() -> str:
            try:
                return await tool.answer(self._codebase, max_chars)
            except UsageError as error:
                return str(error)

        result = await self._query_index(run_tool()) if self.is_available else None
        if result is None:
            return "The code cannot be looked up now. Answer from what you have."
        text = await asyncio.to_thread(self._redactor.mask, f"{call.name} {tool.target()[:200]}\n{result}")
        return untrusted(clip(text, max_chars + 500), "tool result")

    async def _query_index(self, query: Awaitable[_Result]) -> _Result | None:
        """Wait for a query. If it fails or times out, record that in `failure` and return None."""
        try:
            async with asyncio.timeout(_INDEX_TIMEOUT_SECONDS):
                return await query
        except TimeoutError:
            self.failure = f"it took over {_INDEX_TIMEOUT_SECONDS} s"
        except (PullwrightError, StaleIndex, OSError, sqlite3.Error) as error:
            # The full text of an OSError would name the worker's own folders.
            self.failure = getattr(error, "strerror", None) or str(error) or "it is damaged"
        return None


@dataclass
class Prompt:
    """One request to the model. `ToolLoop.ask` fills in `tool_results`."""

    system: str
    user: str
    tool_results: list[str] = field(default_factory=list)
    allow_tools: bool = True


class ToolLoop:
    """Asks the model for structured answers, and runs the tool calls that it makes on the way.

    One instance serves a whole review, and counts its tokens and tool calls.
    """

    def __init__(self, model: "Model", tools: CodeTools | None) -> None:
        self.model = model
        self.usage = Usage()
        self.tool_calls = 0
        self.tools_unsupported = False  # the model or its server turned out not to support tool calls
        self._has_called_a_tool = False
        self._tools = tools if model.input_budget >= _MIN_BUDGET_FOR_TOOLS else None
        self._result_chars_per_prompt = min(_MAX_RESULT_CHARS_PER_PROMPT, model.input_budget // 2)

    @property
    def prompt_budget(self) -> int:
        """The tokens that a prompt may take, leaving room for the tools and their results."""
        reserved = _TOOL_DEFINITION_TOKENS + self._result_chars_per_prompt // 3 if self._tools else 0
        return self.model.input_budget - reserved

    async def ask(
        self, prompt: Prompt, shape: type[Shape], from_prose: Callable[[str], Shape] | None = None
    ) -> Shape:
        """Return the model's answer in the given shape. Raises ModelError.

        If the conversation with tools gives no answer, the model is asked once more without them, and is
        shown their results so far. `from_prose` converts an answer that came as plain text.
        """
        may_call = (
            prompt.allow_tools and not self.tools_unsupported and self.tool_calls < _MAX_CALLS_PER_REVIEW
        )
        if may_call and self._tools and self._tools.is_available:
            try:
                answer = await self._ask_with_tools(prompt, shape, from_prose, self._tools)
                if answer is not None:
                    return answer
            except ContextWindowExceeded:
                prompt.tool_results.clear()
            except ToolsUnsupported:
                self.tools_unsupported = True
            except ModelError as error:
                # An unclassified rejection may also be about the tools, in words that we do not recognise.
                if type(error) is not ModelError:
                    raise
        user = render(
            "review/prompts/with_tool_results.md", question=prompt.user, results=prompt.tool_results
        )
        return await self.ask_without_tools(prompt.system, user, shape)

    async def ask_without_tools(self, system: str, user: str, shape: type[Shape]) -> Shape:
        """Return the model's answer to a single request. Raises ModelError."""
        messages: list[Message] = [SystemMessage(text=system), UserMessage(text=user)]
        return await self.model.structured(messages, shape, self.usage)

    async def _ask_with_tools(
        self,
        prompt: Prompt,
        shape: type[Shape],
        from_prose: Callable[[str], Shape] | None,
        tools: CodeTools,
    ) -> Shape | None:
        """Run tool calls until the model answers. Return None if no usable answer comes of it."""
        submit = ToolSpec(f"submit_{schema_name(shape)}", "Give your answer.", shape)
        system = render(
            "review/prompts/with_tools.md",
            system=prompt.system,
            max_calls=_MAX_CALLS_PER_PROMPT,
            submit=submit.name,
        )
        messages: list[Message] = [SystemMessage(text=system), UserMessage(text=prompt.user)]
        for _ in range(_MAX_ROUNDS_PER_PROMPT):
            reply = await self.model.chat(messages, [*tools.specs, submit], self.usage)
            if reply.calls:
                self._has_called_a_tool = True
            if not reply.calls or any(call.name == submit.name for call in reply.calls):
                return self._parse_reply(reply, submit.name, shape, from_prose)
            messages.append(reply)
            for call in reply.calls:
                result = "Not run: the budget for tool calls is used up."
                if max_chars := self._next_result_limit(prompt):
                    self.tool_calls += 1
                    result = await tools.run(call, max_chars)
                    prompt.tool_results.append(result)
                messages.append(ToolResult(call_id=call.id, text=result))
            if not self._next_result_limit(prompt):
                break
        return None

    def _parse_reply(
        self,
        reply: AssistantMessage,
        submit_name: str,
        shape: type[Shape],
        from_prose: Callable[[str], Shape] | None,
    ) -> Shape | None:
        submission = next((call for call in reply.calls if call.name == submit_name), None)
        with suppress(InvalidAnswer):
            return parse_arguments(submission, shape) if submission else parse_answer(reply.text, shape)
        if reply.calls:
            return None
        if from_prose and is_prose_reply(reply.text):
            return from_prose(reply.text)
        # If the model has never called a tool, offering tools would only double every request.
        self.tools_unsupported = not self._has_called_a_tool
        return None

    def _next_result_limit(self, prompt: Prompt) -> int:
        """Return how many characters the next tool call may return, or 0 if no more calls are allowed."""
        if len(prompt.tool_results) >= _MAX_CALLS_PER_PROMPT or self.tool_calls >= _MAX_CALLS_PER_REVIEW:
            return 0
        chars_left = self._result_chars_per_prompt - sum(map(len, prompt.tool_results))
        return min(chars_left, _MAX_RESULT_CHARS) if chars_left >= _MIN_RESULT_CHARS else 0


def is_prose_reply(text: str) -> bool:
    """Return whether a reply is plain text, as opposed to nothing or an attempt at JSON."""
    return bool(text.strip()) and not text.lstrip().startswith("{")
