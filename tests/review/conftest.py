import pytest

from tests.review.support import answer
from tests.support.in_process import InProcessModel


@pytest.fixture
def server():
    """A scripted model that finds nothing, unless the test says otherwise."""
    with InProcessModel() as server:
        server.respond = lambda request: answer()
        yield server
