"""The code beyond the diff: a little that the model gets unasked, and what it looks up.

Puts one question to the model, which may look things up in the code before it answers.
"""

import asyncio
import sqlite3
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, TypeVar

from pullwright.code.codebase import Codebase
from pullwright.code.context import diff_context
from pullwright.code.index.store import StaleIndex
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
from pullwright.model.parsing import Shape, parse_answer, parse_arguments
from pullwright.model.schema import schema_name
from pullwright.privacy import exclude_moved_files
from pullwright.prompts import render, untrusted
from pullwright.review.inputs import Change, ReviewOptions
from pullwright.review.redaction import Redactor
from pullwright.text import clip, visible

if TYPE_CHECKING:
    from pullwright.model.client import Model


_Result = TypeVar("_Result")
# The first question may have to index the repository. What was indexed by then is kept for the next review.
_SECONDS = 120
_BY_NAME = {lookup.function: lookup for lookup in CODE_TOOLS}
_UNAVAILABLE = "The code cannot be looked up now. Answer from what you have."


class CodeTools:
    """If the index fails, the review goes on without it, and `failure` says why."""

    def __init__(self, code: Codebase, change: Change, redactor: Redactor) -> None:
        self.failure: str | None = None
        self.functions = [
            ToolSpec(name, " ".join((lookup.__doc__ or "").split()), lookup)
            for name, lookup in _BY_NAME.items()
        ]
        self._code = code
        self._change = change
        self._redactor = redactor
        self._turn = asyncio.Lock()

    @classmethod
    def of(
        cls, change: Change, config: RepoConfig, options: ReviewOptions, redactor: Redactor
    ) -> "CodeTools | None":
        if not (options.context and options.index and change.repo and change.head):
            return None
        return cls(
            Codebase.at(options.index, change.repo, change.head, exclude_moved_files(change.files, config)),
            change,
            redactor,
        )

    @property
    def works(self) -> bool:
        return self.failure is None

    async def surroundings(self, files: list[FileDiff], tokens: int) -> str:
        found = None
        async with self._turn:  # so that one batch need not parse what another is having indexed
            if self.works and not self._change.whole_files:
                found = await self._guarded(diff_context(self._code, files, self._change.blobs, tokens))
        text = "\n".join(f"In {visible(path)}:\n{rows}" for path, rows in (found or {}).items())
        return await asyncio.to_thread(self._redactor.text, text)

    async def look_up(self, call: ToolCall, limit: int) -> str:
        """What to tell the model, also if its call was wrong."""
        if call.name not in _BY_NAME:
            return f"There is no such function. Use {', '.join(_BY_NAME)}."
        try:
            lookup = parse_arguments(call, _BY_NAME[call.name])
        except InvalidAnswer as error:
            return str(error)

        async def answer() -> str:
            try:
                return await lookup.answer(self._code, limit)
            except UsageError as error:
                return str(error)

        if not self.works or (text := await self._guarded(answer())) is None:
            return _UNAVAILABLE
        text = await asyncio.to_thread(self._redactor.text, f"{call.name} {lookup.target()[:200]}\n{text}")
        return untrusted(clip(text, limit + 500), "look-up")

    async def _guarded(self, work: Awaitable[_Result]) -> _Result | None:
        try:
            async with asyncio.timeout(_SECONDS):
                return await work
        except TimeoutError:
            self.failure = f"it took over {_SECONDS} s"
        except (PullwrightError, StaleIndex, OSError, sqlite3.Error) as error:
            # An operating system's message names the worker's own folders.
            self.failure = getattr(error, "strerror", None) or str(error) or "it is damaged"
        return None


# For one question. Each round sends the whole prompt again, so rounds cost more than look-ups do.
_ROUNDS = 3
_LOOKUPS = 8
_CHARACTERS = 24_000
_RESULT_CHARACTERS = 8000
_LOOKUPS_IN_A_REVIEW = 60
# A smaller window is better spent on the diff.
_LEAST_BUDGET = 12_000
_DEFINITION_TOKENS = 1500
_SPENT = "Not run: the budget for look-ups is spent."


@dataclass
class Prompt:
    system: str
    user: str
    found: list[str] = field(default_factory=list)  # filled with what the look-ups gave
    may_look_up: bool = True


class ToolLoop:
    """One for a whole review: it keeps the count of tokens and look-ups."""

    def __init__(self, model: "Model", context: "CodeTools | None") -> None:
        self.model = model
        self.usage = Usage()
        self.lookups = 0
        self.cannot_call = False  # the model or its server turned out to take no function calls
        self._has_called = False
        self._context = context if model.input_budget >= _LEAST_BUDGET else None
        self._characters = min(_CHARACTERS, model.input_budget // 2)

    @property
    def budget(self) -> int:
        """Tokens that a prompt may take, leaving room for look-ups."""
        reserved = _DEFINITION_TOKENS + self._characters // 3 if self._context else 0
        return self.model.input_budget - reserved

    async def ask(
        self, prompt: Prompt, shape: type[Shape], from_prose: Callable[[str], Shape] | None = None
    ) -> Shape:
        """Raises ModelError. `from_prose` makes an answer of one that came as plain text."""
        may_look_up = prompt.may_look_up and not self.cannot_call and self._lookups_left()
        if self._context and self._context.works and may_look_up:
            try:
                if (answer := await self._converse(prompt, shape, from_prose, self._context)) is not None:
                    return answer
            except ContextWindowExceeded:
                prompt.found.clear()
            except ModelError as error:
                # A bare rejection may be of the functions too, in words that we do not know.
                if not isinstance(error, ToolsUnsupported) and type(error) is not ModelError:
                    raise
                self.cannot_call |= isinstance(error, ToolsUnsupported)
        user = render("review/prompts/with_tool_results.md", question=prompt.user, found=prompt.found)
        return await self.model.structured(
            [SystemMessage(text=prompt.system), UserMessage(text=user)], shape, self.usage
        )

    async def _converse(
        self,
        prompt: Prompt,
        shape: type[Shape],
        from_prose: Callable[[str], Shape] | None,
        context: "CodeTools",
    ) -> Shape | None:
        """None if no usable answer came of it."""
        submit = ToolSpec(f"submit_{schema_name(shape)}", "Give your answer.", shape)
        system = render(
            "review/prompts/with_tools.md", system=prompt.system, most=_LOOKUPS, submit=submit.name
        )
        messages: list[Message] = [SystemMessage(text=system), UserMessage(text=prompt.user)]
        for _ in range(_ROUNDS):
            reply = await self.model.chat(messages, [*context.functions, submit], self.usage)
            self._has_called |= bool(reply.calls)
            if not reply.calls or any(call.name == submit.name for call in reply.calls):
                return self._answer_in(reply, submit.name, shape, from_prose)
            messages.append(reply)
            for call in reply.calls:
                text = _SPENT
                if room := self._room(prompt):
                    self.lookups += 1
                    text = await context.look_up(call, room)
                    prompt.found.append(text)
                messages.append(ToolResult(call_id=call.id, text=text))
            if not self._room(prompt):
                break
        return None

    def _answer_in(
        self,
        reply: AssistantMessage,
        submit: str,
        shape: type[Shape],
        from_prose: Callable[[str], Shape] | None,
    ) -> Shape | None:
        with suppress(InvalidAnswer):
            if call := next((call for call in reply.calls if call.name == submit), None):
                return parse_arguments(call, shape)
            return parse_answer(reply.text, shape)
        if reply.calls:
            return None
        if from_prose and reply.text.strip() and not reply.text.lstrip().startswith("{"):
            return from_prose(reply.text)
        # If it has never called one, offering functions would only double every request.
        self.cannot_call = not self._has_called
        return None

    def _room(self, prompt: Prompt) -> int:
        """Characters that the next look-up may give."""
        left = self._characters - sum(map(len, prompt.found))
        may = len(prompt.found) < _LOOKUPS and self._lookups_left() and left >= _RESULT_CHARACTERS // 10
        return min(left, _RESULT_CHARACTERS) if may else 0

    def _lookups_left(self) -> bool:
        return self.lookups < _LOOKUPS_IN_A_REVIEW
