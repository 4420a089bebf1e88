"""Asks each model for a structured answer, and for a function call whose result it must then use."""

import asyncio
import secrets
import time
from collections.abc import AsyncIterator
from dataclasses import replace
from typing import get_args

from pydantic import BaseModel

from app.doctor.checks import Check, failed, failure_of, ok, skipped, warning
from pullwright.agent.budget import MIN_CONTEXT_WINDOW
from pullwright.model.client import Model
from pullwright.model.errors import ModelError, ModelUnavailable
from pullwright.model.messages import Message, ToolResult, ToolSpec, Usage, UserMessage
from pullwright.model.parsing import parse_arguments
from pullwright.model.settings import ModelSettings
from pullwright.settings import ModelPurpose, Settings

STRUCTURED, FUNCTION = "Structured output", "Function call"
_LONGEST_ANSWER = 120
_LONGEST_PAUSE = 1
_OTHER_MODEL = "Use a more capable model."


class Colours(BaseModel):
    colours: list[str]


class _File(BaseModel):
    path: str


async def examine(settings: Settings) -> AsyncIterator[Check]:
    models = {one.name: one for work in get_args(ModelPurpose) if (one := settings.model_settings(work))}
    if not models:
        remedy = "Set PULLWRIGHT_MODEL, and OPENAI_API_KEY or OPENAI_BASE_URL."
        yield warning("Model", "None is set: reviews use the rules only, and the agent is off.", remedy)
    for one in models.values():
        async for check in _try(one):
            yield replace(check, detail=f"{one.name}: {check.detail}")
    if (agent := settings.model_settings("agent")) and agent.context < MIN_CONTEXT_WINDOW:
        detail = f"{agent.name}: {agent.context} tokens will do for reviews, but not for the agent."
        remedy = (
            f"Give it a window of {MIN_CONTEXT_WINDOW} or more, and set PULLWRIGHT_MODEL_CONTEXT to that."
        )
        yield warning("Window", detail, remedy)


async def _try(settings: ModelSettings) -> AsyncIterator[Check]:
    """Someone is waiting, so it is less patient than a job."""
    settings = replace(settings, timeout=min(settings.timeout, _LONGEST_ANSWER))
    async with Model(settings, lambda seconds: asyncio.sleep(min(seconds, _LONGEST_PAUSE))) as model:
        try:
            yield await _structured(model)
        except ModelError as error:
            yield failure_of(STRUCTURED, error, _OTHER_MODEL)
            if isinstance(error, ModelUnavailable):
                yield skipped(FUNCTION, "Not tried.")
                return
        try:
            yield await _function(model)
        except ModelError as error:
            yield failure_of(FUNCTION, error, _OTHER_MODEL)


async def _structured(model: Model) -> Check:
    began = time.monotonic()
    question = UserMessage(text="List the colours that this sentence names: A red van passed the green gate.")
    answer = await model.structured([question], Colours, Usage())
    if {colour.strip().lower() for colour in answer.colours} != {"red", "green"}:
        return warning(STRUCTURED, "The answer had the right shape, but was wrong.", _OTHER_MODEL)
    return ok(STRUCTURED, f"A valid answer in {time.monotonic() - began:.1f} s.")


async def _function(model: Model) -> Check:
    functions, code = [ToolSpec("read_file", "Gives the text of a file.", _File)], secrets.token_hex(3)
    messages: list[Message] = [
        UserMessage(text="Call read_file on code.txt, then tell me the code that it holds.")
    ]
    reply = await model.chat(messages, functions, Usage())
    if not reply.calls or reply.calls[0].name != "read_file":
        remedy = "Turn function calls on at the server (docs/models.md), or use a model that has them."
        return failed(FUNCTION, "It did not call the function, so the agent cannot work.", remedy)
    parse_arguments(reply.calls[0], _File)
    messages += [reply, *(ToolResult(call_id=call.id, text=f"The code is {code}.") for call in reply.calls)]
    if code not in (await model.chat(messages, functions, Usage())).text.lower():
        return warning(FUNCTION, "It called the function, but did not use the result.", _OTHER_MODEL)
    return ok(FUNCTION, "It called the function and used the result.")
