"""Detects a repository's toolchains and commands."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from pullwright.config import AgentConfig, ProjectConfig
from pullwright.sandbox.base import ToolchainVersions
from pullwright.sandbox.languages import LANGUAGES, node, python
from pullwright.sandbox.languages.base import (
    Commands,
    LanguageSupport,
    Toolchain,
)
from pullwright.sandbox.recipe import CONFIG_SOURCE, CONVENTION_SOURCE, Check, Recipe
from pullwright.sandbox.tree import ROOT, SourceTree, command_in_folder, folder_prefix

_MAKE_TEST_TARGET = re.compile(r"^(?:[\w.-]+ +)*test(?: +[\w.-]+)* *:(?!:?=)", re.MULTILINE)


@dataclass(frozen=True)
class Detection:
    """What was detected in one folder of a repository, with the configured commands applied."""

    commands: Commands
    toolchains: Sequence[Toolchain]  # the one whose tests run comes first
    scripts: dict[str, dict[str, str]]  # those of each package.json, by its path
    relock: str | None = None  # the setup command for a tree whose manifests are ahead of their lock files
    warnings: Sequence[str] = ()  # each says that a manifest could not be read
    image: str | None = None  # the repository's own choice
    folder: str = ROOT  # where the manifests lie, and setup runs
    recipe: Recipe | None = None  # what it follows where the config is silent
    sources: Mapping[str, str] = field(default_factory=dict)  # where each of the commands comes from
    checks: Sequence[Check] = ()
    test_report: str | None = None

    @property
    def files(self) -> list[str]:
        """The files that declare or lock dependencies."""
        return sorted({folder_prefix(self.folder) + path for each in self.toolchains for path in each.files})

    @property
    def outputs(self) -> list[str]:
        """The .gitignore patterns for what builds and tests leave in the tree."""
        patterns = [pattern for toolchain in self.toolchains for pattern in toolchain.outputs]
        if self.folder == ROOT:
            return patterns
        anchor = "/" + re.sub(r"[^\w/.-]", "?", self.folder)
        return patterns + [anchor + pattern for pattern in patterns if pattern.startswith("/")]

    @property
    def test_advice(self) -> str:
        return self.toolchains[0].test_advice

    @property
    def versions(self) -> ToolchainVersions:
        """The series of each toolchain by which an image is chosen."""
        return {
            each.name: each.wanted.pick(LANGUAGES[each.name].releases.series) if each.wanted else None
            for each in self.toolchains
        }

    def setup_script(self, *, relock: bool = False) -> str:
        """Return the script that fills the empty DEPENDENCIES. Only a setup command needs the network."""
        steps = [step for toolchain in self.toolchains for step in toolchain.offline_steps]
        command = self.relock if relock and self.relock else self.commands.setup
        if not command:
            return command_in_folder(self.folder, "\n".join(f"{step} || exit" for step in steps) or "true")
        steps += [step for toolchain in self.toolchains for step in toolchain.before_setup]
        after = [step for toolchain in self.toolchains for step in toolchain.after_setup]
        lines = [*(f"{step} || exit" for step in steps), "set -e", "(", command, ")", *after]
        return command_in_folder(self.folder, "\n".join(lines))

    def pin_commands(self, tree: Path) -> None:
        """Make `npm test` and the like mean in another tree what they meant in this one."""
        node.restore_scripts(SourceTree(tree).subtree(self.folder), self.scripts)


def detect(
    root: Path, config: AgentConfig, folder: str = ROOT, only: str | None = None, recipe: Recipe | None = None
) -> Detection:
    """Detect the toolchains in a folder of the checkout at `root`, or `only` the one of that name.

    The first toolchain with tests leads, and supplies the commands. A configured command replaces the
    detected one, and an empty one turns it off.
    """
    tree = SourceTree(root).subtree(folder)
    configured = configured_commands(config)
    toolchains = _detect_toolchains(tree, configured, only)
    lead = toolchains[0]
    detected = lead.commands.model_dump()
    if not lead.commands.test and not only and _has_make_test_target(tree):
        detected["test"] = "make test"
    commands = Commands(**detected | {name: text.strip() or None for name, text in configured.items()})
    relock = None if "setup" in configured else lead.relock
    scripts = node.all_scripts(tree, "\n".join(configured.values()))
    warnings = [
        f"{folder_prefix(folder)}{path} could not be read, so detection left it out: {error}"
        for path, error in tree.parse_errors.items()
    ]
    sources = {name: CONFIG_SOURCE if name in configured else CONVENTION_SOURCE for name in detected}
    checks = [
        Check(command=command, source=CONFIG_SOURCE) for command in config.checks or () if command.strip()
    ]
    return Detection(
        commands,
        toolchains,
        scripts,
        relock,
        warnings,
        config.image,
        folder,
        recipe,
        sources,
        checks,
        config.test_report,
    )


def configured_commands(config: AgentConfig | ProjectConfig) -> dict[str, str]:
    """Return the commands that the config sets, by name."""
    return {name: text for name in Commands.model_fields if (text := getattr(config, name)) is not None}


def _detect_toolchains(tree: SourceTree, configured: dict[str, str], only: str | None) -> list[Toolchain]:
    """Return the toolchains that are present or that a configured command calls, the leading one first."""
    configured_text = "\n".join(configured.values())
    is_python_project = python.is_main_language(tree)
    # A tested Python script does not stand for the tests that a project's Makefile runs.
    python_yields_to_make = not is_python_project and _has_make_test_target(tree)
    toolchains = []
    for language in _by_precedence(python_first=is_python_project):
        is_present = language.is_present(tree)
        if not is_present and not _calls(configured_text, language.name):
            continue
        toolchain = language.detect(tree, configured_text)
        if not is_present or (language is python.LANGUAGE and python_yields_to_make):
            toolchain = replace(toolchain, commands=Commands(), relock=None)
        if only in (None, language.name):
            toolchains.append(toolchain)
    if not toolchains:
        return [replace(python.detect_toolchain(tree, configured_text), commands=Commands(), relock=None)]

    test = configured.get("test", "")
    toolchains.sort(key=lambda each: (not _calls(test, each.name), not each.commands.test, each.untested))
    # Only what the commands use is prepared, since the image may hold no other toolchain.
    for index, toolchain in enumerate(toolchains[1:], 1):
        if not _calls(configured_text, toolchain.name):
            toolchains[index] = replace(toolchain, offline_steps=(), before_setup=(), after_setup=())
    return toolchains


def _by_precedence(*, python_first: bool) -> list[LanguageSupport]:
    """Return all languages. Python comes first in a Python project, and last where it is only for scripts."""
    others = [language for language in LANGUAGES.values() if language is not python.LANGUAGE]
    others.sort(key=lambda language: language.rank)
    return [python.LANGUAGE, *others] if python_first else [*others, python.LANGUAGE]


def _has_make_test_target(tree: SourceTree) -> bool:
    return any(_MAKE_TEST_TARGET.search(tree.text(name)) for name in ("GNUmakefile", "makefile", "Makefile"))


def _calls(command: str, language: str) -> bool:
    """Return whether a command calls one of a language's programs."""
    return bool(re.search(rf"(?<![\w.-])(?:{LANGUAGES[language].programs})(?![\w./-])", command))
