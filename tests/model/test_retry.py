import secrets
import socket
import time
from email.utils import formatdate

import pytest

from pullwright.model.errors import (
    MAX_TOTAL_BACKOFF_SECONDS,
    ContentFiltered,
    ModelError,
    ModelUnavailable,
    ToolsUnsupported,
)
from tests.model.samples import GOOD, REPORT, ask, chat_with_tools
from tests.support.model_server import DROP, HANG, RawResponse, fail, no_credit, raw, say

PAGE = "<html><body><h1>Sign in to the proxy</h1></body></html>"
BILLING_CODES = [
    "credit_balance_exhausted",
    "organization_spend_limit_exceeded",
    "project_spend_limit_exceeded",
    "organization_usage_limit_exceeded",
]


def gemini(status, message):
    return raw(status, [{"error": {"code": status, "message": message, "status": "INVALID_ARGUMENT"}}])


@pytest.mark.parametrize(
    "failure",
    [
        fail(429, "Rate limit reached", "rate_limit_exceeded"),
        fail(429, "Slow down", "slow_down"),
        gemini(429, "You exceeded your current quota, please check your plan and billing details."),
        fail(503, "Overloaded", "server_is_overloaded"),
        fail(408, "Too slow"),
        fail(402, "Credit is on its way", retry_after=1),
        raw(502, PAGE),
        raw(200, {"error": {"code": 502, "message": "The provider failed"}}),
        raw(200, {"status": "failed", "output": [], "error": {"code": "server_error", "message": "Oops"}}),
        raw(200, {"status": "cancelled", "output": [], "choices": []}),
        raw(200, {"choices": [{"message": {"content": '{"bugs": []}'}, "finish_reason": "error"}]}),
        raw(200, {"choices": [{"message": {"content": '{"bugs": []}'}, "error": {"code": 500}}]}),
        raw(200, '{"choices": [{"mess'),
        raw(200, "\n \n"),
        DROP,
    ],
)
async def test_a_transient_failure_is_retried(server, model, pauses, failure):
    server.script(failure, say(GOOD))
    assert await ask(model) == REPORT
    assert server.requests[0] == server.requests[1]
    assert len(pauses) == 1


@pytest.mark.parametrize(
    ("failure", "error", "message"),
    [
        (no_credit(), ModelUnavailable, "no credit.*Add credit"),
        (fail(429, "Quota", type="insufficient_quota"), ModelUnavailable, "no credit"),
        *[(fail(429, "Stopped", code), ModelUnavailable, "no credit") for code in BILLING_CODES],
        (fail(402, "Insufficient credits", 402), ModelUnavailable, "no credit"),
        (fail(400, "Your credit balance is too low"), ModelUnavailable, "no credit"),
        (raw(200, {"error": {"code": 402, "message": "Pay up"}}), ModelUnavailable, "no credit.*Pay up"),
        (fail(401, "Who are you?"), ModelUnavailable, "OPENAI_API_KEY"),
        (gemini(400, "API key not valid."), ModelUnavailable, "OPENAI_API_KEY"),
        (fail(403, "Not in your region"), ModelUnavailable, "denied access.*Not in your region"),
        (
            fail(404, "No model `small`", "model_not_found"),
            ModelUnavailable,
            "No model `small`.*PULLWRIGHT_MODEL",
        ),
        (fail(400, "small is not a valid model ID"), ModelUnavailable, "does not know this model"),
        (raw(404, {"error": "model 'small' not found"}), ModelUnavailable, "model 'small' not found"),
        (raw(404, "404 page not found"), ModelUnavailable, "404 page not found.*ends in /v1"),
        (raw(200, PAGE), ModelUnavailable, "not JSON.*OPENAI_BASE_URL"),
        (raw(403, PAGE), ModelUnavailable, r"denied access \(status 403\).*proxy"),
        (fail(400, "The response was filtered", "content_filter"), ContentFiltered, "content filter"),
        (fail(403, "Your input was flagged for violence", 403), ContentFiltered, "content filter"),
        (fail(400, "small does not support tools"), ToolsUnsupported, "does not support tool calls"),
        (fail(400, '"auto" needs --enable-auto-tool-choice'), ToolsUnsupported, "--enable-auto-tool-choice"),
        (
            fail(500, "tools param requires --jinja flag"),
            ToolsUnsupported,
            "does not support tool calls.*--jinja",
        ),
        (gemini(400, "Odd request"), ModelError, "status 400: Odd request"),
        (raw(200, {"object": "error", "message": "Odd", "code": 400}), ModelError, "status 400: Odd"),
        (raw(422, {"detail": [{"msg": "Odd request"}]}), ModelError, "Odd request"),
        (RawResponse(400, b"\xff\xfe"), ModelError, "rejected the request"),
    ],
)
async def test_a_permanent_failure_is_not_retried(server, model, failure, error, message):
    server.respond = lambda request: failure
    with pytest.raises(ModelError, match=message) as raised:
        await chat_with_tools(model)
    assert type(raised.value) is error
    assert len(server.requests) == 1


async def test_an_html_page_from_a_server_that_has_answered_before_is_retried(server, model):
    server.script(say(GOOD), raw(200, PAGE), say(GOOD), *[raw(200, PAGE)] * 5)
    assert [await ask(model), await ask(model)] == [REPORT, REPORT]
    with pytest.raises(ModelUnavailable, match=r"keeps failing.*not JSON"):
        await ask(model)
    assert server.unused == 0


async def test_backoff_follows_retry_after(server, model, pauses):
    asked = [
        {"Retry-After": "7"},
        {"Retry-After": "1", "Retry-After-Ms": "250"},
        {"Retry-After": formatdate(time.time() - 60, usegmt=True)},
        {"Retry-After": "-3"},
        {"Retry-After": "soon"},
    ]
    server.script(*(raw(429, {}, headers) for headers in asked), say(GOOD))
    assert await ask(model) == REPORT
    assert pauses[:4] == [7, 0.25, 0, 0]
    assert pauses[4] > 0


@pytest.mark.parametrize(("asked", "waits"), [(86_400, []), (70, [70, 70])])
async def test_the_total_backoff_is_bounded(server, model, pauses, asked, waits):
    server.respond = lambda request: fail(429, "Rate limit reached", retry_after=asked)
    with pytest.raises(ModelUnavailable, match=r"rate limit.*Try again later"):
        await ask(model)
    assert pauses == waits


async def test_backoff_without_retry_after_grows_and_outlasts_a_minute(server, model, pauses):
    server.respond = lambda request: fail(429, "Rate limit reached", retry_after=None)
    with pytest.raises(ModelUnavailable, match="rate limit"):
        await ask(model)
    assert pauses == sorted(pauses)
    assert 60 < sum(pauses) <= MAX_TOTAL_BACKOFF_SECONDS


async def test_retries_stop_during_an_outage_and_a_later_call_still_works(server, model):
    server.script(*[fail(503, "Overloaded")] * 5, say(GOOD))
    with pytest.raises(ModelUnavailable, match=r"keeps failing \(status 503: Overloaded\)"):
        await ask(model)
    assert await ask(model) == REPORT


async def test_a_server_that_never_answers_times_out(server, connect, api, pauses):
    server.respond = lambda request: HANG
    with pytest.raises(ModelUnavailable, match=r"timed out.*PULLWRIGHT_MODEL_TIMEOUT"):
        await ask(await connect(api=api, timeout=0.1))
    assert len(pauses) == 1


async def test_a_refused_connection_names_the_setting(connect, api, pauses):
    password = secrets.token_hex(8)
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        model = await connect(f"http://me:{password}@127.0.0.1:{closed.getsockname()[1]}/v1", api=api)
        with pytest.raises(ModelUnavailable, match=r"connection.*failed.*OPENAI_BASE_URL") as raised:
            await ask(model)
    assert password not in str(raised.value)
    assert len(pauses) == 2
