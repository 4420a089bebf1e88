"""Which changes count as changes to how tests run."""

import pytest

from pullwright.sandbox.languages import configures_tests

SUREFIRE = "<plugin><artifactId>maven-surefire-plugin</artifactId>{}</plugin><version>{}</version>"


@pytest.mark.parametrize(
    ("path", "before", "harmless", "risky"),
    [
        ("tests/conftest.py", "", "", "collect_ignore = ['a']"),
        ("web/jest.config.ts", "a", "a", ""),
        ("pyproject.toml", "", '[project]\nversion = "2"', '[tool.pytest.ini_options]\naddopts = "-k a"'),
        ("pyproject.toml", "[tool.pytest]\na = 1\n", "\ufeff[tool.pytest]\r\na = 1\r\n", "["),
        (
            "setup.cfg",
            "[tool:pytest]\na = 1\n",
            "[tool:pytest]\na = 1\n[flake8]\nb = 1",
            "[tool:pytest]\na = 2",
        ),
        ("package.json", "{}", '{"scripts": {"build": "b"}}', '{"scripts": {"pretest": "rm test/*"}}'),
        ("package.json", "{}", '{"version": "2"}', '{"jest": {"testMatch": []}}'),
        ("Cargo.toml", "[package]", '[package]\nversion = "2"', "[package]\nautotests = false"),
        ("pom.xml", SUREFIRE.format("", 1), SUREFIRE.format("", 2), SUREFIRE.format("<excludes/>", 1)),
        (
            "build.gradle",
            "test {\n  a()\n}\n",
            "version = 2\ntest {\n  a()\n}\n",
            "test {\n  exclude 'A'\n}\n",
        ),
        ("Makefile", "test:\n\tcheck\n", "docs:\n\tbuild\ntest:\n\tcheck\n", "test:\n\ttrue\n"),
        ("A/A.csproj", "", "<Nullable>enable</Nullable>", '<Compile Remove="BTests.cs"/>'),
        ("a_test.go", "", "func TestA(t *testing.T) {\n}", "func TestMain(m *testing.M) {\n}"),
    ],
)
def test_only_a_change_to_a_files_test_settings_counts(path, before, harmless, risky):
    assert (configures_tests(path, before, harmless), configures_tests(path, before, risky)) == (False, True)


def test_an_ordinary_test_file_is_not_runner_config():
    assert not configures_tests("tests/test_a.py", "", "def test_a(): pass")
