"""Which projects a repository has, and which of them a change affects."""

import json

import pytest

from pullwright.config import AgentConfig
from pullwright.config.loader import parse_config
from pullwright.errors import UsageError
from pullwright.sandbox.project_discovery import discover_projects
from pullwright.sandbox.projects import (
    WHOLE_REPO,
    affected_projects,
    extend_projects,
    group_by_project,
    guess_project,
)
from tests.support.cli import pullwright
from tests.support.monorepo import CONFIG, FOLDERS, WORKSPACE, node_member, unit_test
from tests.support.repos import make_repo, write

PYTEST, UNITTEST = "python -m pytest", "python -m unittest discover"
PYTHON = ["libs/money", "libs/tax", "services/api", "services/mail"]
NODE = ["web/format", "web/icons", "web/site"]
TESTED = json.dumps({"scripts": {"test": "node --test"}})
A_TEST = "def test_a(): pass"


def projects_of(tmp_path, files, **config):
    write(tmp_path, files)
    return discover_projects(tmp_path, AgentConfig(**config))


LAYOUTS = {
    "uv and pnpm": (WORKSPACE, dict.fromkeys(PYTHON, PYTEST) | dict.fromkeys(NODE, "pnpm test")),
    "a root script that runs the tests itself": (
        WORKSPACE | {"package.json": '{"scripts": {"test": "pnpm -r test && node e2e.js"}}'},
        {".": "pnpm test"} | dict.fromkeys(PYTHON, PYTEST),
    ),
    "tests of the workspace's own": (
        {"pyproject.toml": '[tool.uv.workspace]\nmembers = ["*"]\nexclude = ["b"]', "tests/test_r.py": A_TEST}
        | {"a/pyproject.toml": "", "a/test_a.py": A_TEST, "b/pyproject.toml": ""},
        {".": f"{PYTEST} --ignore=a", "a": PYTEST},
    ),
    "one project in a folder": ({"server/go.mod": "", "README.md": ""}, {"server": "go test ./..."}),
    "a front end": (
        {"setup.py": "", "tests/test_a.py": A_TEST, "web/package.json": TESTED},
        {".": f"{PYTEST} --ignore=web", "web": "npm test"},
    ),
    "only tools at the root": (
        {"pyproject.toml": "[tool.ruff]", "package.json": "{}", "web/package.json": TESTED}
        | {"api/requirements.txt": "", "api/test_a.py": A_TEST, "deploy/requirements.txt": ""},
        {"api": PYTEST, "web": "npm test"},
    ),
    "a root with no tests yet": (
        {"requirements.txt": "six", "web/package.json": TESTED},
        {".": None, "web": "npm test"},
    ),
    "a workspace in a folder": (
        {"ui/package.json": '{"workspaces": ["*"]}', "ui/a/package.json": TESTED, "ui/b/package.json": "{}"},
        {"ui/a": "npm test", "ui/b": None},
    ),
    "a Go module in another": (
        dict.fromkeys(["go.mod", "a_test.go", "v2/go.mod", "v2/a_test.go", "tools/go.mod"], ""),
        {".": "go test ./...", "v2": "go test ./..."},
    ),
}
ONE_PROJECT = {
    "a front end with no tests": {"setup.py": "", "test_a.py": A_TEST, "web/package.json": "{}"},
    "no tests at all": {"setup.py": "", "web/package.json": "{}", "tools/requirements.txt": ""},
    "a package in a package": {"package.json": TESTED, "site/package.json": TESTED},
    "test data and examples": {"tests/data/package.json": TESTED, "examples/a/package.json": TESTED},
    "a Cargo workspace": {"Cargo.toml": "[workspace]", "a/Cargo.toml": "", "a/src/lib.rs": "#[test]"},
    "a go.work": {"go.work": "use ./a", "a/go.mod": "", "a/a_test.go": ""},
    "one runner for all": {"package.json": TESTED[:-1] + ', "workspaces": ["*"]}', "a/package.json": TESTED},
    "loose tests": {"tests/test_a.py": A_TEST, "tools/requirements.txt": ""},
    "a Makefile": {"Makefile": "test:", "tools/requirements.txt": ""},
}


@pytest.mark.parametrize("case", LAYOUTS)
def test_projects_are_detected(tmp_path, case):
    files, expected = LAYOUTS[case]
    assert {each.name: each.commands.test for each in projects_of(tmp_path, files)} == expected


@pytest.mark.parametrize("case", ONE_PROJECT)
def test_not_every_manifest_is_a_project(tmp_path, case):
    assert projects_of(tmp_path, ONE_PROJECT[case]) == [WHOLE_REPO]


def test_a_command_for_the_whole_repository_keeps_it_whole(tmp_path):
    assert projects_of(tmp_path, WORKSPACE, test="make check") == [WHOLE_REPO]


def test_a_symlink_is_not_a_project(tmp_path):
    write(tmp_path, {"outside/package.json": TESTED, "tree/a": ""})
    (tmp_path / "tree/web").symlink_to(tmp_path / "outside")
    assert discover_projects(tmp_path / "tree", AgentConfig()) == [WHOLE_REPO]
    with pytest.raises(UsageError, match="the path 'web' is not in the repository"):
        discover_projects(tmp_path / "tree", AgentConfig(projects="web"))


@pytest.mark.parametrize(
    ("path", "expected"),
    [
        ("libs/money/src/a.py", PYTHON[:3]),
        ("libs/tax/pyproject.toml", PYTHON[1:3]),
        ("services/api/a.py", ["services/api"]),
        ("web/format/index.js", ["web/format", "web/site"]),
        ("pnpm-lock.yaml", NODE),
        ("pyproject.toml", PYTHON),
        ("conftest.py", PYTHON + NODE),
        ("libs/money-old/a.py", PYTHON + NODE),
        ("README.md", []),
    ],
)
def test_a_changed_file_affects_its_project_and_its_dependents(tmp_path, path, expected):
    assert [each.name for each in affected_projects(projects_of(tmp_path, WORKSPACE), [path])] == expected


def test_a_file_in_an_untested_root_affects_the_projects_below(tmp_path):
    projects = projects_of(tmp_path, LAYOUTS["a root with no tests yet"][0])
    assert [*affected_projects(projects, ["schemas/order.json"])] == projects


@pytest.mark.parametrize(("folder", "way"), [("tools", "../"), ("tools", ".."), ("x/tools", "../..")])
def test_a_project_may_depend_on_the_one_around_it(tmp_path, folder, way):
    files = dict.fromkeys(["go.mod", "core/a_test.go", f"{folder}/a_test.go"], "")
    projects = projects_of(tmp_path, files | {f"{folder}/go.mod": f"replace shop => {way}\n"})
    assert [each.name for each in affected_projects(projects, ["core/a.go"])] == [".", folder]


def test_a_dependency_on_a_member_is_found_through_an_alias(tmp_path):
    icons = TESTED[:-1] + ', "dependencies": {"f": "workspace:@shop/format@*"}}'
    projects = projects_of(tmp_path, WORKSPACE | {"web/icons/package.json": icons})
    assert [each.name for each in affected_projects(projects, ["web/format/index.js"])] == NODE


def test_a_pull_request_adds_members_and_dependencies_and_removes_none(tmp_path):
    before = projects_of(tmp_path, WORKSPACE)
    relinked = projects_of(tmp_path, node_member("web/icons", "", "format") | node_member("web/site", ""))
    assert [
        each.name for each in affected_projects(extend_projects(before, relinked), ["web/format/index.js"])
    ] == NODE
    projects = extend_projects(before, projects_of(tmp_path, node_member("web/new", "")))
    assert [each.name for each in affected_projects(projects, ["web/new/a.js"])] == [
        *PYTHON,
        *NODE,
        "web/new",
    ]


def test_listed_projects_keep_what_is_detected_and_add_their_own(tmp_path):
    api, mail, site = projects = projects_of(
        tmp_path,
        WORKSPACE | {"web/icons/a.svg": ""},
        lint="",
        projects=[
            "./services/api/",
            {"path": "services/mail", "setup": "pip install .", "image": "mail:1", "timeout": 5},
            {"path": "web/site", "test": "node e2e.js", "depends_on": ["services/api", "web/icons/a.svg"]},
        ],
    )
    assert (api.build_env.folder, api.commands.test, api.timeout) == (".", PYTEST, None)
    assert (mail.build_env.folder, dict(mail.build_env.settings)["image"], mail.timeout) == (
        "services/mail",
        "mail:1",
        5,
    )
    assert (site.commands.build, site.commands.test) == ("(cd ../format && pnpm run build)", "node e2e.js")
    assert "libs/money" in api.depends_on  # through libs/tax, which is not listed
    assert [*affected_projects(projects, ["services/api/a.py"])] == [api, site]
    assert guess_project(projects, "cat services/mail/a") == mail
    assert group_by_project(projects, ["services", "/workspace/web/site/a.js"]) == {
        api: [],
        mail: [],
        site: ["web/site/a.js"],
    }
    with pytest.raises(UsageError, match=r"libs is in no project\. There are: services/api, "):
        group_by_project(projects, ["libs"])


def test_projects_may_depend_on_each_other(tmp_path):
    listed = [{"path": "app", "depends_on": "other"}, {"path": "other", "depends_on": "app"}, "lib"]
    projects = projects_of(tmp_path, FOLDERS, projects=listed)
    assert [each.name for each in affected_projects(projects, ["other/a.py"])] == ["app", "other"]
    assert [*affected_projects(projects, ["lib/a.py"])] == projects


@pytest.mark.parametrize(
    ("projects", "error"),
    [
        ("[{path: ../a}]", "agent.projects.0.path: should be a path from the repository's root"),
        ("[{path: a, depends_on: /etc}]", "should be a path from the repository's root"),
        ("[a, ./a]", "a is listed twice"),
        ("[{path: a, tests: b}]", "did you mean test?"),
        ("[{path: a, timeout: 0}]", "agent.projects.0.timeout"),
    ],
)
def test_an_invalid_list_of_projects_is_explained(projects, error):
    (found,) = parse_config(f"agent:\n  projects: {projects}".encode(), "c.yml").errors
    assert error in found


def test_the_sandbox_command_runs_each_project_in_its_folder(tmp_path, sandbox):
    config = "agent:\n  projects: [lib, app, {path: other, test: sleep 60, timeout: 1}]"
    failing = unit_test("calc", "0") + "__unittest = True\n"  # prints no traceback, which would pass for ours
    repo = make_repo(tmp_path / "repo", FOLDERS | {"app/test_it.py": failing, CONFIG: config})
    done = pullwright("sandbox", "--test", "--format", "json", cwd=repo)
    found = json.loads(done.stdout)
    assert (done.returncode, found["exit_code"]) == (1, 1)
    assert (found["passed"], found["failed"]) == (["lib: test_it.T.test_it"], ["app: test_it.T.test_it"])
    assert [(each["name"], each["command"], each["exit_code"]) for each in found["projects"]] == [
        ("lib", f"cd lib && {UNITTEST}", 0),
        ("app", f"cd app && {UNITTEST}", 1),
        ("other", "cd other && sleep 60", 124),
    ]
    assert pullwright("sandbox", "--project", "app", "--", "pwd", cwd=repo).stdout == "/workspace/app\n"
