"""The hooks by which a caller counts, limits and caches model calls."""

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
    """The tokens that one call used."""

    input_tokens: int
    output_tokens: int
    cached_tokens: int  # a part of the input
    cut_off: bool


@dataclass
class TokenGrant:
    """A meter's permission for one call."""

    max_output_tokens: int
    spent: CallUsage | None = None  # set by the client once there is a reply


class Meter(Protocol):
    """Counts model calls, and enforces limits on them."""

    def call(self, prompt_tokens: int, max_output_tokens: int) -> AbstractAsyncContextManager[TokenGrant]:
        """Return a context that wraps one call.

        It may wait, grant a shorter answer, or raise LimitReached.
        """


class Unmetered:
    """A meter that allows every call."""

    def call(self, prompt_tokens: int, max_output_tokens: int) -> AbstractAsyncContextManager[TokenGrant]:
        return nullcontext(TokenGrant(max_output_tokens))


class CachedResponse(BaseModel):
    answer: AssistantMessage
    usage: Usage


class ResponseCache(Protocol):
    """Keeps a run's responses, so that a run that starts again after a crash does not pay for them twice."""

    async def take(self, key: str) -> CachedResponse | None:
        """Remove and return an earlier attempt's response. Asking twice thus still gets a second opinion."""

    async def put(self, key: str, response: CachedResponse) -> None:
        """Store a response for a later attempt."""


def response_cache_key(model: str, request: ModelRequest) -> str:
    """Hash a request. Server-specific fields and tool call ids are left out, since they vary between runs."""
    varying = {"call_id": True, "echo": True, "calls": {"__all__": {"id"}}}
    messages = [message.model_dump(exclude=varying) for message in request.messages]  # type: ignore[arg-type]
    tool_names = [tool.name for tool in request.tools]
    shape_name = request.shape.__name__ if request.shape else None
    return hashlib.sha256(json.dumps([model, messages, [tool_names, shape_name]]).encode()).hexdigest()
