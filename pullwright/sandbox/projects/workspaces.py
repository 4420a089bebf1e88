"""The members of uv, npm, pnpm and Yarn workspaces, each with commands of its own."""

import re
import shlex
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from posixpath import dirname, normpath, relpath

from pullwright.gitignore import matches
from pullwright.sandbox.toolchains import node, node_scripts, python
from pullwright.sandbox.toolchains.project import Commands, Project, strings, table
from pullwright.sandbox.toolchains.python_tests import PYTEST, find_tests

_NODE_NEEDS = ("dependencies", "devDependencies", "optionalDependencies", "peerDependencies")
_ALIAS = re.compile(r"(?:workspace|npm):(@?[^@]+)@")
# One call that does nothing but run the members' own scripts.
_FANS_OUT = re.compile(
    r"(?:(?:npx |pnpm |yarn )?(?:turbo|lerna|nx)\b|yarn workspaces\b"
    r"|(?:npm|pnpm)\b(?=.* (?:-r|--recursive|-ws|--workspaces)(?!\S)))[^;&|\n]*"
)


@dataclass(frozen=True)
class Member:
    folder: str  # from the workspace's root, as are the folders in `needs`
    commands: Commands
    needs: list[str]
    has_tests: bool
    advice: str


@dataclass(frozen=True)
class Members:
    toolchain: str
    members: list[Member]
    separable: bool  # their tests together are all of the workspace's


def workspaces(root: Project) -> list[Members]:
    return [found for found in (_uv(root), _node(root)) if found]


def _uv(root: Project) -> Members | None:
    declared = table(root.toml("pyproject.toml"), "tool", "uv", "workspace")
    left_out = _folders(root, strings(declared.get("exclude")))
    folders = [each for each in _folders(root, strings(declared.get("members"))) if each not in left_out]
    if not folders:
        return None
    whole = python.describe(root, "")
    manifests = {folder: root.toml(f"{folder}/pyproject.toml") for folder in folders}
    names = {_plain(str(table(data, "project").get("name"))): folder for folder, data in manifests.items()}
    own_name = _plain(str(table(root.toml("pyproject.toml"), "project").get("name")))
    names.setdefault(own_name, ".")
    with_pytest = (whole.commands.test or "").startswith(PYTEST)
    members = []
    for folder in folders:
        project = root.inside(folder)
        own = python.describe(project, "")
        test = own.commands.test
        if with_pytest and not (test or "").startswith(PYTEST):
            test = PYTEST
        needs = [names[name] for name in _requirements(manifests[folder]) if name in names]
        advice = python.advice(project, (test or "").startswith(PYTEST))
        commands = Commands(lint=whole.commands.lint, test=test)
        members.append(Member(folder, commands, needs, bool(find_tests(project)), advice))
    if all(str(test).startswith(tuple(f"{each}/" for each in folders)) for test in find_tests(root)):
        return Members("python", members, True)
    commands = Commands(lint=whole.commands.lint, test=without(whole.commands.test, folders))
    return Members("python", [Member(".", commands, folders, True, whole.test_advice), *members], with_pytest)


def without(test: str | None, folders: Iterable[str]) -> str | None:
    """pytest would also collect the tests of the projects below."""
    if not test or not test.startswith(PYTEST):
        return test
    return " ".join([test, *(shlex.quote(f"--ignore={folder}") for folder in folders)])


def _folders(root: Project, patterns: list[str]) -> list[str]:
    manifests = [str(path) for path in root.files if path.name == "pyproject.toml" and path.parent.parts]
    found = []
    for pattern in patterns:
        with suppress(ValueError):  # a pattern that cannot be read names nothing
            found += [path for path in manifests if matches(path, [normpath(f"/{pattern}/pyproject.toml")])]
    return sorted(set(map(dirname, found)))


def _requirements(manifest: dict[str, object]) -> list[str]:
    lists = [
        table(manifest, "project").get("dependencies"),
        table(manifest, "build-system").get("requires"),
        table(manifest, "tool", "uv").get("dev-dependencies"),
        *table(manifest, "project", "optional-dependencies").values(),
        *table(manifest, "dependency-groups").values(),
    ]
    return [_plain(re.split(r"[^\w.-]", each.strip())[0]) for listed in lists for each in strings(listed)]


def _plain(name: str) -> str:
    return re.sub(r"[-_.]+", "-", name).lower()


def _node(root: Project) -> Members | None:
    folders = sorted(map(dirname, node_scripts.workspaces(root)))
    if not folders:
        return None
    manager = node.describe(root, "").manager
    manifests = {folder: root.json(f"{folder}/package.json") for folder in folders}
    names = {str(data.get("name")): folder for folder, data in manifests.items()}
    needs = {
        folder: [names[name] for name in _packages(data) if name in names]
        for folder, data in manifests.items()
    }

    def has(folder: str, script: str) -> bool:
        text = node_scripts.scripts(root, normpath(f"{folder}/package.json")).get(script, "")
        fans_out = folder == "." and _FANS_OUT.fullmatch(text)
        return bool(text) and not fans_out and "no test specified" not in text

    def run(here: str, script: str, places: Iterable[str]) -> str | None:
        call = f"{manager} {script if script == 'test' else f'run {script}'}"
        steps = [
            call if place == here else f"(cd {shlex.quote(relpath(f'/{place}', f'/{here}'))} && {call})"
            for place in places
            if has(place, script)
        ]
        return " && ".join(steps) or None

    members = []
    for folder in folders:
        commands = Commands(
            # A member's tests may import what its dependencies build.
            build=run(folder, "build", ["."]) or run(folder, "build", _in_order(folder, needs)),
            lint=run(folder, "lint", [folder]) or run(folder, "lint", ["."]),
            test=run(folder, "test", [folder]),
        )
        advice = node.describe(root.inside(folder), "").test_advice
        members.append(Member(folder, commands, needs[folder], bool(commands.test), advice))
    own_tests = any(has(".", script) for script in ("pretest", "test", "posttest"))
    return Members("node", members, not own_tests and any(member.has_tests for member in members))


def _packages(manifest: dict[str, object]) -> list[str]:
    listed = (each for kind in _NODE_NEEDS for each in table(manifest, kind).items())
    return [alias[1] if (alias := _ALIAS.match(str(version))) else name for name, version in listed]


def _in_order(folder: str, needs: Mapping[str, list[str]]) -> list[str]:
    """All that the folder needs, each after its own needs, and then the folder."""
    order, seen, waiting = [], {folder}, [folder]
    while waiting:
        if unseen := next((each for each in needs[waiting[-1]] if each not in seen), None):
            seen.add(unseen)
            waiting.append(unseen)
        else:
            order.append(waiting.pop())
    return order
