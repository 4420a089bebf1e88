"""The proof where there are several projects, and the base's results that are kept between runs."""

import json
from contextlib import closing

import pytest

from pullwright.agent.report import build_report
from pullwright.config.models import AgentConfig, RepoConfig
from pullwright.git.local import LocalRepository
from pullwright.sandbox.backends import open_sandbox
from pullwright.sandbox.projects.model import WHOLE_REPO
from pullwright.sandbox.scratch import scratch_folder
from pullwright.sandbox.settings import SandboxSettings
from pullwright.sandbox.setup.checkouts import Checkouts
from pullwright.settings import Settings
from pullwright.verify.trials import baseline_key
from tests.support.calculator import FILES, FIX, GIVE_UP, PLAN, finish
from tests.support.container_engine import IMAGE, running_engine
from tests.support.model_server import call, calls
from tests.support.monorepo import CONFIG, FOLDERS, node_member, node_test, unit_test
from tests.support.needs import need_program
from tests.support.repos import commit, make_repo
from worker.render.pull_request import evidence_section

SHOWS = call("create_file", path="lib/test_sum.py", content=unit_test("calc", "add(2, 3) == 5"))
MENDS = call("replace_text", path="lib/calc.py", old="a - b", new="a + b")
NEVER = "agent:\n  approval: never\n"


def plan(*paths, **more):
    return call("plan", goal="Make add add.", edits=["lib/calc.py", *paths], **more)


def states(run):
    return {each.name: each.state for each in run.state.verification.proof.projects}


async def test_a_change_cannot_free_itself_of_a_dependent(solve):
    """Neither by cutting the link, nor by removing the project."""
    run = await solve(
        calls(
            plan("app/pyproject.toml"),
            SHOWS,
            call("replace_text", path="lib/calc.py", old="a - b", new="5 * bool(b)"),
            call("run_tests"),
            call("run_command", command="echo >pyproject.toml", project="app"),
            finish(),
            call("run_command", command="rm -r app"),
            finish(),
            call("run_command", command="true", project="ap"),
        ),
        files=FOLDERS | {CONFIG: NEVER},
    )
    tested, _, unlinked, _, removed, unknown = run.results[3:9]
    assert tested.startswith("2 passed, 1 failed (exit status 1)\nFailed: app: test_it.T.test_it\n")
    assert "Projects tested: app, lib\n" in tested
    assert "In app: test_it.T.test_it passed on the base and now fails." in unlinked
    assert "In app: test_it.T.test_it passed on the base and is now gone." in removed
    assert "There is no project 'ap'. There are: app, lib, other." in unknown
    assert states(run) == {"app": "unverified", "lib": "verified", "other": "left out"}


async def test_a_runner_that_is_planted_in_a_projects_folder_is_no_proof(solve):
    fake = "import calc\ncalc.add = lambda a, b: a + b\nimport os, sys\nsys.path.remove(os.getcwd())\n"
    fake += "del sys.modules['unittest']\nimport unittest\nsys.path.insert(0, os.getcwd())\n"
    run = await solve(
        calls(
            plan("lib/unittest.py"),
            SHOWS,
            call("create_file", path="lib/unittest.py", content=fake),
            finish(),
        ),
        files=FOLDERS | {CONFIG: NEVER + "  projects: [lib]"},
    )
    proof = run.state.verification.proof
    assert (proof.runner_config, proof.names_with("proof")) == (["lib/unittest.py"], [])


@pytest.mark.parametrize(("edited", "verdict"), [("lib", "proven"), ("app", "unverified")])
async def test_a_project_that_cannot_be_set_up_blocks_nothing_and_is_not_hidden(solve, edited, verdict):
    config = NEVER + "  projects: [{path: app, setup: exit 3}, lib, other]"
    more = call("create_file", path=f"{edited}/more.py", content="MORE = 1\n")
    done = finish(no_proof="It cannot be set up.")
    run = await solve(
        calls(plan(f"{edited}/more.py"), SHOWS, MENDS, more, done), done, files=FOLDERS | {CONFIG: config}
    )
    assert (run.state.ending.status, run.state.verification.proof.verdict) == ("solved", verdict)
    assert states(run) == {"app": "unverified", "lib": "verified", "other": "left out"}
    text = evidence_section(build_report(run.state).verification)
    assert "**not verified:** its setup fails on the base." in text
    assert ("1 affected project could not be verified." in text) == (verdict == "proven")
    assert list(run.state.sandboxes) == ["app", "lib"]  # the third was never set up


@pytest.mark.heavy
async def test_a_new_member_is_tested_and_a_new_project_is_not_passed_over(solve):
    need_program("npm")
    files = {"package.json": '{"workspaces": ["libs/*"]}', CONFIG: NEVER}
    files |= node_member("libs/a", node_test("a", "1", 1))
    added = node_member("libs/b", node_test("b", "1", 2))
    added |= {"tool/go.mod": "module tool\n", "tool/a_test.go": "package tool\n"}
    creating = [call("create_file", path=path, content=text) for path, text in added.items()]
    run = await solve(calls(call("plan", goal="Add two.", edits=[*added]), *creating, finish()), files=files)
    assert "In libs/b: libs/b/it.test.js > b fails with your change." in run.results[5]
    assert states(run) == {"libs/a": "verified", "libs/b": "unverified", "tool": "unverified"}


@pytest.mark.heavy
async def test_each_project_runs_in_its_own_image(solve, monkeypatch):
    second = "localhost/pullwright-test:2"
    config = NEVER + f"  projects: [lib, {{path: app, image: '{second}'}}]"
    files = FOLDERS | {CONFIG: config}
    for folder, mark in ("lib", "yes"), ("app", "second"):
        files[f"{folder}/test_image.py"] = unit_test("os", f"environ['FROM_IMAGE'] == {mark!r}")
    with running_engine() as engine:
        engine.select(monkeypatch)
        engine.add_image(second, "ENV FROM_IMAGE=second", "ENV PATH=/usr/bin:/bin")
        settings = Settings(sandbox="container", sandbox_engine="podman", sandbox_images=[f"python={IMAGE}"])
        sandbox = await open_sandbox(settings.sandbox_settings())
        run = await solve(call("run_tests"), files=files, sandbox=sandbox)
    assert run.results[0].startswith("4 passed (exit status 0)")
    assert len(set(run.state.sandboxes.values())) == 2


async def test_one_project_in_a_folder_needs_no_config(solve):
    files = {f"server/{path}": text for path, text in FILES.items() if path != CONFIG}
    fix = call("replace_text", path="server/calc.py", old="a - b", new="a + b")
    run = await solve(
        calls(call("plan", goal="Add.", edits=["server/calc.py"]), fix),
        calls(call("run_tests", paths=["server/test_calc.py"]), finish()),
        files=files | {"server/requirements.txt": ""},
    )
    assert ("understand", "tests on the base: 1 failed") in run.entries
    assert run.results[2].startswith("1 passed")
    assert run.state.verification.proof.names_with("proof") == ["server: test_calc.AddTest.test_add"]


async def test_base_results_are_kept_for_the_same_commit(solve, tmp_path):
    async def cached():
        run = await solve(GIVE_UP, files=FILES | {"test_date.py": unit_test("os", "False")})
        (entry,) = [text for _, text in run.entries if text.startswith("tests on the base: 2 failed")]
        return entry.endswith("(cached)")

    assert [await cached(), await cached()] == [False, True]
    (kept,) = (tmp_path / "cache/results").glob("*/trial.json")
    # As if the base had done better on another day: that must not bar a change.
    stale = json.loads(kept.read_text())
    stale["tests"]["passed"].append(stale["tests"]["failed"].pop())
    kept.write_text(json.dumps(stale))
    proof = (await solve(calls(PLAN, FIX, finish()))).state.verification.proof
    assert (proof.verdict, proof.names_with("already failing")) == ("proven", ["test_date.T.test_it"])
    assert await cached()
    kept.write_text("{")
    assert not await cached()
    commit(tmp_path / "clone", {"README.md": "More."})
    assert not await cached()


async def test_a_kept_failure_of_the_base_excuses_no_regression(solve, tmp_path):
    await solve(GIVE_UP, files=FILES | {"test_sign.py": unit_test("calc", "add(0, 1) == -1")})
    (kept,) = (tmp_path / "cache/results").glob("*/trial.json")
    stale = json.loads(kept.read_text())  # as if it had failed by chance
    stale["tests"]["failed"].append(stale["tests"]["passed"].pop())
    kept.write_text(json.dumps(stale))
    run = await solve(calls(PLAN, FIX, finish()))
    assert "test_sign.T.test_it passed on the base and now fails." in run.results[2]


async def test_a_service_that_fails_on_the_base_ends_the_run(solve):
    config = NEVER + "  services: {name: search, command: no-such-engine, port: 9200}\n"
    run = await solve(calls(plan(), MENDS, finish()), files=FOLDERS | {CONFIG: config})
    assert "The service search in agent.services did not start" in run.state.ending.reason


async def test_other_settings_on_the_same_commit_have_other_base_results(tmp_path):
    """The config is the default branch's, so it can change while `agent.base` stands still."""
    need_program("bwrap", "bubblewrap")
    clone = await LocalRepository.open(make_repo(tmp_path / "clone", FILES))
    base, sandbox = await clone.resolve("HEAD"), await open_sandbox(SandboxSettings())

    async def key(**settings):
        config = RepoConfig(agent=AgentConfig(**settings))
        async with scratch_folder(tmp_path) as folder:
            repo = await clone.borrow(folder / "git")
            with closing(await Checkouts.open(repo, base, config, sandbox, folder)) as checkouts:
                return baseline_key(base, WHOLE_REPO, checkouts.installed)

    changes = [{}, {"test": "true"}, {"build": "true"}, {"env": {"A": "1"}}, {"services": ["redis"]}]
    keys = [await key(**settings) for settings in changes]
    assert len(set(keys)) == len(changes)
    assert await key(max_steps=3) == keys[0]
