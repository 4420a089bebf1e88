import pytest

from tests.support.redis import RedisServer
from worker.redis import connect


@pytest.fixture(scope="package")
def server():
    with RedisServer() as server:
        yield server


@pytest.fixture
async def redis(server):
    server.client.flushall()
    async with connect(server.url) as redis:
        yield redis
