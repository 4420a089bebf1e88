"""Reads package.json files: their workspaces, and the scripts that a command leads to."""

import json
import re
from contextlib import suppress
from posixpath import normpath

import yaml

from pullwright.gitignore import matches
from pullwright.sandbox.tree import SourceTree, first_match, get_strings, get_table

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


def with_reached_scripts(tree: SourceTree, command: str) -> str:
    """Return a command and the package scripts that it may lead to, as one text."""
    return "\n".join([command, *reached_scripts(tree, command).values()])


def restore_scripts(tree: SourceTree, originals: dict[str, dict[str, str]]) -> None:
    """Write the original scripts back. New ones stay, unless npm would run them around an original."""
    for path, original in originals.items():
        manifest, current = tree.json(path), package_scripts(tree, path)
        hooks = {prefix + name for name in original for prefix in ("pre", "post")}
        restored = {name: script for name, script in current.items() if name not in hooks} | original
        if manifest and restored != current:
            # A format check may read the file.
            indent = first_match(r'^([ \t]+)"', tree.text(path)) or "  "
            text = json.dumps(manifest | {"scripts": restored}, indent=indent, ensure_ascii=False)
            (tree.root / path).write_text(f"{text}\n", encoding="utf-8", errors="backslashreplace")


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
