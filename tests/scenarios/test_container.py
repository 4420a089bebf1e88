"""A whole agent run on the container back end."""

import pytest

from app.demo import installed_app
from pullwright.settings import Settings
from tests.scenarios.conftest import App, Project
from tests.support.calculator import FILES, FIX, PLAN, finish, reviewed
from tests.support.container_engine import IMAGE, running_engine
from tests.support.model_server import ModelServer, call, calls

TEST = """import os
import unittest

from calc import add


class T(unittest.TestCase):
    def test_it(self):
        assert (os.environ["FROM_IMAGE"], add(2, 3)) == ("yes", 5)
"""


@pytest.fixture
def engine(monkeypatch):
    with running_engine() as engine:
        engine.select(monkeypatch)
        yield engine


@pytest.mark.heavy
def test_a_label_leads_to_a_pull_request_that_was_proven_in_the_image(engine, tmp_path, monkeypatch):
    for name in ("NO_PROXY", "no_proxy"):
        monkeypatch.setenv(name, "127.0.0.1")
    with ModelServer() as model:
        model.handlers["review"] = lambda _: reviewed()
        model.script(calls(PLAN, call("create_file", path="test_sum.py", content=TEST), FIX, finish()))
        settings = Settings(
            openai_base_url=model.url,
            model="scripted",
            sandbox="container",
            sandbox_engine="podman",
            sandbox_images=[f"python={IMAGE}"],
        )
        with installed_app(settings, tmp_path) as (github, stack):
            shop = Project(App(github, stack, model, tmp_path), tmp_path / "clone", FILES, "main")
            shop.ask()
            (pull,) = shop.repo.pulls
    assert "| `test_sum.T.test_it` (new) | fails | passes | proof |" in pull.body
    assert engine.containers() == []
