"""Detects a Node project's package manager, commands and version."""

import re
from collections.abc import Iterable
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
    with_reached_scripts,
    workspace_manifests,
)
from pullwright.sandbox.tree import SourceTree, first_match, get_table

_MANAGER_BY_LOCK = {
    "pnpm-lock.yaml": "pnpm",
    "yarn.lock": "yarn",
    "package-lock.json": "npm",
    "npm-shrinkwrap.json": "npm",
}
_TEST_FILES = ("*.test.*s", "*.test.*sx", "*.spec.*s", "*.spec.*sx", "test/*.*js", "__tests__/", "/test.*s")
_CODE_NAMES = {"gallium": "16", "hydrogen": "18", "iron": "20", "jod": "22", "krypton": "24"}
_PNPM_FOR_LOCK = {"5": "7", "6": "8"}
# Where `npm install --global` goes. It comes after our own pnpm and Yarn, which are the versions that fit.
_GLOBAL_PREFIX = f"{DEPENDENCIES}/npm-global"
_VARIABLES = {
    **dict.fromkeys(("NPM_CONFIG_AUDIT", "NPM_CONFIG_FUND", "NPM_CONFIG_UPDATE_NOTIFIER"), "false"),
    "NPM_CONFIG_PREFIX": _GLOBAL_PREFIX,
    "NPM_CONFIG_FETCH_RETRIES": "0",  # without a network, `npm audit` or `npx` would wait for over a minute
}
# A `prepare` script often installs git hooks, which fails or is of no use in the sandbox.
_SETUP_VARIABLES = "export NPM_CONFIG_FETCH_RETRIES=2 HUSKY=0 SKIP_INSTALL_SIMPLE_GIT_HOOKS=1"
_INSTALLS_GIT_HOOKS = re.compile(r"husky|simple-git-hooks|lefthook|core\.hooksPath")
# Corepack would write to Node's read-only folder, and download in each sandbox. Its work is done already.
_COREPACK_STEP = (
    f"mkdir -p {INSTALLED_PROGRAMS} && "
    """printf '%s\\n' '#!/bin/sh' 'case $1 in npm|npx|pnpm|pnpx|yarn) exec "$@" ;; esac' """
    f">{INSTALLED_PROGRAMS}/corepack && chmod +x {INSTALLED_PROGRAMS}/corepack"
)
# One version of npm may refuse a lock file that another wrote, since they differ on optional packages.
_NPM_CI_FALLBACK = (
    'npm() { if [ "$1" = ci ] && ! command npm "$@" --dry-run --ignore-scripts >/dev/null; '
    'then shift; set -- install --no-save "$@"; fi; command npm "$@"; }'
)
_NPX_CALL = re.compile(r"\bnpx +(?:(?:-y|--yes|-q|--quiet) +)*((?:@[\w.-]+/)?\w[\w.-]*)(?:@latest)?(?!\S)")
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
    if setup and not build and not _only_installs_git_hooks(package_scripts(tree).get("prepare", "")):
        # Setup runs `prepare` on the base, and what that builds would hide a change to the source.
        build = script_command("prepare")
    test = script_command("test") or _direct_test_command(tree, manager)
    called = with_reached_scripts(tree, "\n".join(filter(None, [configured, build, test])))
    managers_to_install = [
        name for name in ("pnpm", "yarn") if name == manager or re.search(rf"\b{name}\b(?![.-])", called)
    ]
    before_setup = [
        _SETUP_VARIABLES,
        *(_install_manager_step(tree, name, configured) for name in managers_to_install),
    ]
    # A workspace gets no fallback, since it would hide a lock file that is behind a member's manifest.
    if setup == "npm ci" and not members:
        before_setup.append(_NPM_CI_FALLBACK)
    if "corepack" in called:
        before_setup.append(_COREPACK_STEP)
    after_setup = _npx_steps(tree, called)
    if "pnpm" in managers_to_install:
        after_setup.append(f"rm -rf {DEPENDENCIES}/pnpm-store")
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
        path=[INSTALLED_PROGRAMS, tree.sandbox_path("node_modules/.bin"), f"{_GLOBAL_PREFIX}/bin"],
        outputs=[
            "node_modules/",
            "/coverage/",
            ".nyc_output/",
            "/.tap/",
            ".eslintcache",
            "*.tsbuildinfo",
            "/.yarn/install-state.gz",
        ],
        builds_own_code=_builds_on_install(tree, members),
        before_setup=before_setup,
        after_setup=after_setup,
    )


def _only_installs_git_hooks(script: str) -> bool:
    return all(_INSTALLS_GIT_HOOKS.search(part) for part in re.split("&&|;", script))


def _npx_steps(tree: SourceTree, commands: str) -> list[str]:
    """Return steps that install what `npx` would download, since only setup has a network."""
    declared = _declared_dependencies(tree, DEPENDENCY_KINDS)
    packages = [name for name in dict.fromkeys(_NPX_CALL.findall(commands)) if name not in declared]
    return [f"command -v {name} >/dev/null || npm install --global {name} || true" for name in packages]


def _declared_dependencies(tree: SourceTree, kinds: Iterable[str]) -> dict[str, object]:
    manifest = tree.json(MANIFEST)
    return {name: wanted for kind in kinds for name, wanted in get_table(manifest, kind).items()}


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


def _manager_version(tree: SourceTree, manager: str, commands: str = "") -> str:
    """Return the version of pnpm or Yarn that the project names, or else one that reads its lock file."""
    if (declared := _declared_manager(tree)) and declared[0] == manager:
        return declared[1]
    if manager == "pnpm":
        if named := first_match(r"\bpnpm@(\d{1,3}(?:\.\d{1,4}){0,2})(?![\w-])", commands):
            return named
        lock = first_match(r"""^lockfileVersion: ['"]?(\d+)""", tree.text("pnpm-lock.yaml"))
        return _PNPM_FOR_LOCK.get(lock or "", "10")
    if lock := first_match(r"^__metadata:\n +version: (\d{1,3})", tree.text("yarn.lock")):
        return "3" if int(lock) < 8 else "4"
    return "4" if tree.has(".yarnrc.yml") else "1"


def _is_yarn_berry(tree: SourceTree) -> bool:
    """Return whether the project's Yarn would be version 2 or later."""
    return parse_version(_manager_version(tree, "yarn"))[0] > 1


def _install_manager_step(tree: SourceTree, manager: str, commands: str) -> str:
    version = _manager_version(tree, manager, commands)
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
    locks = [name for name in tree.existing(*_MANAGER_BY_LOCK) if _MANAGER_BY_LOCK[name] == manager]
    exact, updating, lockless = _INSTALL_COMMANDS["berry" if is_berry else manager]
    if not locks:
        return lockless, lockless
    return updating if _is_out_of_date(tree, tree.text(locks[0])) else exact, updating


def _is_out_of_date(tree: SourceTree, lock: str) -> bool:
    """Return whether a lock file lacks a dependency or its range, so that a strict install would fail."""
    declared = _declared_dependencies(tree, ("dependencies", "devDependencies"))
    # How the file records a dependency. The first version of npm's format has no ranges.
    if re.search(r'"lockfileVersion": *1\b', lock[:1000]):
        forms = ['"{name}"']
    else:
        forms = ['"{name}": "{range}"'] if lock.startswith("{") else ["{name}", "{range}"]
    return bool(lock) and any(
        form.format(name=name, range=text) not in lock
        for name, text in declared.items()
        if isinstance(text, str) and re.match(r"[\^~]?\d", text)
        for form in forms
    )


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
    installed = _declared_dependencies(tree, ("dependencies", "devDependencies"))
    for command in ("vitest run", "jest", "mocha", "ava", "tap", "jasmine"):
        name = command.split()[0]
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
