"""Keeps the conversation inside the model's window."""

from pullwright.agent.state import State
from pullwright.model.messages import Assistant, Message, User
from pullwright.model.tokens import estimate
from pullwright.prompts import render

_OPENING = 2  # the instructions and the task, which always stay


def size(messages: list[Message]) -> int:
    return sum(estimate(message.model_dump_json(exclude={"echo"})) for message in messages)


def shorten(state: State, tokens: int, changed: list[str]) -> bool:
    """Drop the oldest steps until about `tokens` are left. False if there is none to drop.

    A reply goes together with its results, as servers reject one without the other. The newest stays.
    """
    messages = state.messages
    starts = [index for index, message in enumerate(messages) if isinstance(message, Assistant)][1:]
    if not starts:
        return False
    left = size(messages)
    first = _OPENING
    for start in starts:
        left -= size(messages[first:start])
        first = start
        if left <= tokens:
            break
    recap = User(text=render("agent/prompts/recap.md", plan=state.plan, changed=changed))
    state.messages = [*messages[:_OPENING], recap, *messages[first:]]
    return True
