import asyncio
import socket

from redis.exceptions import ResponseError

from worker.queue.producer import ScriptBatcher
from worker.redis import connect

ADD = "return redis.call('INCRBY', KEYS[1], ARGV[1])"


async def test_each_script_gets_its_own_answer_whatever_becomes_of_the_others(queue):
    batcher = ScriptBatcher(queue.redis, 30)
    amounts = [*range(1, 25), "not a number", 25]
    calls = [asyncio.create_task(batcher.run(ADD, [f"sum:{amount}"], [amount])) for amount in amounts]
    await asyncio.sleep(0)
    calls[0].cancel()
    gone, *answers, refused, last = await asyncio.gather(*calls, return_exceptions=True)
    assert isinstance(gone, asyncio.CancelledError) and isinstance(refused, ResponseError)
    assert [*answers, last] == list(range(2, 26))
    assert await batcher.run(ADD, ["sum:25"], [1]) == 26


async def test_a_redis_that_never_answers_fails_the_whole_batch():
    with socket.create_server(("127.0.0.1", 0)) as silent:
        async with connect(f"redis://127.0.0.1:{silent.getsockname()[1]}") as redis:
            batcher = ScriptBatcher(redis, 0.1)
            calls = (batcher.run(ADD, ["sum"], [1]) for _ in range(3))
            assert list(map(type, await asyncio.gather(*calls, return_exceptions=True))) == [TimeoutError] * 3
