"""The keys of cached installs, which must survive an upgrade.

A key covers the text of the setup script. If one of these changes, all users install their dependencies
again, so update it only for a change that is meant to alter what gets installed.
"""

from types import SimpleNamespace

import pytest

from pullwright.config import RepoConfig
from pullwright.git.repository import GitEntry
from pullwright.privacy import sandbox_exclusion_rules
from pullwright.sandbox.base import ResourceLimits
from pullwright.sandbox.languages.detection import detect
from pullwright.sandbox.setup.cache import StagedTree
from pullwright.sandbox.setup.environment import SetupContext
from pullwright.sandbox.toolchains.resolve import ResolvedToolchains
from tests.support.repos import write

NEEDS_A_PACKAGE = '{"dependencies": {"a": "1"}}'
PROJECTS = {
    "pip": {"requirements.txt": "six"},
    "uv": {"pyproject.toml": "[tool.setuptools_scm]", "uv.lock": ""},
    "poetry": {"pyproject.toml": "", "poetry.lock": ""},
    "npm": {"package.json": NEEDS_A_PACKAGE},
    "pnpm": {"package.json": NEEDS_A_PACKAGE, "pnpm-lock.yaml": ""},
    "yarn": {"package.json": NEEDS_A_PACKAGE, "yarn.lock": "", ".yarnrc.yml": ""},
    "go": {"go.mod": "require a v1.0.0"},
    "cargo": {"Cargo.toml": '[dependencies]\na = "1"'},
    "maven": {"pom.xml": ""},
    "gradle": {"build.gradle": ""},
    "bundler": {"Gemfile": ""},
    "dotnet": {"A.csproj": ""},
}
KEYS = {
    "pip": "ecd6e1b3d531",
    "uv": "3307c9b5ba61",
    "poetry": "ab3ea6c9911c",
    "npm": "e3dd85c3076e",
    "pnpm": "19c94913172f",
    "yarn": "94a864825bb7",
    "go": "65041861f1b8",
    "cargo": "16ae388f34ff",
    "maven": "e8fda19134c9",
    "gradle": "d7faa6b8bbbc",
    "bundler": "2a9c0c82d7c2",
    "dotnet": "68d677fef9fe",
}


@pytest.mark.parametrize("manager", PROJECTS)
def test_the_cache_key_has_not_changed(tmp_path, manager):
    write(tmp_path, PROJECTS[manager])
    config = RepoConfig()
    detection = detect(tmp_path, config.agent)
    [toolchain] = detection.toolchains
    sandbox = SimpleNamespace(identity="image:1", registries=[], hosts=[])
    resolved = ResolvedToolchains(toolchain.variables, toolchain.path, [], {toolchain.name: "1"}, [])
    context = SetupContext(sandbox, detection, resolved, config.agent, ResourceLimits(), tmp_path)
    files = {path: GitEntry(path, "100644", "0" * 40, 0) for path in PROJECTS[manager]}
    staged = StagedTree(context, tmp_path, files, sandbox_exclusion_rules(config))
    assert staged.key("declared")[:12] == KEYS[manager]
