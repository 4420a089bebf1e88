import pytest

from tests.review.support import answer
from tests.support.model_server import ModelServer


@pytest.fixture
def server():
    """A model that finds nothing, unless the test says otherwise."""
    with ModelServer() as server:
        server.respond = lambda request: answer()
        yield server
