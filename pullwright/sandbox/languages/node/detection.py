"""Detects a Node project's package manager, commands and version."""

import re
from functools import partial
from pathlib import PurePosixPath

from pullwright.sandbox.languages.base import (
    DEPENDENCIES,
    INSTALLED_PROGRAMS,
    Commands,
    Toolchain,
    VersionRequirement,
    first_requirement,
    parse_version,
    pinned_versions,
)
from pullwright.sandbox.languages.node.scripts import (
    DEPENDENCY_KINDS,
    MANIFEST,
    package_scripts,
    workspace_manifests,
)
from pullwright.sandbox.tree import SourceTree, first_match, get_table

_MANAGER_BY_LOCK = {
    "pnpm-lock.yaml": "pnpm",
    "yarn.lock": "yarn",
    "package-lock.json": "npm",
    "npm-shrinkwrap.json": "npm",
}
_TEST_FILES = ("*.test.*s", "*.test.*sx", "*.spec.*s", "*.spec.*sx", "test/*.*js", "__tests__/")
_CODE_NAMES = {"gallium": "16", "hydrogen": "18", "iron": "20", "jod": "22", "krypton": "24"}
_PNPM_FOR_LOCK = {"5": "7", "6": "8"}
_VARIABLES = {"NPM_CONFIG_AUDIT": "false", "NPM_CONFIG_FUND": "false", "NPM_CONFIG_UPDATE_NOTIFIER": "false"}
# Yarn 2 and later read neither npm's settings nor the usual variables, and would cache outside the tree.
_YARN_VARIABLES = {"YARN_ENABLE_GLOBAL_CACHE": "false", "YARN_ENABLE_TELEMETRY": "false"}
_YARN_NETWORK = (
    'export YARN_HTTP_PROXY="$HTTP_PROXY" YARN_HTTPS_PROXY="$HTTPS_PROXY" && '
    "{ grep -qs ^npmRegistryServer .yarnrc.yml || "
    'export YARN_NPM_REGISTRY_SERVER="$(cd / && npm config get registry)"; }'
)
# By manager: the install as locked, the one that updates the lock file, and the one without a lock file.
_INSTALL_COMMANDS = {
    "npm": ("npm ci", "npm install", "npm install --no-package-lock"),
    "pnpm": (
        "pnpm install --frozen-lockfile",
        "pnpm install --no-frozen-lockfile",
        "pnpm install --no-lockfile",
    ),
    "yarn": ("yarn install --frozen-lockfile", "yarn install", "yarn install --no-lockfile"),
    "berry": ("yarn install --immutable", "yarn install --no-immutable", "yarn install --no-immutable"),
}


def detect_toolchain(tree: SourceTree, configured: str = "") -> Toolchain:
    members = workspace_manifests(tree)
    installs = bool(members) or any(map(tree.json(MANIFEST).get, (*DEPENDENCY_KINDS, "workspaces")))
    # With nothing to install, npm runs the scripts as well as any, and is there already.
    manager = _detect_manager(tree) if installs else "npm"
    is_berry = manager == "yarn" and _is_yarn_berry(tree)
    setup, relock = _install_commands(tree, manager, is_berry=is_berry) if installs else (None, None)

    script_command = partial(_script_command, tree, members, manager, is_berry=is_berry)
    build = script_command("build")
    if setup and not build:
        # Setup runs `prepare` on the base, and what that builds would hide a change to the source.
        build = script_command("prepare")
    test = script_command("test") or _direct_test_command(tree, manager)
    managers_to_install = [
        name for name in ("pnpm", "yarn") if name == manager or re.search(rf"\b{name}\b", configured)
    ]
    example = PurePosixPath(tree.folder, next(iter(tree.find(*_TEST_FILES)), "test/example.test.js"))
    return Toolchain(
        "node",
        manager,
        Commands(setup=setup, build=build, lint=script_command("lint"), test=test),
        _required_version(tree),
        relock=relock,
        test_advice=f"Put new tests in a file that is named and placed like {example}, for the same runner.",
        files=[
            *tree.existing(MANIFEST, *_MANAGER_BY_LOCK, "pnpm-workspace.yaml", ".npmrc", ".yarnrc.yml"),
            *members,
        ],
        variables=_VARIABLES | (_YARN_VARIABLES if is_berry else {}),
        path=[INSTALLED_PROGRAMS, tree.sandbox_path("node_modules/.bin")],
        outputs=["node_modules/", "/coverage/", ".eslintcache", "*.tsbuildinfo", "/.yarn/install-state.gz"],
        builds_own_code=_builds_on_install(tree, members),
        before_setup=[_install_manager_step(tree, name) for name in managers_to_install],
        after_setup=[f"rm -rf {DEPENDENCIES}/pnpm-store"] if "pnpm" in managers_to_install else [],
    )


def _declared_manager(tree: SourceTree) -> tuple[str, str] | None:
    """Return the name and the version in the manifest's `packageManager`."""
    found = re.match(r"(npm|pnpm|yarn)@(\d+\.\d+\.\d+)", str(tree.json(MANIFEST).get("packageManager")))
    return (found[1], found[2]) if found else None


def _detect_manager(tree: SourceTree) -> str:
    if declared := _declared_manager(tree):
        return declared[0]
    if locks := tree.existing(*_MANAGER_BY_LOCK):
        return _MANAGER_BY_LOCK[locks[0]]
    return "pnpm" if tree.has("pnpm-workspace.yaml") else "npm"


def _manager_version(tree: SourceTree, manager: str) -> str:
    """Return the version of pnpm or Yarn that the project names, or else one that reads its lock file."""
    if (declared := _declared_manager(tree)) and declared[0] == manager:
        return declared[1]
    if manager == "pnpm":
        lock = first_match(r"""^lockfileVersion: ['"]?(\d+)""", tree.text("pnpm-lock.yaml"))
        return _PNPM_FOR_LOCK.get(lock or "", "10")
    if lock := first_match(r"^__metadata:\n +version: (\d{1,3})", tree.text("yarn.lock")):
        return "3" if int(lock) < 8 else "4"
    return "4" if tree.has(".yarnrc.yml") else "1"


def _is_yarn_berry(tree: SourceTree) -> bool:
    """Return whether the project's Yarn would be version 2 or later."""
    return parse_version(_manager_version(tree, "yarn"))[0] > 1


def _install_manager_step(tree: SourceTree, manager: str) -> str:
    version = _manager_version(tree, manager)
    package = "@yarnpkg/cli-dist" if manager == "yarn" and _is_yarn_berry(tree) else manager
    step = f"npm install --global --force --loglevel=error --prefix {DEPENDENCIES} {package}@{version}"
    if manager == "pnpm":
        # Left to itself, it would put its store in the tree.
        return f"{step} && export npm_config_store_dir={DEPENDENCIES}/pnpm-store"
    # Yarn has a registry of its own as its default. It gets the one that npm uses here.
    registry = 'export YARN_REGISTRY="$(npm config get registry)"'
    return f"{step} && {registry if package == 'yarn' else _YARN_NETWORK}"


def _install_commands(tree: SourceTree, manager: str, *, is_berry: bool) -> tuple[str, str]:
    """Return the setup command, and the one that also updates the lock file."""
    locked = any(_MANAGER_BY_LOCK[name] == manager for name in tree.existing(*_MANAGER_BY_LOCK))
    exact, updating, lockless = _INSTALL_COMMANDS["berry" if is_berry else manager]
    return (exact, updating) if locked else (lockless, lockless)


def _has_script(tree: SourceTree, path: str, script: str) -> bool:
    # `npm init` writes a test script that only fails.
    text = package_scripts(tree, path).get(script)
    return text is not None and "no test specified" not in text


def _script_command(
    tree: SourceTree, members: list[str], manager: str, script: str, *, is_berry: bool
) -> str | None:
    """Return the command that runs the root's script, or else that of each workspace that has it."""
    call = script if script == "test" else f"run {script}"
    if _has_script(tree, MANIFEST, script):
        return f"{manager} {call}"
    if not any(_has_script(tree, path, script) for path in members):
        return None
    if manager == "pnpm":
        return f"pnpm --recursive --no-bail run {script}"
    if is_berry:
        return f"yarn workspaces foreach --all --topological run {script}"
    # Yarn 1 fails on a workspace that lacks the script. npm reads the same layout.
    return f"npm {call} --workspaces --if-present"


def _direct_test_command(tree: SourceTree, manager: str) -> str | None:
    """Return the test command of a project that has tests, but no script for them."""
    manifest = tree.json(MANIFEST)
    installed = get_table(manifest, "dependencies") | get_table(manifest, "devDependencies")
    for name, command in (("vitest", "vitest run"), ("jest", "jest")):
        if name in installed:
            return f"yarn {command}" if manager == "yarn" else command
    uses_node = any("node:test" in tree.text(path) for path in tree.find(*_TEST_FILES)[:20])
    return "node --test" if uses_node else None


def _builds_on_install(tree: SourceTree, members: list[str]) -> bool:
    hooks = {"preinstall", "install", "postinstall"}
    has_hook = any(hooks & set(package_scripts(tree, path)) for path in (MANIFEST, *members))
    member_prepares = any("prepare" in package_scripts(tree, path) for path in members)
    return has_hook or member_prepares or bool(tree.find("binding.gyp"))


def _required_version(tree: SourceTree) -> VersionRequirement | None:
    manifest = tree.json(MANIFEST)
    code_name = first_match(r"^\s*lts/(\w+)", tree.text(".nvmrc").lower())
    return first_requirement(
        (".nvmrc", _CODE_NAMES.get(code_name or "") or first_match(r"^[ \t]*([^#\s]+)", tree.text(".nvmrc"))),
        *pinned_versions(tree, ".node-version", "nodejs", "node"),
        (MANIFEST, get_table(manifest, "volta").get("node")),
        (MANIFEST, get_table(manifest, "engines").get("node")),
        precision=1,
    )
