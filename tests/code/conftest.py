import pytest

from pullwright.code.codebase import Codebase, FolderSource
from pullwright.code.settings import IndexSettings
from pullwright.config import RepoConfig
from tests.support.repos import write


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "project").mkdir()
    return tmp_path / "project"


@pytest.fixture
def codebase(folder, tmp_path):
    """Return a function that writes files and returns the folder's codebase. All calls share one index."""

    def make(files=(), embeddings=None, **config):
        write(folder, dict(files))
        return Codebase(
            IndexSettings(tmp_path / "index", embeddings), FolderSource(folder), RepoConfig(**config)
        )

    return make
