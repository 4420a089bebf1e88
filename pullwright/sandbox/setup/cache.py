"""The dependency cache: which files a setup's result depends on, and how one is found or made.

A key covers the recipe (programs, commands, variables and network) and a scope of the tree's files. The scope
is chosen after setup has run, from what it read and left behind, so a lookup tries each scope's key.
"""

import asyncio
import hashlib
import json
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from fnmatch import translate
from functools import cached_property
from itertools import chain
from pathlib import Path
from posixpath import normpath
from typing import Literal

from pullwright.code.file_kinds import is_test
from pullwright.git.diff import SUBMODULE
from pullwright.git.repository import GitEntry
from pullwright.sandbox.files import disk_usage
from pullwright.sandbox.folders import FolderCache
from pullwright.sandbox.languages.detection import Detection
from pullwright.sandbox.recipes.roles import Role, role_of
from pullwright.sandbox.recipes.tasks.commands import split_commands, words_of
from pullwright.sandbox.setup.environment import Environment, SetupContext, SetupRecord, read_record
from pullwright.sandbox.tree import SourceTree, folder_prefix, get_table

_FORMAT_VERSION = 3  # of an entry's folder

# Which files a key covers: those that declare dependencies, those and the project's source, or all.
Scope = Literal["declared", "source", "all"]
_SCOPES: tuple[Scope, ...] = ("declared", "source", "all")
TreeFiles = Mapping[str, GitEntry]


def _any_of(*patterns: str) -> re.Pattern[str]:
    return re.compile("|".join(map(translate, patterns)))


_LOCK_FILES = (
    "*.lock",
    "*-lock.json",
    "*-lock.yaml",
    "*.lock.json",
    "*.lockfile",
    "npm-shrinkwrap.json",
    "go.sum",
)
LOCK_FILE = _any_of(*_LOCK_FILES)
# Wherever they lie: detection cannot know what a repository's own setup command reads.
_DECLARING_FILE = _any_of(
    *_LOCK_FILES,
    *("pyproject.toml", "setup.py", "setup.cfg", "*requirements*.txt", "*constraints*.txt", "Pipfile"),
    *("uv.toml", "poetry.toml", "package.json", ".npmrc", ".yarnrc*", "pnpm-workspace.yaml", ".pnpmfile.*"),
    *("go.mod", "go.work", "Cargo.toml", "pom.xml", "*.gradle", "*.gradle.kts", "*.versions.toml"),
    *("Gemfile", "*.gemspec", "*.??proj", "*.props", "global.json", "*.whl", "*.tgz"),
    *("pylock*.toml", "gems.locked", "Package.resolved", "conda-lock.yml", "go.work.sum"),
)
_DECLARING_FOLDER = re.compile(r"(?:^|/)(?:requirements|patches|\.yarn)/")
# What installers leave in a tree. All else that setup leaves is taken to be made from the source.
_INSTALLER_OUTPUT = _any_of(*_LOCK_FILES, "vendor", "bundle", "obj", "venv", ".pnp.*", "_version.py")
_INSTALLER_FOLDER = _any_of(
    *("node_modules", ".yarn", ".pnpm-store", ".husky", ".bundle", ".gradle"),
    *("*.egg-info", ".eggs", "__pycache__", ".venv", ".tox", ".nox"),
)
# These stand beside installs, and put none of the project's code anywhere.
_HARMLESS_PROGRAMS = ("cd", "export", "true", ":", "husky", "lefthook", "simple-git-hooks", "patch-package")
_COMPILING_INSTALLERS = ("go", "cargo")  # they can be given the project's own package
_SCRIPT = re.compile(r"\.(?:py|[cm]?[jt]sx?|rb)$")
_PROSE = re.compile(r"\.(?:md|rst)$")
# Installers read these for a package's description.
_PACKAGE_NOTES = re.compile(
    r"(?i)(?:^|/)(?:readme|change(?:s|log)|history|news|licen[cs]e|authors)\.(?:md|rst)$"
)
_WORD = re.compile(r"[\w./@+-]+")
_INSTALL_HOOKS = ("preinstall", "install", "postinstall", "prepare")
# Some package managers copy such a dependency into node_modules, where a workspace is only linked.
_COPIED_DEPENDENCY = re.compile(r':\s*"file:|"injected"\s*:\s*true')

# Build plugins that derive a version from the commit, and the commands with which a script would.
_VERSION_FROM_GIT = re.compile(
    r"[-_.](?:scm|vcs)\b|[\"']scm[\"']|\bvcs[-_]|version(?:eer|ingit)|dunamai|dynamic[-_]versioning|\bpbr\b"
    r"|miniver|\bminver\b|git[-_.]?(?:version|describe|rev|commit-id)|vergen|axion"
    r"|\bgit\W{1,6}(?:describe|rev-parse (?!--show|--git|--is)|rev-parse\W{2}|rev-list|log|show|tag)",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class SetupInputs:
    """All that the result of setup may depend on."""

    recipe: str  # everything but the files: programs, commands, variables and git's history
    named: frozenset[str]  # the files that detection or the setup command names
    builds: bool = False  # setup is known to compile or copy the project's own code
    is_custom: bool = False  # it does more than call package managers, so any file that it reads may matter

    @classmethod
    def read(
        cls, tree: SourceTree, files: TreeFiles, detection: Detection, configured: str, recipe: object
    ) -> "SetupInputs":
        """Work out the inputs from a checkout. `configured` is the repository's own setup command, if any."""
        manifests = {path: tree.text(path) for path in files if path.rpartition("/")[2] == "package.json"}
        commands = [(folder_prefix(detection.folder), detection.full_setup or "")]
        commands += [
            (path.removesuffix("package.json"), _install_hooks(text)) for path, text in manifests.items()
        ]
        named = {*detection.files, *_named_files(tree, files, commands)}
        copies = any(_COPIED_DEPENDENCY.search(text) for path, text in manifests.items() if not is_test(path))
        builds = bool(detection.commands.setup and (detection.toolchains[0].builds_own_code or copies))
        hooks = _install_hooks(manifests.get(f"{folder_prefix(detection.folder)}package.json", ""))
        is_custom = not _only_installs(f"{configured}\n{hooks}")
        return cls(json.dumps(recipe, sort_keys=True), frozenset(named), builds, is_custom)

    def scope(self, record: SetupRecord) -> Scope:
        """Return the scope that a result depends on, judging by what setup read and left behind."""
        built = [path for path in record.produced.paths if not _is_installer_output(path)]
        # A package manager also reads source files, but only for metadata such as the version.
        read = record.files_read if self.is_custom else []
        used = [
            path for path in read if not self._is_declaring_path(path) and not _PACKAGE_NOTES.search(path)
        ]
        if any(is_test(path) or is_test(f"{path}/") for path in built) or not all(map(_is_source, used)):
            return "all"
        return "source" if built or used or self.builds or record.copied_source else "declared"

    def declares(self, entry: GitEntry) -> bool:
        """Return whether a file declares or locks dependencies."""
        return self._is_declaring_path(entry.path) or entry.mode == SUBMODULE

    def _is_declaring_path(self, path: str) -> bool:
        known = _DECLARING_FILE.match(path.rpartition("/")[2]) or _DECLARING_FOLDER.search(path)
        return bool(known) or path in self.named

    def reads(self, entry: GitEntry, scope: Scope) -> bool:
        """Return whether a file lies in the scope."""
        if scope == "all" or self.declares(entry):
            return True
        return scope == "source" and _is_source(entry.path)

    def key(self, files: TreeFiles, scope: Scope) -> str:
        """Return the cache key for a tree with these files."""
        read = [(entry.path, entry.mode, entry.id) for entry in files.values() if self.reads(entry, scope)]
        return hashlib.sha256(json.dumps([self.recipe, scope, sorted(read)]).encode()).hexdigest()

    def changed(self, before: TreeFiles, after: TreeFiles, scope: Scope) -> list[GitEntry]:
        """Return both versions of each file in the scope that differs between two trees."""
        return [entry for entry in {*before.values()} ^ {*after.values()} if self.reads(entry, scope)]


@dataclass(frozen=True)
class StagedTree:
    """A checkout in which setup has not run yet."""

    context: SetupContext
    tree: Path
    files: TreeFiles
    left_out: Sequence[str]  # what could not be fetched, and what is excluded
    is_dirty: bool = False  # whether git finds its tracked files changed

    @cached_property
    def inputs(self) -> SetupInputs:
        context, toolchains = self.context, self.context.toolchains
        programs = [context.sandbox.identity, dict(toolchains.versions), list(toolchains.path)]
        commands = [context.detection.setup_script(), context.variables]
        # What was installed with the operator's credentials is not for a run without them, such as a fork's.
        # And an install that skipped an optional download must run again once its host is allowed.
        network = [context.sandbox.registries, context.sandbox.hosts, sorted(context.config.setup_hosts)]
        recipe = [_FORMAT_VERSION, programs, commands, network, list(self.left_out)]
        configured = context.config.setup or context.detection.recipe.setup or ""
        inputs = SetupInputs.read(SourceTree(self.tree), self.files, context.detection, configured, recipe)
        return replace(inputs, recipe=inputs.recipe + self._revision(inputs))

    def _revision(self, inputs: SetupInputs) -> str:
        """Return a digest of what setup may take from git: the tags, and the commit if it is known to."""
        if not (history := self.context.history):
            return ""
        tree = SourceTree(self.tree)
        paths = (path for path, entry in self.files.items() if inputs.declares(entry))
        manifests = (path for path in paths if not LOCK_FILE.match(path.rpartition("/")[2]))
        texts = chain([self.context.detection.full_setup or ""], map(tree.text, manifests))
        exact = [history.record.head, self.is_dirty] if any(map(_VERSION_FROM_GIT.search, texts)) else []
        return hashlib.sha256(json.dumps([history.tags, exact]).encode()).hexdigest()

    def key(self, scope: Scope) -> str:
        return self.inputs.key(self.files, scope)


@dataclass(frozen=True)
class Installation:
    """An environment, with the inputs and the files for which it was installed."""

    environment: Environment
    inputs: SetupInputs
    files: TreeFiles

    def changed_inputs(self, files: TreeFiles) -> list[GitEntry]:
        """Return both versions of each file that differs in another tree, and that setup depends on."""
        scope = self.inputs.scope(self.environment.record)
        return self.inputs.changed(self.files, files, scope)

    def outdated_while_editing(self, files: TreeFiles) -> bool:
        """Return whether a work tree needs another setup. An editable install runs Python code as edited."""
        return any(
            self.inputs.declares(entry) or not entry.path.endswith(".py")
            for entry in self.changed_inputs(files)
        )


async def find_installation(staged: StagedTree, caches: Sequence[FolderCache]) -> Installation | None:
    """Return the cached install that suits a tree, if there is one. A damaged entry is discarded."""

    def look_up() -> Installation | None:
        for key in map(staged.key, _SCOPES):
            for cache in caches:
                entry = cache.find(key)
                if entry is None:
                    continue
                if record := read_record(entry.path):
                    cached = record.setup is not None
                    environment = Environment(staged.context, entry.path, record, cached=cached, lock=entry)
                    return Installation(environment, staged.inputs, staged.files)
                cache.discard(entry)
        return None

    return await asyncio.to_thread(look_up)


async def create_installation(staged: StagedTree, cache: FolderCache, *, trusted: bool) -> Installation:
    """Run setup in a tree, and cache the result if it succeeds.

    Setup can run any file, so the result for a tree that is not trusted is cached for that very tree alone.
    """
    inputs = await asyncio.to_thread(lambda: staged.inputs)
    draft = await asyncio.to_thread(cache.draft)
    try:
        record = await staged.context.install(staged.tree, draft.path)
        if not record.setup or record.setup.ok:
            scope = inputs.scope(record) if trusted else "all"
            key = await asyncio.to_thread(staged.key, scope)
            await asyncio.to_thread(cache.publish, draft, key, await disk_usage([draft.path]))
    except BaseException:
        draft.close()
        raise
    return Installation(Environment(staged.context, draft.path, record, lock=draft), inputs, staged.files)


def _only_installs(script: str) -> bool:
    """Return whether every command of a script is a package manager that installs dependencies."""
    commands = filter(None, (words_of(text.strip("(){} ")) for text in split_commands(script)[::2]))
    return "$(" not in script and all(
        words[0] in _HARMLESS_PROGRAMS
        or (role_of(words) is Role.INSTALL and words[0] not in _COMPILING_INSTALLERS)
        for words in commands
    )


def _is_source(path: str) -> bool:
    """Return whether a file is in the "source" scope, which leaves out prose and test scripts."""
    return not _PROSE.search(path) and not (_SCRIPT.search(path) and is_test(path))


def _is_installer_output(path: str) -> bool:
    parts = path.split("/")
    return bool(_INSTALLER_OUTPUT.match(parts[-1])) or any(map(_INSTALLER_FOLDER.match, parts))


def _install_hooks(manifest: str) -> str:
    try:
        scripts = get_table(json.loads(manifest), "scripts")
    except (ValueError, RecursionError):
        return ""
    return "\n".join(str(scripts.get(name, "")) for name in _INSTALL_HOOKS)


def _named_files(tree: SourceTree, files: TreeFiles, commands: Iterable[tuple[str, str]]) -> set[str]:
    """Return the files that these commands name, each from its folder, and those that these name in turn."""
    found: set[str] = set()
    pending = list(commands)
    while pending:
        folder, text = pending.pop()
        words = {"Makefile" if word == "make" else word for word in _WORD.findall(text)}
        for path in {normpath(start + word) for word in words for start in (folder, "")} - found:
            if path in files:
                found.add(path)
                if path.endswith((".sh", ".txt", ".in")) or tree.text(path).startswith("#!"):
                    pending.append((path[: path.rfind("/") + 1], tree.text(path)))
    return found
