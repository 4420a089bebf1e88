"""Node, with npm, pnpm or Yarn, and the usual test runners, also behind a package's scripts."""

import json

from pullwright.sandbox.languages.base import InstallLocation, LanguageSupport, Releases
from pullwright.sandbox.languages.node.detection import detect_toolchain
from pullwright.sandbox.languages.node.runners import RUNNERS
from pullwright.sandbox.languages.node.scripts import (
    DEPENDENCY_KINDS,
    MANIFEST,
    all_scripts,
    package_scripts,
    reached_scripts,
    restore_scripts,
    workspace_manifests,
)
from pullwright.sandbox.languages.runner import INDENTED_BLOCK, section_extractor
from pullwright.sandbox.tree import get_table

__all__ = [
    "DEPENDENCY_KINDS",
    "LANGUAGE",
    "MANIFEST",
    "all_scripts",
    "detect_toolchain",
    "package_scripts",
    "reached_scripts",
    "restore_scripts",
    "workspace_manifests",
]


def _package_test_settings(text: str) -> object:
    data = get_table(json.loads(text or "{}"))
    scripts = {name: script for name, script in get_table(data, "scripts").items() if "test" in name}
    return scripts, [data.get(key) for key in ("jest", "vitest", "mocha", "ava", "tap")]


LANGUAGE = LanguageSupport(
    name="node",
    programs=r"node|npm|npx|pnpm|yarn|corepack|jest|vitest|mocha|ava",
    is_present=lambda tree: tree.has(MANIFEST),
    detect=detect_toolchain,
    releases=Releases(
        program="bin/node",
        series=("22", "24", "20", "18"),
        locations=[
            InstallLocation("~/.nvm", "versions/node/*", "NVM_DIR"),
            InstallLocation("~/.local/share/fnm", "node-versions/*/installation", "FNM_DIR"),
        ],
        asdf_pattern="nodejs/*",
        oldest=(12,),
    ),
    runners=RUNNERS,
    test_config_files=[
        *("jest.config.*", "jest.setup.*", "jest-preset.*", "setupTests.*", "node.config.json", ".npmrc"),
        *("vitest.config.*", "vitest.setup.*", "vitest.workspace.*", "vitest.projects.*"),
        *(".mocharc*", "mocha.opts", "ava.config.*", ".taprc", ".borp.y*ml", "jasmine.json", "jasmine.mjs"),
    ],
    test_config_sections={
        ("package.json",): _package_test_settings,
        ("vite.config.*",): section_extractor(INDENTED_BLOCK.format(r".*\btest\b")),
    },
    rank=1,  # a package.json often holds only the tools or the front end of a project in another language
)
