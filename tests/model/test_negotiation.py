"""The client learns what a server accepts from the requests that it rejects."""

import asyncio
import json
import threading

import pytest

from pullwright.model.errors import ModelError, ModelUnavailable
from tests.model.samples import GOOD, PROMPT, REPORT, ask, chat_with_tools, output_limit_of, with_tool_results
from tests.support.model_server import call, fail, format_of, items_of, results_of, say, text_of, tools_of

CHAT, RESPONSES = "/v1/chat/completions", "/v1/responses"
NEEDS_RESPONSES = fail(
    400,
    "Function tools with reasoning_effort are not supported for small in /v1/chat/completions. "
    "To use function tools, use /v1/responses or set reasoning_effort to 'none'.",
    param="reasoning_effort",
)


def unsupported(name):
    return fail(400, f"Unsupported parameter: '{name}'.", "unsupported_parameter", name)


def output_limits(server):
    return [[name for name in request if name.startswith("max_")] for request in server.requests]


async def test_the_output_limit_parameter_is_renamed_when_rejected(server, chat):
    message = "Unsupported parameter: 'max_tokens' is not supported. Use 'max_completion_tokens' instead."
    server.respond = lambda request: fail(400, message) if "max_tokens" in request else say(GOOD)
    assert [await ask(chat), await ask(chat)] == [REPORT, REPORT]
    assert output_limits(server) == [["max_tokens"], ["max_completion_tokens"], ["max_completion_tokens"]]


async def test_the_output_limit_is_dropped_when_no_name_works(server, model, api):
    def respond(request):
        return next((unsupported(name) for name in request if name.startswith("max_")), say(GOOD))

    server.respond = respond
    assert [await ask(model), await ask(model)] == [REPORT, REPORT]
    tried = [["max_tokens"], ["max_completion_tokens"]] if api == "chat" else [["max_output_tokens"]]
    assert output_limits(server) == [*tried, [], []]


@pytest.mark.parametrize(
    "message",
    [
        "max_tokens is too large: 25000. This model supports at most 8192 completion tokens.",
        "max_tokens: 25000 > 8192, which is the maximum allowed for small-2026-9000",
        "Invalid max_output_tokens value, the valid range is [1, 8192]",
    ],
)
async def test_the_output_limit_is_lowered_to_what_the_model_allows(server, model, message):
    server.respond = lambda request: fail(400, message) if output_limit_of(request) > 8192 else say(GOOD)
    assert [await ask(model), await ask(model)] == [REPORT, REPORT]
    assert list(map(output_limit_of, server.requests)) == [25_000, 8192, 8192]


def can_afford(tokens):
    asked = "This request requires more credits, or fewer max_tokens. You requested up to 25000 tokens"
    return fail(402, f"{asked}, but can only afford {tokens}.", 402)


async def test_low_credit_lowers_the_output_limit_for_one_call(server, model):
    server.script(can_afford(5000), say(GOOD), can_afford(12))
    assert await ask(model) == REPORT
    with pytest.raises(ModelUnavailable, match="no credit"):
        await ask(model)
    assert list(map(output_limit_of, server.requests)) == [25_000, 5000, 25_000]


@pytest.mark.parametrize(
    ("works", "tried"),
    [("json_object", ["json_schema"]), (None, ["json_schema", "json_object"])],
)
async def test_the_schema_moves_into_the_prompt(server, model, works, tried):
    refusal = fail(400, "This response_format type is unavailable now")
    server.respond = lambda request: say(GOOD) if format_of(request).get("type") == works else refusal
    assert [await ask(model), await ask(model, PROMPT[1:])] == [REPORT, REPORT]
    assert [format_of(request).get("type") for request in server.requests] == [*tried, works, works]
    for request in server.requests[-2:]:
        assert '"enum": ["high", "low"]' in text_of(request)
        assert [item["role"] for item in items_of(request)] == ["system", "user"]


async def test_strict_is_dropped_separately_for_tools_and_answers(server, model):
    refusal = fail(400, "strict: Extra inputs are not permitted")
    server.respond = lambda request: refusal if '"strict"' in json.dumps(request) else say(GOOD)
    for use in (chat_with_tools, chat_with_tools, ask, ask):
        await use(model)
    definitions = [format_of(request) or tools_of(request)["read"] for request in server.requests]
    assert [one.get("strict") for one in definitions] == [True, None, None, True, None, None]
    assert definitions[-1]["type"] == "json_schema"


async def test_without_a_system_role_the_system_prompt_is_sent_as_a_user_message(server, model):
    server.script(fail(400, "'messages[0].role' does not support 'system' with this model."), say(GOOD))
    assert await ask(model) == REPORT
    assert items_of(server.requests[1])[0] == {"role": "user", "content": "You review code."}


async def test_a_model_that_does_not_reason_is_not_asked_for_its_reasoning(server, connect):
    model = await connect(api="responses")
    server.script(fail(400, "Encrypted content is not supported with this model.", param="include"))
    server.respond = lambda request: say("Hello")
    await chat_with_tools(model)
    await chat_with_tools(model)
    assert ["include" in request for request in server.requests] == [True, False, False]


async def test_store_false_is_never_dropped(server, connect):
    server.respond = lambda request: unsupported("store")
    with pytest.raises(ModelError, match=r"'store'.*PULLWRIGHT_MODEL_API"):
        await ask(await connect(api="responses"))
    assert len(server.requests) == 1


@pytest.mark.parametrize(
    ("message", "echoes_later"),
    [
        ("'messages.2': property 'reasoning_details' is unsupported", False),
        ("The encrypted content for item rs_1_0 could not be verified.", True),
        ("Corrupted thought signature.", True),
    ],
)
async def test_echoed_fields_are_dropped_when_rejected(server, model, message, echoes_later):
    server.reasons = True
    server.script(call("read", path="a.py"), fail(400, message), say("Done"), say("Done"))
    history = PROMPT + with_tool_results(await chat_with_tools(model))
    server.reasons = False
    await chat_with_tools(model, history)
    await chat_with_tools(model, history)
    assert ["sealed" in json.dumps(request) for request in server.requests[1:]] == [True, False, echoes_later]


async def test_changes_that_did_not_help_are_forgotten(server, model):
    server.script(*[fail(400, "The response_format service is being upgraded")] * 3, say(GOOD))
    with pytest.raises(ModelError, match="being upgraded"):
        await ask(model)
    assert await ask(model) == REPORT
    assert server.requests[3] == server.requests[0]


@pytest.mark.parametrize(
    "refusal",
    [
        NEEDS_RESPONSES,
        fail(404, "This model is only supported in v1/responses and not in v1/chat/completions."),
        fail(404, "This is not a chat model. Did you mean to use v1/completions?"),
        fail(400, "The chatCompletion operation does not work with the specified model, small."),
    ],
)
async def test_switches_to_responses_and_stays_there(server, connect, refusal):
    model = await connect()
    server.respond = lambda request: refusal if "messages" in request else say(GOOD)
    await chat_with_tools(model)
    assert await ask(model) == REPORT
    assert server.paths == [CHAT, RESPONSES, RESPONSES]


async def test_switches_in_the_middle_of_a_conversation(server, chat):
    server.reasons = True
    server.script(call("read", path="a.py"), NEEDS_RESPONSES, say("Done"))
    history = PROMPT + with_tool_results(await chat_with_tools(chat))
    server.reasons = False
    assert (await chat_with_tools(chat, history)).text == "Done"
    assert server.paths == [CHAT, CHAT, RESPONSES]
    assert results_of(server.requests[2]) == ["result call_1_0"]
    assert "signed" not in json.dumps(server.requests[2])


async def test_concurrent_calls_all_switch(server, chat):
    all_sent = threading.Barrier(4, timeout=120)

    def respond(request):
        if "input" in request:
            return say("Hello")
        all_sent.wait()
        return NEEDS_RESPONSES

    server.respond = respond
    answers = await asyncio.gather(*(chat_with_tools(chat) for _ in range(4)))
    assert [answer.text for answer in [*answers, await chat_with_tools(chat)]] == ["Hello"] * 5
    assert server.paths == [CHAT] * 4 + [RESPONSES] * 5


async def test_a_slow_call_does_not_undo_the_switch(server, chat):
    switched = threading.Event()

    def respond(request):
        if "input" in request:
            return say("Hello")
        return NEEDS_RESPONSES if "tools" in request else switched.wait(120) and say(GOOD)

    server.respond = respond
    slow = asyncio.create_task(ask(chat))
    while not server.requests:
        await asyncio.sleep(0.01)
    await chat_with_tools(chat)
    switched.set()
    await slow
    await chat_with_tools(chat)
    assert server.paths == [CHAT, CHAT, RESPONSES, RESPONSES]
