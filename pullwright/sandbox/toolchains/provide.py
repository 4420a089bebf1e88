"""Gives a sandbox the toolchains, build tools and servers that a repository's commands use and it lacks."""

import re
from collections.abc import Callable
from dataclasses import replace
from typing import Protocol, runtime_checkable

from pullwright import progress
from pullwright.config import AgentConfig
from pullwright.sandbox.base import CommandRequest, Sandbox, SandboxError
from pullwright.sandbox.folders import scratch_folder
from pullwright.sandbox.languages import LANGUAGES
from pullwright.sandbox.languages.base import VersionRequirement
from pullwright.sandbox.languages.detection import Detection
from pullwright.sandbox.toolchains.choice import Need
from pullwright.sandbox.toolchains.packages import PACKAGE_SPECS
from pullwright.sandbox.toolchains.present import command_text, present_version, used_toolchains
from pullwright.sandbox.toolchains.store import (
    AddedToolchains,
    InstalledToolchain,
    InstallFailed,
    ToolchainStore,
    Unsolvable,
    split_identity,
)
from pullwright.text import clip

_MAX_ATTEMPTS = 3  # releases to try where the best cannot be installed on this machine
_BUILD_TOOLS = {"maven": "mvn", "gradle": "gradle"}
_working: set[tuple[str, str]] = set()  # a cache of probes that passed, by the sandbox's identity and name


@runtime_checkable
class ExtensibleSandbox(Sandbox, Protocol):
    """A sandbox to which toolchains can be added."""

    @property
    def added(self) -> AddedToolchains: ...

    async def with_toolchains(self, added: AddedToolchains) -> "ExtensibleSandbox":
        """Return this sandbox with these toolchains, in place of any that were added before."""


async def provide_toolchains(sandbox: Sandbox, detection: Detection, config: AgentConfig) -> Sandbox:
    """Return the sandbox for a tree, with all that its commands need and that can be had.

    What cannot be installed is left out, and `resolve_toolchains` warns of it. Raises SandboxError only if a
    resumed run cannot get what it began with.
    """
    sandbox = await sandbox.for_toolchains(detection.versions, config.image)
    if not isinstance(sandbox, ExtensibleSandbox):
        return sandbox
    needs = _needs(detection, config)
    if sandbox.added.pinned:
        sandbox = await _restore(sandbox, sandbox.added.pinned, needs)
    for need in needs:
        store, settled = sandbox.added.store, sandbox.added.settled
        if store and (need.name not in settled or settled[need.name] != _requirement(need)):
            # An image that the repository has chosen decides the versions of what it holds.
            only_if_absent = need.name not in LANGUAGES or bool(config.image and not sandbox.on_host)
            sandbox = await _provide(sandbox, store, need, only_if_absent=only_if_absent)
    return sandbox


def _needs(detection: Detection, config: AgentConfig) -> list[Need]:
    needs = [Need(each.name, each.wanted) for each in used_toolchains(detection)]
    commands = command_text(detection)
    tools = [
        name for name, program in _BUILD_TOOLS.items() if re.search(rf"(?<![\w./-]){program} ", commands)
    ]
    java = next((need for need in needs if need.name == "java"), Need("java"))
    # Gradle 8 runs on Java 8 to 23, and Gradle 9 on Java 17 and later.
    is_new_java = not any(java.fits(str(series)) for series in range(8, 24))
    newer_gradle = VersionRequirement(">=9", "Java's version", precision=1) if is_new_java else None
    needs += [Need(name, newer_gradle if name == "gradle" else None) for name in tools]
    return needs + [Need(service.name) for service in config.services if not service.command]


def _requirement(need: Need) -> str | None:
    return need.wanted.text if need.wanted else None


async def _restore(sandbox: ExtensibleSandbox, identity: str, needs: list[Need]) -> ExtensibleSandbox:
    """Give a resumed run the releases that it began with."""
    own, versions = split_identity(identity)
    store, installed = sandbox.added.store, []
    for name, version in versions.items():
        try:
            if not store:
                raise InstallFailed("PULLWRIGHT_TOOLCHAIN_CHANNEL is none")
            installed.append(await store.install(name, version))
        except InstallFailed as error:
            raise SandboxError(
                f"This run began with {name} {version}, which cannot be installed: {error}. Start afresh."
            ) from None
    # On a worker with other programs of its own, what was not installed has to be looked into again.
    is_same_host = own == split_identity(sandbox.identity)[0]
    settled = {need.name: _requirement(need) for need in needs if is_same_host or need.name in versions}
    return await sandbox.with_toolchains(AddedToolchains(store, installed, settled))


async def _provide(
    sandbox: ExtensibleSandbox, store: ToolchainStore, need: Need, *, only_if_absent: bool
) -> ExtensibleSandbox:
    """Return the sandbox with the best release that can be had for one need."""
    before, name = sandbox.added, need.name
    added = replace(
        before,
        settled={**before.settled, name: _requirement(need)},
        problems={other: problem for other, problem in before.problems.items() if other != name},
    )
    if any(each.name == name and need.is_met_by(each.version) for each in before.installed):
        return await sandbox.with_toolchains(added)
    added = replace(added, installed=[each for each in before.installed if each.name != name])
    sandbox = await sandbox.with_toolchains(added)

    own = await present_version(sandbox, need) if name in LANGUAGES else None
    is_present = bool(own) if name in LANGUAGES else not await _probe(sandbox, name)
    if is_present and (only_if_absent or need.is_met_by(own)):
        return sandbox
    toolchain, problem = _find_cached(store, need, need.is_first_choice), ""
    try:
        toolchain = toolchain or await _install_best(store, need, own)
    except InstallFailed as error:
        toolchain, problem = _find_cached(store, need, lambda each: need.improves_on(each, own)), str(error)
    try:
        sandbox = await _add(sandbox, store, toolchain) if toolchain else sandbox
    except InstallFailed as error:
        problem = str(error)
    if not problem:
        return sandbox
    progress.note(f"{name} could not be installed: {problem}.")
    return await sandbox.with_toolchains(replace(sandbox.added, problems={**added.problems, name: problem}))


def _find_cached(
    store: ToolchainStore, need: Need, is_good: Callable[[str], bool]
) -> InstalledToolchain | None:
    versions = filter(is_good, need.ranked(store.cached_versions(need.name)))
    return next(filter(None, (store.find(need.name, version) for version in versions)), None)


async def _install_best(store: ToolchainStore, need: Need, own: str | None) -> InstalledToolchain | None:
    """Return the best release, or None if none is better than the sandbox's own. Raises InstallFailed."""
    offered = need.ranked(await store.offered_versions(need.name))
    if not offered:
        raise InstallFailed(f"{store.channel.label} has no release of it for this machine")
    failures = []
    for version in [each for each in offered if need.improves_on(each, own)][:_MAX_ATTEMPTS]:
        try:
            return await store.install(need.name, version)
        except Unsolvable as error:
            failures.append(error)
    if failures:
        raise failures[0]
    return None


async def _add(
    sandbox: ExtensibleSandbox, store: ToolchainStore, toolchain: InstalledToolchain
) -> ExtensibleSandbox:
    """Return the sandbox with one more toolchain, once that has run in it. Raises InstallFailed."""
    added = sandbox.added
    extended = await sandbox.with_toolchains(replace(added, installed=[*added.installed, toolchain]))
    if problem := await _probe(extended, toolchain.name):
        if sandbox.on_host:  # an image may merely lack the C library that it needs
            store.discard(toolchain)
        raise InstallFailed(f"{toolchain.name} {toolchain.version} does not run in the sandbox: {problem}")
    return extended


async def _probe(sandbox: Sandbox, name: str) -> str:
    """Try a program in an empty tree. Return what went wrong, or nothing if it works."""
    if (sandbox.identity, name) in _working:
        return ""
    async with scratch_folder() as tree:
        result = await sandbox.run(CommandRequest(tree, PACKAGE_SPECS[name].probe))
    if not result.ok:
        return clip(" ".join(result.output.split()), 200) or result.describe()
    _working.add((sandbox.identity, name))
    return ""
