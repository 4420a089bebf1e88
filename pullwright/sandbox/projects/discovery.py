"""Finds a repository's projects, or takes them from `agent.projects`. No repository code is run."""

import asyncio
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from fnmatch import translate
from pathlib import Path
from posixpath import basename, dirname, normpath

from pullwright.code.file_kinds import is_test
from pullwright.config.models import AgentConfig, ProjectConfig, RepoConfig
from pullwright.errors import UsageError
from pullwright.git.repository import Repository
from pullwright.git.worktree import checkout
from pullwright.gitignore import matches
from pullwright.privacy import is_excluded_from_sandbox
from pullwright.sandbox.detect import detect, given_commands
from pullwright.sandbox.projects.model import ROOT, WHOLE, Site, Subproject, is_under, prefix
from pullwright.sandbox.projects.workspaces import Members, without, workspaces
from pullwright.sandbox.scratch import scratch_folder
from pullwright.sandbox.toolchains.project import Commands, Project
from pullwright.sandbox.toolchains.python_tests import find_tests

_MANIFESTS = (
    *("pyproject.toml", "setup.py", "*requirements*.txt", "package.json", "go.mod", "go.work", "Cargo.toml"),
    *("pom.xml", "*.gradle", "*.gradle.kts", "Gemfile"),
)
_MANIFEST = re.compile("|".join(map(translate, _MANIFESTS)))
# How every manifest names a folder that it depends on: file:../a, path = "../a", -e ../a, => ../a
_RELATIVE = re.compile(r"(?<![\w./])\.\.?/[\w./@+-]+")
# The same for a folder above it, where a script's `cd ..` must not count.
_ABOVE = re.compile(r"""(?:=>|file:|link:|-e|\bpath\s*[=:])\s*["']?((?:\.\./)*\.\.)/?(?![\w./@+-])""")


async def find_projects(repo: Repository, rev: str, config: RepoConfig, scratch: Path) -> list[Subproject]:
    agent = config.agent
    nested = (basename(entry.path) for entry in await repo.entries(rev) if "/" in entry.path)
    if not agent.projects and (given_commands(agent) or not any(map(_MANIFEST.match, nested))):
        return [WHOLE]  # which saves a checkout
    async with scratch_folder(scratch) as folder:
        await checkout(repo, rev, folder / "tree", lambda path: is_excluded_from_sandbox(path, config))
        return await asyncio.to_thread(discover, folder / "tree", agent)


def discover(tree: Path, config: AgentConfig) -> list[Subproject]:
    """Commands under `agent` with no `agent.projects` are for the repository as a whole."""
    if given_commands(config) and not config.projects:
        return [WHOLE]
    root = Project(tree)
    found, members = _detected(root)
    if config.projects:
        known = [*found, *members]
        return [_configured(root, entry, config, known) for entry in config.projects]
    if all(project.path == ROOT for project in found) and len(found) < 2:
        return [WHOLE]
    twins = Counter(project.path for project in found)
    return [
        replace(each, name=f"{each.path} ({each.site.toolchain})") if twins[each.path] > 1 else each
        for each in sorted(found, key=lambda project: project.path)
    ]


def _detected(root: Project) -> tuple[list[Subproject], list[Subproject]]:
    """The projects, and the members of the workspaces that are tested as a whole."""
    manifests = [path for path in root.find(*_MANIFESTS) if not is_test(f"{dirname(path)}/file")]
    folders = list(dict.fromkeys([ROOT, *(dirname(path) or ROOT for path in manifests)]))
    found: list[Subproject] = []
    inner: list[Subproject] = []
    covered: list[tuple[str, str]] = []  # a folder, and the toolchain that has seen to all below it
    idle: dict[str, Subproject] = {}  # the root, by its toolchain, if it has a manifest but no tests
    for folder in folders:
        if any(each.path == folder != each.site.folder for each in (*found, *inner)):
            continue
        spaces = workspaces(root.inside(folder))
        split = [space.toolchain for space in spaces if space.separable]
        for space in spaces:
            (found if space.separable else inner).extend(_members(root, folder, space))
        others = [None] if not split else _toolchains(root, folder, but=split)
        below = [each for each in folders if each != folder and is_under(each, folder)]
        for toolchain in others:
            project, lead = _alone(root, Site(folder, toolchain), below)
            # `./...` stops at another module, unless a go.work lists it.
            reaches = lead != "go" or root.has(normpath(f"{folder}/go.work"))
            if any(is_under(folder, above) and name == lead for above, name in covered):
                continue
            if project.has_tests or (project.commands and project.commands.build and lead != "node"):
                found.append(project)
                covered += [(folder, lead)] if reaches else []
            elif not split and folder == ROOT:
                idle = {lead: project} if any("/" not in path for path in manifests) else {}
            elif not split and not below:
                found.append(project)
    # Above projects of its own language, such a manifest only holds their tools.
    taken = {name for _, name in covered} | {each.site.toolchain for each in found}
    found += [project for name, project in idle.items() if name not in taken]
    return _worth_it(found), inner


def _toolchains(root: Project, folder: str, but: list[str]) -> Sequence[str | None]:
    names = (each.name for each in detect(root.root, AgentConfig(), Site(folder)).toolchains)
    return [name for name in names if name not in but]


def _worth_it(found: list[Subproject]) -> list[Subproject]:
    """A project that can show nothing would only keep a change in it from the tests around it."""
    tested = [project for project in found if project.has_tests]
    roots = [project for project in found if project.path == ROOT]

    def counts(project: Subproject) -> bool:
        if project.has_tests or project.site.folder != project.path or project.path == ROOT:
            return True
        if any(is_under(project.path, other.path) for other in [*tested, *roots]):
            return False
        return not tested or bool(project.commands and project.commands.build)

    kept = list(filter(counts, found))
    return [_apart(project, kept) for project in kept]


def _apart(project: Subproject, projects: list[Subproject]) -> Subproject:
    if not project.commands or "--ignore=" in (project.commands.test or ""):
        return project
    below = [
        each.path for each in projects if each.path != project.path and is_under(each.path, project.path)
    ]
    test = without(project.commands.test, (path.removeprefix(prefix(project.path)) for path in below))
    return replace(project, commands=project.commands.model_copy(update={"test": test}))


def _members(root: Project, home: str, space: Members) -> Iterator[Subproject]:
    site = Site(home, space.toolchain)
    detection = detect(root.root, AgentConfig(), site)
    shared = _shared(detection.files, home)
    for member in space.members:
        path = normpath(f"{home}/{member.folder}")
        needs = [*(normpath(f"{home}/{each}") for each in member.needs), *_mentioned(root, path)]
        commands = member.commands.model_copy(update={"setup": detection.commands.setup})
        yield Subproject(path, path, site, commands, _unique(needs), shared, member.has_tests, member.advice)


def alone(tree: Path, site: Site, config: AgentConfig) -> Subproject:
    """All that is in the site's folder, taken as one project."""
    given = () if config.projects else given_commands(config).items()
    project, _ = _alone(Project(tree), replace(site, settings=(*given, *site.settings)))
    return replace(project, site=site)


def _alone(root: Project, site: Site, below: Sequence[str] = ()) -> tuple[Subproject, str]:
    """With the name of its toolchain."""
    path = site.folder
    detection = detect(root.root, site.configured(RepoConfig()).agent, site)
    lead, commands = detection.toolchains[0], detection.commands
    has_tests = bool(commands.test) and ("test" in dict(site.settings) or not lead.untested)
    if lead.name == "python" and commands.test == lead.commands.test and "test" not in dict(site.settings):
        # Settings for tools at the root do not make the tests of the projects below its own.
        tests = (f"{prefix(path)}{test}" for test in find_tests(root.inside(path)))
        has_tests = any(not any(is_under(test, each) for each in below) for test in tests)
    needs, shared = _unique(_mentioned(root, path)), _shared(detection.files, path)
    return Subproject(path, path, site, commands, needs, shared, has_tests, lead.test_advice), lead.name


def _shared(files: list[str], home: str) -> tuple[str, ...]:
    return tuple(path for path in files if (dirname(path) or ROOT) == home)


def _mentioned(root: Project, folder: str) -> list[str]:
    project = root.inside(folder)
    names = [name for name in project.names() if matches(name, (*_MANIFESTS, "tsconfig*.json"))]
    words = (word for name in names for word in _RELATIVE.findall(project.text(name)))
    paths = (normpath(f"{folder}/{word}") for word in words)
    outside = (path for path in paths if folder == ROOT or not is_under(path, folder))
    found = [path for path in outside if path != ROOT and not path.startswith("..") and root.has(path)]
    above = (normpath(f"{folder}/{word}") for name in names for word in _ABOVE.findall(project.text(name)))
    return [*found, *(path for path in above if not path.startswith(".."))]


def _unique(paths: Sequence[str]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(paths))


def _configured(
    root: Project, entry: ProjectConfig, config: AgentConfig, known: list[Subproject]
) -> Subproject:
    """What is not given is detected. A member keeps its workspace's set-up unless it has one of its own."""
    path, given = entry.path, given_commands(config) | given_commands(entry)
    for key, named in ("path", path), *(("depends_on", each) for each in entry.depends_on):
        if not (root.has_folder(named) or (key == "depends_on" and root.has(named))):
            raise UsageError(f"agent.projects: the {key} {named!r} is not in the repository.")
    image = (("image", entry.image),) if entry.image else ()
    member = next((each for each in known if each.path == path != each.site.folder), None)
    if member and member.commands:
        texts = member.commands.model_dump() | {name: text.strip() or None for name, text in given.items()}
        site = replace(member.site, settings=image)
        if "setup" in given:
            site = Site(path, None, (*((name, text or "") for name, text in texts.items()), *image))
        has_tests = bool(texts["test"]) and (member.has_tests or "test" in given)
        project = replace(member, site=site, commands=Commands(**texts), has_tests=has_tests)
    else:
        project, _ = _alone(root, Site(path, None, (*given.items(), *image)))
    # The way from one listed project to another may lead through some that are not listed.
    needs = [*project.needs, *entry.depends_on]
    for need in needs:
        needs += [
            more
            for each in known
            if is_under(need, each.path) and each.path != ROOT
            for more in each.needs
            if more not in needs
        ]
    return replace(project, name=path, needs=_unique(needs), timeout=entry.timeout)
