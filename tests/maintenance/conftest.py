import pytest

from tests.queue.conftest import queue

__all__ = ["queue"]


@pytest.fixture
def redis(queue):
    return queue.redis
