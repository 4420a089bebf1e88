"""Recipes and checks that are read from GitHub workflows."""

import json
import textwrap

import pytest
import yaml

from pullwright.sandbox.recipes.workflows import workflow_checks, workflow_recipes
from pullwright.sandbox.tree import SourceTree

AVAILABLE = {"python": "3.11.2", "node": "20.19.0"}
CI = ".github/workflows/ci.yml"
PYTHON = {"pyproject.toml": '[project]\nname = "a"\ndependencies = ["pytest"]\n', "src/a.py": ""}


def node(**scripts):
    manifest = {"scripts": {"test": "mocha"} | scripts, "devDependencies": {"mocha": "10", "typescript": "5"}}
    return {"package.json": json.dumps(manifest)}


def job(*steps, **keys):
    listed = [{"run": step} if isinstance(step, str) else step for step in steps]
    return {"runs-on": "ubuntu-latest", "steps": listed} | {key.replace("_", "-"): keys[key] for key in keys}


def workflow(on="pull_request", env=None, **jobs):
    return yaml.safe_dump({"on": on, "env": env, "jobs": jobs}, sort_keys=False)


def setup_action(language, version):
    return {"uses": f"actions/setup-{language}@v5", "with": {f"{language}-version": version}}


@pytest.fixture
def read(tmp_path):
    def read(files, reader=workflow_recipes, folder="."):
        for path, text in files.items():
            (tmp_path / path).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / path).write_bytes(text if isinstance(text, bytes) else text.encode())
        return reader(SourceTree(tmp_path), SourceTree(tmp_path).subtree(folder), AVAILABLE)

    return read


@pytest.fixture
def recipe_of(read):
    def recipe_of(*steps, files=PYTHON, **keys):
        (recipe,) = read(files | {CI: workflow(test=job(*steps, **keys))})
        return recipe

    return recipe_of


@pytest.fixture
def checks_of(read):
    def checks_of(*steps, files=PYTHON):
        found = read(files | {CI: workflow(lint=job(*steps))}, workflow_checks)
        return [(check.command, check.setup) for check in found]

    return checks_of


@pytest.mark.parametrize(
    ("script", "setup", "test"),
    [
        ("pip install pytest six\npytest -q", "pip install pytest six", "pytest -q"),
        ("pip install -U pip tox\npip install --user . && pytest", "pip install -e .", "pytest"),
        ("pip install dist/*.whl[test]\npytest", "pip install -e '.[test]'", "pytest"),
        ("sudo pip install six\nsudo -E pytest --testmon", "pip install six", "pytest"),
        (
            "pip install a\ncat <<E > .env\nA=1\nE\npytest",
            "pip install a && { cat <<E > .env\nA=1\nE\n}",
            "pytest",
        ),
        ("pytest a\npytest $(git diff --name-only)", None, "pytest a"),
        ("pip install vendor/b.whl\npytest", "pip install vendor/b.whl", "pytest"),
        ("python setup.py install\npytest\npytest flaky || true", "python -m pip install -e .", "pytest"),
        ("pip install --no-index -f dist src\npytest", "pip install -e .", "pytest"),
        (
            "uv venv\n. .venv/bin/activate\nuv pip install --system six\n.venv/bin/pytest",
            "uv pip install six",
            "pytest",
        ),
        ("uv run --locked --python 3.11 --group test pytest", "uv sync --group test --inexact", "pytest"),
        ("uv sync --all-extras\nuv run -m unittest", "uv sync --all-extras --inexact", "python -m unittest"),
        ("pipx install poetry\npoetry install --sync\npoetry run pytest", "poetry install", "pytest"),
        (
            "pytest --splits 4 --group 1 --cov-fail-under=99 | tee log\ncoverage report\ncodecov",
            None,
            "pytest --cov-fail-under=99",
        ),
        ("pytest --junitxml=${{ github.run_id }}.xml >> $GITHUB_STEP_SUMMARY", None, "pytest"),
        ("xvfb-run -a timeout 9m python3.12 -m pytest || pytest --lf", None, "python -m pytest"),
        ("V=3.12\npytest tests/py$(echo $V | tr -d .) a${V//./_}", None, "pytest tests/py312 a3_12"),
        (
            'if [ "$RUNNER_OS" = Windows ]; then pytest w; elif [ -d src ]; then pytest s; fi',
            None,
            "pytest s",
        ),
        ("[ -f absent.txt ] && pip install -r absent.txt\npytest", None, "pytest"),
        ("case $RUNNER_OS in Linux) pytest l;; *) pytest;; esac", None, "pytest l"),
        ("if probe; then pytest --odd; else pytest; fi", None, "pytest"),
        ("cd src\npython -m unittest", None, "cd src && python -m unittest"),
        (
            "pip install six\nmkdir out\nrm -rf src\nsed -i s/a/b/ src/a.py\npytest",
            "pip install six && mkdir out",
            "pytest",
        ),
        ("if probe; then echo; else exit 1; fi\npytest", None, "pytest"),
        ("pytest\npip uninstall -y six\npytest -k without", None, "pytest"),
    ],
)
def test_a_python_script_is_divided(recipe_of, script, setup, test):
    recipe = recipe_of(script, files=PYTHON | {"vendor/b.whl": ""})
    assert (recipe.setup, recipe.build, recipe.test) == (setup, "", test)


def test_package_scripts_are_classified_by_what_they_reach(recipe_of):
    files = node(a="tsc", b="eslint .", c="npm run b && mocha", d="playwright test", e="nyc report")
    recipe = recipe_of("npm i -g npm pnpm", "npm ci", *(f"npm run {name}" for name in "abdce"), files=files)
    assert (recipe.setup, recipe.build, recipe.test) == ("npm ci", "npm run a", "npm run c")
    assert recipe.notes == ["CI's command `npm run d` is left out."]
    assert recipe.files == [CI, "package.json"]


def test_what_an_install_builds_is_built_again_on_each_tree(recipe_of):
    assert recipe_of("npm ci", "npm test", files=node(prepare="tsc")).build == "npm run prepare"
    assert recipe_of("npm ci", "npm test", files=node(prepare="husky")).build == ""


def test_what_may_build_the_project_never_runs_in_setup(recipe_of):
    files = node(bootstrap="npm ci && tsc")
    recipe = recipe_of("node tool.js", "npm run bootstrap", "npm test", files=files)
    assert (recipe.setup, recipe.build) == ("npm ci", "( node tool.js || true ) && tsc")


def test_npx_downloads_in_setup_only_what_the_project_lacks(recipe_of):
    recipe = recipe_of("npm ci", "npx tsc", "npx -y ava@6", files=node())
    assert recipe.setup == "npm ci && npm install --global --prefix /pullwright/dependencies ava@6"
    assert (recipe.build, recipe.test) == ("npx tsc", "ava")


def test_a_script_is_divided_only_if_it_must_be(recipe_of):
    files = PYTHON | {
        "scripts/test": '#!/bin/sh\n[ -z "$GITHUB_ACTIONS" ] && flake8\npytest "$@"\n',
        "ci.sh": 'cd "$(dirname "$0")"\nsudo apt-get install -y x\npip install six\npytest "$@"\n',
    }
    kept = recipe_of("scripts/test -q", files=files)
    assert (kept.test, kept.env) == ("scripts/test -q", {"GITHUB_ACTIONS": "true"})
    divided = recipe_of("bash ci.sh -q", files=files)
    assert (divided.setup, divided.test, divided.files) == ("pip install six", "pytest -q", [CI, "ci.sh"])
    assert divided.notes == ["CI's command `sudo apt-get install -y x` is left out."]


@pytest.mark.parametrize(
    "steps",
    [
        ["pip install ./src[test]", {"run": "pytest src/a.py", "working-directory": "src"}],
        ["cd src\npip install .[test]\npytest src/a.py"],
    ],
)
def test_a_checkout_into_a_folder_is_the_repositorys_root(recipe_of, steps):
    recipe = recipe_of({"uses": "actions/checkout@v4", "with": {"path": "src"}}, *steps)
    assert (recipe.setup, recipe.test) == ("pip install -e '.[test]'", "pytest src/a.py")


def test_the_runners_own_postgres_is_prepared_as_a_service(recipe_of):
    recipe = recipe_of("sudo systemctl start postgresql\nsudo -u postgres createdb shop", "pytest")
    assert [service.name for service in recipe.services] == ["postgres"]
    assert recipe.test == "PGHOST=localhost PGUSER=postgres createdb shop && pytest"


@pytest.mark.parametrize("command", ["bats spec", "prove -v t", "ctest --output-junit out.xml"])
def test_runners_with_general_reports_are_tests(recipe_of, command):
    assert recipe_of(command, files={}).test == command


def test_a_job_at_the_root_serves_the_project_whose_tests_it_names(read):
    files = {f"{folder}/{path}": text for folder in ("api", "cli") for path, text in PYTHON.items()}
    files[CI] = workflow(api=job("pip install -e ./api", "pytest api/src"), both=job("pytest api cli"))
    (recipe,) = read(files, folder="api")
    assert (recipe.setup, recipe.test) == ("cd .. && pip install -e ./api", "cd .. && pytest api/src")
    assert read(files, folder="cli") == []


def test_make_is_followed(recipe_of):
    rules = "both: all ci\nall:\n\tpip install six\nci:\n\tpytest\nlocked:\n\tuv run pytest -q\n"
    files = PYTHON | {"Makefile": rules}
    recipe = recipe_of("make all", "make ci", files=files)
    assert (recipe.setup, recipe.test) == ("pip install six", "make ci")
    recipe = recipe_of("make locked", files=files)
    assert (recipe.setup, recipe.test) == ("uv sync --inexact", "make locked")
    recipe = recipe_of("make", files=PYTHON | {"Makefile": f"export A = b\n{rules}"})
    assert (recipe.setup, recipe.test, recipe.env) == ("pip install six", "pytest", {"A": "b"})


def test_tox_gets_the_steps_variables_and_never_a_built_wheel(recipe_of):
    files = PYTHON | {"tox.ini": "[testenv:unit]\ndeps = six\ncommands = pytest unit\n"}
    step = {"run": "uvx --with tox-uv tox run --installpkg dist/*.whl", "env": {"TOXENV": "unit"}}
    recipe = recipe_of("pip install tox virtualenv", step, files=files)
    assert recipe.test == "pytest unit"
    assert "six" in recipe.setup and "virtualenv" not in recipe.setup and "tox" not in recipe.setup


def test_hatch_is_replaced_by_what_it_would_do(recipe_of):
    hatch = '[envs.default]\nfeatures = ["x"]\n[envs.t]\ndependencies = ["six"]\n[envs.t.scripts]\n'
    files = PYTHON | {"hatch.toml": hatch + 'a = "pytest {args:tests}"\ncov = ["a --cov", "coverage xml"]\n'}
    recipe = recipe_of("pip install hatch", "hatch run +py=3.11 t:cov", files=files)
    assert (recipe.setup, recipe.test) == ("python -m pip install -e '.[x]' six", "pytest --cov")


def test_variables_come_from_every_level_and_from_earlier_steps(read):
    steps = [
        {"id": "s", "run": 'echo "D=written" >> $GITHUB_ENV\necho "o=out" >> "$GITHUB_OUTPUT"'},
        'echo "$PWD/bin" >> $GITHUB_PATH',
        "cat <<END >> $GITHUB_ENV\nE=$A\nF=$(date)\nEND",
        {"run": "pytest ${{ steps.s.outputs.o }} ${{ env.D }}", "env": {"C": "${{ env.B }}-step"}},
    ]
    env = {"A": "top", "B": "top", "FORCE_COLOR": 1, "PIP_INDEX_URL": "elsewhere"}
    (recipe,) = read(PYTHON | {CI: workflow(env=env, test=job(*steps, env={"B": "job"}))})
    assert recipe.env == {"A": "top", "B": "job", "C": "job-step", "D": "written", "E": "top"}
    assert recipe.test == 'PATH=/workspace/bin:"$PATH" pytest out written'


def test_a_variable_of_the_tests_does_not_change_the_install(recipe_of):
    recipe = recipe_of("npm ci", {"run": "npm test", "env": {"NODE_ENV": "production"}}, files=node())
    assert (recipe.env, recipe.setup, recipe.test) == ({}, "npm ci", "NODE_ENV=production npm test")


def test_neither_a_secret_nor_the_event_reaches_a_command(read, recipe_of):
    env = {
        "KEY": "${{ secrets.KEY }}",
        "T": "${{ github.token }}",
        "TITLE": "${{ github.event.issue.title }}",
    }
    live = {"run": "pytest live", "if": "env.KEY != ''"}
    recipe = recipe_of("pip install a-${{ github.head_ref }}", live, "pytest", env=env)
    assert (recipe.env, recipe.setup, recipe.test) == ({}, None, "pytest")
    assert recipe.notes == ["CI's command `pip install a-…` is left out."]
    assert read({CI: workflow(test=job('pytest -k "$TITLE"', env=env))}) == []


@pytest.mark.parametrize(
    ("condition", "runs"),
    [
        ("runner.os == 'Linux' && github.event_name == 'pull_request'", True),
        ("${{ !cancelled() }}", True),
        ("steps.cache.outputs.cache-hit != 'true'", True),
        ("runner.os == 'Windows'", False),
        ("failure()", False),
        ("startsWith(github.ref, 'refs/tags/')", False),
        ("matrix.n >= 20", False),
    ],
)
def test_conditions_are_evaluated_for_a_pull_request_on_linux(recipe_of, condition, runs):
    steps = {"id": "cache", "uses": "actions/cache@v4"}, {"run": "pytest a", "if": condition}, "pytest b"
    recipe = recipe_of(*steps, strategy={"matrix": {"n": [18]}})
    assert recipe.test == ("pytest a && pytest b" if runs else "pytest b")


@pytest.mark.parametrize(
    ("matrix", "files", "version"),
    [
        ({"v": ["3.10", "3.11", "3.13"]}, {}, "3.11"),
        ({"v": ["3.10", "3.11", "3.13"]}, {".python-version": "3.10.4\n"}, "3.10"),
        ({"v": ["3.8", "pypy3.11", "3.12", "3.13", "3.14t", "3.14-dev", "3.99"]}, {}, "3.13"),
        ({"v": ["3.11", "3.12"], "exclude": [{"v": "3.11"}]}, {}, "3.12"),
        ({"v": ["3.11", "3.12"], "include": [{"v": "3.11", "experimental": True}]}, {}, "3.12"),
        (
            {"include": [{"v": "3.11", "deps": "lowest"}, {"v": "3.11", "os": "macos-14"}, {"v": "3.9"}]},
            {},
            "3.9",
        ),
        ({"v": "${{ fromJSON(needs.a.outputs.versions) }}"}, {}, "3.11"),
        ("${{ fromJSON(needs.a.outputs.matrix) }}", {}, "3.11"),
    ],
)
def test_one_ordinary_matrix_entry_is_chosen(recipe_of, matrix, files, version):
    steps = setup_action("python", "${{ matrix.v }}"), "pytest py${{ matrix.v }}"
    recipe = recipe_of(*steps, strategy={"matrix": matrix}, files=PYTHON | files)
    assert (recipe.versions, recipe.test) == ({"python": version}, f"pytest py{version}")


def test_a_suite_that_the_matrix_splits_is_run_whole(recipe_of):
    parts = {"suite": ["a", "b"], "django": ["4.2", "5.2"], "include": [{"suite": "b", "coverage": True}]}
    steps = "pip install django==${{ matrix.django }}", "pytest ${{ matrix.suite }}"
    recipe = recipe_of(*steps, strategy={"matrix": parts})
    assert (recipe.setup, recipe.test) == ("pip install django==5.2", "pytest a && pytest b")
    files = {"matrix": {"x": [{"file": "a.py"}, {"file": "b.py"}], "flag": ["-q", "-v"]}}
    recipe = recipe_of("pytest ${{ matrix.x.file }} ${{ matrix.flag }}", strategy=files)
    assert recipe.test == "pytest a.py -q && pytest b.py -q"
    shards = {"matrix": {"shard": [1, 2]}}
    assert (
        recipe_of("npm test -- --shard=${{ matrix.shard }}/2", strategy=shards, files=node()).test
        == "npm test"
    )


@pytest.mark.parametrize(
    ("step", "versions"),
    [
        (setup_action("node", "22.x"), {"node": "22"}),
        (setup_action("node", "lts/*"), {"node": "24"}),
        (setup_action("python", "3.x"), {}),
        (setup_action("go", "1.22.x"), {"go": "1.22"}),
        (setup_action("java", "11\n21\n"), {"java": "21"}),
        ({"uses": "actions/setup-node@v4", "with": {"node-version-file": "ci/node"}}, {"node": "18"}),
        ({"uses": "actions/setup-go@v5", "with": {"go-version-file": "ci/go.mod"}}, {"go": "1.23"}),
        ({"uses": "dtolnay/rust-toolchain@1.70"}, {"rust": "1.70"}),
        ("uv python install 3.13", {"python": "3.13"}),
    ],
)
def test_versions(recipe_of, step, versions):
    files = PYTHON | {"ci/node": "v18\n", "ci/go.mod": "module a\n\ngo 1.23\n"}
    assert recipe_of(step, "pytest", files=files).versions == versions


def test_services(recipe_of):
    services = {
        "db": {"image": "postgres:16", "env": {"POSTGRES_DB": "shop"}, "ports": ["5433:5432"]},
        "cache": {"image": "redis"},
        "search": {"image": "elasticsearch:8"},
    }
    env = {"PORT": "${{ job.services.db.ports[5432] }}"}
    recipe = recipe_of("python manage.py migrate", "pytest", services=services, env=env)
    assert [(each.name, each.port) for each in recipe.services] == [("postgres", 5433), ("redis", 6379)]
    assert recipe.env == {"PORT": "5433", "POSTGRES_DB": "shop"}
    assert recipe.test == "python manage.py migrate && pytest"
    assert "`elasticsearch:8`" in recipe.notes[0]

    env = {"URL": "postgres://db:db@db:5432/db", "REDIS_HOST": "cache"}
    recipe = recipe_of("pytest", services=services, env=env, container="python:3.13-slim")
    assert recipe.env == {
        "URL": "postgres://db:db@localhost:5432/db",
        "REDIS_HOST": "localhost",
        "POSTGRES_DB": "shop",
    }
    assert (recipe.versions, recipe.services[0].port) == ({"python": "3.13"}, 5432)


def test_local_actions_and_reusable_workflows_are_followed(read):
    action = """
        inputs: {version: {default: "3.9"}, extra: {default: test}}
        runs:
          using: composite
          steps:
            - {uses: actions/setup-python@v5, with: {python-version: "${{ inputs.version }}"}}
            - {run: "pip install -e .[${{ inputs.extra }}]", shell: bash}
    """
    prepare = {"uses": "./.github/actions/prepare", "with": {"version": "${{ inputs.python }}"}}
    files = {
        CI: workflow(test={"uses": "./.github/workflows/called.yml", "with": {"python": "3.12"}}),
        ".github/workflows/called.yml": workflow("workflow_call", run=job(prepare, "pytest")),
        ".github/actions/prepare/action.yml": textwrap.dedent(action),
    }
    (recipe,) = read(PYTHON | files)
    assert (recipe.versions, recipe.setup) == ({"python": "3.12"}, "pip install -e .[test]")
    assert recipe.files == sorted(files)


def test_remote_actions_are_never_run(read, recipe_of):
    recipe = recipe_of({"uses": "someone/npm-install@v1"}, "npm test", files=node())
    assert (recipe.setup, recipe.build) == (None, None)
    remote = workflow(a={"uses": "o/r/.github/workflows/t.yml@v1"}, b=job({"uses": "o/run-tests@v1"}))
    assert read({CI: remote}) == []


def test_the_main_suite_comes_first_and_special_jobs_are_no_substitute(read):
    jobs = {
        "docs": job("pytest docs"),
        "integration": job("pytest integration"),
        "windows": job("pytest windows", runs_on="windows-latest"),
        "test-oldest": job("pytest --old"),
        "test": job("pytest"),
    }
    files = PYTHON | {".github/workflows/a.yml": workflow("schedule", test=job("pytest --nightly"))}
    (recipe,) = read(files | {CI: workflow(**jobs)})
    assert (recipe.source, recipe.test) == (f"{CI}, job test", "pytest")
    assert recipe.notes == ["Other jobs of CI also run `pytest integration`, `pytest docs`."]
    del jobs["test"], jobs["test-oldest"]
    assert read({CI: workflow(**jobs)}) == []


def test_each_project_of_a_monorepo_gets_its_own_job(read):
    files = node() | {f"api/{path}": text for path, text in PYTHON.items()} | {"web/package.json": "{}"}
    api = job(
        "cd .. && npm ci",
        "pip install -e . -r ../shared.txt",
        "pytest",
        defaults={"run": {"working-directory": "api"}},
    )
    files[CI] = workflow(
        api=api, web=job("npm ci", "npm --prefix web run-script test", "cd web && npx mocha@10")
    )
    (recipe,) = read(files, folder="api")
    assert (recipe.setup, recipe.test) == ("pip install -e . -r ../shared.txt", "pytest")
    (recipe,) = read(files, folder="web")
    assert recipe.setup.startswith("( cd .. && npm ci ) && ") and recipe.test == "mocha"
    assert read(files) == []


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_workflow_saved_on_windows(read, encoding):
    text = (
        "on: push\njobs:\n  test:\n    steps:\n      - run: |\n          pip install six\n          pytest\n"
    )
    (recipe,) = read({CI: text.replace("\n", "\r\n").encode(encoding)})
    assert (recipe.setup, recipe.test) == ("pip install six", "pytest")


@pytest.mark.parametrize(
    "text",
    [
        "jobs: [",
        "on: push\njobs: {a: {steps: 3, strategy: [], env: 1, services: {a: 1}, container: [], uses: {}}}",
        workflow(
            a=job(
                "if then (", {"run": None}, {"uses": "./../../x"}, {"run": "pytest", "working-directory": "/"}
            )
        ),
        workflow(a={"uses": f"./{CI}"}),
        workflow(a=job("npm run loop")),
        workflow(a=job({"uses": "./self"})),
        workflow(a=job("pytest " + "${{ '" * 5000)),
        workflow(a=job("A=aaaaaaaa\n" + "A=$A$A\n" * 60 + "pytest $A")),
    ],
    ids=range(8),
)
def test_a_broken_or_endless_workflow_does_not_hide_another(read, text):
    files = node(loop="npm run loop && npm run loop") | {
        CI: text,
        "self/action.yml": "runs: {steps: [{uses: ./self}, {uses: ./self}]}",
        ".github/workflows/other.yml": workflow(test=job("npm test")),
    }
    assert [recipe.test for recipe in read(files)] == ["npm test"]


def test_each_check_is_separate_and_installs_only_its_tools(checks_of):
    steps = "pip install -e .", "pip install -U ruff", "ruff check . && ruff format --check", "mypy || true"
    assert checks_of(
        *steps, "pip-audit", "flake8 --exit-zero", "ruff check .", "uv run --group types pyright"
    ) == [
        ("ruff check .", "pip install ruff"),
        ("ruff format --check", "pip install ruff"),
        ("pyright", "pip install ruff && uv sync --group types --inexact"),
    ]


def test_node_checks_do_not_install_the_project_again(checks_of):
    files = node(lint="eslint .", types="tsc", build="tsup", **{"lint:fix": "eslint --fix ."})
    steps = "npm ci", "npm run lint", "npm run lint:fix", "npm run build", "npm run types", "npm audit"
    assert checks_of(*steps, files=files) == [
        ("npm run lint", None),
        ("npm run build && npm run types", None),
    ]


def test_a_formatter_is_a_check_only_with_the_diff_that_follows_it(checks_of):
    assert checks_of("black .") == []
    assert checks_of("black .", "git diff --exit-code") == [("black . && git diff --exit-code", None)]
    assert checks_of('test -z "$(gofmt -l .)"') == [('test -z "$(gofmt -l .)"', None)]


def test_a_linter_that_is_handed_its_files_and_a_forbidden_pattern_are_checks(checks_of):
    checks = ["git ls-files '*.py' | xargs -r pylint", "find . -exec shellcheck {} +", "! grep -r TODO src"]
    others = ["git ls-files | xargs wc", "find . -exec flake8 {} \\;", "ls | xargs flake8 | head", "grep a b"]
    assert checks_of(*checks, *others) == [(check, None) for check in checks]


def test_actions_that_check(checks_of):
    ruff = {"uses": "astral-sh/ruff-action@v3", "with": {"version": "0.9.1", "args": "format --check"}}
    home = "PRE_COMMIT_HOME=/pullwright/dependencies/pre-commit"
    assert checks_of(ruff, {"uses": "pre-commit/action@v3"}) == [
        ("ruff format --check .", "uv tool install ruff==0.9.1"),
        (
            f"{home} pre-commit run --all-files",
            f"uv tool install pre-commit && {home} pre-commit install-hooks",
        ),
    ]


def test_a_compiler_that_also_checks_its_input_is_a_build(recipe_of):
    script = {"locales.sh": "for name in de fr; do\n  msgfmt --check -o $name.mo $name.po\ndone\n"}
    assert recipe_of("./locales.sh", "pytest", files=PYTHON | script).build == "./locales.sh"


@pytest.mark.parametrize(
    ("first", "test"),
    [("npm test", "npm test"), ("npm run test:api", "npm run test:api && npm run coverage")],
)
def test_the_suite_is_not_run_again_for_coverage(recipe_of, first, test):
    files = node(coverage="c8 mocha", **{"test:api": "mocha api"})
    assert recipe_of("npm ci", first, "npm run coverage", files=files).test == test


def test_a_sequence_of_poe_tasks_is_divided(recipe_of, checks_of):
    tasks = """
[tool.poe.tasks]
unit = "pytest"
docs = "sphinx-build docs out"
style.sequence = [{ cmd = "ruff check ." }]
all = ["style", "unit", "docs"]
"""
    files = {"pyproject.toml": PYTHON["pyproject.toml"] + tasks}
    assert recipe_of("poe all", files=files).test == "poe unit"
    assert checks_of("poe all", files=files) == [("ruff check .", None)]


@pytest.mark.parametrize(
    ("settings", "check", "setup"),
    [
        (
            "deps = pyright\ncommands =\n  pyright a.py\n  pytest a.py",
            "pyright a.py",
            "python -m pip install pyright",
        ),
        ("commands = uv run -m mypy", "uv run -m mypy", "uv sync --inexact"),
        ("commands = ruff format --exit-non-zero-on-format", "ruff format --exit-non-zero-on-format", None),
    ],
)
def test_a_check_in_tox_gets_the_tools_of_its_environment(checks_of, settings, check, setup):
    files = PYTHON | {"tox.ini": f"[testenv:types]\nskip_install = true\n{settings}\n"}
    assert checks_of("tox -e types", files=files) == [(check, setup)]


def test_a_script_after_a_migration_runs_with_the_tests_database(recipe_of):
    recipe = recipe_of("python before.py", "python manage.py migrate", "python load_rows.py", "pytest")
    assert recipe.build == "python before.py || true"
    assert recipe.test == "python manage.py migrate && python load_rows.py && pytest"
