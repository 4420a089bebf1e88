"""Gets one reply from the server, rewording the request until the server accepts it."""

import asyncio
import json
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING

from pydantic import ValidationError

from pullwright.model import chat, ollama, responses
from pullwright.model.address import Address
from pullwright.model.dialect import Dialect
from pullwright.model.failures import explain, is_overflow, is_passing
from pullwright.model.messages import Assistant, Message, System, Usage
from pullwright.model.rejection import Rejection
from pullwright.model.retries import Sleep, with_retries
from pullwright.model.schema import strict_schema
from pullwright.model.settings import ModelSettings
from pullwright.model.tokens import at_least, estimate
from pullwright.model.window import Window
from pullwright.model.wire import Json, Reply, Request
from pullwright.prompts import render

if TYPE_CHECKING:
    from pullwright.model.connection import Connection

_TOKENS_AROUND_A_MESSAGE = 8
_MOST_REWORDINGS = 12


@dataclass(frozen=True)
class _Attempt:
    dialect: Dialect
    body: Json
    cap: int


class Exchange:
    def __init__(self, settings: ModelSettings, address: Address, window: Window, sleep: Sleep) -> None:
        self._settings = settings
        self._address = address
        self._window = window
        self._sleep = sleep
        self._dialect = Dialect.first_guess(settings)
        self._ollama_window: int | None = None

    async def open(self) -> None:
        self._connection = await asyncio.to_thread(self._connect)

    def _connect(self) -> "Connection":
        # Imported here, in a thread: it takes a second, which a review without a model should not pay.
        from pullwright.model.connection import Connection

        return Connection(self._address, self._settings.timeout)

    async def close(self) -> None:
        await self._connection.close()

    async def send(self, request: Request, usage: Usage) -> Reply:
        tokens = await asyncio.to_thread(_prompt_tokens, request)
        attempt = self._attempt(request, tokens, self._dialect)
        rejections: list[Rejection] = []
        while True:
            try:
                body, reply = await with_retries(partial(self._post, attempt), self._sleep)
                break
            except Rejection as rejection:
                rejections.append(rejection)
                reworded = self._reworded(request, tokens, attempt, rejection)
                if reworded is None or len(rejections) > _MOST_REWORDINGS:
                    raise explain(rejection, self._address.quote) from None
                attempt = reworded
        # Only what led to an answer is remembered, and a cap that credit forced down is not the model's.
        if all(rejection.status != 402 for rejection in rejections):
            self._dialect = self._dialect.merged(attempt.dialect)
        usage.calls += 1
        usage.input_tokens += reply.input_tokens or tokens
        usage.output_tokens += reply.output_tokens or estimate(_text(reply.answer))
        await self._check_all_was_read(request, tokens, body, reply)
        return reply

    def _attempt(self, request: Request, tokens: int, dialect: Dialect) -> _Attempt:
        if request.shape and (request.schema_in_prompt or not dialect.takes("json_schema")):
            schema = render("model/prompts/schema.md", schema=json.dumps(strict_schema(request.shape)))
            request = replace(request, messages=_instructed(list(request.messages), schema))
        write = chat.write if dialect.api == "chat" else responses.write
        body = {"model": self._settings.name} | write(request, dialect)
        cap = min(dialect.longest_answer, self._window.room_after(tokens))
        return _Attempt(dialect, body | {dialect.cap_name: cap} if dialect.cap_name else body, cap)

    async def _post(self, attempt: _Attempt) -> tuple[Json, Reply]:
        path, read = (
            (chat.PATH, chat.read) if attempt.dialect.api == "chat" else (responses.PATH, responses.read)
        )
        body = await self._connection.post(path, attempt.body)
        try:
            return body, read(body)
        except ValidationError:
            raise Rejection(502, "The reply holds no answer in OpenAI's format.") from None

    def _reworded(
        self, request: Request, tokens: int, last: _Attempt, rejection: Rejection
    ) -> _Attempt | None:
        if is_overflow(rejection):
            self._window.learn(rejection)
            # If the server counted the cap, a prompt that fits may need only a lower one.
            counted_cap = max(rejection.numbers(), default=0) >= last.cap
            dialects = [last.dialect] if counted_cap and tokens <= self._window.input_budget else []
        else:
            dialects = [] if is_passing(rejection) else last.dialect.alternatives(rejection, last.cap)
        attempts = (self._attempt(request, tokens, dialect) for dialect in dialects)
        return next((attempt for attempt in attempts if attempt.body != last.body), None)

    async def _check_all_was_read(self, request: Request, tokens: int, body: Json, reply: Reply) -> None:
        from_ollama = ollama.wrote(body)
        if from_ollama and self._ollama_window is None:
            status = await self._connection.look_up(ollama.status_url(self._address.url))
            self._ollama_window = ollama.window_in(status, self._settings.name)
        if self._ollama_window:
            self._window.shrink(self._ollama_window)
            if tokens > self._ollama_window:
                raise ollama.dropped_prompt(self._ollama_window)
        # A low count from any other server proves nothing: some leave out the tokens that they had cached.
        elif (read := reply.input_tokens) and (from_ollama or ollama.is_cut_length(read)):
            if read < await asyncio.to_thread(at_least, "\n".join(map(_text, request.messages))):
                self._window.shrink(max(read, ollama.SMALLEST_DEFAULT_WINDOW))
                raise ollama.dropped_prompt(self._window.size)


def _instructed(messages: list[Message], instruction: str) -> list[Message]:
    """Many chat templates allow one system message, at the front."""
    if messages and isinstance(messages[0], System):
        return [System(text=f"{messages[0].text}\n\n{instruction}"), *messages[1:]]
    return [System(text=instruction), *messages]


def _text(message: Message) -> str:
    calls = message.calls if isinstance(message, Assistant) else []
    return "\n".join([message.text, *(f"{call.name} {call.arguments}" for call in calls)])


def _prompt_tokens(request: Request) -> int:
    parts = [_text(message) for message in request.messages]
    for function in request.functions:
        parts.append(f"{function.name} {function.description} {strict_schema(function.parameters)}")
    if request.shape:
        parts.append(str(strict_schema(request.shape)))
    return sum(estimate(part) + _TOKENS_AROUND_A_MESSAGE for part in parts)
