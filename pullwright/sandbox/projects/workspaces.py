"""Finds the members of uv, npm, pnpm and Yarn workspaces, each with commands of its own."""

import re
import shlex
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from posixpath import dirname, normpath, relpath

from pullwright.gitignore import matches
from pullwright.sandbox.languages import node, python
from pullwright.sandbox.languages.base import Commands
from pullwright.sandbox.tree import SourceTree, get_strings, get_table

_ALIAS = re.compile(r"(?:workspace|npm):(@?[^@]+)@")
# One call that does nothing but run the members' own scripts.
_RUNS_MEMBERS_SCRIPTS = re.compile(
    r"(?:(?:npx |pnpm |yarn )?(?:turbo|lerna|nx)\b|yarn workspaces\b"
    r"|(?:npm|pnpm)\b(?=.* (?:-r|--recursive|-ws|--workspaces)(?!\S)))[^;&|\n]*"
)


@dataclass(frozen=True)
class WorkspaceMember:
    """One package of a workspace."""

    folder: str  # relative to the workspace's root, as are the folders in `depends_on`
    commands: Commands
    depends_on: list[str]
    has_tests: bool
    test_advice: str


@dataclass(frozen=True)
class DeclaredWorkspace:
    """The packages that one package manager installs together."""

    toolchain: str
    members: list[WorkspaceMember]
    separable: bool  # the members' tests together are all of the workspace's, so each can be tested alone


def find_workspaces(root: SourceTree) -> list[DeclaredWorkspace]:
    """Return the workspaces that are declared in this folder."""
    return [found for found in (_uv_workspace(root), _node_workspace(root)) if found]


def ignore_folders(test: str | None, folders: Iterable[str]) -> str | None:
    """Make a pytest command skip these folders, whose tests belong to other projects."""
    if not test or not python.runs_pytest(test):
        return test
    return " ".join([test, *(shlex.quote(f"--ignore={folder}") for folder in folders)])


def _uv_workspace(root: SourceTree) -> DeclaredWorkspace | None:
    declared = get_table(root.toml("pyproject.toml"), "tool", "uv", "workspace")
    left_out = _uv_member_folders(root, get_strings(declared.get("exclude")))
    listed = _uv_member_folders(root, get_strings(declared.get("members")))
    folders = [folder for folder in listed if folder not in left_out]
    if not folders:
        return None
    whole = python.detect_toolchain(root)
    manifests = {folder: root.toml(f"{folder}/pyproject.toml") for folder in folders}
    names = {
        _normalize_package_name(str(get_table(data, "project").get("name"))): folder
        for folder, data in manifests.items()
    }
    own_name = _normalize_package_name(str(get_table(root.toml("pyproject.toml"), "project").get("name")))
    names.setdefault(own_name, ".")
    with_pytest = python.runs_pytest(whole.commands.test)
    members = []
    for folder in folders:
        tree = root.subtree(folder)
        test = python.detect_toolchain(tree).commands.test
        if with_pytest and not python.runs_pytest(test):
            test = python.PYTEST
        depends_on = [names[name] for name in _python_requirements(manifests[folder]) if name in names]
        test_advice = python.describe_test_placement(tree, uses_pytest=python.runs_pytest(test))
        commands = Commands(lint=whole.commands.lint, test=test)
        members.append(
            WorkspaceMember(folder, commands, depends_on, bool(python.find_tests(tree)), test_advice)
        )
    member_prefixes = tuple(f"{folder}/" for folder in folders)
    if all(str(test).startswith(member_prefixes) for test in python.find_tests(root)):
        return DeclaredWorkspace("python", members, separable=True)
    # The root has tests of its own, so it counts as one more member. Only pytest can leave the others out.
    commands = Commands(lint=whole.commands.lint, test=ignore_folders(whole.commands.test, folders))
    root_member = WorkspaceMember(".", commands, folders, has_tests=True, test_advice=whole.test_advice)
    return DeclaredWorkspace("python", [root_member, *members], separable=with_pytest)


def _uv_member_folders(root: SourceTree, patterns: list[str]) -> list[str]:
    manifests = [str(path) for path in root.files if path.name == "pyproject.toml" and path.parent.parts]
    found = []
    for pattern in patterns:
        with suppress(ValueError):  # a pattern that cannot be read names nothing
            found += [path for path in manifests if matches(path, [normpath(f"/{pattern}/pyproject.toml")])]
    return sorted(set(map(dirname, found)))


def _python_requirements(manifest: dict[str, object]) -> list[str]:
    lists = [
        get_table(manifest, "project").get("dependencies"),
        get_table(manifest, "build-system").get("requires"),
        get_table(manifest, "tool", "uv").get("dev-dependencies"),
        *get_table(manifest, "project", "optional-dependencies").values(),
        *get_table(manifest, "dependency-groups").values(),
    ]
    return [
        _normalize_package_name(re.split(r"[^\w.-]", each.strip())[0])
        for listed in lists
        for each in get_strings(listed)
    ]


def _normalize_package_name(name: str) -> str:
    return re.sub(r"[-_.]+", "-", name).lower()


def _node_workspace(root: SourceTree) -> DeclaredWorkspace | None:
    folders = sorted(map(dirname, node.workspace_manifests(root)))
    if not folders:
        return None
    manager = node.detect_toolchain(root).manager
    manifests = {folder: root.json(f"{folder}/package.json") for folder in folders}
    names = {str(data.get("name")): folder for folder, data in manifests.items()}
    depends_on = {
        folder: [names[name] for name in _node_dependencies(data) if name in names]
        for folder, data in manifests.items()
    }

    def has_script(folder: str, script: str) -> bool:
        text = node.package_scripts(root, normpath(f"{folder}/package.json")).get(script, "")
        only_delegates = folder == "." and _RUNS_MEMBERS_SCRIPTS.fullmatch(text)
        return bool(text) and not only_delegates and "no test specified" not in text

    def run_in(here: str, script: str, places: Iterable[str]) -> str | None:
        """Return a command, to be run in `here`, that runs the script in each of the places that has it."""
        call = f"{manager} test" if script == "test" else f"{manager} run {script}"
        steps = [
            call if place == here else f"(cd {shlex.quote(relpath(f'/{place}', f'/{here}'))} && {call})"
            for place in places
            if has_script(place, script)
        ]
        return " && ".join(steps) or None

    members = []
    for folder in folders:
        commands = Commands(
            # A member's tests may import what its dependencies build.
            build=run_in(folder, "build", ["."]) or run_in(folder, "build", _build_order(folder, depends_on)),
            lint=run_in(folder, "lint", [folder]) or run_in(folder, "lint", ["."]),
            test=run_in(folder, "test", [folder]),
        )
        test_advice = node.detect_toolchain(root.subtree(folder)).test_advice
        members.append(
            WorkspaceMember(folder, commands, depends_on[folder], bool(commands.test), test_advice)
        )
    own_tests = any(has_script(".", script) for script in ("pretest", "test", "posttest"))
    separable = not own_tests and any(member.has_tests for member in members)
    return DeclaredWorkspace("node", members, separable=separable)


def _node_dependencies(manifest: dict[str, object]) -> list[str]:
    """Return the names of the packages that a manifest depends on, with aliases resolved."""
    names = []
    for kind in node.DEPENDENCY_KINDS:
        for name, version in get_table(manifest, kind).items():
            alias = _ALIAS.match(str(version))
            names.append(alias[1] if alias else name)
    return names


def _build_order(folder: str, depends_on: Mapping[str, list[str]]) -> list[str]:
    """Return all that the folder depends on, each after its own dependencies, and then the folder."""
    order, seen, stack = [], {folder}, [folder]
    while stack:
        if unseen := next((each for each in depends_on[stack[-1]] if each not in seen), None):
            seen.add(unseen)
            stack.append(unseen)
        else:
            order.append(stack.pop())
    return order
