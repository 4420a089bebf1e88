"""Finds which toolchains a repository uses, and which releases the sandbox and the host have already."""

import asyncio
import os
from pathlib import Path

from pullwright.sandbox.base import CommandRequest, Sandbox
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
from pullwright.sandbox.toolchains.choice import Need

_default_versions: dict[tuple[str, str], str] = {}  # a cache, by the sandbox's identity and the toolchain


def command_text(detection: Detection) -> str:
    """Return all the commands that may run for a tree, as one text."""
    commands = [*detection.commands.model_dump().values(), *detection.check_setups]
    return "\n".join(filter(None, [*commands, *(check.command for check in detection.checks)]))


def used_toolchains(detection: Detection) -> list[Toolchain]:
    """Return the leading toolchain and those that a command calls, but none that merely has files here."""
    text = command_text(detection)

    def is_called(toolchain: Toolchain) -> bool:
        has_steps = bool(toolchain.offline_steps or toolchain.before_setup)
        is_named = toolchain.name in detection.called_indirectly
        return has_steps or is_named or LANGUAGES[toolchain.name].is_called_by(text)

    lead, *others = detection.toolchains
    return [lead, *filter(is_called, others)]


async def present_version(sandbox: Sandbox, need: Need) -> str | None:
    """Return the version that commands would get if nothing more were installed."""
    version = await default_version(sandbox, need.name)
    if sandbox.on_host and not need.fits(version) and (release := await find_host_release(need)):
        return release[1]
    return version


async def default_version(sandbox: Sandbox, name: str) -> str | None:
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


async def find_host_release(need: Need) -> tuple[Path, str] | None:
    """Return the prefix and the version of the host's best fitting release. A stable one beats a nightly."""
    releases, fitting = LANGUAGES[need.name].releases, []
    for prefix in await asyncio.to_thread(_installed_prefixes, need.name, releases):
        output = await query_host(prefix / releases.program, releases.version_argument)
        version = version_in_output(output) or _java_release(prefix)
        if version and need.fits(version) and parse_version(version) >= releases.oldest:
            fitting.append((prefix, version))

    def merit(found: tuple[Path, str]) -> tuple[object, ...]:
        return need.is_exact(found[1]), "-" not in found[1], parse_version(found[1])

    return max(fitting, key=merit, default=None)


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


def _java_release(prefix: Path) -> str | None:
    """Read a JDK's version from its files, since Java 8 prints it only on standard error."""
    release = prefix / "release"
    return version_in_output(release.read_text().partition("JAVA_VERSION=")[2]) if release.is_file() else None
