"""The config of tox, nox and make becomes recipes."""

import pytest

from pullwright.sandbox.recipes.tasks import expand_task_call, expand_task_calls, make_lines, task_recipes
from pullwright.sandbox.tree import SourceTree
from tests.support.repos import write

PIP = "python -m pip install"
PYTHON = {"python": "3.11.7"}
PACKAGE = {"pyproject.toml": '[project]\nname = "a"\nversion = "1"\n'}
TOX = """
[tox]
envlist = py3{9-12}-dj{42,110,52,main}-{postgres,sqlite}, pypy3-dj52, lint, docs  # not py27
labels =
    static = lint, types
[gh-actions]
python =
    3.11: py311
[gh-actions:env]
DB =
    pg: postgres
[base]
deps = six; python_version > "3"
[testenv]
deps =
    {[base]deps}
    -r{toxinidir}/requirements.txt
    dj52: Django>=5.2,<5.3
    dj{42,110}: Django<5
    djmain: https://example.com/django/main.tar.gz
    !sqlite: psycopg
extras = test, fast
setenv =
    SETTINGS = {env:BASE:tests}.settings
    PYTHONWARNINGS = error
    PATH = /opt/bin
commands_pre = pip install late
commands =
    coverage erase
    coverage run -m pytest \\
        postgres: --slow \\
        --basetemp={envtmpdir} {posargs:tests -q}
    coverage report
[testenv:lint]
skip_install = true
deps = ruff
commands_pre =
setenv =
commands =
    ruff check .
    ruff format .
[testenv:types]
commands = mypy
[testenv:docs]
commands = sphinx-build docs out
"""
TOX_TOML = """
env_list = ["3.11", { product = [{ prefix = "py3", start = 12, stop = 13 }, ["a"]] }]
[env_run_base]
runner = "uv-venv-lock-runner"
dependency_groups = ["test"]
change_dir = "tests"
set_env = { MODE = { replace = "env", name = "MODE", default = "{env_name}" } }
commands = [["pytest", "a b", { replace = "posargs", default = ["-q"], extend = true }]]
"""
NOXFILE = """
import nox
nox.options.sessions = ["lint", "suite"]
def run_pytest(session): session.run("python", "-m", "pytest")
@nox.session(python=["3.11", "3.12"], name="suite")
def other_name(session): run_pytest(session)
@nox.session(tags=["static"])
def lint(session): session.run("flake8")
@nox.session
def docs(session): session.run("sphinx-build", "docs", "out")
"""


@pytest.fixture
def project(tmp_path):
    def project(files):
        write(tmp_path, files)
        return SourceTree(tmp_path)

    return project


def call(tree, command, **env):
    return expand_task_call(tree, command.split(), env, PYTHON)


@pytest.mark.parametrize(
    "files",
    [
        {"tox.ini": TOX},
        {"tox.ini": TOX.replace("\n", "\r\n").encode("utf-16")},
        {"setup.cfg": TOX.replace("[tox]", "[tox:tox]")},
        {"pyproject.toml": PACKAGE["pyproject.toml"] + f"[tool.tox]\nlegacy_tox_ini = '''{TOX}'''"},
    ],
)
def test_tox_gives_the_environment_with_the_newest_released_framework(project, files):
    [recipe] = task_recipes(project(PACKAGE | files), PYTHON)
    assert recipe.source == f"{next(iter(files))}, environment py311-dj52-sqlite"
    assert recipe.setup == (
        f"{PIP} 'six; python_version > \"3\"' -r /workspace/requirements.txt 'Django>=5.2,<5.3'"
        f" && {PIP} -e '.[test,fast]' && pip install late"
    )
    assert recipe.test == "PYTHONWARNINGS=error coverage run -m pytest tests -q"
    assert (recipe.env, recipe.versions) == ({"SETTINGS": "tests.settings", "CI": ""}, {})
    assert [(check.command, check.setup) for check in recipe.checks] == [("ruff check .", f"{PIP} ruff")]


@pytest.mark.parametrize(
    ("command", "env", "chosen", "python"),
    [
        ("tox", {"DB": "pg"}, "py311-dj52-postgres", None),
        ("python -m tox -epy312-dj42-sqlite", {}, "py312-dj42-sqlite", "3.12"),
        ("uvx --with tox-uv tox run -f py311 dj42", {}, "py311-dj42-sqlite", None),
        ("tox -v", {"TOXENV": "py311-dj42-sqlite,py311-dj110-sqlite"}, "py311-dj42-sqlite", None),
    ],
)
def test_a_call_of_tox_chooses_its_environment(project, command, env, chosen, python):
    recipe = call(project({"tox.ini": TOX}), command, **env)
    assert (recipe.source, recipe.versions.get("python")) == (f"tox.ini, environment {chosen}", python)


def test_a_call_of_tox_may_give_only_checks_or_nothing(project):
    tree = project({"tox.ini": TOX})
    static = call(tree, "tox -m static")
    assert (static.test, [check.command.split()[-1] for check in static.checks]) == (None, [".", "mypy"])
    assert (call(tree, "tox -e docs").commands, call(tree, "tox list").commands) == ({}, {})
    assert call(tree, "tox -e py-postgres -- -k a").test.endswith("pytest --slow -k a")
    assert call(tree, "pip install tox") is None


def test_toml_and_the_lock_runner_are_read(project):
    tree = project({"tox.toml": TOX_TOML, "uv.lock": "", "tests/a.py": ""})
    [recipe] = task_recipes(tree, PYTHON)
    assert recipe.setup == "uv sync --inexact --frozen --group=test --no-default-groups"
    assert (recipe.test, recipe.env) == ("cd tests && pytest 'a b' -q", {"MODE": "3.11", "CI": ""})
    assert task_recipes(tree, {"python": "3.13.1"})[0].source.endswith("py313-a")


def test_a_list_of_older_pythons_is_applied_to_the_one_in_use(project):
    config = "[tox]\nenvlist = py27-a1, py36-a2\n[testenv]\ndeps =\n py36: old\n a2: a==2\ncommands = ./go"
    [recipe] = task_recipes(project({"tox.ini": config}), PYTHON)
    assert (recipe.setup, recipe.test, recipe.versions) == (f"{PIP} a==2", "./go", {})


@pytest.mark.parametrize(
    "config",
    [
        "[testenv]\ncommands = pytest {[testenv]commands}",
        "[testenv]\ncommands = pytest 'open",
        "[testenv]\nno equals sign",
        "[tox]\nenvlist = " + "{a,b}" * 60,
        "[testenv]\ncommands = {k0}\n" + "".join(f"k{n} = {{k{n + 1}}}{{k{n + 1}}}\n" for n in range(50)),
    ],
)
def test_a_broken_tox_config_gives_no_recipe_and_says_why(project, config):
    tree = project({"tox.ini": config})
    assert (task_recipes(tree, PYTHON), list(tree.parse_errors)) == ([], ["tox.ini"])


def test_nox_gives_its_test_session_and_its_checks(project):
    tree = project({"noxfile.py": NOXFILE})
    [recipe] = task_recipes(tree, PYTHON)
    assert recipe.commands == {"setup": "nox --install-only -s suite", "test": "nox -s suite"}
    assert [check.command for check in call(tree, "nox -t static").checks] == ["nox -s lint"]
    assert call(tree, "pipx run nox -p 3.12 -s suite-3.12 -- -q").test == "nox -s suite -- -q"
    assert call(tree, "nox -s docs").commands == {}


def test_a_configured_command_keeps_all_but_its_calls(project):
    tree = project({"lib/tox.ini": "[testenv]\ndeps = a\ncommands = pytest"})
    recipe = expand_task_calls(tree, "echo 'a; tox' && cd lib && tox -e py | tee log", {}, PYTHON)
    assert recipe.test == "echo 'a; tox' && cd lib && pytest | tee log"
    assert recipe.setup == f"(cd lib && {PIP} a)"
    assert expand_task_calls(tree, "pytest tests/tox", {}, PYTHON) is None


MAKE_CASES = {
    "prerequisites that install or check": (
        "test: deps lint\n\tpytest\ndeps:\n\tpip install a\nlint:\n\tflake8",
        ("make deps", "make --old-file=deps --old-file=lint test"),
    ),
    "an install target": (
        "install:\n\tpip install -e .\n\tpre-commit install\ntest:\n\tpytest",
        ("pip install -e .", "make test"),
    ),
    "an install among the tests": (
        "PY ?= python\ntest:\n\t@$(PY) -m pip install a\n\truff check .\n\tcd t && $(PY) -m unittest",
        ("python -m pip install a", "cd t && python -m unittest"),
    ),
    "tox": ("test:\n\ttox -e py", (f"{PIP} a", "pytest")),
    "tox behind a launcher": ("test:\n\tuvx --prerelease allow tox -e py", (f"{PIP} a", "pytest")),
    "go behind a variable": (
        "ifeq ($(OS),Windows_NT)\nGO := go.exe\nelse\nGO := go\nendif\n"
        "test:\n\t$(GO) test $(shell go list ./...)",
        (None, "go test $(go list ./...)"),
    ),
    "docker": ("test:\n\tdocker compose run app pytest", None),
    "a package script": ("test:\n\tnpm test", None),
    "a check that is only lint": ("check:\n\tflake8", None),
}


@pytest.mark.parametrize("case", MAKE_CASES)
def test_make_gives_its_test_target(project, case):
    makefile, expected = MAKE_CASES[case]
    files = {
        "Makefile": makefile,
        "requirements.txt": "",
        "package.json": '{"scripts": {"test": "mocha"}}',
        "tox.ini": "[testenv]\ndeps = a\ncommands = pytest",
    }
    recipes = [each for each in task_recipes(project(files), PYTHON) if each.source.startswith("Makefile")]
    assert [(each.setup, each.test) for each in recipes[-1:]] == ([expected] if expected else [])


def test_makes_lines_come_with_their_prerequisites_and_included_files(project):
    files = {
        "Makefile": "include a.mk\nA = $(A)$(A)\nci: one\n\t$(MAKE) -C lib\n\t-echo $$HOME $@ $(B)",
        "a.mk": "B := 1\nB += 2\none: ci\n\tfirst $(C)\nloop:\n\t$(A)",
        "lib/Makefile": "all: ; second",
    }
    tree = project(files)
    assert make_lines(tree, ["ci", "C=3"]) == ["first 3", "cd lib && second", "echo $HOME ci 1 2 || true"]
    assert set(*make_lines(tree, ["loop"])) == {"\N{REPLACEMENT CHARACTER}"}


@pytest.mark.parametrize(("factor", "chosen"), [("yaml", "py311-yaml"), ("mysql", "py311")])
def test_tox_prefers_the_environment_with_optional_dependencies(project, factor, chosen):
    config = f"[tox]\nenvlist = py311{{,-{factor}}}\n[testenv]\ncommands = pytest\ndeps = {factor}: b\n"
    assert call(project({"tox.ini": config}), "tox").source == f"tox.ini, environment {chosen}"
