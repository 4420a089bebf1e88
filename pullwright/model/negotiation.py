"""Gets one reply from a server, adjusting the request after each error until the server accepts it."""

import asyncio
import json
from collections.abc import Awaitable, Callable
from contextlib import AbstractAsyncContextManager, nullcontext
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any

from pydantic import BaseModel, ValidationError

from pullwright.model.address import ModelAddress
from pullwright.model.errors import (
    ApiError,
    ContextWindowExceeded,
    is_context_overflow,
    is_shared_window_full,
    is_transient,
    to_model_error,
)
from pullwright.model.messages import Message, SystemMessage, Usage
from pullwright.model.metering import CallUsage, Meter
from pullwright.model.retry import Sleep, with_retries
from pullwright.model.schema import strict_schema
from pullwright.model.settings import ModelSettings
from pullwright.model.tokens import ContextWindow, estimate_tokens, min_tokens
from pullwright.model.wire_formats import (
    CHAT_PATH,
    RESPONSES_PATH,
    Dialect,
    Json,
    ModelReply,
    ModelRequest,
    build_chat_request,
    build_responses_request,
    message_text,
    parse_chat_reply,
    parse_responses_reply,
)
from pullwright.prompts import render

if TYPE_CHECKING:
    from pullwright.model.connection import ModelConnection

CONCURRENT_REQUESTS = 8
_MESSAGE_OVERHEAD_TOKENS = 8
_MAX_ADJUSTMENTS = 12

_MIN_OLLAMA_WINDOW = 4096


@dataclass(frozen=True)
class _Attempt:
    """A request as it is written in one dialect."""

    dialect: Dialect
    body: Json
    output_limit: int


class RequestNegotiator:
    """Sends requests to one server, and learns its dialect and the size of its context window."""

    def __init__(
        self, settings: ModelSettings, address: ModelAddress, window: ContextWindow, sleep: Sleep
    ) -> None:
        self._settings = settings
        self._address = address
        self._window = window
        self._sleep = sleep
        self._dialect = Dialect.initial_guess(settings)
        self._truncation = _TruncationDetector(settings.name, window, self._fetch_ollama_models)
        self._slots = asyncio.Semaphore(CONCURRENT_REQUESTS)
        # Becomes a lock once concurrent requests have filled a context window that they share.
        self._serializer: AbstractAsyncContextManager[None] = nullcontext()
        self.schema_in_prompt = False

    async def open(self) -> None:
        self._connection = await asyncio.to_thread(self._connect)

    def _connect(self) -> "ModelConnection":
        # Imported here, in a thread: it takes a second, which a review without a model should not pay.
        from pullwright.model.connection import ModelConnection

        return ModelConnection(self._address, self._settings.timeout)

    async def close(self) -> None:
        await self._connection.close()

    async def send(self, request: ModelRequest, usage: Usage, meter: Meter) -> ModelReply:
        """Send a request within the meter's limits, and add the tokens that it used to `usage`."""
        tokens = await asyncio.to_thread(_estimate_prompt_tokens, request)
        output_limit = self._output_limit(request, tokens, self._dialect)
        async with meter.call(tokens, output_limit) as grant, self._slots:
            reply = await self._negotiate(replace(request, max_output_tokens=grant.max_output_tokens), tokens)
            grant.spent = spent = _call_usage(reply, tokens)
            usage.add(Usage(calls=1, input_tokens=spent.input_tokens, output_tokens=spent.output_tokens))
        await self._truncation.check(request, tokens, reply)
        return reply

    async def _negotiate(self, request: ModelRequest, tokens: int) -> ModelReply:
        """Send a request, adjusting it after each error, and remember the dialect that worked."""
        attempt = self._build_attempt(request, tokens, self._dialect)
        statuses: list[int] = []
        while True:
            try:
                reply = await with_retries(partial(self._post, attempt), self._sleep)
            except ApiError as error:
                statuses.append(error.status)
                adjusted = self._adjusted_attempt(request, tokens, attempt, error)
                if adjusted is None or len(statuses) > _MAX_ADJUSTMENTS:
                    raise to_model_error(error, self._address.quote) from None
                attempt = adjusted
            else:
                # Only what led to an answer is remembered, and not a limit that low credit forced down.
                if 402 not in statuses:
                    self._dialect = self._dialect.merged(attempt.dialect)
                return reply

    def _build_attempt(self, request: ModelRequest, tokens: int, dialect: Dialect) -> _Attempt:
        if request.shape and (request.schema_in_prompt or not dialect.supports("json_schema")):
            schema = render("model/prompts/schema.md", schema=json.dumps(strict_schema(request.shape)))
            request = replace(request, messages=_with_instruction(list(request.messages), schema))
        build = build_chat_request if dialect.api == "chat" else build_responses_request
        body = {"model": self._settings.name} | build(request, dialect)
        output_limit = self._output_limit(request, tokens, dialect)
        if dialect.output_limit_name:
            body[dialect.output_limit_name] = output_limit
        return _Attempt(dialect, body, output_limit)

    def _output_limit(self, request: ModelRequest, tokens: int, dialect: Dialect) -> int:
        output_limit = min(dialect.max_output_tokens, self._window.room_after(tokens))
        return min(output_limit, request.max_output_tokens or output_limit)

    async def _post(self, attempt: _Attempt) -> ModelReply:
        try:
            async with self._serializer:
                if attempt.dialect.api == "chat":
                    return parse_chat_reply(await self._connection.post(CHAT_PATH, attempt.body))
                return parse_responses_reply(await self._connection.post(RESPONSES_PATH, attempt.body))
        except ApiError as error:
            if is_shared_window_full(error) and not isinstance(self._serializer, asyncio.Lock):
                self._serializer = asyncio.Lock()
            raise
        except ValidationError:
            raise ApiError(502, "The reply holds no answer in OpenAI's format.") from None

    def _adjusted_attempt(
        self, request: ModelRequest, tokens: int, last: _Attempt, error: ApiError
    ) -> _Attempt | None:
        """Return a different request that may avoid this error, or None if there is none."""
        dialects = []
        if is_context_overflow(error):
            self._window.learn(error)
            # If the server counted the output limit, a prompt that fits may need only a lower limit.
            counted_output_limit = max(error.numbers(), default=0) >= last.output_limit
            if counted_output_limit and tokens <= self._window.input_budget:
                dialects = [last.dialect]
        elif not is_transient(error):
            dialects = last.dialect.alternatives(error, last.output_limit)
        attempts = (self._build_attempt(request, tokens, dialect) for dialect in dialects)
        return next((attempt for attempt in attempts if attempt.body != last.body), None)

    async def _fetch_ollama_models(self) -> Any:
        return await self._connection.get_json(f"{self._address.url.removesuffix('/v1')}/api/ps")


def _estimate_prompt_tokens(request: ModelRequest) -> int:
    parts = [message_text(message) for message in request.messages]
    for tool in request.tools:
        parts.append(f"{tool.name} {tool.description} {strict_schema(tool.parameters)}")
    if request.shape:
        parts.append(str(strict_schema(request.shape)))
    return sum(estimate_tokens(part) + _MESSAGE_OVERHEAD_TOKENS for part in parts)


def _with_instruction(messages: list[Message], instruction: str) -> list[Message]:
    """Append to the system message, or add one. Many chat templates allow only one, at the front."""
    if messages and isinstance(messages[0], SystemMessage):
        return [SystemMessage(text=f"{messages[0].text}\n\n{instruction}"), *messages[1:]]
    return [SystemMessage(text=instruction), *messages]


def _call_usage(reply: ModelReply, prompt_tokens: int) -> CallUsage:
    """Return the server's token counts, or our estimates where it gave none."""
    input_tokens = reply.input_tokens or prompt_tokens
    output_tokens = reply.output_tokens or estimate_tokens(message_text(reply.answer))
    cached_tokens = min(reply.cached_tokens, input_tokens)
    return CallUsage(input_tokens, output_tokens, cached_tokens, cut_off=reply.end == "cut off")


class _OllamaModel(BaseModel):
    name: str
    context_length: int = 0


class _OllamaModels(BaseModel):
    models: list[_OllamaModel]


class _TruncationDetector:
    """Detects that Ollama dropped the start of a long prompt, and answered as if it had read it all."""

    def __init__(self, model: str, window: ContextWindow, fetch_models: Callable[[], Awaitable[Any]]) -> None:
        self._names = (model.lower(), f"{model.lower()}:latest")
        self._window = window
        self._fetch_models = fetch_models
        self._real_size = 0

    async def check(self, request: ModelRequest, tokens: int, reply: ModelReply) -> None:
        """Raise ContextWindowExceeded if the reply answers only a part of the prompt."""
        from_ollama = reply.fingerprint == "fp_ollama"
        if from_ollama and not self._real_size:
            self._real_size = await self._fetch_window_size() or self._real_size
        if self._real_size:
            self._window.shrink(self._real_size)
            if tokens > self._real_size:
                raise _truncated_prompt_error(self._real_size)
            return
        # A low count alone proves nothing: some servers leave out the tokens that they had cached.
        read = reply.input_tokens
        if read and (from_ollama or _is_window_sized(read)) and read < await _min_prompt_tokens(request):
            if from_ollama:  # elsewhere it may be chance, which must not shrink the window for good
                self._window.shrink(max(read, _MIN_OLLAMA_WINDOW))
            raise _truncated_prompt_error(read)

    async def _fetch_window_size(self) -> int:
        """Return the window with which Ollama has loaded our model, or 0 if it does not say."""
        try:
            models = _OllamaModels.model_validate(await self._fetch_models()).models
        except ValidationError:
            return 0
        return next((model.context_length for model in models if model.name.lower() in self._names), 0)


def _truncated_prompt_error(size: int) -> ContextWindowExceeded:
    return ContextWindowExceeded(
        f"The model server reads about {size} tokens of a prompt and drops the rest. "
        "For Ollama, raise OLLAMA_CONTEXT_LENGTH; then set PULLWRIGHT_MODEL_CONTEXT to the same value."
    )


def _is_window_sized(tokens: int) -> bool:
    """Return whether a count is near a power of two.

    A truncated prompt fills the window or half of it, which shows even through a gateway.
    """
    return any(abs(tokens - 2**power) <= 4 for power in range(11, 19))


async def _min_prompt_tokens(request: ModelRequest) -> int:
    return await asyncio.to_thread(min_tokens, "\n".join(map(message_text, request.messages)))
