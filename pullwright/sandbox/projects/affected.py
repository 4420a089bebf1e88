"""Which projects a change can break. In doubt, more."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from posixpath import dirname

from pullwright.code.file_kinds import is_documentation
from pullwright.sandbox.projects.model import ROOT, WHOLE, Subproject, is_under, prefix


@dataclass(frozen=True)
class Cause:
    """Of a project's being affected: a file of its own, a file that it shares, or a project that it needs."""

    kind: str  # "changed", "shares" or "depends on"
    subject: str  # the file or the project


def owners(projects: Sequence[Subproject], path: str) -> list[Subproject]:
    """The innermost project around the path. Two toolchains may have one folder."""
    around = [project for project in projects if is_under(path, project.path)]
    depth = max((len(prefix(project.path)) for project in around), default=0)
    return [project for project in around if len(prefix(project.path)) == depth]


def affected(projects: Sequence[Subproject], paths: Collection[str]) -> dict[Subproject, Cause]:
    """In the order of `projects`."""
    if [*projects] == [WHOLE]:
        return {WHOLE: Cause("changed", ROOT)}
    causes: dict[Subproject, Cause] = {}
    for path in paths:
        for project in owners(projects, path):
            causes.setdefault(project, Cause("changed", path))
    for path in paths:
        users = (each for each in projects if any(is_under(path, need) for need in each.needs))
        for project in _sharing(projects, path):
            causes.setdefault(project, Cause("shares", path))
        for project in users:
            subject = next((owner.name for owner in owners(projects, path) if owner.path != ROOT), path)
            causes.setdefault(project, Cause("depends on", subject))
    waiting = [*causes]
    for reached in waiting:
        for project in projects:
            if project not in causes and _needs(project, reached):
                causes[project] = Cause("depends on", reached.name)
                waiting.append(project)
    return {project: causes[project] for project in projects if project in causes}


def _needs(project: Subproject, other: Subproject) -> bool:
    inside = other.path != ROOT and any(is_under(need, other.path) for need in project.needs)
    return inside or any(is_under(other.path, need) for need in project.needs)


def _sharing(projects: Sequence[Subproject], path: str) -> list[Subproject]:
    """A file beside or between projects may be read by any of them: settings, a schema, a script."""
    if is_documentation(path):
        return []
    if users := [project for project in projects if path in project.shared]:
        return users
    folders = {ROOT, *(folder for each in projects for folder in (each.path, each.site.folder))}
    folder = max((each for each in folders if is_under(path, each)), key=lambda each: len(prefix(each)))
    owned = any(each.path == folder and (each.has_tests or folder != ROOT) for each in projects)
    if owned and (dirname(path) or ROOT) != folder:
        return []
    return [project for project in projects if is_under(project.path, folder)]
