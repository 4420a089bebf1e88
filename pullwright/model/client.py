"""The model client that the rest of the product uses."""

import asyncio
import copy
import json
import re
import secrets
from collections.abc import Sequence
from typing import Self

from pullwright.model.address import ModelAddress
from pullwright.model.errors import AnswerTruncated, ContentFiltered, InvalidAnswer, ModelRefused
from pullwright.model.messages import (
    AssistantMessage,
    Message,
    ToolCall,
    ToolResult,
    ToolSpec,
    Usage,
    UserMessage,
)
from pullwright.model.metering import CachedResponse, Meter, ResponseCache, Unmetered, response_cache_key
from pullwright.model.negotiation import RequestNegotiator
from pullwright.model.parsing import Shape, decode_arguments, parse_answer, strip_thinking
from pullwright.model.retry import Sleep
from pullwright.model.settings import ModelSettings
from pullwright.model.tokens import ContextWindow
from pullwright.model.wire_formats import ModelRequest
from pullwright.prompts import render
from pullwright.text import clip

_EMPTY_TEXT = "(empty)"


class Model:
    """A connection to one model, used as an async context manager. It is safe for concurrent calls.

    Calls raise ModelError and its subclasses.
    """

    def __init__(self, settings: ModelSettings, sleep: Sleep = asyncio.sleep) -> None:
        self.name = settings.name
        self._address = ModelAddress(settings)
        self._window = ContextWindow(settings.context)
        self._negotiator = RequestNegotiator(settings, self._address, self._window, sleep)
        self._meter: Meter = Unmetered()
        self._cache: ResponseCache | None = None

    async def __aenter__(self) -> Self:
        await self._negotiator.open()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._negotiator.close()

    def metered(self, meter: Meter, cache: ResponseCache | None = None) -> Self:
        """Return a client with this meter and cache, which shares our connection and all that it learns."""
        model = copy.copy(self)
        model._meter, model._cache = meter, cache
        return model

    @property
    def input_budget(self) -> int:
        """The tokens that a prompt may use. This shrinks if the server turns out to have a smaller window."""
        return self._window.input_budget

    async def chat(
        self, messages: Sequence[Message], tools: Sequence[ToolSpec], usage: Usage
    ) -> AssistantMessage:
        """Return the model's next message, which may call some of `tools`."""
        answer = await self._complete(ModelRequest(_repair_history(messages), tools=tools), usage)
        return _with_unique_call_ids(answer, messages)

    async def structured(self, messages: Sequence[Message], shape: type[Shape], usage: Usage) -> Shape:
        """Return an answer of this shape.

        After an invalid answer, the model gets one chance to correct it.
        """
        request = ModelRequest(
            _repair_history(messages), shape=shape, schema_in_prompt=self._negotiator.schema_in_prompt
        )
        answer = await self._complete(request, usage)
        try:
            return parse_answer(answer.text, shape)
        except InvalidAnswer as problem:
            correction = UserMessage(text=render("model/prompts/repair.md", problem=problem))
        # Some servers take a schema and never show it to the model.
        self._negotiator.schema_in_prompt = True
        # At most about a ninth of the budget, so that the repair fits where the prompt did.
        attempt = AssistantMessage(text=clip(answer.text, self.input_budget // 3))
        repair = ModelRequest(
            _repair_history([*messages, attempt, correction]), shape=shape, schema_in_prompt=True
        )
        answer = await self._complete(repair, usage)
        try:
            return parse_answer(answer.text, shape)
        except InvalidAnswer as problem:
            raise InvalidAnswer(
                f"The model's answer was invalid twice ({self._address.quote(str(problem))}). "
                "Try again, or set PULLWRIGHT_MODEL to a more capable model."
            ) from None

    async def _complete(self, request: ModelRequest, usage: Usage) -> AssistantMessage:
        """Return the cached answer to a request, or else send it."""
        if not self._cache:
            return await self._send(request, usage)
        key, used = await asyncio.to_thread(response_cache_key, self.name, request), Usage()
        try:
            if cached := await self._cache.take(key):
                used = cached.usage
                return cached.answer
            answer = await self._send(request, used)
            await self._cache.put(key, CachedResponse(answer=answer, usage=used))
            return answer
        finally:
            usage.add(used)

    async def _send(self, request: ModelRequest, usage: Usage) -> AssistantMessage:
        reply = await self._negotiator.send(request, usage, self._meter)
        if reply.end == "refused":
            reason = self._address.quote(reply.answer.text) or "it gave no reason"
            raise ModelRefused(f"The model refused to answer ({reason}). Another model may not.")
        if reply.end == "filtered":
            raise ContentFiltered(
                "The provider's content filter blocked the answer. Check the filter's settings."
            )
        if reply.end == "cut off":
            raise AnswerTruncated(
                "The model's answer was cut off at its output limit. Raise PULLWRIGHT_MODEL_OUTPUT, "
                "or use a model with a larger window and set PULLWRIGHT_MODEL_CONTEXT to it."
            )
        return reply.answer.model_copy(update={"text": strip_thinking(reply.answer.text)})


def _with_unique_call_ids(answer: AssistantMessage, history: Sequence[Message]) -> AssistantMessage:
    """Give each tool call a unique id. Some servers leave ids empty, or count from zero in every answer."""
    taken = {"", *(call.id for past in history if isinstance(past, AssistantMessage) for call in past.calls)}
    calls = []
    for call in answer.calls:
        call_id = f"call_{secrets.token_hex(12)}" if call.id in taken else call.id
        taken.add(call_id)
        calls.append(call.model_copy(update={"id": call_id}))
    return answer.model_copy(update={"calls": calls})


def _repair_history(messages: Sequence[Message]) -> list[Message]:
    """Return the conversation in a form that every server accepts, whatever the model did earlier in it.

    Each tool call is valid and has its result straight after it, and no message is empty.
    """
    results = {message.call_id: message.text for message in messages if isinstance(message, ToolResult)}
    called: set[str] = set()
    repaired: list[Message] = []
    for message in messages:
        if isinstance(message, AssistantMessage) and message.calls:
            repaired.append(
                message.model_copy(update={"calls": [_repair_call(call) for call in message.calls]})
            )
            for call in message.calls:
                text = results.get(call.id, "This call was not run.")
                repaired.append(ToolResult(call_id=call.id, text=text or _EMPTY_TEXT))
                called.add(call.id)
        elif not isinstance(message, ToolResult):
            repaired.append(
                message if message.text.strip() else message.model_copy(update={"text": _EMPTY_TEXT})
            )
        elif message.call_id not in called:
            repaired.append(UserMessage(text=f"The result of an earlier call:\n{message.text}"))
    return repaired


def _repair_call(call: ToolCall) -> ToolCall:
    """Make a tool call well-formed. Servers reject a whole request for one malformed call in its history."""
    try:
        arguments = decode_arguments(call.arguments)
    except InvalidAnswer:
        arguments = {}
    name = re.sub(r"[^A-Za-z0-9_-]", "_", call.name)[:64] or "unnamed"
    return ToolCall(id=call.id, name=name, arguments=json.dumps(arguments, ensure_ascii=False))
