import uuid

import pytest

from app.simulator.github import Simulator
from tests.simulator.support import EVENTS, PERMISSIONS, Api
from tests.support.repos import commit, make_repo


@pytest.fixture(scope="module")
def github(tmp_path_factory):
    """Shared by a module's tests, each of which has a repository of its own."""
    with Simulator(tmp_path_factory.mktemp("github"), PERMISSIONS, EVENTS) as github:
        yield github


@pytest.fixture
def clone(tmp_path):
    return make_repo(tmp_path / "clone", {"cart.py": "total = 0\n"})


@pytest.fixture
def repo(github, clone):
    return github.create_repo(f"acme/shop-{uuid.uuid4().hex}", clone)


@pytest.fixture
def api(github, repo):
    return Api(github, repo)


@pytest.fixture
def pull(repo, clone):
    return repo.open_pull(clone, commit(clone, {"cart.py": "total = 1\n"}))
