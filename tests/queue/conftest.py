import pytest

from tests.queue.harness import Harness
from tests.support.redis import RedisServer
from worker.redis import connect


@pytest.fixture
async def queue(tmp_path):
    with RedisServer() as server:
        async with connect(server.url) as redis:
            harness = Harness(server, redis, tmp_path)
            try:
                yield harness
            finally:
                harness.kill_workers()
