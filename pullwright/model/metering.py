"""How a caller counts and limits what a model uses.

Lets work that starts again after a crash have the answers that were already paid for.
"""

import hashlib
import json
from contextlib import AbstractAsyncContextManager, nullcontext
from dataclasses import dataclass
from typing import Protocol

from pydantic import BaseModel

from pullwright.model.messages import AssistantMessage, Usage
from pullwright.model.wire_formats import ModelRequest


@dataclass(frozen=True)
class CallUsage:
    input_tokens: int
    output_tokens: int
    cached_tokens: int  # a part of the input
    cut_off: bool


@dataclass
class TokenGrant:
    max_output_tokens: int
    spent: CallUsage | None = None  # set by the client once there is a reply


class Meter(Protocol):
    def call(self, prompt_tokens: int, max_output_tokens: int) -> AbstractAsyncContextManager[TokenGrant]:
        """Wraps one call. It may wait, grant a shorter answer, or raise LimitReached."""


class Unmetered:
    def call(self, prompt_tokens: int, max_output_tokens: int) -> AbstractAsyncContextManager[TokenGrant]:
        return nullcontext(TokenGrant(max_output_tokens))


class CachedResponse(BaseModel):
    answer: AssistantMessage
    usage: Usage


class ResponseCache(Protocol):
    async def take(self, question: str) -> CachedResponse | None:
        """An earlier attempt's answer. Each is given once, so asking twice still gets a second opinion."""

    async def put(self, question: str, paid: CachedResponse) -> None: ...


def response_cache_key(model: str, request: ModelRequest) -> str:
    """Leaves out how the request is worded for one server, and call ids, which may be made up anew."""
    ids = {"call_id": True, "echo": True, "calls": {"__all__": {"id"}}}
    said = [message.model_dump(exclude=ids) for message in request.messages]  # type: ignore[arg-type]
    wanted = [function.name for function in request.functions], request.shape and request.shape.__name__
    return hashlib.sha256(json.dumps([model, said, wanted]).encode()).hexdigest()
