"""Agent runs handle cached dependencies, changed dependencies, submodules and LFS files."""

import json
import subprocess

import pytest

from tests.sandbox.setup.test_real_projects import EXTENSION, SETUP, WORKSPACES, with_lock
from tests.scenarios.helpers import CONFIG
from tests.support.calculator import FILES, FIX, GIVE_UP, PLAN, finish
from tests.support.lfs import ATTRIBUTES, pointer
from tests.support.model_server import call, calls, results_of
from tests.support.needs import need_program
from tests.support.repos import commit, git, make_repo


@pytest.fixture(autouse=True)
def _sandbox():
    need_program("bwrap", "bubblewrap")


def test_a_run_on_a_later_commit_reuses_the_cached_dependencies(app, project):
    setup = "mkdir node_modules; cat /proc/sys/kernel/random/uuid >node_modules/stamp"
    shop = project(FILES | {CONFIG: f"agent:\n  setup: {setup}\n"})
    stamps = []
    for number in range(2):
        app.model.reset()
        app.model.script(
            call("run_command", command="cat node_modules/stamp; echo >node_modules/stamp"), GIVE_UP
        )
        shop.label_issue()
        stamps.append(results_of(app.model.requests[1])[-1].split()[3])
        shop.repo.push(shop.clone, commit(shop.clone, {"more.py": f"n = {number}"}), "main")
    assert stamps[0] == stamps[1] and len(stamps[0]) == 36


@pytest.mark.thorough  # git/test_whole.py has the causes
def test_a_submodule_that_cannot_be_fetched_is_named_in_the_pull_request(app, project, tmp_path):
    shop = project()
    # The repository's own first commit: the job's token opens no other private repository.
    pinned = git(shop.clone, "rev-parse", "HEAD")
    other = git(make_repo(tmp_path / "other", {"a": ""}), "rev-parse", "HEAD")
    for path, url, sha in ("own", f"../../{shop.repo.full_name}", pinned), ("away", "/srv/away", other):
        git(shop.clone, "config", "--file", ".gitmodules", f"submodule.{path}.path", path)
        git(shop.clone, "config", "--file", ".gitmodules", f"submodule.{path}.url", url)
        git(shop.clone, "update-index", "--add", "--cacheinfo", f"160000,{sha},{path}")
        (shop.clone / path).mkdir()
    shop.repo.push(shop.clone, commit(shop.clone, {}), "main")
    app.model.script(call("run_command", command="cat own/calc.py"), PLAN, FIX, finish())
    shop.label_issue()
    assert "return a - b" in results_of(app.model.requests[1])[-1]
    (pull,) = shop.repo.pulls
    assert "The submodule away is missing" in pull.body
    assert shop.git("diff", "--name-only", "main", pull.head_sha) == "calc.py"


@pytest.mark.heavy
def test_a_dependency_that_the_agent_adds_is_installed_locked_and_proven(app, project):
    manifest = {"name": "shop", "scripts": {"test": "node --test"}, "dependencies": {"is-number": "7.0.0"}}
    files = {"package.json": json.dumps(manifest), "index.js": "module.exports = (text) => 0\n"}
    shop = project(files | {CONFIG: "agent:\n  approval: never\n"})
    command = [need_program("npm"), "install", "--package-lock-only", "--no-audit"]
    subprocess.run(command, cwd=shop.clone, check=True, capture_output=True)
    shop.repo.push(shop.clone, commit(shop.clone, {}), "main")
    test = "require('node:test')('a second', () => require('node:assert').equal(require('.')('1s'), 1000))\n"
    edits = [{"path": path, "change": "Use ms."} for path in files]
    app.model.script(
        call("plan", goal="Read durations.", edits=edits, tests=[]),
        call("create_file", path="index.test.js", content=test),
        call("replace_text", path="package.json", old='"7.0.0"', new='"7.0.0", "ms": "2.1.3"'),
        call("replace_text", path="index.js", old="(text) => 0", new="require('ms')"),
        call("run_tests"),
        finish(),
    )
    shop.label_issue()
    assert "1 passed" in results_of(app.model.requests[5])[-1]
    (pull,) = shop.repo.pulls
    changed = shop.git("diff", "--name-only", "main", pull.head_sha).split()
    assert changed == ["index.js", "index.test.js", "package-lock.json", "package.json"]
    assert '"node_modules/ms"' in shop.git("show", f"{pull.head_sha}:package-lock.json")
    assert "a second" in pull.body


def test_an_lfs_file_that_cannot_be_fetched_is_named_in_the_pull_request(app, project):
    shop = project(FILES | {".gitattributes": ATTRIBUTES, "large.bin": pointer(b"absent")})
    app.model.script(calls(PLAN, FIX, finish()))
    shop.label_issue()
    (pull,) = shop.repo.pulls
    assert "The LFS file large.bin is missing" in pull.body
    assert shop.git("diff", "--name-only", "main", pull.head_sha) == "calc.py"


def prove(app, shop, test_path, test, path, old, new):
    app.model.script(
        calls(
            call("plan", goal="Change it.", edits=[test_path, path]),
            call("create_file", path=test_path, content=test),
            call("replace_text", path=path, old=old, new=new),
            finish(),
        )
    )
    shop.label_issue()
    (pull,) = shop.repo.pulls
    return pull.body


@pytest.mark.heavy
@pytest.mark.thorough  # agent/test_verification.py has a new build with npm
def test_a_change_to_a_c_extension_is_proven_on_a_new_build(app, project):
    need_program("gcc")
    files = {
        "setup.py": SETUP,
        "fast.c": EXTENSION,
        "answer.h": "#define ANSWER 1\n",
        "sample/__init__.py": "",
    }
    shop = project(files | {CONFIG: "agent:\n  test: python -m unittest\n"})
    test = (
        "import unittest\n\nfrom sample.fast import answer\n\n\nclass T(unittest.TestCase):\n"
        "    def test_it(self):\n        assert answer() == 2\n"
    )
    body = prove(app, shop, "test_fast.py", test, "answer.h", "1", "2")
    assert "| `test_fast.T.test_it` (new) | fails | passes | proof |" in body


@pytest.mark.heavy
def test_a_change_to_a_linked_workspace_package_is_proven_against_its_new_code(app, project):
    shop = project(WORKSPACES | {CONFIG: "agent:\n  test: node --test\n"})
    shop.repo.push(shop.clone, with_lock(shop), "main")
    test = "require('node:test')('lib', () => require('node:assert').equal(require('lib'), 'changed'))\n"
    body = prove(app, shop, "packages/app/lib.test.js", test, "packages/lib/index.js", "base", "changed")
    assert "lib` (new) | fails | passes | proof |" in body
