"""The built-in engine's loop: ask the model, then run its tool calls, with a checkpoint after each step."""

import asyncio
import json
import re
import time
from dataclasses import dataclass
from inspect import cleandoc

from pullwright.agent import debugging
from pullwright.agent.approval import wait_for_more_steps
from pullwright.agent.budget import AgentBudget
from pullwright.agent.context import RECOVERABLE_ERRORS, AgentContext, Observer, Submission, describe_error
from pullwright.agent.engines.builtin import conversation
from pullwright.agent.engines.builtin.tools.base import Tool, ToolError
from pullwright.agent.engines.builtin.tools.edit import EDIT_TOOLS
from pullwright.agent.engines.builtin.tools.execute import RunCommand, RunTests
from pullwright.agent.engines.builtin.tools.lifecycle import AlreadyDone, Ask, Finish, GiveUp, MakePlan
from pullwright.agent.engines.builtin.tools.read import READ_TOOLS
from pullwright.agent.state import AgentResult, AgentState, Guidance, Phase
from pullwright.masking import mask
from pullwright.model.errors import AnswerTruncated, ContextWindowExceeded, InvalidAnswer
from pullwright.model.messages import AssistantMessage, ToolCall, ToolResult, ToolSpec, UserMessage
from pullwright.model.structured import parse_arguments, strict_schema
from pullwright.model.tokens import estimate_tokens
from pullwright.privacy import is_credential_file
from pullwright.text import clip, encodable
from pullwright.verify.trials import Trial

TOOLS: tuple[type[Tool], ...] = (
    *READ_TOOLS,
    MakePlan,
    *EDIT_TOOLS,
    *(RunCommand, RunTests, Finish, Ask, AlreadyDone, GiveUp),
)

_TOOLS_BY_NAME = {tool.function: tool for tool in TOOLS}
_TOOL_SPECS = [ToolSpec(tool.function, cleandoc(tool.__doc__ or ""), tool) for tool in TOOLS]
_TOOL_SPEC_TOKENS = sum(
    estimate_tokens(spec.description + json.dumps(strict_schema(spec.parameters))) for spec in _TOOL_SPECS
)
_MAX_REPLIES_WITHOUT_CALL = 3
_WARN_AT_STEPS_LEFT = 5
_MAX_LOGGED_CHARACTERS = 4000  # of one argument or result


@dataclass
class _ActiveCall:
    """A tool call that has started and has no result yet."""

    call: ToolCall
    tree: str  # the workspace's tree when it started
    phase: Phase  # the phase under which it is logged
    tool: Tool | None = None  # None if the call could not be parsed


class BuiltinEngine:
    """Lets the model edit the workspace with tools, one step at a time.

    A step is one reply from the model or one tool call, and ends with a checkpoint. Which step comes next
    follows from the state alone, so a run can be resumed from any checkpoint.
    """

    def __init__(
        self, context: AgentContext, budget: AgentBudget, observer: Observer, *, plan_only: bool
    ) -> None:
        self._context = context
        self._state = context.state
        self._budget = budget
        self._observer = observer
        self._plan_only = plan_only
        self._replies_without_call = 0
        self._step_started = 0.0
        self._submitting_call: _ActiveCall | None = None

    async def start(self, baseline: Trial) -> None:
        """Begin a new run's conversation. `baseline` has the test results before any change."""
        self._state.messages = await conversation.opening_messages(
            self._context, baseline, self._budget.steps
        )

    async def run(self) -> Submission | AgentResult:
        """Take steps until the model submits a change, or the run ends or waits.

        After a submission, call `receive_feedback` and then this again.
        """
        state = self._state
        while not state.ending:
            self._step_started = time.monotonic()
            if submission := await self._step():
                return submission
            await self._end_step()
            if self._plan_only and state.plan and not state.replan:
                return AgentResult(status="planned")
        return state.ending

    async def receive_feedback(self, feedback: str) -> None:
        """Give the model the gates' response to its submission, as the result of its `finish` call."""
        active, self._submitting_call = self._submitting_call, None
        assert active
        await self._record_result(active, feedback)
        await self._end_step()

    async def _step(self) -> Submission | None:
        state = self._state
        if self._new_guidance():
            self._deliver_guidance()
        elif calls := state.pending_calls():
            return await self._run_tool(calls[0])
        elif reason := self._reason_to_stop():
            state.ending = AgentResult(status="failed", reason=reason)
        elif self._steps_left() <= 0:
            state.ending = wait_for_more_steps(state, self._budget.steps)
        else:
            await self._ask_model()
        return None

    async def _end_step(self) -> None:
        state = self._state
        if self._new_guidance():  # it arrived during the step, and overrides any ending that the step set
            state.ending = None
        state.seconds += time.monotonic() - self._step_started
        await self._observer.save(state)

    def _new_guidance(self) -> list[Guidance]:
        return [guidance for guidance in self._state.guidance if not guidance.heard]

    def _deliver_guidance(self) -> None:
        """Add people's answers and revisions to the conversation, skipping the calls that have not run."""
        state = self._state
        skipped = "Not run: read the message that follows first."
        state.messages += [ToolResult(call_id=call.id, text=skipped) for call in state.pending_calls()]
        for guidance in self._new_guidance():
            state.messages.append(UserMessage(text=guidance.text))
            state.replan |= guidance.revises
            guidance.heard = True
        if state.replan:
            state.phase = Phase.PLAN
        state.recent_calls, state.recent_failures = [], []

    def _steps_left(self) -> int:
        return self._state.steps_granted_at + self._budget.steps - self._state.steps

    def _reason_to_stop(self) -> str | None:
        if self._state.usage.tokens >= self._budget.tokens:
            return f"The limit of {self._budget.tokens:,} tokens was reached."
        if self._replies_without_call >= _MAX_REPLIES_WITHOUT_CALL:
            return (
                f"The model gave {_MAX_REPLIES_WITHOUT_CALL} replies in a row with no complete tool call. "
                "`pullwright doctor model` shows whether it can make one."
            )
        return None

    async def _ask_model(self) -> None:
        state = self._state
        try:
            reply = await self._request_reply()
        except AnswerTruncated:
            reply = AssistantMessage(text="(cut off)")
            advice = "Your reply was too long and was cut off, so nothing was done. Work in smaller pieces."
        else:
            advice = "Call a tool to continue: finish if the change is complete, or give_up."
        state.steps += 1
        state.messages.append(conversation.sanitize_reply(reply))
        state.edit_failed = False
        self._replies_without_call = 0 if reply.calls else self._replies_without_call + 1
        if not reply.calls:
            state.messages.append(UserMessage(text=advice))
            await self._observer.log(state.phase, f"no call: {_first_line(reply.text)}")

    async def _request_reply(self) -> AssistantMessage:
        """Send the conversation to the model, compacting it as needed to fit the context window."""
        state, model = self._state, self._context.model
        changed = [file.path for file in self._context.workspace.changes]
        available = model.input_budget - _TOOL_SPEC_TOKENS
        if conversation.count_tokens(state.messages) > available:
            # Go well under the limit, so that the prompt's start stays the same, and cached, for many steps.
            conversation.compact(state, available * 2 // 3, changed)
        while True:
            try:
                return await model.chat(state.messages, _TOOL_SPECS, state.usage)
            except ContextWindowExceeded:
                half = conversation.count_tokens(state.messages) // 2
                if conversation.compact(state, half, changed):
                    continue
                # As a last resort, drop even the newest reply, which may be too large on its own.
                if not conversation.compact(state, half, changed, keep_newest=False):
                    raise

    async def _run_tool(self, call: ToolCall) -> Submission | None:
        """Run a tool call and record its result. A submission's result comes later, as feedback."""
        state = self._state
        active = _ActiveCall(call, self._context.workspace.tree, state.phase)
        try:
            active.tool = tool = _parse_call(call)
            _check_call_allowed(tool, state)
            if tool.phase and state.enter_phase(tool.phase):
                await self._observer.save(state)
            active.phase = state.phase
            result = await tool.run(self._context)
        except RECOVERABLE_ERRORS as error:
            active.phase, result = state.phase, describe_error(error)
            # A call that could not even be parsed may have been an edit.
            state.edit_failed |= active.tool is None or active.tool.phase == Phase.IMPLEMENT
        if isinstance(result, Submission):
            self._submitting_call = active
            return result
        await self._record_result(active, result)
        return None

    async def _record_result(self, active: _ActiveCall, result: str) -> None:
        """Mask and clip a call's result, log it, and add it to the conversation with any warnings."""
        state, call = self._state, active.call
        result = clip(await self._context.workspace.mask(result), self._context.result_limit)
        summary = _summarize_call(call.name, active.tool.target() if active.tool else "", result)
        state.actions.append(summary)
        details = await asyncio.to_thread(_describe_call, active.tool, result)
        await self._observer.log(active.phase, summary, details)

        without_notes = result.partition("\n[")[0]
        result += debugging.check_repeated_call(
            state, f"{call.name} {call.arguments}", active.tree, without_notes
        )
        is_last_call = len(state.pending_calls()) == 1
        if is_last_call and self._steps_left() <= _WARN_AT_STEPS_LEFT:
            result += f"\n[Replies left: {self._steps_left()}. Call finish before they run out.]"
        state.messages.append(ToolResult(call_id=call.id, text=result))


def _parse_call(call: ToolCall) -> Tool:
    if call.name not in _TOOLS_BY_NAME:
        raise ToolError(f"There is no tool {call.name!r}. The tools are: {', '.join(_TOOLS_BY_NAME)}.")
    try:
        return parse_arguments(call, _TOOLS_BY_NAME[call.name])
    except InvalidAnswer as error:
        raise ToolError(str(error)) from None


def _check_call_allowed(tool: Tool, state: AgentState) -> None:
    arguments = json.dumps(tool.model_dump(), ensure_ascii=False)
    if encodable(arguments) != arguments:
        raise ToolError("The arguments contain half of a surrogate pair, which is not a valid character.")
    if tool.needs_plan and (state.replan or not state.plan):
        raise ToolError("Nothing was done. Call plan, then make this call again.")
    if state.edit_failed and tool.phase in (Phase.TEST, Phase.VERIFY):
        raise ToolError("Not run, because an earlier call in this reply failed.")


def _summarize_call(name: str, target: str, result: str) -> str:
    """Return the one line that the run's log shows for a tool call."""
    name, target, result = map(_first_line, (name, target, result))
    if target in (word.rstrip(".,") for word in result.split()):
        target = ""  # the result already names it
    target = re.sub(r"(?<=[^ ./])[.?]$", "", target)  # drop the mark that ends a sentence
    action = f"{name} {target}".strip()
    return f"{action}: {result}"


def _describe_call(tool: Tool | None, result: str) -> str:
    """Return a call's masked arguments and result for the log, or nothing for a credentials file."""
    if tool and any(map(is_credential_file, tool.target().replace(",", " ").split())):
        return ""
    arguments = tool.model_dump(mode="python", exclude_defaults=True) if tool else {}
    parts = []
    for name, value in [*arguments.items(), ("result", result)]:
        text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=str)
        text = clip(mask(encodable(text)), _MAX_LOGGED_CHARACTERS)
        parts.append(f"{name}:\n{text}" if "\n" in text else f"{name}: {text}")
    return "\n".join(parts)


def _first_line(text: str) -> str:
    return mask(encodable(text)).strip().partition("\n")[0][:200]
