"""Detects a repository's toolchains and commands, and chooses releases in the versions that it asks for."""

import asyncio
import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from pullwright.config import AgentConfig, ProjectConfig
from pullwright.sandbox.base import CommandRequest, Mount, Sandbox, ToolchainVersions
from pullwright.sandbox.folders import scratch_folder
from pullwright.sandbox.host import query_host
from pullwright.sandbox.languages import LANGUAGES, node, python
from pullwright.sandbox.languages.base import (
    Commands,
    InstallLocation,
    LanguageSupport,
    Releases,
    Toolchain,
    parse_version,
    version_in_output,
)
from pullwright.sandbox.tree import ROOT, SourceTree, command_in_folder, folder_prefix

_MAKE_TEST_TARGET = re.compile(r"^(?:[\w.-]+ +)*test(?: +[\w.-]+)* *:(?!:?=)", re.MULTILINE)
# Settings, and so credentials, sit beside these parts of a release: pip.conf, etc/npmrc.
_PROGRAM_FOLDERS = ("bin", "lib", "lib64", "libexec", "include")
_default_versions: dict[tuple[str, str], str] = {}  # a cache, by the sandbox's identity and the toolchain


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


def detect(root: Path, config: AgentConfig, folder: str = ROOT, only: str | None = None) -> Detection:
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
    return Detection(commands, toolchains, scripts, relock, warnings, config.image, folder)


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


@dataclass(frozen=True)
class ResolvedToolchains:
    """What a command needs in order to find the chosen programs."""

    variables: Mapping[str, str]
    path: Sequence[str]
    mounts: Sequence[Mount]
    versions: Mapping[str, str]  # by toolchain, for those that the sandbox has
    warnings: Sequence[str]  # detection's own, and those about a toolchain that is missing or does not fit


async def resolve_toolchains(sandbox: Sandbox, detection: Detection) -> ResolvedToolchains:
    """Choose a release of each toolchain: the sandbox's own, or else one on the host that fits."""
    toolchains = detection.toolchains
    variables = {name: value for toolchain in toolchains for name, value in toolchain.variables.items()}
    path = list(dict.fromkeys(folder for toolchain in toolchains for folder in toolchain.path))
    mounts: list[Mount] = []
    versions: dict[str, str] = {}
    warnings = [*detection.warnings]
    for toolchain in toolchains:
        releases = LANGUAGES[toolchain.name].releases
        version = await _default_version(sandbox, toolchain.name)
        needs_another = sandbox.on_host and not _fits(toolchain, version)
        if needs_another and (installed := await _newest_fitting_release(toolchain, releases)):
            prefix, version = installed
            path.append(str((prefix / releases.program).parent))
            mounts += [Mount(part, str(part)) for part in _parts_to_mount(prefix, releases)]
            if releases.home_variable:
                variables[releases.home_variable] = str(prefix)
        if version:
            versions[toolchain.name] = version
        if not _fits(toolchain, version):
            warnings.append(_describe_mismatch(toolchain, version, on_host=sandbox.on_host))
    if detection.image and sandbox.on_host:
        warnings.append("agent.image is ignored: this worker uses bubblewrap.")
    return ResolvedToolchains(variables, path, mounts, versions, warnings)


def _fits(toolchain: Toolchain, version: str | None) -> bool:
    return bool(version and (toolchain.wanted is None or toolchain.wanted.fits(version)))


async def _default_version(sandbox: Sandbox, name: str) -> str | None:
    """Return the version on the sandbox's PATH. It is asked in an empty tree, so no repository has a say."""
    key = (sandbox.identity, name)
    if key not in _default_versions:
        releases = LANGUAGES[name].releases
        command = f"DOTNET_EnableWriteXorExecute=0 {Path(releases.program).name} {releases.version_argument}"
        async with scratch_folder() as tree:
            result = await sandbox.run(CommandRequest(tree, command))
        version = version_in_output(result.output) if result.ok else None
        if not version:
            return None
        _default_versions[key] = version
    return _default_versions[key]


async def _newest_fitting_release(toolchain: Toolchain, releases: Releases) -> tuple[Path, str] | None:
    """Return the prefix and the version of the best release on the host. A stable one beats a nightly."""
    fitting = []
    for prefix in await asyncio.to_thread(_installed_prefixes, toolchain.name, releases):
        output = await query_host(prefix / releases.program, releases.version_argument)
        version = version_in_output(output) or _java_release(prefix)
        if version and _fits(toolchain, version) and parse_version(version) >= releases.oldest:
            fitting.append((prefix, version))
    return max(fitting, key=lambda found: ("-" not in found[1], parse_version(found[1])), default=None)


def _installed_prefixes(name: str, releases: Releases) -> list[Path]:
    """Return where version managers and the distribution have installed a language on the host."""
    asdf_pattern = releases.asdf_pattern or f"{name}/*"
    locations = [
        *releases.locations,
        InstallLocation("~/.asdf", f"installs/{asdf_pattern}", "ASDF_DATA_DIR"),
        InstallLocation("~/.local/share/mise", f"installs/{name}/*", "MISE_DATA_DIR"),
    ]
    found: set[Path] = set()
    for location in locations:
        folder = Path(os.environ.get(location.variable) or location.folder).expanduser()
        found.update(prefix.resolve() for prefix in folder.glob(location.pattern))
    # pyenv lists virtual environments among its versions.
    real = (prefix for prefix in found if not os.path.lexists(prefix / "pyvenv.cfg"))
    return sorted(prefix for prefix in real if os.access(prefix / releases.program, os.X_OK))


def _parts_to_mount(prefix: Path, releases: Releases) -> list[Path]:
    if prefix.is_relative_to("/usr"):
        return []  # the sandbox sees it already
    if releases.mount_whole_prefix:
        return [prefix]
    return [prefix / part for part in _PROGRAM_FOLDERS if (prefix / part).is_dir()]


def _java_release(prefix: Path) -> str | None:
    """Read a JDK's version from its files, since Java 8 prints it only on standard error."""
    release = prefix / "release"
    return version_in_output(release.read_text().partition("JAVA_VERSION=")[2]) if release.is_file() else None


def _describe_mismatch(toolchain: Toolchain, version: str | None, *, on_host: bool) -> str:
    if not (version and toolchain.wanted):
        remedy = "Install it on the worker." if on_host else "Set agent.image to an image that has it."
        return f"The sandbox has no {toolchain.name}. {remedy}"
    wanted = toolchain.wanted
    return f"{wanted.source} asks for {toolchain.name} {wanted.text}, but the sandbox has {version}."
