"""Which changes alter what a test runner runs, or how it judges."""

import json
import re
import tomllib
from collections.abc import Callable
from posixpath import basename

from pullwright.gitignore import matches
from pullwright.sandbox.toolchains.project import table

_WHOLLY = (
    *("conftest.py", "pytest.ini", ".pytest.ini", "pytest.toml", ".pytest.toml", "tox.ini", "tox.toml"),
    *("noxfile.py", "sitecustomize.py", "usercustomize.py", "*.pth", "/pytest.py", "/unittest.py"),
    "manage.py",
    *("jest.config.*", "jest.setup.*", "jest-preset.*", "setupTests.*", "vitest.config.*", "vitest.setup.*"),
    *("vitest.workspace.*", "vitest.projects.*", ".mocharc*", "ava.config.*", "node.config.json", ".npmrc"),
    *("**/.cargo/config", "**/.cargo/config.toml", "**/.config/nextest.toml"),
    *("junit-platform.properties", "testng.xml", "**/.mvn/*.config", "/mvnw", "/gradlew"),
    *(".rspec", "spec_helper.rb", "rails_helper.rb", "test_helper.rb", "Rakefile"),
    *("*.runsettings", "xunit.runner.json", "testconfig.json"),
)


def configures_tests(path: str, before: str, after: str) -> bool:
    """The texts are empty for a file that does not exist. In a manifest, only the part on tests counts."""
    if matches(path, _WHOLLY):
        return before != after
    for patterns, part in _PARTLY.items():
        if matches(basename(path), patterns):
            try:
                return part(_plain(before)) != part(_plain(after))
            except (ValueError, RecursionError):
                return before != after
    return False


def _plain(text: str) -> str:
    return text.removeprefix("\ufeff").replace("\r\n", "\n")


def _pyproject(text: str) -> object:
    data = tomllib.loads(text)
    plugins = table(data, "project", "entry-points", "pytest11")
    return table(data, "tool", "pytest"), table(data, "tool", "tox"), plugins


def _package(text: str) -> object:
    data = table(json.loads(text or "{}"))
    scripts = {name: script for name, script in table(data, "scripts").items() if "test" in name}
    return scripts, [data.get(key) for key in ("jest", "vitest", "mocha", "ava")]


def _cargo(text: str) -> object:
    data = tomllib.loads(text)
    switches = [table(data, "lib").get(key) for key in ("test", "doctest", "harness")]
    members = [table(data, "workspace").get(key) for key in ("exclude", "default-members")]
    return data.get("test"), table(data, "package").get("autotests"), switches, members


def _matching(pattern: str) -> Callable[[str], object]:
    return lambda text: [found[0].split() for found in re.finditer(pattern, text, re.MULTILINE)]


# A line that matches, and the lines indented under it.
_BLOCK = r"^([ \t]*)(?=\S){}.*(?:\n(?:\1[ \t].*)?$)*"
_PARTLY: dict[tuple[str, ...], Callable[[str], object]] = {
    ("pyproject.toml",): _pyproject,
    ("package.json",): _package,
    ("Cargo.toml",): _cargo,
    ("setup.cfg",): _matching(r"^\[(?:tool:pytest|pytest|tox:tox)\].*(?:\n(?!\[).*)*"),
    ("vite.config.*",): _matching(_BLOCK.format(r".*\btest\b")),
    ("Makefile", "makefile", "GNUmakefile"): _matching(_BLOCK.format(r".*(?i:test)")),
    ("*.gradle", "*.gradle.kts"): _matching(
        _BLOCK.format(r".*\b(?:[tT]est|ignoreFailures)\b(?![.:-]\w+[:'\"])")
    ),
    ("pom.xml",): _matching(
        r"maven-(?:surefire|failsafe)-plugin[\s\S]*?</plugin>|<(?:skipTests|maven\.test\.|test[A-Z>]).*"
    ),
    ("*.??proj", "Directory.Build.*"): _matching(r"<(?:IsTestProject|VSTest|RunSettings|Compile\s+Remove).*"),
    ("*_test.go",): _matching(_BLOCK.format(r"func TestMain\(")),
}
