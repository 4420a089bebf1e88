"""`demo` from the checkout, and from a wheel and a git URL installed elsewhere."""

import json
import subprocess
import sys
from functools import partial

import pytest

from tests.support.calculator import FILES, GIVE_UP, fake_token, finding, finish, reviewed
from tests.support.cli import pullwright
from tests.support.model_server import ModelServer, call, no_credit
from tests.support.needs import ROOT, need_program
from tests.support.repos import commit, git, make_repo

pytestmark = pytest.mark.slow


@pytest.fixture
def server():
    with ModelServer() as server:
        yield server


def both_jobs(server, run):
    need_program("bwrap", "bubblewrap")
    guard = "    if not 0 <= discount_percent <= 100:\n        raise ValueError(discount_percent)"
    test = "\n    def test_too_much(self):\n        self.assertRaises(ValueError, total, [], 150)"
    edits = [{"path": path, "change": "."} for path in ("shop/prices.py", "tests/test_prices.py")]
    server.script(
        reviewed(finding("shop/orders.py", 12)),
        call("plan", goal="Refuse it.", edits=edits),
        call("insert_lines", path="tests/test_prices.py", after_line=11, text=test),
        call("insert_lines", path="shop/prices.py", after_line=2, text=guard),
        finish(),
    )
    done = run("demo", "--format", "json", env=server.env)
    assert done.returncode == 0, done.stderr
    posted = json.loads(done.stdout)
    assert sorted(comment["line"] for comment in posted["reviews"][0]["comments"]) == [11, 12, 17]
    assert posted["check_runs"][0]["conclusion"] == "neutral"
    (pull,) = posted["pull_requests"]
    assert pull["draft"]
    assert "**Proven:**" in pull["body"]


def test_with_a_model_it_runs_both_jobs(server):
    both_jobs(server, pullwright)


@pytest.mark.parametrize(("reply", "status"), [(GIVE_UP, 1), (no_credit(), 3)], ids=["gives up", "fails"])
@pytest.mark.thorough  # two more runs of the demo
def test_the_exit_status_tells_an_unsolved_issue_from_a_failed_model(server, reply, status):
    need_program("bwrap", "bubblewrap")
    server.script(reviewed(), reply)
    done = pullwright("demo", env=server.env)
    assert done.returncode == status
    assert "No pull request was opened" in done.stdout


def test_without_a_model_it_runs_the_rules_and_says_so():
    done = pullwright("demo", env={"HTTP_PROXY": "http://127.0.0.1:1", "http_proxy": "http://127.0.0.1:1"})
    assert done.returncode == 0
    assert "No model is configured" in done.stderr
    for part in (
        "security rules only",
        "shop/orders.py:11",
        "shop/orders.py:17",
        "Check: neutral",
        "0 rejected",
    ):
        assert part in done.stdout


def test_with_a_repo_it_reviews_that_change_only_and_prints_no_secret_of_it(server, tmp_path):
    clone, token = make_repo(tmp_path / "clone", FILES, "trunk"), fake_token()
    commit(clone, {"run.py": "import sys\neval(sys.argv[1])\n", "key.py": f"KEY = '{token}'\n"})
    git(clone, "commit", "--amend", "--message", f"Use {token}")
    server.script(no_credit())
    done = pullwright("demo", "--repo", clone, "--base", "HEAD~", "--format", "json", env=server.env)
    posted = json.loads(done.stdout)
    places = sorted((comment["path"], comment["line"]) for comment in posted["reviews"][0]["comments"])
    assert places == [("key.py", 1), ("run.py", 2)]
    assert "Use [masked]" in done.stderr
    assert token not in done.stdout + done.stderr
    assert (done.returncode, posted["check_runs"][0]["conclusion"]) == (3, "action_required")
    assert posted["pull_requests"] == []
    assert posted["api_requests"] <= 12


def test_an_empty_change_is_bad_usage(tmp_path):
    done = pullwright("demo", "--repo", make_repo(tmp_path / "clone", FILES))
    assert done.returncode == 2
    assert "HEAD has no commits" in done.stderr


@pytest.mark.heavy
@pytest.mark.timeout(900)
@pytest.mark.parametrize("origin", ["wheel", pytest.param("git", marks=pytest.mark.thorough)])
def test_installed_from_a_wheel_or_a_git_url_it_runs_both_jobs(server, tmp_path, origin):
    def run(*command):
        done = subprocess.run(command, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr

    source = tmp_path / "source"
    source.mkdir()
    names = git(ROOT, "ls-files", "--cached", "--others", "--exclude-standard").split("\n")
    present = [name for name in names if (ROOT / name).exists()]
    subprocess.run(["cp", "--parents", "--no-dereference", *present, source], cwd=ROOT, check=True)
    make_repo(source, {})
    requirement = f"git+{source.as_uri()}"
    if origin == "wheel":
        run(sys.executable, "-m", "build", "--no-isolation", "--outdir", tmp_path, source)
        (requirement,) = tmp_path.glob("*.whl")
    run(sys.executable, "-m", "venv", tmp_path / "venv")
    pip, program = tmp_path / "venv/bin/pip", tmp_path / "venv/bin/pullwright"

    # The user's own folders of these names must not be taken for ours.
    elsewhere = make_repo(
        tmp_path / "elsewhere", {f"{name}/__init__.py": "1/0" for name in ("app", "worker")}
    )
    run(pip, "install", "--no-compile", requirement)
    both_jobs(server, partial(pullwright, program=[program], cwd=elsewhere))
