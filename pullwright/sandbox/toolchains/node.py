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
        build=_build(project),
        lint="npm run lint" if "lint" in found else None,
        test="npm test" if has_tests else None,
    )


def scripts(project: Project) -> dict[str, str]:
    listed = table(_manifest(project), "scripts")
    return {name: script for name, script in listed.items() if isinstance(script, str) and script}


def restore_scripts(project: Project, original: dict[str, str]) -> None:
    manifest = _manifest(project)
    if manifest and not original.items() <= scripts(project).items():
        manifest["scripts"] = scripts(project) | original
        (project.root / "package.json").write_text(json.dumps(manifest, indent=2) + "\n", encoding="utf-8")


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


def _manifest(project: Project) -> dict[str, object]:
    try:
        return table(json.loads(project.text("package.json")))
    except (ValueError, RecursionError):
        return {}
