"""Node, with npm."""

import json

from pullwright.sandbox.toolchains.project import Commands, Project, table

_NEEDS_INSTALL = ("dependencies", "devDependencies", "optionalDependencies", "peerDependencies", "workspaces")


def detect(project: Project) -> Commands | None:
    if not project.has("package.json"):
        return None
    found = scripts(project)
    # `npm init` writes a test script that only fails.
    has_tests = "test" in found and "no test specified" not in found["test"]
    return Commands(
        setup=_setup(project),
        build="npm run build" if "build" in found else None,
        lint="npm run lint" if "lint" in found else None,
        test="npm test" if has_tests else None,
    )


def scripts(project: Project) -> dict[str, str]:
    listed = table(_manifest(project), "scripts")
    return {name: script for name, script in listed.items() if isinstance(script, str) and script}


def _setup(project: Project) -> str | None:
    if not any(map(_manifest(project).get, _NEEDS_INSTALL)):
        return None
    locked = project.has("package-lock.json") or project.has("npm-shrinkwrap.json")
    return "npm ci" if locked else "npm install --no-package-lock"


def _manifest(project: Project) -> dict[str, object]:
    try:
        return table(json.loads(project.text("package.json")))
    except (ValueError, RecursionError):
        return {}
