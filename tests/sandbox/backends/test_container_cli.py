"""`pullwright sandbox` with the container back end."""

import json

import pytest

from tests.support.cli import pullwright
from tests.support.container_engine import IMAGE
from tests.support.repos import make_repo, write

pytestmark = pytest.mark.heavy
TESTS = """
import os, unittest
class A(unittest.TestCase):
    def test_image(self): self.assertEqual(os.environ["FROM_IMAGE"], "yes")
"""


def test_a_repositorys_tests_run_in_the_image_for_its_toolchain(engine, tmp_path):
    repo = make_repo(tmp_path / "repo", {"test_a.py": TESTS})
    env = {"PULLWRIGHT_SANDBOX": "container", "PULLWRIGHT_SANDBOX_IMAGES": f"python={IMAGE}"}
    done = pullwright("sandbox", "--test", "--format", "json", cwd=repo, env=env)
    summary = json.loads(done.stdout)
    assert (summary["passed"], summary["failed"]) == (["test_a.A.test_image"], []), done

    write(repo, {".github/pullwright.yml": "agent: {image: localhost/other}"})
    done = pullwright("sandbox", "--", "true", cwd=repo, env=env)
    assert done.returncode == 2
    assert "agent.image: localhost/other is not allowed" in done.stderr
