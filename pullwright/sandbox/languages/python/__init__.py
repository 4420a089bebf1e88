"""Python, installed with pip, uv or Poetry into a venv outside the tree, tested with pytest or unittest."""

import tomllib

from pullwright.sandbox.languages.base import InstallLocation, LanguageSupport, Releases
from pullwright.sandbox.languages.python.detection import (
    PYTEST,
    describe_test_placement,
    detect_toolchain,
    find_tests,
    is_main_language,
    runs_pytest,
    tool_setup,
)
from pullwright.sandbox.languages.python.install import has_manifest
from pullwright.sandbox.languages.python.runners import PYTEST_RUNNER, UNITTEST_RUNNER
from pullwright.sandbox.languages.runner import section_extractor
from pullwright.sandbox.tree import get_table

__all__ = [
    "LANGUAGE",
    "PYTEST",
    "describe_test_placement",
    "detect_toolchain",
    "find_tests",
    "is_main_language",
    "runs_pytest",
    "tool_setup",
]


def _pyproject_test_settings(text: str) -> object:
    data = tomllib.loads(text)
    plugins = get_table(data, "project", "entry-points", "pytest11")
    return get_table(data, "tool", "pytest"), get_table(data, "tool", "tox"), plugins


LANGUAGE = LanguageSupport(
    name="python",
    programs=r"python[\d.]*|pip3?|pytest|tox|nox"
    r"|uvx?|poetry|pdm|pipenv|hatch|coverage run|django-admin|nose2",
    is_present=lambda tree: has_manifest(tree) or bool(find_tests(tree)),
    detect=detect_toolchain,
    releases=Releases(
        program="bin/python3",
        series=("3.12", "3.13", "3.11", "3.14", "3.10", "3.9"),
        locations=[
            InstallLocation("~/.pyenv", "versions/*", "PYENV_ROOT"),
            InstallLocation("~/.local/share/uv/python", "*", "UV_PYTHON_INSTALL_DIR"),
        ],
        oldest=(3, 9),  # that the scripts in inside/ run on
    ),
    runners=[PYTEST_RUNNER, UNITTEST_RUNNER],
    test_config_files=[
        *("conftest.py", "pytest.ini", ".pytest.ini", "pytest.toml", ".pytest.toml", "tox.ini", "tox.toml"),
        *(
            "noxfile.py",
            "sitecustomize.py",
            "usercustomize.py",
            "*.pth",
            "/pytest.py",
            "/unittest.py",
            "manage.py",
        ),
    ],
    test_config_sections={
        ("pyproject.toml",): _pyproject_test_settings,
        ("setup.cfg",): section_extractor(r"^\[(?:tool:pytest|pytest|tox:tox)\].*(?:\n(?!\[).*)*"),
    },
)
