"""Recognizes the changes that alter what a test runner runs, or how it judges."""

import json
import re
import tomllib
from collections.abc import Callable
from posixpath import basename

from pullwright.gitignore import matches
from pullwright.sandbox.tree import get_table

# Any change to one of these counts.
_TEST_CONFIG_FILES = (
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
    """Return whether a change to a file alters how tests run. In a manifest, only the part on tests counts.

    The text of a file that does not exist is empty.
    """
    if matches(path, _TEST_CONFIG_FILES):
        return before != after
    for patterns, extract in _TEST_SECTIONS.items():
        if matches(basename(path), patterns):
            try:
                return extract(_normalize(before)) != extract(_normalize(after))
            except (ValueError, RecursionError):
                return before != after
    return False


def _normalize(text: str) -> str:
    return text.removeprefix("\ufeff").replace("\r\n", "\n")


def _pyproject_test_settings(text: str) -> object:
    data = tomllib.loads(text)
    plugins = get_table(data, "project", "entry-points", "pytest11")
    return get_table(data, "tool", "pytest"), get_table(data, "tool", "tox"), plugins


def _package_test_settings(text: str) -> object:
    data = get_table(json.loads(text or "{}"))
    scripts = {name: script for name, script in get_table(data, "scripts").items() if "test" in name}
    return scripts, [data.get(key) for key in ("jest", "vitest", "mocha", "ava")]


def _cargo_test_settings(text: str) -> object:
    data = tomllib.loads(text)
    switches = [get_table(data, "lib").get(key) for key in ("test", "doctest", "harness")]
    members = [get_table(data, "workspace").get(key) for key in ("exclude", "default-members")]
    return data.get("test"), get_table(data, "package").get("autotests"), switches, members


def _extractor(pattern: str) -> Callable[[str], object]:
    """Return a function that extracts the words of each match, so that a change of layout does not count."""
    return lambda text: [found[0].split() for found in re.finditer(pattern, text, re.MULTILINE)]


# A line that matches, and the lines indented under it.
_BLOCK = r"^([ \t]*)(?=\S){}.*(?:\n(?:\1[ \t].*)?$)*"
# For each kind of manifest, a function that extracts its part on tests.
_TEST_SECTIONS: dict[tuple[str, ...], Callable[[str], object]] = {
    ("pyproject.toml",): _pyproject_test_settings,
    ("package.json",): _package_test_settings,
    ("Cargo.toml",): _cargo_test_settings,
    ("setup.cfg",): _extractor(r"^\[(?:tool:pytest|pytest|tox:tox)\].*(?:\n(?!\[).*)*"),
    ("vite.config.*",): _extractor(_BLOCK.format(r".*\btest\b")),
    ("Makefile", "makefile", "GNUmakefile"): _extractor(_BLOCK.format(r".*(?i:test)")),
    ("*.gradle", "*.gradle.kts"): _extractor(
        _BLOCK.format(r".*\b(?:[tT]est|ignoreFailures)\b(?![.:-]\w+[:'\"])")
    ),
    ("pom.xml",): _extractor(
        r"maven-(?:surefire|failsafe)-plugin[\s\S]*?</plugin>|<(?:skipTests|maven\.test\.|test[A-Z>]).*"
    ),
    ("*.??proj", "Directory.Build.*"): _extractor(
        r"<(?:IsTestProject|VSTest|RunSettings|Compile\s+Remove).*"
    ),
    ("*_test.go",): _extractor(_BLOCK.format(r"func TestMain\(")),
}
