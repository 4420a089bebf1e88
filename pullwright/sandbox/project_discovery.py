"""Finds a repository's projects and workspace members, or reads `agent.projects`. No code is run."""

import asyncio
import re
import shlex
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from fnmatch import translate
from pathlib import Path
from posixpath import basename, dirname, normpath, relpath

from pullwright.code.file_kinds import is_test
from pullwright.config import AgentConfig, ProjectConfig, RepoConfig
from pullwright.errors import UsageError
from pullwright.git.repository import Repository
from pullwright.git.worktree import checkout
from pullwright.gitignore import matches
from pullwright.privacy import is_excluded_from_sandbox
from pullwright.sandbox.folders import scratch_folder
from pullwright.sandbox.languages import node, python
from pullwright.sandbox.languages.base import Commands
from pullwright.sandbox.languages.detection import configured_checks, configured_commands, detect
from pullwright.sandbox.languages.python import find_tests
from pullwright.sandbox.projects import WHOLE_REPO, BuildEnv, Subproject
from pullwright.sandbox.tree import ROOT, SourceTree, folder_prefix, get_strings, get_table, is_under

_MANIFESTS = (
    *("pyproject.toml", "setup.py", "*requirements*.txt", "package.json", "go.mod", "go.work", "Cargo.toml"),
    *("pom.xml", "*.gradle", "*.gradle.kts", "Gemfile"),
)
_MANIFEST = re.compile("|".join(map(translate, _MANIFESTS)))
# How every manifest names a folder that it depends on: file:../a, path = "../a", -e ../a, => ../a
_RELATIVE_PATH = re.compile(r"(?<![\w./])\.\.?/[\w./@+-]+")
# The same for a folder above it, where a script's `cd ..` must not count.
_PARENT_PATH = re.compile(r"""(?:=>|file:|link:|-e|\bpath\s*[=:])\s*["']?((?:\.\./)*\.\.)/?(?![\w./@+-])""")
_ALIAS = re.compile(r"(?:workspace|npm):(@?[^@]+)@")
# One call that does nothing but run the members' own scripts.
_RUNS_MEMBERS_SCRIPTS = re.compile(
    r"(?:(?:npx |pnpm |yarn )?(?:turbo|lerna|nx)\b|yarn workspaces\b"
    r"|(?:npm|pnpm)\b(?=.* (?:-r|--recursive|-ws|--workspaces)(?!\S)))[^;&|\n]*"
)


@dataclass(frozen=True)
class _Member:
    folder: str  # relative to the workspace's root, as are the folders in `depends_on`
    commands: Commands
    depends_on: list[str]
    has_tests: bool
    test_advice: str


@dataclass(frozen=True)
class _Workspace:
    """The packages that one package manager installs together."""

    toolchain: str
    members: list[_Member]
    separable: bool  # the members' tests together are all of the workspace's, so each can be tested alone


async def find_projects(repo: Repository, rev: str, config: RepoConfig, scratch: Path) -> list[Subproject]:
    """Return the projects of the repository at a commit."""
    agent = config.agent
    nested = (basename(entry.path) for entry in await repo.entries(rev) if "/" in entry.path)
    if not agent.projects and (configured_commands(agent) or not any(map(_MANIFEST.match, nested))):
        return [WHOLE_REPO]  # which saves a checkout
    async with scratch_folder(scratch) as folder:
        await checkout(repo, rev, folder / "tree", lambda path: is_excluded_from_sandbox(path, config))
        return await asyncio.to_thread(discover_projects, folder / "tree", agent)


def discover_projects(tree: Path, config: AgentConfig) -> list[Subproject]:
    """Return the projects in a checkout. Commands under `agent`, with no `agent.projects`, make it one."""
    if configured_commands(config) and not config.projects:
        return [WHOLE_REPO]
    root = SourceTree(tree)
    found, members = _detect_projects(root)
    if config.projects:
        known = [*found, *members]
        return [_configured_project(root, entry, config, known) for entry in config.projects]
    if all(project.path == ROOT for project in found) and len(found) < 2:
        return [WHOLE_REPO]
    projects_per_path = Counter(project.path for project in found)
    projects = []
    for project in sorted(found, key=lambda project: project.path):
        if projects_per_path[project.path] > 1:
            project = replace(project, name=f"{project.path} ({project.build_env.toolchain})")
        projects.append(project)
    return projects


def single_project(tree: Path, build_env: BuildEnv, config: AgentConfig) -> Subproject:
    """Return all that is in a build environment's folder, taken as one project."""
    configured = () if config.projects else configured_commands(config).items()
    with_commands = replace(build_env, settings=(*configured, *build_env.settings))
    project, _ = _project_at(SourceTree(tree), with_commands)
    return replace(project, build_env=build_env)


def _detect_projects(root: SourceTree) -> tuple[list[Subproject], list[Subproject]]:
    """Return the projects, and also the members of the workspaces that are tested only as a whole."""
    manifests = [path for path in root.find(*_MANIFESTS) if not is_test(f"{dirname(path)}/file")]
    folders = list(dict.fromkeys([ROOT, *(dirname(path) or ROOT for path in manifests)]))
    found: list[Subproject] = []
    inner_members: list[Subproject] = []
    covered: list[tuple[str, str]] = []  # a folder, and the toolchain whose commands reach all below it
    untested_root: dict[str, Subproject] = {}  # by its toolchain, if the root has a manifest but no tests
    root_has_manifest = any("/" not in path for path in manifests)
    for folder in folders:
        if _find_member([*found, *inner_members], folder):
            continue
        tree = root.subtree(folder)
        workspaces = list(filter(None, [_uv_workspace(tree), _node_workspace(tree)]))
        split = [workspace.toolchain for workspace in workspaces if workspace.separable]
        for workspace in workspaces:
            target = found if workspace.separable else inner_members
            target.extend(_member_projects(root, folder, workspace))
        below = [each for each in folders if each != folder and is_under(each, folder)]
        for toolchain in _remaining_toolchains(root, folder, split):
            project, lead = _project_at(root, BuildEnv(folder, toolchain), below)
            if any(is_under(folder, above) and name == lead for above, name in covered):
                continue
            if project.has_tests or (_has_build(project) and lead != "node"):
                found.append(project)
                # Go's `./...` stops at another module, unless a go.work lists it.
                if lead != "go" or root.has(normpath(f"{folder}/go.work")):
                    covered.append((folder, lead))
            elif not split and folder == ROOT:
                untested_root = {lead: project} if root_has_manifest else {}
            elif not split and not below:
                found.append(project)
    # A root manifest without tests, above projects of its own language, only holds their tools.
    taken = {name for _, name in covered} | {each.build_env.toolchain for each in found}
    found += [project for name, project in untested_root.items() if name not in taken]
    return _drop_unhelpful(found), inner_members


def _find_member(projects: Sequence[Subproject], path: str) -> Subproject | None:
    """Return the project at this path that is a workspace's member, and so is set up in another folder."""
    return next((each for each in projects if each.path == path and each.build_env.folder != path), None)


def _remaining_toolchains(root: SourceTree, folder: str, split: list[str]) -> Sequence[str | None]:
    """Return the folder's toolchains that were not split into members, or [None] for all of them together."""
    if not split:
        return [None]
    toolchains = detect(root.root, AgentConfig(), folder).toolchains
    return [toolchain.name for toolchain in toolchains if toolchain.name not in split]


def _has_build(project: Subproject) -> bool:
    return bool(project.commands and project.commands.build)


def _drop_unhelpful(found: list[Subproject]) -> list[Subproject]:
    """Drop the projects that nothing checks, so that a change in one runs the tests around it instead."""
    tested = [project for project in found if project.has_tests]
    roots = [project for project in found if project.path == ROOT]

    def is_useful(project: Subproject) -> bool:
        if project.has_tests or project.build_env.folder != project.path or project.path == ROOT:
            return True
        if any(is_under(project.path, other.path) for other in [*tested, *roots]):
            return False
        return not tested or _has_build(project)

    kept = list(filter(is_useful, found))
    return [_without_nested_tests(project, kept) for project in kept]


def _without_nested_tests(project: Subproject, projects: list[Subproject]) -> Subproject:
    """Keep a project's test command from collecting the tests of the projects inside it."""
    if not project.commands or "--ignore=" in (project.commands.test or ""):
        return project
    below = [
        each.path for each in projects if each.path != project.path and is_under(each.path, project.path)
    ]
    test = _ignore_folders(
        project.commands.test, (path.removeprefix(folder_prefix(project.path)) for path in below)
    )
    return replace(project, commands=project.commands.model_copy(update={"test": test}))


def _member_projects(root: SourceTree, home: str, workspace: _Workspace) -> Iterator[Subproject]:
    build_env = BuildEnv(home, workspace.toolchain)
    detection = detect(root.root, AgentConfig(), home, workspace.toolchain)
    shared_files = _files_directly_in(detection.files, home)
    for member in workspace.members:
        path = normpath(f"{home}/{member.folder}")
        declared = [normpath(f"{home}/{each}") for each in member.depends_on]
        commands = member.commands.model_copy(update={"setup": detection.commands.setup})
        yield Subproject(
            name=path,
            path=path,
            build_env=build_env,
            commands=commands,
            depends_on=_unique(declared + _path_dependencies(root, path)),
            shared_files=shared_files,
            has_tests=member.has_tests,
            test_advice=member.test_advice,
        )


def _project_at(root: SourceTree, build_env: BuildEnv, below: Sequence[str] = ()) -> tuple[Subproject, str]:
    """Return the project in a build environment's folder, and the name of its leading toolchain.

    `below` are the folders inside it that have manifests of their own.
    """
    path = build_env.folder
    detection = detect(root.root, build_env.apply_settings(RepoConfig()).agent, path, build_env.toolchain)
    lead, commands = detection.toolchains[0], detection.commands
    is_test_configured = "test" in dict(build_env.settings)
    has_tests = bool(commands.test) and (is_test_configured or not lead.untested)
    if lead.name == "python" and commands.test == lead.commands.test and not is_test_configured:
        # Settings for tools at the root do not make the tests of the projects below its own.
        tests = (f"{folder_prefix(path)}{test}" for test in find_tests(root.subtree(path)))
        has_tests = any(not any(is_under(test, each) for each in below) for test in tests)
    project = Subproject(
        name=path,
        path=path,
        build_env=build_env,
        commands=commands,
        depends_on=_unique(_path_dependencies(root, path)),
        shared_files=_files_directly_in(detection.files, path),
        has_tests=has_tests,
        test_advice=lead.test_advice,
    )
    return project, lead.name


def _files_directly_in(files: list[str], home: str) -> tuple[str, ...]:
    return tuple(path for path in files if (dirname(path) or ROOT) == home)


def _path_dependencies(root: SourceTree, folder: str) -> list[str]:
    """Return the files and folders that the manifests in a folder name by a relative path."""
    tree = root.subtree(folder)
    names = [name for name in tree.names() if matches(name, (*_MANIFESTS, "tsconfig*.json"))]
    words = (word for name in names for word in _RELATIVE_PATH.findall(tree.text(name)))
    paths = (normpath(f"{folder}/{word}") for word in words)
    outside = (path for path in paths if folder == ROOT or not is_under(path, folder))
    found = [path for path in outside if path != ROOT and not path.startswith("..") and root.has(path)]
    above = (normpath(f"{folder}/{word}") for name in names for word in _PARENT_PATH.findall(tree.text(name)))
    return [*found, *(path for path in above if not path.startswith(".."))]


def _unique(paths: Sequence[str]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(paths))


def _configured_project(
    root: SourceTree, entry: ProjectConfig, config: AgentConfig, known: list[Subproject]
) -> Subproject:
    """Return the project for one entry of `agent.projects`. What the entry does not set is detected.

    A workspace's member keeps the workspace's build environment, unless it has a setup command of its own.
    """
    path, configured = entry.path, configured_commands(config) | configured_commands(entry)
    if not root.has_folder(path):
        raise UsageError(f"agent.projects: the path {path!r} is not in the repository.")
    for dependency in entry.depends_on:
        if not (root.has_folder(dependency) or root.has(dependency)):
            raise UsageError(f"agent.projects: the depends_on {dependency!r} is not in the repository.")
    image = (("image", entry.image),) if entry.image else ()
    member = _find_member(known, path)
    if member and member.commands:
        texts = member.commands.model_dump()
        texts |= {name: text.strip() or None for name, text in configured.items()}
        build_env = replace(member.build_env, settings=image)
        if "setup" in configured:
            build_env = BuildEnv(path, None, (*((name, text or "") for name, text in texts.items()), *image))
        has_tests = bool(texts["test"]) and (member.has_tests or "test" in configured)
        project = replace(member, build_env=build_env, commands=Commands(**texts), has_tests=has_tests)
    else:
        project, _ = _project_at(root, BuildEnv(path, None, (*configured.items(), *image)))
    depends_on = _with_indirect_dependencies([*project.depends_on, *entry.depends_on], known)
    return replace(
        project,
        name=path,
        depends_on=depends_on,
        timeout=entry.timeout,
        checks=configured_checks(entry),
        test_report=entry.test_report,
    )


def _with_indirect_dependencies(direct: list[str], known: list[Subproject]) -> tuple[str, ...]:
    """Follow dependencies, since one listed project may depend on another through unlisted ones."""
    paths = list(direct)
    for path in paths:  # grows as dependencies are found
        for project in known:
            if project.path != ROOT and is_under(path, project.path):
                paths += [each for each in project.depends_on if each not in paths]
    return _unique(paths)


def _ignore_folders(test: str | None, folders: Iterable[str]) -> str | None:
    """Make a pytest command skip these folders, whose tests belong to other projects."""
    if not test or not python.runs_pytest(test):
        return test
    return " ".join([test, *(shlex.quote(f"--ignore={folder}") for folder in folders)])


def _uv_workspace(root: SourceTree) -> _Workspace | None:
    declared = get_table(root.toml("pyproject.toml"), "tool", "uv", "workspace")
    left_out = _uv_member_folders(root, get_strings(declared.get("exclude")))
    listed = _uv_member_folders(root, get_strings(declared.get("members")))
    folders = [folder for folder in listed if folder not in left_out]
    if not folders:
        return None
    whole = python.detect_toolchain(root)
    manifests = {folder: root.toml(f"{folder}/pyproject.toml") for folder in folders}
    names = {_project_name(data): folder for folder, data in manifests.items()}
    names.setdefault(_project_name(root.toml("pyproject.toml")), ".")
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
        members.append(_Member(folder, commands, depends_on, bool(python.find_tests(tree)), test_advice))
    member_prefixes = tuple(f"{folder}/" for folder in folders)
    if all(str(test).startswith(member_prefixes) for test in python.find_tests(root)):
        return _Workspace("python", members, separable=True)
    # The root has tests of its own, so it counts as one more member. Only pytest can leave the others out.
    commands = Commands(lint=whole.commands.lint, test=_ignore_folders(whole.commands.test, folders))
    root_member = _Member(".", commands, folders, has_tests=True, test_advice=whole.test_advice)
    return _Workspace("python", [root_member, *members], separable=with_pytest)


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
    requirements = (each.strip() for listed in lists for each in get_strings(listed))
    return [_normalize_package_name(re.split(r"[^\w.-]", each)[0]) for each in requirements]


def _project_name(manifest: dict[str, object]) -> str:
    return _normalize_package_name(str(get_table(manifest, "project").get("name")))


def _normalize_package_name(name: str) -> str:
    return re.sub(r"[-_.]+", "-", name).lower()


def _node_workspace(root: SourceTree) -> _Workspace | None:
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
        members.append(_Member(folder, commands, depends_on[folder], bool(commands.test), test_advice))
    own_tests = any(has_script(".", script) for script in ("pretest", "test", "posttest"))
    separable = not own_tests and any(member.has_tests for member in members)
    return _Workspace("node", members, separable=separable)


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
