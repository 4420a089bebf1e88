"""Keeps a conversation in a state that every server accepts, whatever the model did earlier in it."""

import json
import re
import secrets
from collections.abc import Sequence

from pullwright.model.arguments import decode_arguments
from pullwright.model.errors import InvalidAnswer
from pullwright.model.messages import Assistant, Call, CallResult, Message, User

_NOTHING = "(empty)"


def with_unique_ids(answer: Assistant, history: Sequence[Message]) -> Assistant:
    """Some servers leave call ids empty, or count from zero in every answer."""
    taken = {"", *(call.id for past in history if isinstance(past, Assistant) for call in past.calls)}
    calls = []
    for call in answer.calls:
        id = f"call_{secrets.token_hex(12)}" if call.id in taken else call.id
        taken.add(id)
        calls.append(call.model_copy(update={"id": id}))
    return answer.model_copy(update={"calls": calls})


def well_formed(messages: Sequence[Message]) -> list[Message]:
    """Each call is valid and has its result straight after it, and no message is empty."""
    results = {message.call_id: message.text for message in messages if isinstance(message, CallResult)}
    called: set[str] = set()
    mended: list[Message] = []
    for message in messages:
        if isinstance(message, Assistant) and message.calls:
            mended.append(message.model_copy(update={"calls": [_valid(call) for call in message.calls]}))
            for call in message.calls:
                text = results.get(call.id, "This call was not run.")
                mended.append(CallResult(call_id=call.id, text=text or _NOTHING))
                called.add(call.id)
        elif not isinstance(message, CallResult):
            mended.append(message if message.text.strip() else message.model_copy(update={"text": _NOTHING}))
        elif message.call_id not in called:
            mended.append(User(text=f"The result of an earlier call:\n{message.text}"))
    return mended


def _valid(call: Call) -> Call:
    """Servers parse the calls in the history, and refuse the whole request for one that is malformed."""
    try:
        arguments = decode_arguments(call.arguments)
    except InvalidAnswer:
        arguments = {}
    name = re.sub(r"[^A-Za-z0-9_-]", "_", call.name)[:64] or "unnamed"
    return Call(id=call.id, name=name, arguments=json.dumps(arguments, ensure_ascii=False))
