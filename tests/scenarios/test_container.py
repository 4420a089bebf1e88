"""A whole agent run works on the container back end."""

import pytest

from tests.scenarios.harness import Project, running_app
from tests.support.calculator import FILES, FIX, PLAN, finish, reviewed
from tests.support.container_engine import IMAGE, running_engine
from tests.support.model_server import call, calls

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
def test_a_label_leads_to_a_pull_request_that_was_proven_in_the_image(engine, tmp_path):
    settings = {"sandbox": "container", "sandbox_engine": "podman", "sandbox_images": [f"python={IMAGE}"]}
    with running_app(tmp_path, **settings) as app:
        app.model.handlers["review"] = lambda _: reviewed()
        app.model.script(calls(PLAN, call("create_file", path="test_sum.py", content=TEST), FIX, finish()))
        shop = Project(app, tmp_path / "clone", FILES)
        shop.label_issue()
        (pull,) = shop.repo.pulls
    assert "| `test_sum.T.test_it` (new) | fails | passes | proof |" in pull.body
    assert engine.containers() == []
