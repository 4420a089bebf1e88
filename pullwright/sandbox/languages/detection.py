"""Detects a repository's toolchains and commands."""

import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from pullwright.config import AgentConfig, ProjectConfig
from pullwright.sandbox.base import ToolchainVersions
from pullwright.sandbox.languages import LANGUAGES, node, python
from pullwright.sandbox.languages.base import (
    DEPENDENCIES,
    Commands,
    LanguageSupport,
    Toolchain,
    first_requirement,
)
from pullwright.sandbox.languages.python.environment import KEEP_TEST_VENV, with_called_files
from pullwright.sandbox.recipe import CONFIG_SOURCE, CONVENTION_SOURCE, Check, Recipe
from pullwright.sandbox.tree import MAKEFILE_NAMES, ROOT, SourceTree, command_in_folder, folder_prefix

# Yarn 1 and uv unpack every download into their caches, which can outgrow the sandbox's home folder.
_SETUP_CACHE = f"{DEPENDENCIES}/setup-cache"
_CACHE_ON_DISK = (
    f"export XDG_CACHE_HOME=\"${{XDG_CACHE_HOME:-{_SETUP_CACHE}}}\"; trap 'rm -rf {_SETUP_CACHE} || :' EXIT"
)
_MAKE_TEST_TARGET = re.compile(r"^(?:[\w.-]+ +)*test(?: +[\w.-]+)* *:(?!:?=)", re.MULTILINE)


@dataclass(frozen=True)
class Detection:
    """What was detected in one folder of a repository, with the configured commands applied."""

    commands: Commands
    toolchains: Sequence[Toolchain]  # the one whose tests run comes first
    scripts: dict[str, dict[str, str]]  # those of each package.json, by its path
    recipe: Recipe  # what it follows where the config is silent
    relock: str | None = None  # the setup command for a tree whose manifests are ahead of their lock files
    warnings: Sequence[str] = ()  # each says that a manifest could not be read
    image: str | None = None  # the repository's own choice
    folder: str = ROOT  # where the manifests lie, and setup runs
    sources: Mapping[str, str] = field(default_factory=dict)  # where each of the commands comes from
    checks: Sequence[Check] = ()
    tool_setup: str | None = None  # installs the linter and the formatter, if the setup command may lack them
    check_setups: Sequence[str] = ()  # the commands that install the checks' tools
    before_checks: Sequence[str] = ()  # steps that set the tests' dependencies aside before those commands
    test_report: str | None = None
    called_indirectly: Collection[str] = ()  # toolchains with a set version that a Makefile or a script calls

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

    @property
    def test_setup(self) -> str | None:
        """The setup command, followed by the one for the linter and the formatter."""
        return _join_setups(self.commands.setup, filter(None, [self.tool_setup]))

    @property
    def full_setup(self) -> str | None:
        """All that setup installs, the checks' tools last."""
        return _join_setups(self.test_setup, self.check_setups)

    @property
    def follows_convention(self) -> bool:
        """Whether the recipe leaves the build and the tests to convention."""
        return self.recipe.build is None and self.recipe.test is None

    def setup_script(self, *, relock: bool = False) -> str:
        """Return the script that fills the empty DEPENDENCIES. Only a setup command needs the network."""
        steps = [step for toolchain in self.toolchains for step in toolchain.offline_steps]
        command = self.relock if relock and self.relock else self.full_setup
        if not command:
            return command_in_folder(self.folder, "\n".join(f"{step} || exit" for step in steps) or "true")
        steps += [step for toolchain in self.toolchains for step in toolchain.before_setup]
        after = [step for toolchain in self.toolchains for step in toolchain.after_setup]
        body = ["(", command, ")"]
        if self.before_checks and not (relock and self.relock):
            for_checks = _join_setups(None, self.check_setups) or "true"
            body = ["(", self.test_setup or "true", ")", *self.before_checks, for_checks]
        lines = [_CACHE_ON_DISK, *(f"{step} || exit" for step in steps), "set -e", *body, *after]
        return command_in_folder(self.folder, "\n".join(lines))

    def pin_commands(self, tree: Path) -> None:
        """Make `npm test` and the like mean in another tree what they meant in this one."""
        node.restore_scripts(SourceTree(tree).subtree(self.folder), self.scripts)


def detect(
    root: Path, config: AgentConfig, folder: str = ROOT, only: str | None = None, recipe: Recipe | None = None
) -> Detection:
    """Detect the toolchains in a folder of the checkout at `root`, or `only` the one of that name.

    Each command comes from the config, or else the recipe, or else the conventions of the leading toolchain,
    which is the first with tests. An empty command turns its step off.
    """
    tree, recipe = SourceTree(root).subtree(folder), recipe or Recipe(source=CONVENTION_SOURCE)
    configured = configured_commands(config)
    given = recipe.commands | configured
    checks = _checks(config, recipe)
    check_setups = _check_setups(checks, config)
    # A recipe's setup may lack the linter and the formatter that the agent runs by convention.
    lacks_tools = recipe.setup and "setup" not in configured and python.is_main_language(tree)
    tools = python.tool_setup(tree) if lacks_tools else None
    check_text = "\n".join(filter(None, [*check_setups, tools, *(check.command for check in checks)]))
    # Without a version to go by, a word such as "go" in a script is too weak a reason to install anything.
    called_text = with_called_files(tree, "\n".join(given.values()))
    versioned = recipe.versions | config.toolchains
    called = [
        name for name, each in LANGUAGES.items() if name in versioned and each.is_called_by(called_text)
    ]
    toolchains = _detect_toolchains(tree, given | {"checks": check_text}, only, called)
    toolchains = [_with_wanted_version(each, config, recipe) for each in toolchains]

    lead = toolchains[0]
    conventional = lead.commands.model_dump()
    if not lead.commands.test and not only and _has_make_test_target(tree):
        conventional["test"] = "make test"
    commands = Commands(**conventional | {name: text.strip() or None for name, text in given.items()})
    sources = dict.fromkeys(conventional, CONVENTION_SOURCE) | dict.fromkeys(recipe.commands, recipe.source)
    # A setup command that does without the project's package manager may not want its lock file either.
    can_relock = "setup" not in configured or lead.manager in re.findall(r"[\w.-]+", configured["setup"])
    check_setups = [setup for setup in check_setups if setup != commands.setup]
    return Detection(
        commands=commands,
        toolchains=toolchains,
        scripts=node.all_scripts(tree, "\n".join([*given.values(), check_text])),
        recipe=recipe,
        relock=lead.relock if can_relock else None,
        warnings=[
            f"{folder_prefix(folder)}{path} could not be read, so detection left it out: {error}"
            for path, error in tree.parse_errors.items()
        ],
        image=config.image,
        folder=folder,
        sources=sources | dict.fromkeys(configured, CONFIG_SOURCE),
        checks=checks,
        tool_setup=tools,
        check_setups=check_setups,
        before_checks=_steps_before_checks(tree, given, toolchains, check_setups) if checks else (),
        test_report=recipe.test_report if config.test_report is None else config.test_report or None,
        called_indirectly=called,
    )


def configured_checks(config: AgentConfig | ProjectConfig) -> list[Check] | None:
    """Return the checks that the config lists, or None if it leaves them to detection."""
    if config.checks is None:
        return None
    return [Check(command=text.strip(), source=CONFIG_SOURCE) for text in config.checks if text.strip()]


def _checks(config: AgentConfig, recipe: Recipe) -> list[Check]:
    configured = configured_checks(config)
    return recipe.checks if configured is None else configured


def _check_setups(checks: Sequence[Check], config: AgentConfig) -> list[str]:
    if config.setup is not None and not config.setup.strip():  # nothing is to be installed
        return []
    return list(dict.fromkeys(check.setup for check in checks if check.setup))


def _join_setups(required: str | None, optional: Iterable[str]) -> str | None:
    """Return a command followed by others whose failure does not end it."""
    # A comment or a here-document would swallow a parenthesis on its last line.
    tolerated = [
        f"(\n{setup}\n) || true" if re.search("[\n#]", setup) else f"( {setup} ) || true"
        for setup in optional
    ]
    return "\n".join(filter(None, [required, *tolerated])) or None


def _steps_before_checks(
    tree: SourceTree, given: Mapping[str, str], toolchains: Sequence[Toolchain], check_setups: Sequence[str]
) -> list[str]:
    """Return the steps that finish the tests' venv and set it aside, if the checks install anything.

    A venv holds one version of a package, and pytest loads every plugin in it. For other languages, a
    check's tools are added beside the project's dependencies.
    """
    with_checks = next((each.after_setup for each in toolchains if each.name == "python"), ())
    if not with_checks:
        return []
    for_tests = python.detect_toolchain(tree, "\n".join(given.values())).after_setup
    return [*for_tests, KEEP_TEST_VENV] if check_setups or for_tests != with_checks else []


def _with_wanted_version(toolchain: Toolchain, config: AgentConfig, recipe: Recipe) -> Toolchain:
    """Let a version in the config or the recipe override the one in the project's own files."""
    name = toolchain.name
    precision = LANGUAGES[name].releases.series[0].count(".") + 1
    source = recipe.versions_source or recipe.source
    claims = ("agent.toolchains", config.toolchains.get(name)), (source, recipe.versions.get(name))
    return replace(toolchain, wanted=first_requirement(*claims, precision=precision) or toolchain.wanted)


def configured_commands(config: AgentConfig | ProjectConfig) -> dict[str, str]:
    """Return the commands that the config sets, by name."""
    return {name: text for name in Commands.model_fields if (text := getattr(config, name)) is not None}


def _detect_toolchains(
    tree: SourceTree, configured: dict[str, str], only: str | None, called: Collection[str]
) -> list[Toolchain]:
    """Return the toolchains that are present or that a configured command calls, the leading one first."""
    configured_text = "\n".join(configured.values())
    is_python_project = python.is_main_language(tree)
    # A tested Python script does not stand for the tests that a project's Makefile runs.
    python_yields_to_make = not is_python_project and _has_make_test_target(tree)
    toolchains = []
    for language in _by_precedence(python_first=is_python_project):
        is_present = language.is_present(tree)
        if not (is_present or language.name in called or language.is_called_by(configured_text)):
            continue
        toolchain = language.detect(tree, configured_text)
        if not is_present or (language is python.LANGUAGE and python_yields_to_make):
            toolchain = replace(toolchain, commands=Commands(), relock=None)
        if only in (None, language.name):
            toolchains.append(toolchain)
    if not toolchains:
        return [replace(python.detect_toolchain(tree, configured_text), commands=Commands(), relock=None)]

    test = configured.get("test", "")
    toolchains.sort(
        key=lambda each: (not LANGUAGES[each.name].is_called_by(test), not each.commands.test, each.untested)
    )
    # Only what the commands use is prepared, since the image may hold no other toolchain.
    for index, toolchain in enumerate(toolchains[1:], 1):
        if not LANGUAGES[toolchain.name].is_called_by(configured_text):
            toolchains[index] = replace(toolchain, offline_steps=(), before_setup=(), after_setup=())
    return toolchains


def _by_precedence(*, python_first: bool) -> list[LanguageSupport]:
    """Return all languages. Python comes first in a Python project, and last where it is only for scripts."""
    others = [language for language in LANGUAGES.values() if language is not python.LANGUAGE]
    others.sort(key=lambda language: language.rank)
    return [python.LANGUAGE, *others] if python_first else [*others, python.LANGUAGE]


def _has_make_test_target(tree: SourceTree) -> bool:
    return any(_MAKE_TEST_TARGET.search(tree.text(name)) for name in MAKEFILE_NAMES)
