"""Node, with npm, pnpm or Yarn, tested with node:test, Jest or Vitest, also behind a package's scripts."""

import json
import re
import shlex
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from pathlib import PurePosixPath
from posixpath import normpath

import yaml

from pullwright.gitignore import matches
from pullwright.sandbox.languages.base import (
    DEPENDENCIES,
    INSTALLED_PROGRAMS,
    Commands,
    InstallLocation,
    LanguageSupport,
    Releases,
    Toolchain,
    VersionRequirement,
    first_requirement,
    parse_version,
    pinned_versions,
)
from pullwright.sandbox.languages.runner import (
    INDENTED_BLOCK,
    Invocation,
    LoadErrorPattern,
    Outcome,
    ReportedTest,
    Selection,
    TestRunner,
    escape_regex,
    parse_case_list,
    repository_path,
    section_extractor,
    split_simple_command,
    without_targets,
)
from pullwright.sandbox.tree import SourceTree, first_match, get_strings, get_table

# Manifests and their scripts

MANIFEST = "package.json"
DEPENDENCY_KINDS = ("dependencies", "devDependencies", "optionalDependencies", "peerDependencies")
_CHANGES_FOLDER = re.compile(r"""(?<![\w-])(?:cd|--prefix|--dir|--cwd|-C)[ =]+["']?([\w./@-]+)""")
_RUNS_SCRIPTS = re.compile(r"\b(?:npm|pnpm|yarn|turbo|lerna|nx|run-[sp]|npm-run-all)\b")


def package_scripts(tree: SourceTree, path: str = MANIFEST) -> dict[str, str]:
    listed = get_table(tree.json(path), "scripts")
    return {name: script for name, script in listed.items() if isinstance(script, str) and script}


def all_scripts(tree: SourceTree, command: str) -> dict[str, dict[str, str]]:
    """Return the scripts of the root, each workspace, and any package that `command` enters, by manifest."""
    named = {normpath(f"{folder}/{MANIFEST}") for folder in _CHANGES_FOLDER.findall(command)}
    entered = [str(path) for path in tree.files if str(path) in named] if named else []
    return {path: package_scripts(tree, path) for path in (MANIFEST, *workspace_manifests(tree), *entered)}


def reached_scripts(tree: SourceTree, command: str) -> dict[tuple[str, str], str]:
    """Return the package scripts that a command may lead to, by their manifest's path and their name."""
    manifests = all_scripts(tree, command) if _RUNS_SCRIPTS.search(command) else {}
    reached: dict[tuple[str, str], str] = {}
    texts = [command]
    for text in texts:  # grows as scripts are reached
        if not _RUNS_SCRIPTS.search(text):
            continue
        words = re.findall(r"[\w:.-]+\*?", text)
        prefixes = tuple(word[:-1] for word in words if word.endswith("*"))
        for path, scripts in manifests.items():
            for name, script in scripts.items():
                if (name in words or name.startswith(prefixes)) and (path, name) not in reached:
                    reached[path, name] = script
                    texts.append(script)
    return reached


def restore_scripts(tree: SourceTree, originals: dict[str, dict[str, str]]) -> None:
    """Write the original scripts back. New ones stay, unless npm would run them around an original."""
    for path, original in originals.items():
        manifest, current = tree.json(path), package_scripts(tree, path)
        hooks = {prefix + name for name in original for prefix in ("pre", "post")}
        restored = {name: script for name, script in current.items() if name not in hooks} | original
        if manifest and restored != current:
            text = json.dumps(manifest | {"scripts": restored}, indent=2)
            (tree.root / path).write_text(f"{text}\n", encoding="utf-8")


def workspace_manifests(tree: SourceTree) -> list[str]:
    """Return the path of each workspace member's package.json."""
    declared = tree.json(MANIFEST).get("workspaces")
    folders = get_strings(get_table(declared).get("packages", declared))
    with suppress(yaml.YAMLError, ValueError, RecursionError):
        folders += get_strings(get_table(yaml.safe_load(tree.text("pnpm-workspace.yaml"))).get("packages"))
    found: list[str] = []
    manifests = [str(path) for path in tree.files if path.name == MANIFEST] if folders else []
    for folder in folders:
        with suppress(ValueError):  # a pattern that cannot be read names nothing
            pattern = normpath(f"/{folder.removeprefix('!')}/{MANIFEST}")
            named = [path for path in manifests if path != MANIFEST and matches(path, [pattern])]
            found = [path for path in found if path not in named]
            if not folder.startswith("!"):
                found += named
    return found


# Detection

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


# Shared by the runners


def _with_reached_scripts(tree: SourceTree, command: str) -> str:
    return "\n".join([command, *reached_scripts(tree, command).values()])


def _selected_paths(selection: Selection) -> list[str]:
    # A test's name is its file and its titles, joined by " > ".
    return list(dict.fromkeys([*selection.paths, *(name.split(" > ")[0] for name in selection.names)]))


def _selected_pattern(selection: Selection) -> str | None:
    return escape_regex(selection.name.split(" > ")[-1]) if selection.name else None


# node:test

_SCRIPT_CALL = re.compile(r"(npm|pnpm|yarn) (?:run(?:-script)? )?(\S+)")
_NODE_TEST = re.compile(r"\b(?:node|tsx)\s(?:[^;&|\n]*\s)?--test(?=$|[\s;&|])", re.MULTILINE)
_NODE_VALUE_OPTIONS = {
    *("-r", "--require", "--import", "--loader", "--experimental-loader", "--env-file", "--conditions"),
    *("--test-concurrency", "--test-reporter", "--test-reporter-destination", "--test-timeout"),
}


def _instrument_node_test(tree: SourceTree, invocation: Invocation) -> None:
    text = _with_reached_scripts(tree, invocation.command)
    if not _NODE_TEST.search(text):
        return
    has_reporter = bool(re.search(r"--test-reporter[= ]", text))
    reporters = [invocation.add_script("node_report.mjs")]
    if not has_reporter:
        reporters.append("spec")
    # Node wants a destination for each reporter once there are two, the project's own included.
    destinations = len(reporters)
    if has_reporter and not re.search(r"--test-reporter-destination[= ]", text):
        destinations += 1
    invocation.add_options("NODE_OPTIONS", *(f"--test-reporter={reporter}" for reporter in reporters))
    invocation.add_options("NODE_OPTIONS", *["--test-reporter-destination=stdout"] * destinations)


def _narrow_node_test(tree: SourceTree, command: str, selection: Selection) -> Invocation | None:
    paths, pattern = _selected_paths(selection), _selected_pattern(selection)
    # A package script is replaced by its text, since arguments that are added to it would come too late.
    called, listed = _SCRIPT_CALL.fullmatch(command), package_scripts(tree)
    *steps, script = (listed.get(called[2], "") if called else command).split(" && ")
    words = split_simple_command(script)
    if not _NODE_TEST.search(script) or "--test" not in words:
        return None
    start = words.index("--test") + 1
    arguments = words[start:]
    if paths:
        arguments = without_targets(arguments, _NODE_VALUE_OPTIONS, lambda word: not word.startswith("-"))
    if pattern:
        arguments.insert(0, shlex.quote(f"--test-name-pattern={pattern}"))
    if called and f"pre{called[2]}" in listed:
        steps.insert(0, f"{called[1]} run {shlex.quote(f'pre{called[2]}')}")
    if paths and any(step.startswith("cd ") for step in steps):
        return None
    line = " && ".join([*steps, " ".join([*words[:start], *arguments, *map(shlex.quote, paths)])])
    # With Plug'n'Play there is no node_modules, and only Yarn can say where packages are.
    return Invocation.of(f"yarn exec {shlex.quote(line)}" if called and tree.has(".pnp.cjs") else line)


_NODE_TEST_RUNNER = TestRunner(
    name="node:test",
    instrument=_instrument_node_test,
    narrow=_narrow_node_test,
    reports={"node-*.json": parse_case_list},
    direct_call=r"--test",
)
# Jest and Vitest

_JEST_OR_VITEST = re.compile(r"\b(?:jest|vitest|react-scripts test)\b")
_JEST_OUTCOMES: dict[str, Outcome] = {"passed": "passed", "failed": "failed"}


def _instrument_jest(tree: SourceTree, invocation: Invocation) -> None:
    """Load a hook into every Node process, which acts if that process is Jest or Vitest."""
    if tree.has(MANIFEST) or _JEST_OR_VITEST.search(_with_reached_scripts(tree, invocation.command)):
        invocation.add_options("NODE_OPTIONS", f"--require={invocation.add_script('jest_hook.cjs')}")


def _narrow_jest(tree: SourceTree, command: str, selection: Selection) -> Invocation | None:
    if not _JEST_OR_VITEST.search(_with_reached_scripts(tree, command)):
        return None
    paths, pattern = _selected_paths(selection), _selected_pattern(selection)
    # The hook hands these to the runner, wherever in the scripts that is called.
    chosen = json.dumps({"paths": [*map(tree.sandbox_path, paths)], "pattern": pattern})
    arguments = [*paths, "-t", pattern] if pattern else paths
    separator = " --" if command.startswith("npm ") else ""
    shown = f"{command}{separator} {shlex.join(arguments)}"
    return Invocation(shown, command, files={"node_selection.json": chosen})


def _parse_jest_report(data: bytes) -> Iterator[ReportedTest]:
    for suite in sorted(json.loads(data)["testResults"], key=lambda suite: suite["name"]):
        file, tests = repository_path(suite["name"]), suite["assertionResults"]
        for test in tests:
            yield ReportedTest(
                name=" > ".join(filter(None, [file, *test["ancestorTitles"], test["title"]])),
                outcome=_JEST_OUTCOMES.get(test["status"], "skipped"),
                message="\n".join(test.get("failureMessages") or []),
                file=file,
            )
        if suite["status"] == "failed" and all(test["status"] != "failed" for test in tests):
            message = suite.get("message") or ""
            yield ReportedTest(name=file, outcome="failed", message=message, at_load=not tests, file=file)


_JEST_RUNNER = TestRunner(
    name="jest",
    instrument=_instrument_jest,
    narrow=_narrow_jest,
    reports={"jest-*.json": _parse_jest_report},
    direct_call=r"jest|react-scripts|craco",
)
# Jest's functions instrument and narrow Vitest too, and it writes the same report.
_VITEST_RUNNER = TestRunner(
    name="vitest", reports={"vitest-*.json": _parse_jest_report}, direct_call=r"vitest"
)
# The compiler runs no tests, but a test script often starts with it.
_TSC_RUNNER = TestRunner(
    name="tsc",
    load_errors=[
        LoadErrorPattern(r": error TS\d", r"(\S.*?)\(\d+,\d+\): error TS", only_if_no_test_ran=True)
    ],
)


def _package_test_settings(text: str) -> object:
    data = get_table(json.loads(text or "{}"))
    scripts = {name: script for name, script in get_table(data, "scripts").items() if "test" in name}
    return scripts, [data.get(key) for key in ("jest", "vitest", "mocha", "ava")]


LANGUAGE = LanguageSupport(
    name="node",
    programs=r"node|npm|npx|pnpm|yarn|jest|vitest",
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
    ),
    runners=[_NODE_TEST_RUNNER, _JEST_RUNNER, _VITEST_RUNNER, _TSC_RUNNER],
    test_config_files=[
        *(
            "jest.config.*",
            "jest.setup.*",
            "jest-preset.*",
            "setupTests.*",
            "vitest.config.*",
            "vitest.setup.*",
        ),
        *(
            "vitest.workspace.*",
            "vitest.projects.*",
            ".mocharc*",
            "ava.config.*",
            "node.config.json",
            ".npmrc",
        ),
    ],
    test_config_sections={
        ("package.json",): _package_test_settings,
        ("vite.config.*",): section_extractor(INDENTED_BLOCK.format(r".*\btest\b")),
    },
    rank=1,  # a package.json often holds only the tools or the front end of a project in another language
)
