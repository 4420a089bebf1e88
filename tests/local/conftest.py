import pytest

from tests.review.support import answer
from tests.support.model_server import ModelServer


@pytest.fixture
def server():
    """A scripted model over HTTP, which the command's process can reach. By default it finds nothing."""
    with ModelServer() as server:
        server.respond = lambda request: answer()
        yield server
