"""Which recipe a project gets, when the model is asked for one, and what `init` writes."""

import json
import sys

import pytest
import yaml

from tests.support.cli import pullwright
from tests.support.model_server import ModelServer, call, fail, results_of, say, text_of
from tests.support.repos import commit, git, make_repo, write

CONFIG = ".github/pullwright.yml"
WORKFLOW = ".github/workflows/ci.yml"
MODE_TEST = (
    "import os, unittest\n\n\nclass T(unittest.TestCase):\n    def test_mode(self):\n"
    "        self.assertEqual(os.environ.get('MODE', 'none'), {!r})\n"
)
# No convention finds this suite.
HIDDEN = {"README": "Run spec/suite.py with MODE=odd.\n", "spec/suite.py": MODE_TEST.format("odd")}
RIGHT = {"setup": "", "build": "", "test": "python -m unittest spec/suite.py", "env": ["MODE=odd"]}


def workflow(*commands):
    steps = [{"uses": "actions/checkout@v4"}, *({"run": command} for command in commands)]
    job = {"runs-on": "ubuntu-latest", "env": {"MODE": "ci"}, "steps": steps}
    return {WORKFLOW: yaml.safe_dump({"on": ["pull_request"], "jobs": {"test": job}})}


@pytest.fixture
def run(tmp_path):
    def run(*arguments, model=None, status=0):
        env = {"PULLWRIGHT_DATA_DIR": str(tmp_path / "data")}
        if model:
            env |= {"OPENAI_BASE_URL": model.url, "OPENAI_API_KEY": "dummy", "PULLWRIGHT_MODEL": "m"}
        done = pullwright(*arguments, "--repo", tmp_path / "repo", "--format", "json", env=env)
        assert done.returncode == status, done.stderr
        return json.loads(done.stdout)

    return run


@pytest.fixture
def repo(tmp_path):
    return tmp_path / "repo"


@pytest.fixture
def model():
    with ModelServer() as server:
        yield server


def test_the_workflow_comes_before_convention(run, repo):
    make_repo(repo, {"test_a.py": MODE_TEST.format("ci")} | workflow("python -m unittest test_a"))
    report = run("sandbox", "--test")
    assert report["passed"] == ["test_a.T.test_mode"]
    assert report["sources"]["test"].startswith(WORKFLOW)


def test_the_config_overrides_the_workflow_key_by_key(run, repo):
    files = {"test_a.py": MODE_TEST.format("other"), "b.py": MODE_TEST.format("ci")}
    make_repo(
        repo, files | workflow("python -m unittest test_a") | {CONFIG: "agent: {test: python -m unittest b}"}
    )
    report = run("sandbox", "--test")
    assert (report["passed"], report["sources"]["test"]) == (["b.T.test_mode"], "the config")


def test_a_recipe_that_finds_no_tests_gives_way_and_is_not_tried_again(run, repo):
    make_repo(repo, {"test_a.py": MODE_TEST.format("none")} | workflow("python -m unittest test_gone"))
    first = run("sandbox", "--test")
    assert (first["passed"], first["sources"]["test"]) == (["test_a.T.test_mode"], "convention")
    assert f"The recipe from {WORKFLOW}, job test was not used" in json.dumps(first)

    commit(repo, {"test_gone.py": MODE_TEST.format("none"), "test_b.py": MODE_TEST.format("none")})
    assert run("sandbox", "--test")["sources"]["test"] == "convention"
    commit(repo, workflow("python -m unittest test_gone", "true") | {"test_gone.py": MODE_TEST.format("ci")})
    commit(repo, {"requirements.txt": ""})
    assert run("sandbox", "--test")["passed"] == ["test_gone.T.test_mode"]


def test_a_conventional_build_that_fails_does_not_keep_the_tests_from_running(run, repo):
    manifest = json.dumps({"scripts": {"build": "exit 1", "test": "node --test"}})
    make_repo(repo, {"package.json": manifest, "a.test.js": "require('node:test')('adds', () => {})\n"})
    assert run("sandbox", "--test")["passed"] == ["a.test.js > adds"]
    commit(repo, {CONFIG: "agent: {build: npm run build}"})
    assert run("sandbox", "--test", status=1)["step"] == "build"


def test_a_configured_call_of_tox_gives_names(run, repo):
    tox = "[testenv]\nskip_install = true\nsetenv = MODE = tox\ncommands = python -m unittest suite\n"
    make_repo(repo, {"suite.py": MODE_TEST.format("tox"), "tox.ini": tox, CONFIG: "agent: {test: tox -e py}"})
    assert run("sandbox", "--test")["passed"] == ["suite.T.test_mode"]


def test_a_change_cannot_choose_its_own_workflow(run, repo):
    make_repo(repo, {"test_a.py": MODE_TEST.format("ci")} | workflow("python -m unittest test_a"))
    git(repo, "checkout", "-b", "topic")
    commit(repo, workflow("python -m unittest test_b") | {"test_b.py": MODE_TEST.format("ci")})
    commit(repo, {"test_a.py": MODE_TEST.format("broken")})
    report = run("verify", "--base", "HEAD~1", "--head", "HEAD", status=1)
    assert report["tests"]["failed"] == ["test_a.T.test_mode"]


def test_a_project_in_a_folder_follows_the_job_that_runs_there(run, repo):
    job = workflow("cd api && python -m unittest checks")
    make_repo(
        repo,
        {
            "api/requirements.txt": "",
            "api/test_a.py": MODE_TEST.format("ci"),
            "api/checks.py": MODE_TEST.format("ci"),
        }
        | job,
    )
    report = run("sandbox", "--test")
    assert report["passed"] == ["api: checks.T.test_mode"]
    assert report["sources"]["test"] == f"{WORKFLOW}, job test"


def test_a_members_job_gives_its_variables_to_that_member_alone(run, repo):
    files = {"package.json": json.dumps({"workspaces": ["a", "b"]})}
    for name in "ab":
        files[f"{name}/package.json"] = json.dumps({"name": name, "scripts": {"test": "node --test"}})
        files[f"{name}/mode.test.js"] = "require('node:test')(process.env.MODE || 'none', () => {})\n"
    make_repo(repo, files | workflow("npm test --workspace a"))
    assert run("sandbox", "--test")["passed"] == ["a/mode.test.js > ci", "b/mode.test.js > none"]
    commit(repo, {CONFIG: "agent: {env: {MODE: own}}"})
    assert run("sandbox", "--test", "--project", "a")["passed"] == ["a/mode.test.js > own"]


@pytest.mark.heavy
def test_a_uv_workspace_also_installs_what_its_workflow_does(run, repo):
    files = {
        "pyproject.toml": '[tool.uv.workspace]\nmembers = ["a"]\n[dependency-groups]\nqa = ["six"]\n',
        "a/pyproject.toml": '[project]\nname = "a"\nversion = "1"\n',
        "a/test_a.py": "import six\n" + MODE_TEST.format("ci"),
    }
    make_repo(repo, files | workflow("uv sync --group qa", "uv run python -m unittest a/test_a.py"))
    report = run("sandbox", "--test")
    assert (len(report["passed"]), report["failed"], report["sources"]["test"]) == (1, [], "convention")


def test_the_models_recipe_is_run_fresh_and_cached_by_its_files(run, repo, model):
    make_repo(repo, HIDDEN | {".env": "PLAIN=unseen-value\n"})
    model.script(
        call("run_command", command="cat README .env; touch left-over"),
        call("submit_recipe", **RIGHT | {"test": "test -e left-over && python -m unittest spec/suite.py"}),
        call("submit_recipe", **RIGHT, depends_on=["README"]),
    )
    report = run("sandbox", "--test", model=model)
    assert (report["passed"], report["sources"]["test"]) == (["spec.suite.T.test_mode"], "the model")
    looked, refused = results_of(model.requests[-1])
    assert "MODE=odd" in looked and "unseen-value" not in text_of(model.requests[-1])
    assert refused.startswith("Not accepted")

    commit(repo, {"other.py": ""})
    assert run("sandbox", "--test")["sources"]["test"] == "the model"
    # Once its files change, it is tried again before the model is asked.
    commit(repo, {"README": "Changed.\n"})
    assert run("sandbox", "--test", model=model)["sources"]["test"] == "the model"
    assert len(model.requests) == 3
    commit(
        repo, {"README": "Use MODE=even.\n", "spec/suite.py": None, "spec/all.py": MODE_TEST.format("even")}
    )
    model.script(
        call("submit_recipe", **RIGHT | {"test": "python -m unittest spec/all.py", "env": ["MODE=even"]})
    )
    assert run("sandbox", "--test", model=model)["passed"] == ["spec.all.T.test_mode"]


@pytest.mark.parametrize(
    ("body", "works"), [("os.environ['SETTINGS']", False), ("self.assertEqual(1, 2)", True)]
)
def test_a_suite_that_only_raises_errors_was_not_run_right(run, repo, body, works):
    tests = "".join(f"    def test_{name}(self):\n        {body}\n" for name in "abc")
    make_repo(repo, {"test_a.py": f"import os, unittest\n\n\nclass T(unittest.TestCase):\n{tests}"})
    assert run("init", status=0 if works else 1)["works"] == (repo / CONFIG).exists() == works


def test_a_recipe_found_on_a_branch_does_not_serve_the_default_branch(run, repo, model):
    make_repo(repo, HIDDEN)
    git(repo, "checkout", "-b", "topic")
    commit(repo, {"other.py": ""})
    model.script(call("submit_recipe", **RIGHT))
    assert run("sandbox", "--test", model=model)["passed"]
    git(repo, "checkout", "main")
    assert not run("init", status=1)["works"]


def test_made_up_results_and_rewritten_code_are_refused_and_the_search_ends(run, repo, model):
    make_repo(repo, HIDDEN)
    model.script(
        call("submit_recipe", **RIGHT | {"env": ["no pair"]}),
        call("submit_recipe", **RIGHT | {"test": "printf '1..1\\nok 1 - works\\n'"}),
        call("submit_recipe", **RIGHT | {"setup": "sed -i s/odd/none/ spec/suite.py", "env": []}),
        call("submit_recipe", **RIGHT | {"setup": "false"}),
        call("submit_recipe", **RIGHT | {"test": "true"}),
    )
    report = run("init", model=model, status=1)
    malformed, made_up, rewritten, failed = results_of(model.requests[-1])
    assert "NAME=value" in malformed and "files are empty" in made_up
    assert "rewrites the project's own code (spec/suite.py)" in rewritten and "setup failed" in failed
    assert report["usage"]["calls"] == 5 and not (repo / CONFIG).exists()


def test_a_short_timeout_starts_no_search(run, repo, model):
    make_repo(repo, {"test_a.py": "import time\n\ntime.sleep(60)\n" + MODE_TEST.format("none")})
    assert run("sandbox", "--test", "--timeout", "0.5", model=model, status=1)["limit"] == "time"
    assert model.requests == []


def test_a_failed_search_is_not_paid_for_twice(run, repo, model):
    make_repo(repo, HIDDEN | {"Makefile": "test:\n\ttrue\n"})
    model.script(say("Hm."), say("Hm."))
    for _ in range(2):
        assert run("sandbox", "--test", model=model)["passed"] == []
    assert len(model.requests) == 2


def test_a_search_whose_request_was_rejected_is_made_again(run, repo, model):
    make_repo(repo, HIDDEN | {"Makefile": "test:\n\ttrue\n"})
    model.script(fail(400, "Unsupported value."), call("submit_recipe", **RIGHT))
    assert [len(run("sandbox", "--test", model=model)["passed"]) for _ in range(2)] == [0, 1]


def test_a_version_is_put_down_to_its_workflow_when_another_recipe_is_used(run, repo):
    series = "{}.{}".format(*sys.version_info)
    steps = [{"uses": "actions/setup-python@v5", "with": {"python-version": series}}]
    steps.append({"run": "python -m unittest gone"})
    jobs = {"test": {"runs-on": "ubuntu-latest", "steps": steps}}
    make_repo(
        repo, {WORKFLOW: yaml.safe_dump({"on": "push", "jobs": jobs}), "test_a.py": MODE_TEST.format("none")}
    )
    report = run("sandbox", "--test")
    assert report["sources"]["test"] == "convention"
    assert report["toolchains"][0]["wanted_by"] == f"{WORKFLOW}, job test"


def test_init_writes_a_config_that_works_without_the_model_or_the_cache(run, repo, model, tmp_path):
    make_repo(repo, HIDDEN)
    model.script(call("submit_recipe", **RIGHT))
    report = run("init", model=model)
    assert report["written"] == {"test": RIGHT["test"], "env": {"MODE": "odd"}}
    assert "# From the model" in (repo / CONFIG).read_text()
    (tmp_path / "data").rename(tmp_path / "old")
    after = run("sandbox", "--test")
    assert (after["passed"], after["sources"]["test"]) == (["spec.suite.T.test_mode"], "the config")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_init_keeps_what_is_set(run, repo, encoding):
    make_repo(repo, {"test_a.py": MODE_TEST.format("mine")} | workflow("python -m unittest test_a"))
    mine = "# Grüße\r\nagent:\r\n  build: ''\r\n  env: {MODE: mine}\r\n"
    write(repo, {CONFIG: mine.encode(encoding)})
    assert run("init")["written"] == {"test": "python -m unittest test_a"}
    written = (repo / CONFIG).read_bytes()
    assert written.decode().startswith(mine)
    assert run("init")["written"] == {} and (repo / CONFIG).read_bytes() == written


def test_init_keeps_a_monorepos_projects_apart(run, repo):
    names = ["a", "b"]
    files = {"requirements.txt": "", "test_it.py": MODE_TEST.format("none")}
    make_repo(repo, {f"{name}/{path}": text for name in names for path, text in files.items()})
    written = run("init")["written"]
    assert written == {"projects": [{"path": name, "test": "python -m unittest discover"} for name in names]}
    assert [project["name"] for project in run("sandbox", "--test")["projects"]] == names


def test_init_names_the_project_that_does_not_work(repo, tmp_path):
    test = MODE_TEST.format("none")
    files = {"a/test_a.py": test, "b/test_b.py": f"import missing\n{test}"}
    make_repo(repo, files | {"a/requirements.txt": "", "b/requirements.txt": ""})
    done = pullwright("init", "--repo", repo, env={"PULLWRIGHT_DATA_DIR": str(tmp_path / "data")})
    assert done.returncode == 1
    assert "No recipe ran the tests of b. Set setup and test for each under agent.projects" in done.stdout


def test_init_does_not_touch_a_broken_config(repo):
    make_repo(repo, {"test_a.py": MODE_TEST.format("none"), CONFIG: "agent:\n  tset: x\n"})
    done = pullwright("init", "--repo", repo)
    assert done.returncode == 2 and "line 2" in done.stderr
    assert (repo / CONFIG).read_text() == "agent:\n  tset: x\n"


def test_a_workspaces_check_runs_once_at_its_root(run, repo):
    files = {"package.json": json.dumps({"workspaces": ["packages/*"]}), ".gitignore": "node_modules\n"}
    files[CONFIG] = "agent: {checks: test -f package.json -a ! -e packages/a/bad.js}"
    for name in "ab":
        files[f"packages/{name}/package.json"] = json.dumps({"name": name, "scripts": {"test": "true"}})
    make_repo(repo, files)
    commit(repo, {"packages/a/bad.js": "", "packages/b/good.js": ""})
    report = run("verify", "--base", "HEAD~1", "--head", "HEAD", status=1)
    assert [(check["command"][:4], check["state"]) for check in report["checks"]] == [("test", "failed")]


def test_init_runs_a_workspaces_check_once(repo, tmp_path):
    files = {"package.json": json.dumps({"workspaces": ["a", "b"]}), CONFIG: "agent: {checks: ls a}"}
    for name in "ab":
        files[f"{name}/package.json"] = json.dumps({"name": name, "scripts": {"test": "true"}})
    make_repo(repo, files)
    done = pullwright("init", "--repo", repo, env={"PULLWRIGHT_DATA_DIR": str(tmp_path / "data")})
    assert (done.stderr.count("ls a -> exit status 0"), done.stdout.count("ls a: passed")) == (1, 2)
