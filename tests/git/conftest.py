import pytest

from pullwright.git.repository import Repository
from tests.support.awkward import make_awkward


@pytest.fixture(autouse=True)
def home(monkeypatch, tmp_path_factory):
    """An empty home folder, so that the developer's git config plays no part."""
    folder = tmp_path_factory.mktemp("home")
    monkeypatch.setenv("HOME", str(folder))
    monkeypatch.setenv("GIT_CONFIG_NOSYSTEM", "1")
    for name in "XDG_CONFIG_HOME", "GIT_CONFIG_GLOBAL", "GIT_AUTHOR_NAME", "GIT_AUTHOR_EMAIL":
        monkeypatch.delenv(name, raising=False)
    return folder


@pytest.fixture(scope="session")
def awkward(tmp_path_factory):
    return make_awkward(tmp_path_factory.mktemp("awkward"))


@pytest.fixture
async def repo(awkward, tmp_path):
    """A scratch repository that has the awkward commits."""
    return await Repository.create(tmp_path / "scratch.git", alternate=awkward.folder / ".git")
