"""Every tool, and the way from a call to one.

Ask the model, save its reply, act on it, save the result: until the run has an ending.
"""

import asyncio
import json
import re
import time
from inspect import cleandoc
from typing import Protocol

from pullwright.agent import approval, stuck
from pullwright.agent.budget import AgentBudget
from pullwright.agent.engines.builtin import conversation
from pullwright.agent.engines.builtin.tools.base import AgentContext, Tool, ToolError
from pullwright.agent.engines.builtin.tools.edit import EDITING_TOOLS
from pullwright.agent.engines.builtin.tools.execute import RunCommand, RunTests
from pullwright.agent.engines.builtin.tools.lifecycle import AlreadyDone, Ask, Finish, GiveUp, MakePlan
from pullwright.agent.engines.builtin.tools.read import READING_TOOLS
from pullwright.agent.state import AgentResult, AgentState, Guidance, Phase
from pullwright.agent.workspace import ChangeReverted
from pullwright.errors import UsageError
from pullwright.masking.secrets import mask
from pullwright.model.errors import AnswerTruncated, ContextWindowExceeded, InvalidAnswer
from pullwright.model.messages import AssistantMessage, ToolCall, ToolResult, ToolSpec, UserMessage
from pullwright.model.parsing import parse_arguments
from pullwright.model.schema import strict_schema
from pullwright.model.tokens import estimate_tokens
from pullwright.privacy import is_credential_file
from pullwright.sandbox.backends.services import ServiceFailed
from pullwright.text import clip, encodable

_TOOLS: tuple[type[Tool], ...] = (
    *READING_TOOLS,
    MakePlan,
    *EDITING_TOOLS,
    *(RunCommand, RunTests, Finish, Ask, AlreadyDone, GiveUp),
)
_BY_NAME = {tool.function: tool for tool in _TOOLS}
FUNCTIONS = [ToolSpec(tool.function, cleandoc(tool.__doc__ or ""), tool) for tool in _TOOLS]


def tool_for(call: ToolCall) -> Tool:
    if call.name not in _BY_NAME:
        raise ToolError(f"There is no function {call.name!r}. The functions are: {', '.join(_BY_NAME)}.")
    try:
        return parse_arguments(call, _BY_NAME[call.name])
    except InvalidAnswer as error:
        raise ToolError(str(error)) from None


# What the functions take of each prompt.
_FUNCTIONS_TOKENS = sum(
    estimate_tokens(function.description + json.dumps(strict_schema(function.parameters)))
    for function in FUNCTIONS
)
_MOST_IDLE_REPLIES = 3
_WARN_AT_STEPS_LEFT = 5
_LOGGED_CHARACTERS = 4000  # of one argument or result


class Observer(Protocol):
    async def save(self, state: AgentState) -> None:
        """Called whenever the run could be taken up again from `state`."""

    async def log(self, name: str, detail: str, more: str = "") -> None:
        """Called once for each thing done. `detail` is one line; `more` has a call's arguments and result."""


class Loop:
    def __init__(self, context: AgentContext, budget: AgentBudget, observer: Observer) -> None:
        self._context = context
        self._state = context.state
        self._model = context.model
        self._budget = budget
        self._observer = observer
        self._idle_replies = 0

    async def step(self) -> None:
        state, started = self._state, time.monotonic()
        if self._unheard():
            self._hear()
        elif calls := state.pending_calls():
            await self._act(calls[0])
        elif reason := self._spent():
            state.ending = AgentResult(status="failed", reason=reason)
        elif self._steps_left() <= 0:
            state.ending = approval.wait_for_more_steps(state, self._budget.steps)
        else:
            await self._ask()
        if self._unheard():  # it came during the step, and overtakes whatever that decided
            state.ending = None
        state.seconds += time.monotonic() - started
        await self._observer.save(state)

    def _unheard(self) -> list[Guidance]:
        return [said for said in self._state.guidance if not said.heard]

    def _hear(self) -> None:
        state = self._state
        skipped = "Not run: read the message that follows first."
        state.messages += [ToolResult(call_id=call.id, text=skipped) for call in state.pending_calls()]
        for said in self._unheard():
            state.messages.append(UserMessage(text=said.text))
            state.replan |= said.revises
            said.heard = True
        state.phase = Phase.PLAN if state.replan else state.phase
        state.recent_calls, state.recent_failures = [], []

    def _steps_left(self) -> int:
        return self._state.steps_granted_at + self._budget.steps - self._state.steps

    def _spent(self) -> str | None:
        state, budget = self._state, self._budget
        if state.usage.tokens >= budget.tokens:
            return f"The limit of {budget.tokens:,} tokens was reached."
        if self._idle_replies >= _MOST_IDLE_REPLIES:
            return (
                f"The model gave {_MOST_IDLE_REPLIES} replies in a row with no complete function call. "
                "`pullwright doctor model` shows whether it can make one."
            )
        return None

    async def _ask(self) -> None:
        state = self._state
        try:
            reply = await self._converse()
        except AnswerTruncated:
            reply = AssistantMessage(text="(cut off)")
            advice = "Your reply was too long and was cut off, so nothing was done. Work in smaller pieces."
        else:
            advice = "Call a function to go on: finish if the change is complete, or give_up."
        state.steps += 1
        state.messages.append(conversation.storable(reply))
        state.edit_failed = False
        self._idle_replies = 0 if reply.calls else self._idle_replies + 1
        if not reply.calls:
            state.messages.append(UserMessage(text=advice))
            await self._observer.log(state.phase, f"no call: {_first_line(reply.text)}")

    async def _converse(self) -> AssistantMessage:
        state = self._state
        changed = [file.path for file in self._context.workspace.changes]
        room = self._model.input_budget - _FUNCTIONS_TOKENS
        if conversation.size(state.messages) > room:
            # Well under, so that the prompt's start stays the same, and cached, for many steps.
            conversation.shorten(state, room * 2 // 3, changed)
        while True:
            try:
                return await self._model.chat(state.messages, FUNCTIONS, state.usage)
            except ContextWindowExceeded:
                # At the last, one reply that is too large for the window goes too.
                half = conversation.size(state.messages) // 2
                if not any(
                    conversation.shorten(state, half, changed, keep_newest=keep) for keep in (True, False)
                ):
                    raise

    async def _act(self, call: ToolCall) -> None:
        state = self._state
        target, tool, tree = "", None, self._context.workspace.tree
        try:
            tool = tool_for(call)
            target = tool.target()
            _check_turn(tool, state)
            if state.enter(tool.phase):
                await self._observer.save(state)
            phase = state.phase
            result = await tool.run(self._context)
        except (UsageError, OSError, ValueError, ChangeReverted, ServiceFailed) as error:
            phase, result = state.phase, f"Error: {_explain(error)}"
            # A call that could not even be read may have been an edit.
            state.edit_failed |= tool is None or tool.phase == Phase.IMPLEMENT
        result = clip(await self._context.workspace.mask(result), self._context.result_limit)
        state.actions.append(_in_short(call.name, target, result))
        await self._observer.log(phase, state.actions[-1], await asyncio.to_thread(_in_full, tool, result))

        result += stuck.after_call(state, f"{call.name} {call.arguments}", tree, result.partition("\n[")[0])
        left = self._steps_left()
        if left <= _WARN_AT_STEPS_LEFT and len(state.pending_calls()) == 1:
            result += f"\n[Replies left: {left}. Call finish before they run out.]"
        state.messages.append(ToolResult(call_id=call.id, text=result))


def _check_turn(tool: Tool, state: AgentState) -> None:
    if encodable(text := json.dumps(tool.model_dump(), ensure_ascii=False)) != text:
        raise ToolError("The arguments hold half a surrogate pair, which is no character.")
    if tool.needs_plan and (state.replan or not state.plan):
        raise ToolError("Nothing was done. Call plan, then make this call again.")
    if state.edit_failed and tool.phase in (Phase.TEST, Phase.VERIFY):
        raise ToolError("Not run, because an earlier call in this reply failed.")


def _in_short(name: str, target: str, result: str) -> str:
    name, target, result = map(_first_line, (name, target, result))
    if target in (word.rstrip(".,") for word in result.split()):
        target = ""  # the result names it
    action = f"{name} {re.sub(r'(?<=[^ ./])[.?]$', '', target)}".strip()
    return f"{action}: {result}"


def _in_full(tool: Tool | None, result: str) -> str:
    if tool and any(map(is_credential_file, tool.target().replace(",", " ").split())):
        return ""
    given = tool.model_dump(mode="python", exclude_defaults=True) if tool else {}
    parts = []
    for name, value in [*given.items(), ("result", result)]:
        text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=str)
        text = clip(mask(encodable(text)), _LOGGED_CHARACTERS)
        parts.append(f"{name}:\n{text}" if "\n" in text else f"{name}: {text}")
    return "\n".join(parts)


def _explain(error: Exception) -> str:
    # An OSError's own text would show where the tree is on the host.
    return (error.strerror or "It failed") if isinstance(error, OSError) else str(error)


def _first_line(text: str) -> str:
    return mask(encodable(text)).strip().partition("\n")[0][:200]
