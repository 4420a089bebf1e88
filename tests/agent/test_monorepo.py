"""Runs in a repository with several projects."""

import pytest

from pullwright.agent.report import build_report
from pullwright.sandbox.backends import open_sandbox
from pullwright.settings import Settings
from tests.agent.helpers import CONFIG
from tests.support.calculator import FILES, finish
from tests.support.container_engine import IMAGE, running_engine
from tests.support.model_server import call, calls
from tests.support.monorepo import FOLDERS, node_member, node_test, unit_test
from tests.support.needs import need_program
from worker.render.pull_request import evidence_section

ADD_TEST = call("create_file", path="lib/test_sum.py", content=unit_test("calc", "add(2, 3) == 5"))
FIX_LIB = call("replace_text", path="lib/calc.py", old="a - b", new="a + b")
NO_APPROVAL = "agent:\n  approval: never\n"


def plan(*paths, **more):
    return call("plan", goal="Make add add.", edits=["lib/calc.py", *paths], **more)


def states(run):
    return {each.name: each.state for each in run.state.verification.proof.projects}


async def test_a_change_cannot_stop_a_dependent_project_from_being_tested(solve_in_sandbox):
    """Neither by cutting the link, nor by removing the project."""
    run = await solve_in_sandbox(
        calls(
            plan("app/pyproject.toml"),
            ADD_TEST,
            call("replace_text", path="lib/calc.py", old="a - b", new="5 * bool(b)"),
            call("run_tests"),
            call("run_command", command="echo >pyproject.toml", project="app"),
            finish(),
            call("run_command", command="rm -r app"),
            finish(),
            call("run_command", command="true", project="ap"),
        ),
        files=FOLDERS | {CONFIG: NO_APPROVAL},
    )
    tested, _, unlinked, _, removed, unknown = run.results[3:9]
    assert tested.startswith("2 passed, 1 failed (exit status 1)\nFailed: app: test_it.T.test_it\n")
    assert "Projects tested: app, lib\n" in tested
    assert "In app: test_it.T.test_it passed on the base and now fails." in unlinked
    assert "In app: test_it.T.test_it passed on the base and is now gone." in removed
    assert "There is no project 'ap'. There are: app, lib, other." in unknown
    assert states(run) == {"app": "unverified", "lib": "verified", "other": "left out"}


@pytest.mark.parametrize(("edited", "verdict"), [("lib", "proven"), ("app", "unverified")])
async def test_a_project_that_cannot_be_set_up_blocks_nothing_and_is_not_hidden(
    solve_in_sandbox, edited, verdict
):
    config = NO_APPROVAL + "  projects: [{path: app, setup: exit 3}, lib, other]"
    more = call("create_file", path=f"{edited}/more.py", content="MORE = 1\n")
    done = finish(no_proof="It cannot be set up.")
    run = await solve_in_sandbox(
        calls(plan(f"{edited}/more.py"), ADD_TEST, FIX_LIB, more, done),
        done,
        files=FOLDERS | {CONFIG: config},
    )
    assert (run.state.ending.status, run.state.verification.proof.verdict) == ("solved", verdict)
    assert states(run) == {"app": "unverified", "lib": "verified", "other": "left out"}
    text = evidence_section(build_report(run.state).verification)
    assert "**not verified:** its setup fails on the base." in text
    assert ("1 affected project could not be verified." in text) == (verdict == "proven")
    assert list(run.state.sandboxes) == ["app", "lib"]  # the third was never set up


@pytest.mark.heavy
async def test_a_new_workspace_member_is_tested_and_a_new_project_is_reported(solve_in_sandbox):
    need_program("npm")
    files = {"package.json": '{"workspaces": ["libs/*"]}', CONFIG: NO_APPROVAL}
    files |= node_member("libs/a", node_test("a", "1", 1))
    added = node_member("libs/b", node_test("b", "1", 2))
    added |= {"tool/go.mod": "module tool\n", "tool/a_test.go": "package tool\n"}
    creating = [call("create_file", path=path, content=text) for path, text in added.items()]
    run = await solve_in_sandbox(
        calls(call("plan", goal="Add two.", edits=[*added]), *creating, finish()), files=files
    )
    assert "In libs/b: libs/b/it.test.js > b fails with your change." in run.results[5]
    assert states(run) == {"libs/a": "verified", "libs/b": "unverified", "tool": "unverified"}


@pytest.mark.heavy
async def test_each_project_runs_in_its_own_image(solve_in_sandbox, monkeypatch):
    second = "localhost/pullwright-test:2"
    config = NO_APPROVAL + f"  projects: [lib, {{path: app, image: '{second}'}}]"
    files = FOLDERS | {CONFIG: config}
    for folder, mark in ("lib", "yes"), ("app", "second"):
        files[f"{folder}/test_image.py"] = unit_test("os", f"environ['FROM_IMAGE'] == {mark!r}")
    with running_engine() as engine:
        engine.select(monkeypatch)
        engine.add_image(second, "ENV FROM_IMAGE=second", "ENV PATH=/usr/bin:/bin")
        settings = Settings(sandbox="container", sandbox_engine="podman", sandbox_images=[f"python={IMAGE}"])
        sandbox = await open_sandbox(settings.sandbox_settings())
        run = await solve_in_sandbox(call("run_tests"), files=files, sandbox=sandbox)
    assert run.results[0].startswith("4 passed (exit status 0)")
    assert len(set(run.state.sandboxes.values())) == 2


async def test_one_project_in_a_folder_needs_no_config(solve_in_sandbox):
    files = {f"server/{path}": text for path, text in FILES.items() if path != CONFIG}
    fix = call("replace_text", path="server/calc.py", old="a - b", new="a + b")
    run = await solve_in_sandbox(
        calls(call("plan", goal="Add.", edits=["server/calc.py"]), fix),
        calls(call("run_tests", paths=["server/test_calc.py"]), finish()),
        files=files | {"server/requirements.txt": ""},
    )
    assert ("understand", "tests on the base: 1 failed") in run.entries
    assert run.results[2].startswith("1 passed")
    assert run.state.verification.proof.names_with("proof") == ["server: test_calc.AddTest.test_add"]


async def test_a_service_that_fails_on_the_base_ends_the_run(solve_in_sandbox):
    config = NO_APPROVAL + "  services: {name: search, command: no-such-engine, port: 9200}\n"
    run = await solve_in_sandbox(calls(plan(), FIX_LIB, finish()), files=FOLDERS | {CONFIG: config})
    assert "The service search in agent.services did not start" in run.state.ending.reason
