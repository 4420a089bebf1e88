"""How long a job is deferred when GitHub limits its rate."""

import time

import httpx
import pytest

from tests.support.redis import RedisServer
from worker.base.interrupts import Defer
from worker.github import app_client
from worker.github.app_client import graphql_data, open_transport
from worker.jobs.retry import defer_on_transient_error
from worker.redis import connect
from worker.store.run_context import RunContext

LIMIT = {"message": "You have exceeded a secondary rate limit."}


@pytest.fixture
async def delays_after(monkeypatch):
    """Yield a function that returns one run's delays after the given responses (status, headers)."""
    responses = []
    monkeypatch.setattr(
        app_client, "OutboundTransport", lambda: httpx.MockTransport(lambda _: responses.pop())
    )

    async def request():
        graphql_data(await connection.send("POST", connection.graphql_url, "token"))

    async def delays_after(*limits):
        delays = []
        for status, headers in limits:
            body = {"errors": [LIMIT]} if status == 200 else LIMIT
            responses.append(httpx.Response(status, headers=headers, json=body))
            with pytest.raises(Defer) as deferred:
                async with defer_on_transient_error(RunContext(redis, "one")):
                    await request()
            delays.append(deferred.value.seconds)
        return delays

    with RedisServer() as server:
        async with connect(server.url) as redis, open_transport("http://127.0.0.1") as connection:
            yield delays_after


async def test_without_retry_headers_the_backoff_doubles_up_to_an_hour(delays_after):
    delays = await delays_after(*[(403, {}), (429, {}), (200, {}), (403, {"x-ratelimit-remaining": "9"})] * 2)
    assert delays == [60, 120, 240, 480, 960, 1920, 3600, 3600]


async def test_the_delay_in_githubs_headers_is_used_each_time(delays_after):
    exhausted = {"x-ratelimit-remaining": "0", "x-ratelimit-reset": str(int(time.time()) - 5)}
    with_retry_after = exhausted | {"retry-after": "7"}
    delays = await delays_after(
        (403, with_retry_after), (200, with_retry_after), (429, exhausted), (200, exhausted), (403, {})
    )
    assert delays == [7, 7, 1, 1, 60]
