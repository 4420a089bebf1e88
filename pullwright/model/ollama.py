"""Ollama answers a prompt that is too long as if it were whole, after dropping the start of it."""

from typing import Any

from pydantic import BaseModel, ValidationError

from pullwright.model.errors import Overflow
from pullwright.model.wire import Json

SMALLEST_DEFAULT_WINDOW = 4096


class _Loaded(BaseModel):
    name: str
    context_length: int = 0


class _Running(BaseModel):
    models: list[_Loaded]


def wrote(body: Json) -> bool:
    return body.get("system_fingerprint") == "fp_ollama"


def status_url(base_url: str) -> str:
    return f"{base_url.removesuffix('/v1')}/api/ps"


def window_in(status: Any, model: str) -> int | None:
    """The window that the model was really loaded with."""
    try:
        running = _Running.model_validate(status)
    except ValidationError:
        return None
    sizes = {loaded.name.lower(): loaded.context_length for loaded in running.models}
    return sizes.get(model.lower()) or sizes.get(f"{model.lower()}:latest") or None


def is_cut_length(tokens: int) -> bool:
    """A cut prompt fills the window or half of it, which shows even through a gateway."""
    return any(abs(tokens - 2**power) <= 4 for power in range(11, 19))


def dropped_prompt(window: int) -> Overflow:
    return Overflow(
        f"The model server's window of about {window} tokens is too small, and it drops what does not fit. "
        "For Ollama, raise OLLAMA_CONTEXT_LENGTH; then set PULLWRIGHT_MODEL_CONTEXT to the same value."
    )
