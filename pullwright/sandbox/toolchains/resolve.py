"""Tells commands where their toolchains are, and warns of those that are missing or in another version."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from pullwright.sandbox.base import Mount, Sandbox
from pullwright.sandbox.languages import LANGUAGES
from pullwright.sandbox.languages.base import Releases
from pullwright.sandbox.languages.detection import Detection
from pullwright.sandbox.toolchains.choice import Need
from pullwright.sandbox.toolchains.present import default_version, find_host_release, used_toolchains
from pullwright.sandbox.toolchains.provide import ExtensibleSandbox
from pullwright.sandbox.toolchains.store import AddedToolchains

# Settings, and so credentials, sit beside these parts of a release: pip.conf, etc/npmrc.
_PROGRAM_FOLDERS = ("bin", "lib", "lib64", "libexec", "include")


async def available_versions(sandbox: Sandbox, names: Sequence[str]) -> dict[str, str]:
    """Return the version of each of these toolchains that the sandbox has without installing anything."""
    if not sandbox.on_host:  # an image is chosen by the version, so none is nearer than another
        return {}
    return {name: version for name in names if (version := await default_version(sandbox, name))}


@dataclass(frozen=True)
class ResolvedToolchains:
    """What a command needs in order to find the chosen programs."""

    variables: Mapping[str, str]
    path: Sequence[str]
    mounts: Sequence[Mount]
    versions: Mapping[str, str]  # by toolchain, for those that the sandbox has
    warnings: Sequence[str]  # detection's own, and those about a toolchain that is missing or does not fit


async def resolve_toolchains(sandbox: Sandbox, detection: Detection) -> ResolvedToolchains:
    """Choose a release of each toolchain: the sandbox's, or else one on the host that fits."""
    toolchains = detection.toolchains
    added = sandbox.added if isinstance(sandbox, ExtensibleSandbox) else AddedToolchains()
    installed = {each.name for each in added.installed}
    variables = {name: value for toolchain in toolchains for name, value in toolchain.variables.items()}
    path = list(dict.fromkeys(folder for toolchain in toolchains for folder in toolchain.path))
    mounts: list[Mount] = []
    versions: dict[str, str] = {}
    warnings = [*detection.warnings]
    for toolchain in toolchains:
        need, releases = Need(toolchain.name, toolchain.wanted), LANGUAGES[toolchain.name].releases
        version = await default_version(sandbox, toolchain.name)
        is_installed = toolchain.name in installed
        needs_another = sandbox.on_host and not is_installed and not need.fits(version)
        if needs_another and (release := await find_host_release(need)):
            prefix, version = release
            path.append(str((prefix / releases.program).parent))
            mounts += [Mount(part, str(part)) for part in _parts_to_mount(prefix, releases)]
            if releases.home_variable:
                variables[releases.home_variable] = str(prefix)
        if version:
            versions[toolchain.name] = version
        is_as_asked = need.is_exact(version) if is_installed else need.fits(version)
        if not is_as_asked and toolchain in used_toolchains(detection):
            warnings.append(_describe_mismatch(need, version, added, on_host=sandbox.on_host))
    tools = {name: added.problems[name] for name in added.problems if name not in {*LANGUAGES, *installed}}
    warnings += [f"The sandbox has no {name}. It could not be installed: {tools[name]}." for name in tools]
    if detection.image and sandbox.on_host:
        warnings.append("agent.image is ignored: this worker uses bubblewrap.")
    return ResolvedToolchains(variables, path, mounts, versions, warnings)


def _parts_to_mount(prefix: Path, releases: Releases) -> list[Path]:
    if prefix.is_relative_to("/usr"):
        return []  # the sandbox sees it already
    if releases.mount_whole_prefix:
        return [prefix]
    return [prefix / part for part in _PROGRAM_FOLDERS if (prefix / part).is_dir()]


def _describe_mismatch(need: Need, version: str | None, added: AddedToolchains, *, on_host: bool) -> str:
    problem = added.problems.get(need.name)
    cause = f" It could not be installed: {problem}." if problem else ""
    if not (version and need.wanted):
        remedy = "Install it on the worker." if on_host else "Set agent.image to an image that has it."
        return f"The sandbox has no {need.name}.{cause} {remedy}"
    asked = f"{need.wanted.source} asks for {need.name} {need.wanted.text}, but the sandbox has {version}"
    if not problem and any(each.name == need.name for each in added.installed):
        return f"{asked}, the nearest release that could be installed."
    return f"{asked}.{cause}"
