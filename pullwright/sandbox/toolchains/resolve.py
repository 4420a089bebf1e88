"""Chooses a release of each toolchain, in the version that a repository asks for."""

import asyncio
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from pullwright.sandbox.base import CommandRequest, Mount, Sandbox
from pullwright.sandbox.folders import scratch_folder
from pullwright.sandbox.host import query_host
from pullwright.sandbox.languages import LANGUAGES
from pullwright.sandbox.languages.base import (
    InstallLocation,
    Releases,
    Toolchain,
    parse_version,
    version_in_output,
)
from pullwright.sandbox.languages.detection import Detection

# Settings, and so credentials, sit beside these parts of a release: pip.conf, etc/npmrc.
_PROGRAM_FOLDERS = ("bin", "lib", "lib64", "libexec", "include")
_default_versions: dict[tuple[str, str], str] = {}  # a cache, by the sandbox's identity and the toolchain


async def available_versions(sandbox: Sandbox, names: Sequence[str]) -> dict[str, str]:
    """Return the version of each of these toolchains that the sandbox has without installing anything."""
    if not sandbox.on_host:  # an image is chosen by the version, so none is nearer than another
        return {}
    return {name: version for name in names if (version := await _default_version(sandbox, name))}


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
