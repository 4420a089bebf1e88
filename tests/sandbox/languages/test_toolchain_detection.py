"""Package managers, the other languages, and the version that a repository asks for."""

import json
import os

import pytest

from pullwright.config import AgentConfig
from pullwright.sandbox.languages.base import VersionRequirement
from pullwright.sandbox.languages.detection import detect
from tests.support.repos import write

PROJECT = '[project]\nname = "my-app"\ndependencies = ["b"]\n'
PYTEST = {"tests/test_a.py": "def test_a(): pass"}
MAVEN = "mvn --batch-mode"
XUNIT = '<Project>\n<PackageReference Include="xunit"/>\n</Project>'


def package(path="package.json", **manifest):
    return {path: json.dumps({"scripts": {"test": "t"}, "dependencies": {"b": "1"}} | manifest, indent=2)}


# The files, and then the manager and some of the commands.
COMMANDS = {
    "uv": (
        {
            "pyproject.toml": f'{PROJECT}[dependency-groups]\ntest = ["pytest"]',
            "uv.lock": 'name = "pytest"\n',
        },
        {"manager": "uv", "setup": "uv sync --inexact --group=test --frozen", "test": "python -m pytest"},
    ),
    "uv without pytest in its lock": (
        {"pyproject.toml": PROJECT, "uv.lock": "", **PYTEST},
        {"setup": "uv sync --inexact --frozen && python -m pip install pytest"},
    ),
    "poetry": (
        {"pyproject.toml": f"{PROJECT}[tool.poetry.group.test]\noptional = true", "my_app/__init__.py": ""},
        {"manager": "poetry", "setup": "poetry install --with=test"},
    ),
    "a poetry application": (
        {"pyproject.toml": PROJECT, "poetry.lock": ""},
        {"setup": "poetry install --no-root"},
    ),
    "ruff": (
        {"pyproject.toml": f"{PROJECT}[tool.ruff]"},
        {"setup": "python -m pip install b ruff", "lint": "python -m ruff check ."},
    ),
    "a linter alone needs no index": ({"pyproject.toml": "[tool.ruff]"}, {"setup": None, "lint": None}),
    "pnpm": (
        {**package(), "pnpm-lock.yaml": "lockfileVersion: '6.0'\nb: 1"},
        {"manager": "pnpm", "setup": "pnpm install --frozen-lockfile", "test": "pnpm test"},
    ),
    "pnpm workspaces": (
        {
            **package(scripts={}),
            **package("libs/a/package.json"),
            "pnpm-workspace.yaml": "packages:\n- libs/*",
        },
        {"test": "pnpm --recursive --no-bail run test"},
    ),
    "npm workspaces": (
        {**package(scripts={}, workspaces=["libs/*"]), **package("libs/a/package.json")},
        {"test": "npm test --workspaces --if-present"},
    ),
    "a workspace that is left out": (
        {**package(scripts={}, workspaces=["libs/*", "!libs/a"]), **package("libs/a/package.json")},
        {"test": None},
    ),
    "yarn 1": ({**package(), "yarn.lock": "b@1:"}, {"setup": "yarn install --frozen-lockfile"}),
    "a lock file that is out of date": ({**package(), "package-lock.json": "{}"}, {"setup": "npm install"}),
    "git hooks are no build": (package(scripts={"prepare": "husky install"}), {"build": None}),
    "mocha with no script": (package(scripts={}, devDependencies={"mocha": "11"}), {"test": "mocha"}),
    "yarn 4": (
        {**package(), "yarn.lock": "__metadata:\n  version: 8\nb@npm:1"},
        {"setup": "yarn install --immutable"},
    ),
    "the named manager before a stray lock": (
        {**package(packageManager="npm@10.1.0"), "yarn.lock": "", "package-lock.json": ""},
        {"setup": "npm ci"},
    ),
    "jest with no script": (package(scripts={}, devDependencies={"jest": "29"}), {"test": "jest"}),
    "node:test with no script": (
        {"package.json": "{}", "a.test.mjs": "import 'node:test'"},
        {"test": "node --test"},
    ),
    "go": (
        {"go.mod": "module a\nrequire (\n\tb v1.0.0\n)\n"},
        {"setup": "go mod download", "lint": "go vet ./...", "test": "go test ./..."},
    ),
    "vendored go": ({"go.mod": "require b v1.0.0", "vendor/modules.txt": ""}, {"setup": None}),
    "a go workspace": (
        {
            "go.work": "use (\n\t./a // first\n\t../out\n)\nuse ./b\n",
            "a/go.mod": "",
            "b/go.mod": "",
            "c/go.mod": "",
        },
        {"test": "go test ./a/... ./b/..."},
    ),
    "go with a front end": ({"go.mod": "", "a_test.go": "", **package()}, {"manager": "go", "setup": None}),
    "node with untested rust": ({"Cargo.toml": "", **package()}, {"test": "npm test"}),
    "rust": (
        {"Cargo.toml": '[dependencies]\nb = "1"\n[lints.clippy]', "Cargo.lock": ""},
        {
            "setup": "cargo fetch --locked",
            "build": "cargo build",
            "lint": "cargo clippy --message-format=short",
        },
    ),
    "a rust workspace of its own crates": (
        {"Cargo.toml": "[workspace]", "a/Cargo.toml": '[dependencies]\nb = {path = "../b"}'},
        {"setup": None, "test": "cargo test --workspace --no-fail-fast"},
    ),
    "maven": (
        {"pom.xml": "<artifactId>spotless-maven-plugin</artifactId>"},
        {
            "lint": f"{MAVEN} --offline --quiet spotless:check",
            "test": f"{MAVEN} --offline --fail-at-end test",
        },
    ),
    "a gradle wrapper that lost its mode": (
        {"build.gradle.kts": "", "gradlew": "", "pom.xml": ""},
        {"manager": "gradle", "test": "bash ./gradlew --offline --continue test"},
    ),
    "rspec": (
        {"Gemfile": "gem 'rubocop'", ".rubocop.yml": "", "spec/a_spec.rb": ""},
        {
            "setup": "bundle install",
            "lint": "bundle exec rubocop --format emacs",
            "test": "bundle exec rspec",
        },
    ),
    "rails": ({"Gemfile": "", "bin/rails": "", "test/a_test.rb": ""}, {"test": "bundle exec rails test"}),
    "node with a Gemfile for its site": ({"Gemfile": "gem 'jekyll'", **package()}, {"manager": "npm"}),
    "dotnet": (
        {"My App.sln": "A.csproj Checks.csproj", "A/A.csproj": "", "B/Checks.csproj": XUNIT},
        {
            "setup": "dotnet restore 'My App.sln'",
            "build": "dotnet build A/A.csproj --no-restore",
            "test": "dotnet test 'My App.sln' --no-restore",
        },
    ),
    "a project among test data": ({"tests/data/A.csproj": XUNIT, **PYTEST}, {"manager": "pip"}),
}
# The files, and then what is asked for and the series that an image is chosen by.
VERSIONS = [
    ({"pyproject.toml": '[project]\nrequires-python = ">=3.9, <3.12"'}, ">=3.9, <3.12", "3.11"),
    (
        {"pyproject.toml": '[project]\nrequires-python = ">=3"', ".python-version": "# ours\n3.10.4\n"},
        "3.10.4",
        "3.10",
    ),
    ({"pyproject.toml": '[tool.poetry.dependencies]\npython = "~3.13"'}, "~3.13", "3.13"),
    ({"setup.cfg": "[options]\npython_requires = >=3.13\n"}, ">=3.13", "3.13"),
    ({"setup.py": "", "mise.toml": '[tools]\npython = ["3.11", "3.12"]'}, "3.11", "3.11"),
    ({**package(engines={"node": ">=16"}), ".nvmrc": "v18.19.0\n"}, "v18.19.0", "18"),
    ({**package(), ".nvmrc": "lts/iron\n"}, "20", "20"),
    ({**package(engines={"node": "^18 || ^20"}), ".nvmrc": "lts/*\n"}, "^18 || ^20", "20"),
    ({**package(), ".tool-versions": "ruby 3.1.0\nnodejs 24.1.0 # ours\n"}, "24.1.0", "24"),
    ({"go.mod": "module a\n\ngo 1.26.1\n"}, ">=1.26.1", "1.26"),
    ({"go.mod": "go 1.19\n", ".go-version": "1.22.3\n"}, "1.22.3", "1.22"),
    ({"Cargo.toml": "", "rust-toolchain.toml": '[toolchain]\nchannel = "1.80.1"\n'}, "1.80.1", "1.80"),
    ({"Cargo.toml": "", "rust-toolchain": "nightly-2025-01-01\n"}, "nightly-2025-01-01", None),
    ({"Cargo.toml": '[package]\nrust-version = "1.92"', "rust-toolchain": "stable\n"}, ">=1.92", "1.92"),
    ({"pom.xml": "<!-- <release>9</release> -->\n<release>${jdk}</release>\n<jdk>\n21</jdk>"}, ">=21", "21"),
    ({"pom.xml": "<maven.compiler.source>1.8</maven.compiler.source>"}, ">=8", "17"),
    ({"pom.xml": "", ".tool-versions": "java temurin-11.0.2+9\n"}, "11.0.2+9", "11"),
    ({"build.gradle": "// jvmToolchain(8)\nlanguageVersion = JavaLanguageVersion.of(21)\n"}, "21", "21"),
    ({"build.gradle": "sourceCompatibility = JavaVersion.VERSION_1_8\n"}, ">=8", "17"),
    ({"Gemfile": "ruby file: '.ruby-version'\n", ".ruby-version": "ruby-3.2.2\n"}, "3.2.2", "3.2"),
    ({"Gemfile": "source 'a'\nruby '>= 3.0', '< 3.3'\n"}, ">= 3.0 < 3.3", "3.2"),
    ({"a.gemspec": 's.required_ruby_version = Gem::Requirement.new(">= 3.4")\n'}, ">= 3.4", "3.4"),
    ({"A.csproj": "<TargetFrameworks>net48;net9.0-windows;\nnet6.0</TargetFrameworks>"}, ">=9.0", "9.0"),
    ({"A.csproj": "", "global.json": '{\n// pinned\n"sdk": {"version": "6.0.400",}\n}'}, "6.0.400", "6.0"),
    (
        {"A.csproj": "", "global.json": '{"sdk": {"version": "6.0.1", "rollForward": "latestMajor"}}'},
        ">=6.0.1",
        "8.0",
    ),
]
SAVED = {
    "plain": str.encode,
    "by Notepad": lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
    "by PowerShell": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
}


@pytest.fixture(params=SAVED)
def detected(request, tmp_path):
    def detected(files):
        write(tmp_path, {path: SAVED[request.param](text) for path, text in files.items()})
        return detect(tmp_path, AgentConfig())

    return detected


@pytest.mark.parametrize("case", COMMANDS)
def test_the_package_manager_and_its_commands_are_detected(detected, case):
    files, expected = COMMANDS[case]
    detection = detected(files)
    found = {"manager": detection.toolchains[0].manager, **detection.commands.model_dump()}
    assert {name: found[name] for name in expected} == expected


@pytest.mark.parametrize(("files", "wanted", "series"), VERSIONS)
def test_the_required_version_is_read_and_chooses_a_series(detected, files, wanted, series):
    detection = detected(files)
    lead = detection.toolchains[0]
    assert (lead.wanted.text, detection.versions[lead.name]) == (wanted, series)
    assert (lead.wanted.source in files, detection.warnings) == (True, [])


@pytest.mark.parametrize(
    ("wanted", "fitting", "other"),
    [
        ("3.12.4", "3.12.1", "3.13.0"),
        (">=3.9,!=3.10.*", "3.11.7", "3.10.2"),
        ("~=3.10", "3.13.0", "3.9.0"),
        ("~> 3.1.2", "3.1.9", "3.2.0"),
        ("18 - 20", "20.9.0", "21.0.0"),
        ("nightly-2025-01-01", "1.96.0-nightly", "1.95.0"),
    ],
)
def test_a_version_requirement_accepts_only_releases_that_fit(wanted, fitting, other):
    assert (VersionRequirement(wanted, "").fits(fitting), VersionRequirement(wanted, "").fits(other)) == (
        True,
        False,
    )


def test_the_configured_test_command_decides_which_toolchain_leads(tmp_path):
    write(tmp_path, {"pyproject.toml": PROJECT, **PYTEST, **package()})
    detection = detect(tmp_path, AgentConfig(test="npm run e2e"))
    assert (list(detection.versions), detection.commands.setup) == (
        ["node", "python"],
        "npm install --no-package-lock",
    )
    assert "venv" not in detection.setup_script()


@pytest.mark.parametrize(
    ("files", "setup", "installed"),
    [
        ({**package(), "pnpm-lock.yaml": "lockfileVersion: '6.0'"}, None, "pnpm@8"),
        (package(packageManager="yarn@3.6.4+sha1.abc"), None, "@yarnpkg/cli-dist@3.6.4"),
        (package(packageManager="pnpm@$(id)"), "pnpm install", "pnpm@10"),
        ({}, "cd api && uv sync", "--quiet uv"),
    ],
)
def test_setup_installs_the_manager_that_it_calls(tmp_path, files, setup, installed):
    write(tmp_path, files)
    assert f" {installed} " in detect(tmp_path, AgentConfig(setup=setup)).setup_script()


@pytest.mark.parametrize(
    "content", [b"", b"\xff\0[{", b"[1]", b"sdk = 1\npackage = 2\ntools = 3", b"9" * 5000]
)
def test_no_manifest_is_too_broken_to_detect(tmp_path, content):
    names = {name for files, *_ in [*COMMANDS.values(), *VERSIONS] for name in files}
    write(tmp_path, dict.fromkeys(names, content))
    (tmp_path / os.fsdecode(b"\xff.py")).touch()
    detection = detect(tmp_path, AgentConfig())
    assert sorted(detection.versions) == ["dotnet", "go", "java", "node", "python", "ruby", "rust"]


def test_a_manifest_that_does_not_parse_is_named_with_its_line(tmp_path):
    write(tmp_path, {"pyproject.toml": '[project]\nname\u00a0= "a"', "package.json": '{\n\n"a" 1}'})
    python, node = detect(tmp_path, AgentConfig()).warnings
    assert (python.startswith("pyproject.toml could not be read"), "line 2" in python) == (True, True)
    assert (node.startswith("package.json could not be read"), "line 3" in node) == (True, True)
