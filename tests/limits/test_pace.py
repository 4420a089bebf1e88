"""The line for a model's tokens, with a real Redis."""

import asyncio

from worker.limits.budget import wait_for_token_rate
from worker.store.keys import token_rate_keys

STARTED, LINE, SEEN = token_rate_keys("small")


async def join(redis, tokens, work="review", model="small"):
    """Gives the call once it has gone, or been told to wait."""
    told = asyncio.Event()

    async def waiting():
        told.set()

    call = asyncio.create_task(wait_for_token_rate(redis, model, work, tokens, 1000, waiting))
    call.add_done_callback(lambda _: told.set())
    await told.wait()
    return call


async def age(redis, key, seconds):
    for member in await redis.zrange(key, 0, -1):
        await redis.zincrby(key, -seconds, member)


async def test_calls_go_while_they_fit_and_none_overtakes_a_large_one(redis):
    assert [(await join(redis, tokens)).done() for tokens in (400, 500, 100)] == [True] * 3
    assert (await join(redis, 1000, model="large")).done()
    await age(redis, STARTED, 30)
    agent, huge, small = await join(redis, 1, "agent"), await join(redis, 5000), await join(redis, 1)
    assert not any(call.done() for call in (agent, huge, small))
    await age(redis, STARTED, 30)
    await huge
    assert [call.partition(b":")[0] for call in await redis.zrange(STARTED, 0, -1)] == [b"5000"]
    await age(redis, STARTED, 60)
    await asyncio.gather(agent, small)


async def test_a_call_that_was_cancelled_or_whose_worker_died_holds_no_one_up(redis):
    await join(redis, 600)
    large = await join(redis, 600)
    ((name, place),) = await redis.zrange(LINE, 0, -1, withscores=True)
    small = await join(redis, 100)
    assert not small.done()
    large.cancel()
    await small

    await redis.zadd(LINE, {name: place})  # as a killed worker leaves it
    await redis.zadd(SEEN, {name: (await redis.time())[0]})
    small = await join(redis, 100)
    assert not small.done()
    await age(redis, SEEN, 10)
    await asyncio.wait_for(small, 30)  # sooner than the minute would end
