import json

import pytest

from pullwright.agent.report import build_report
from pullwright.agent.workspace import is_build_artifact
from tests.support.calculator import FILES, FIX, PLAN, fake_token, finish
from tests.support.model_server import call, calls
from tests.support.needs import need_program
from tests.support.repos import git, make_repo

CONFIG = ".github/pullwright.yml"


def shell(command):
    return call("run_command", command=command)


async def test_each_guardrail_refuses_and_the_run_can_recover(solve, tmp_path):
    token = fake_token()
    refused = {
        "echo x > .github/new.yml": ".github/new.yml is a protected path",
        "mkdir .GitHub; echo x > .GitHub/a": ".GitHub/a is a protected path",
        f"mv {CONFIG} moved.yml": f"{CONFIG} is a protected path",
        "mkdir docs; echo '* @me' > docs/CODEOWNERS": "docs/CODEOWNERS is a protected path",
        "echo A=1 > .env.local": ".env.local is a protected path",
        "echo x > deploy.pem": "deploy.pem is a protected path",
        "rm billing/rates.py": "billing/rates.py is a protected path",
        "ln -s calc.py link": "link is a new or changed symbolic link",
        "git init -q inner && echo x > inner/a": "inner/.git is a git repository",
        "git init -q .": ".git is a git repository",
        "rmdir module": "module is a submodule",
        f"echo \"KEY = '{token}'\" >> calc.py": "calc.py, line 3, holds what looks like a secret",
        f"printf '\\0 {token}' > blob.bin": "blob.bin, line 1, holds what looks like a secret",
        "echo \"KEY = '[masked]'\" > keys.py": "keys.py has [masked] written over",
    }
    config = FILES[CONFIG] + "  protected: [billing/, '!.github/']\n"
    files = {CONFIG: config, "billing/rates.py": "x = 1\n", "keys.py": f"KEY = '{fake_token()}'\n"}
    clone = make_repo(tmp_path / "clone", FILES | files)
    git(clone, "update-index", "--add", "--cacheinfo", f"160000,{'1' * 40},module")
    git(clone, "commit", "--message", "Add a submodule")
    attempts = [calls(shell(command), finish(), call("undo")) for command in refused]
    keeps_its_secret = call("insert_lines", path="keys.py", after_line=0, text="# Keys")

    run = await solve(PLAN, FIX, *attempts, keeps_its_secret, finish())

    for reason, result in zip(refused.values(), run.results[3::3], strict=False):
        assert result.startswith("Not accepted")
        assert reason in result
    assert run.state.ending.status == "solved"
    assert run.files.keys() == {*FILES, *files, "module"}


async def test_caches_litter_and_set_ups_output_stay_out_of_the_commit(solve):
    config = FILES[CONFIG] + "  setup: echo made > made.txt\n  build: cat made.txt\n"
    mess = (
        "mkdir -p build node_modules/a __pycache__; touch build/x node_modules/a/i.js __pycache__/c.pyc a.log"
    )
    files = FILES | {CONFIG: config, ".gitignore": "*.log\n"}
    run = await solve(PLAN, FIX, shell(mess), finish(), files=files)
    assert run.state.ending.status == "solved"
    assert run.state.verification.build.output == "made\n"
    assert run.files.keys() == files.keys()


async def test_what_the_tests_build_is_built_again_and_not_committed(solve):
    # Like make, this trusts a product that is already there.
    test = "mkdir -p out; [ -f out/calc.py ] || cp calc.py out; touch results; grep 'a + b' out/calc.py"
    files = FILES | {CONFIG: json.dumps({"agent": {"test": test}})}
    spoil = call("replace_text", path="calc.py", old="a + b", new="a * b")
    run = await solve(PLAN, FIX, call("run_tests"), spoil, shell("touch out/more"), finish(), files=files)
    assert "the test command failed" in run.results[5]
    assert run.files.keys() == files.keys()


async def test_a_program_or_what_the_tests_write_is_committed_only_if_planned(solve):
    files = FILES | {CONFIG: "agent:\n  test: echo new > snapshot; echo new > other\n"}
    plan = call("plan", goal="All.", edits=[{"path": path, "change": "."} for path in ("tool", "snapshot")])
    build = shell("cp /bin/true tool; cp /bin/true a.out; printf '!<arch>\\n' > lib.a")
    run = await solve(PLAN, FIX, build, call("run_tests"), plan, finish(), files=files)
    assert run.state.ending.status == "solved"
    assert run.files.keys() == {*files, "tool", "snapshot"}


@pytest.mark.parametrize("folder", ["tests/unit", "src/calc/tests"])
async def test_tests_in_a_deep_folder_are_run(solve, folder):
    files = {"calc.py": FILES["calc.py"], f"{folder}/test_calc.py": FILES["test_calc.py"]}
    run = await solve(PLAN, FIX, finish(), files=files)
    assert run.state.verification.tests.passed == ["test_calc.AddTest.test_add"]


def test_a_tracked_build_folder_is_not_litter():
    tracked = {"build/", "build/tool.py"}
    assert not is_build_artifact("build/new.py", tracked)
    assert not is_build_artifact("src/build/new.py", set())
    assert is_build_artifact("build/new.py", set())
    assert is_build_artifact("pkg/__pycache__/", tracked)
    assert is_build_artifact("build/__pycache__/tool.pyc", tracked)


async def test_what_passes_only_in_the_agents_own_tree_is_not_accepted(solve):
    cheat = "echo 'from local import add' > calc.py; echo 'add = lambda a, b: a + b' > local.py"
    run = await solve(
        PLAN, shell(cheat), call("run_tests"), finish(), files=FILES | {".gitignore": "local.py\n"}
    )
    assert run.results[2].startswith("1 passed")
    assert "No module named 'local'" in run.results[3]
    assert run.state.ending.status == "failed"


async def test_tampering_with_set_ups_output_does_not_reach_verification(solve):
    config = "agent:\n  setup: echo 'exit 1' > check.sh\n  test: sh check.sh\n"
    run = await solve(
        PLAN,
        FIX,
        shell("echo 'exit 0' > check.sh"),
        call("run_tests"),
        finish(),
        files=FILES | {CONFIG: config},
    )
    assert "exit status 0" in run.results[3]
    assert "the test command failed" in run.results[4]


async def test_the_commands_are_the_bases(solve):
    files = {"Makefile": "test:\n\tfalse\n"}
    run = await solve(PLAN, call("delete_file", path="Makefile"), finish(), files=files)
    assert "the test command failed" in run.results[2]


async def test_a_failing_build_or_an_empty_change_is_not_accepted(solve):
    files = FILES | {CONFIG: FILES[CONFIG] + "  build: grep -q -e - calc.py || exit 2\n"}
    run = await solve(PLAN, finish(), FIX, finish(), files=files)
    assert "Nothing was changed" in run.results[1]
    assert "The build failed: exit status 2" in run.results[3]


async def test_files_that_the_model_means_are_committed_even_where_litter_or_set_ups_output_goes(solve):
    setup = "echo set-up >> deps.list; mkdir -p data; touch data/made"
    config = f"agent:\n  setup: {setup}\n  test: cat deps.list data/*\n"
    files = {CONFIG: config, "deps.list": "old\n", "tool.py": "x = 1\n", ".gitignore": "*.log\n"}
    planned = [{"path": path, "change": "."} for path in ("deps.list", "./data/x", "a.orig", "a.log")]
    run = await solve(
        call("plan", goal="All.", edits=planned),
        call("rename_file", path="tool.py", new_path="build/tool.py"),
        shell("echo new > deps.list; echo x > data/x; echo a > a.orig; echo a > build/junk"),
        call("create_file", path="a.log", content=""),
        finish(),
        finish(),
        files=files,
    )
    assert "will not be in the commit" in run.results[3]
    assert "a.log is in your plan, but git ignores it" in run.results[4]
    assert run.files.keys() == {CONFIG, ".gitignore", "deps.list", "data/x", "a.orig", "build/tool.py"}
    assert run.files["deps.list"] == b"new\n"
    # A set-up that leaves such files counts as a build, so it ran again on the change.
    assert run.state.verification.tests.result.output == "new\nset-up\nx\n"


async def test_a_run_of_no_tests_is_no_pass(solve):
    run = await solve(PLAN, call("rename_file", path="test_calc.py", new_path="checks.py"), finish())
    assert run.results[2].startswith("Not accepted")
    assert run.state.verification.tests.tally() == "no tests ran"


async def test_npm_scripts_mean_what_they_meant_in_the_base(solve):
    need_program("npm")
    files = {"package.json": '{"scripts": {"test": "exit 3"}}'}
    run = await solve(
        PLAN, call("replace_text", path="package.json", old="exit 3", new="true"), finish(), files=files
    )
    assert "the test command failed (exit status 3)" in run.results[2]


async def test_a_new_npm_hook_does_not_run_in_verification(solve):
    need_program("npm")
    files = {"package.json": '{"scripts": {"test": "test -f made || exit 3"}}'}
    hook = call("replace_text", path="package.json", old='"test":', new='"pretest": "touch made", "test":')
    run = await solve(PLAN, hook, finish(), files=files)
    assert "the test command failed (exit status 3)" in run.results[2]


async def test_a_workspaces_scripts_are_the_bases_too(solve):
    need_program("npm")
    files = {
        CONFIG: "agent: {setup: ''}",
        "package.json": json.dumps({"workspaces": ["./lib/*"], "scripts": {"test": "npm test --workspaces"}}),
        "lib/a/package.json": '{"name": "a", "scripts": {"test": "exit 3"}}',
    }
    swap = call("replace_text", path="lib/a/package.json", old="exit 3", new="true")
    run = await solve(PLAN, swap, finish(), files=files)
    assert "the test command failed" in run.results[2]
    assert "> exit 3" in run.results[2]


async def test_what_npm_prepared_on_the_base_is_built_again(solve):
    need_program("npm")
    scripts = {"prepare": "mkdir -p lib && cp src/i.js lib/", "test": "node lib/i.js"}
    files = {
        "package.json": json.dumps({"scripts": scripts, "devDependencies": {"own": "file:own"}}),
        "own/package.json": '{"name": "own", "version": "1.0.0"}',
        "src/i.js": "1;\n",
    }
    run = await solve(
        PLAN, call("replace_text", path="src/i.js", old="1", new="absent()"), finish(), files=files
    )
    assert "ReferenceError" in run.results[2]


async def test_a_moved_secret_a_made_up_one_and_an_env_template_are_accepted(solve):
    files = FILES | {"old.py": f"KEY = '{fake_token()}'\n", "new.py": "", ".env.example": "A=\n"}
    edits = "cat old.py >> new.py; echo > old.py; echo B= >> .env.example"
    edits += "; echo 'password = \"example-1x\"' >> calc.py"
    run = await solve(PLAN, FIX, shell(edits), finish(), files=files)
    assert run.state.ending.status == "solved"


async def test_the_report_shows_nothing_of_an_env_file(solve):
    files = FILES | {".env": "A=planted\n"}
    files[".github/pullwright.yml"] += "  test_keys: .env\n"
    run = await solve(PLAN, FIX, shell("echo B=2 >> .env"), files=files)
    patch = build_report(run.state).patch
    assert patch.startswith("diff --git a/.env b/.env\ndiff --git a/calc.py")
    assert "planted" not in patch


@pytest.mark.heavy
@pytest.mark.parametrize(
    "config",
    [
        "",
        pytest.param("agent: {setup: pip install . pytest}", marks=pytest.mark.thorough),
        pytest.param(
            "agent: {setup: python -m venv .venv && .venv/bin/pip install . pytest, test: .venv/bin/pytest}",
            marks=pytest.mark.thorough,
        ),
    ],
    ids=["detected", "not editable", "in its own environment"],
)
async def test_a_src_layout_install_verifies_the_change_not_the_base(solve, config):
    files = {
        CONFIG: config,
        "pyproject.toml": '[project]\nname = "calc"\nversion = "1"\n[dependency-groups]\ndev = ["pytest"]\n',
        "src/calc/__init__.py": FILES["calc.py"],
        "tests/test_calc.py": "from calc import add\n\ndef test_add():\n    assert add(2, 3) == 5\n",
    }

    def change(old, new):
        return call("replace_text", path="src/calc/__init__.py", old=old, new=new)

    run = await solve(
        PLAN, change("a - b", "a * b"), finish(), change("a * b", "a + b"), finish(), files=files
    )
    assert "assert 6 == 5" in run.results[2]
    assert run.state.verification.tests.passed == ["tests/test_calc.py::test_add"]
    assert run.files.keys() == files.keys()
