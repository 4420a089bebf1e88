"""Ollama drops the start of a prompt that is too long, and answers as if it had read it all."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Any

from pydantic import BaseModel, ValidationError

from pullwright.model.errors import Overflow
from pullwright.model.tokens import at_least
from pullwright.model.window import Window
from pullwright.model.wire import Reply, Request, text_of

_SMALLEST_DEFAULT_WINDOW = 4096


class _Loaded(BaseModel):
    name: str
    context_length: int = 0


class _Running(BaseModel):
    models: list[_Loaded]


class CutDetector:
    """Turns an answer to a part of the prompt into Overflow. `running` fetches Ollama's loaded models."""

    def __init__(self, model: str, window: Window, running: Callable[[], Awaitable[Any]]) -> None:
        self._names = (model.lower(), f"{model.lower()}:latest")
        self._window = window
        self._running = running
        self._real_size = 0

    async def check(self, request: Request, tokens: int, reply: Reply) -> None:
        from_ollama = reply.fingerprint == "fp_ollama"
        if from_ollama and not self._real_size:
            self._real_size = await self._ask_size() or self._real_size
        if self._real_size:
            self._window.shrink(self._real_size)
            if tokens > self._real_size:
                raise _overflow(self._real_size)
            return
        # A low count alone proves nothing: some servers leave out the tokens that they had cached.
        read = reply.input_tokens
        if read and (from_ollama or _is_cut_length(read)) and read < await _fewest_tokens(request):
            if from_ollama:  # elsewhere it may be chance, which must not shrink the window for good
                self._window.shrink(max(read, _SMALLEST_DEFAULT_WINDOW))
            raise _overflow(read)

    async def _ask_size(self) -> int:
        try:
            running = _Running.model_validate(await self._running())
        except ValidationError:
            return 0
        return next((one.context_length for one in running.models if one.name.lower() in self._names), 0)


def _overflow(size: int) -> Overflow:
    return Overflow(
        f"The model server reads about {size} tokens of a prompt and drops the rest. "
        "For Ollama, raise OLLAMA_CONTEXT_LENGTH; then set PULLWRIGHT_MODEL_CONTEXT to the same value."
    )


def _is_cut_length(tokens: int) -> bool:
    """A cut prompt fills the window or half of it, which shows even through a gateway."""
    return any(abs(tokens - 2**power) <= 4 for power in range(11, 19))


async def _fewest_tokens(request: Request) -> int:
    return await asyncio.to_thread(at_least, "\n".join(map(text_of, request.messages)))
