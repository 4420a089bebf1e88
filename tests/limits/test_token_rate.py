"""The limit on a model's tokens a minute, with a real Redis."""

import asyncio

from worker.limits import wait_for_token_rate
from worker.store.keys import token_rate_keys

STARTED, LINE, SEEN = token_rate_keys("small")


async def start_call(redis, tokens, purpose="review", model="small"):
    """Return a call's task, once it has been allowed to start or told to wait."""
    told = asyncio.Event()

    async def on_wait():
        told.set()

    call = asyncio.create_task(wait_for_token_rate(redis, model, purpose, tokens, 1000, on_wait))
    call.add_done_callback(lambda _: told.set())
    await told.wait()
    return call


async def age(redis, key, seconds):
    """Move the times in a sorted set into the past."""
    for member in await redis.zrange(key, 0, -1):
        await redis.zincrby(key, -seconds, member)


async def test_calls_start_while_they_fit_and_none_overtakes_a_large_one(redis):
    assert [(await start_call(redis, tokens)).done() for tokens in (400, 500, 100)] == [True] * 3
    assert (await start_call(redis, 1000, model="large")).done()
    await age(redis, STARTED, 30)
    agent, huge, small = (
        await start_call(redis, 1, "agent"),
        await start_call(redis, 5000),
        await start_call(redis, 1),
    )
    assert not any(call.done() for call in (agent, huge, small))
    await age(redis, STARTED, 30)
    await huge
    assert [call.partition(b":")[0] for call in await redis.zrange(STARTED, 0, -1)] == [b"5000"]
    await age(redis, STARTED, 60)
    await asyncio.gather(agent, small)


async def test_a_cancelled_or_dead_call_does_not_block_the_line(redis):
    await start_call(redis, 600)
    large = await start_call(redis, 600)
    ((name, place),) = await redis.zrange(LINE, 0, -1, withscores=True)
    small = await start_call(redis, 100)
    assert not small.done()
    large.cancel()
    await small

    await redis.zadd(LINE, {name: place})  # as a killed worker leaves it
    await redis.zadd(SEEN, {name: (await redis.time())[0]})
    small = await start_call(redis, 100)
    assert not small.done()
    await age(redis, SEEN, 10)
    await asyncio.wait_for(small, 30)  # sooner than the minute would end
