"""The scripts in a Node project's manifests."""

import json
import re
from contextlib import suppress
from posixpath import normpath

import yaml

from pullwright.gitignore import matches
from pullwright.sandbox.toolchains.project import Project, strings, table

ROOT = "package.json"

_FOLDER = re.compile(r"""(?<![\w-])(?:cd|--prefix|--dir|--cwd|-C)[ =]+["']?([\w./@-]+)""")


def scripts(project: Project, path: str = ROOT) -> dict[str, str]:
    listed = table(project.json(path), "scripts")
    return {name: script for name, script in listed.items() if isinstance(script, str) and script}


def all_scripts(project: Project, command: str) -> dict[str, dict[str, str]]:
    """By the path of their package.json: the root's, each workspace's, and those that `command` goes to."""
    named = {normpath(f"{folder}/{ROOT}") for folder in _FOLDER.findall(command)}
    entered = [str(path) for path in project.files if str(path) in named] if named else []
    return {path: scripts(project, path) for path in (ROOT, *workspaces(project), *entered)}


def restore_scripts(project: Project, originals: dict[str, dict[str, str]]) -> None:
    """New scripts stay, except those that npm would run before or after an original one."""
    for path, original in originals.items():
        manifest, current = project.json(path), scripts(project, path)
        hooks = {prefix + name for name in original for prefix in ("pre", "post")}
        restored = {name: script for name, script in current.items() if name not in hooks} | original
        if manifest and restored != current:
            text = json.dumps(manifest | {"scripts": restored}, indent=2)
            (project.root / path).write_text(f"{text}\n", encoding="utf-8")


def workspaces(project: Project) -> list[str]:
    declared = project.json(ROOT).get("workspaces")
    folders = strings(table(declared).get("packages", declared))
    with suppress(yaml.YAMLError, ValueError, RecursionError):
        folders += strings(table(yaml.safe_load(project.text("pnpm-workspace.yaml"))).get("packages"))
    found: list[str] = []
    manifests = [str(path) for path in project.files if path.name == ROOT] if folders else []
    for folder in folders:
        with suppress(ValueError):  # a pattern that cannot be read names nothing
            pattern = normpath(f"/{folder.removeprefix('!')}/{ROOT}")
            named = [path for path in manifests if path != ROOT and matches(path, [pattern])]
            found = [path for path in found if path not in named] + ([] if folder[:1] == "!" else named)
    return found
