"""Node, with npm."""

import json
from contextlib import suppress
from posixpath import normpath

from pullwright.globs import matches
from pullwright.sandbox.toolchains.project import Commands, Project, table

_ROOT = "package.json"
_NEEDS_INSTALL = ("dependencies", "devDependencies", "optionalDependencies", "peerDependencies", "workspaces")


def detect(project: Project) -> Commands | None:
    if not project.has(_ROOT):
        return None
    found = scripts(project)
    # `npm init` writes a test script that only fails.
    has_tests = "test" in found and "no test specified" not in found["test"]
    return Commands(
        setup=_setup(project),
        build=_build(project),
        lint="npm run lint" if "lint" in found else None,
        test="npm test" if has_tests else None,
    )


def scripts(project: Project, path: str = _ROOT) -> dict[str, str]:
    listed = table(_manifest(project, path), "scripts")
    return {name: script for name, script in listed.items() if isinstance(script, str) and script}


def all_scripts(project: Project) -> dict[str, dict[str, str]]:
    """The root's and each workspace's, by the path of their package.json."""
    return {path: scripts(project, path) for path in (_ROOT, *_workspaces(project))}


def restore_scripts(project: Project, originals: dict[str, dict[str, str]]) -> None:
    """New scripts stay, except those that npm would run before or after an original one."""
    for path, original in originals.items():
        manifest, current = _manifest(project, path), scripts(project, path)
        hooks = {prefix + name for name in original for prefix in ("pre", "post")}
        restored = {name: script for name, script in current.items() if name not in hooks} | original
        if manifest and restored != current:
            text = json.dumps(manifest | {"scripts": restored}, indent=2)
            (project.root / path).write_text(f"{text}\n", encoding="utf-8")


def _workspaces(project: Project) -> list[str]:
    declared = _manifest(project).get("workspaces")
    folders = table(declared).get("packages", declared)
    if not isinstance(folders, list):
        return []
    manifests = [str(path) for path in project.files() if path.name == _ROOT]
    found = []
    for folder in folders:
        with suppress(ValueError):  # a pattern that cannot be read names nothing
            found += [path for path in manifests if matches(path, [normpath(f"/{folder}/{_ROOT}")])]
    return found


def _build(project: Project) -> str | None:
    if "build" in scripts(project):
        return "npm run build"
    # Set-up runs `prepare` on the base, and what that builds would hide a change to the source.
    return "npm run prepare" if "prepare" in scripts(project) and _setup(project) else None


def _setup(project: Project) -> str | None:
    if not any(map(_manifest(project).get, _NEEDS_INSTALL)):
        return None
    locked = project.has("package-lock.json") or project.has("npm-shrinkwrap.json")
    return "npm ci" if locked else "npm install --no-package-lock"


def _manifest(project: Project, path: str = _ROOT) -> dict[str, object]:
    try:
        return table(json.loads(project.text(path)))
    except (ValueError, RecursionError):
        return {}
