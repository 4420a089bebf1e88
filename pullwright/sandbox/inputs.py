"""Which of a tree's files the result of set-up depends on."""

import hashlib
import json
import re
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from fnmatch import translate
from posixpath import normpath
from typing import Literal

from pullwright.code.file_kinds import is_test
from pullwright.git.diff import SUBMODULE
from pullwright.git.repository import GitEntry
from pullwright.sandbox.detect import Detection
from pullwright.sandbox.projects.model import prefix
from pullwright.sandbox.toolchains.project import Project, table

# The files that declare dependencies; those and the project's source; every file.
Scope = Literal["declared", "source", "all"]
SCOPES: tuple[Scope, ...] = ("declared", "source", "all")
Files = Mapping[str, GitEntry]


def _any_of(*patterns: str) -> re.Pattern[str]:
    return re.compile("|".join(map(translate, patterns)))


_LOCKS = (
    "*.lock",
    "*-lock.json",
    "*-lock.yaml",
    "*.lock.json",
    "*.lockfile",
    "npm-shrinkwrap.json",
    "go.sum",
)
LOCK = _any_of(*_LOCKS)
# Wherever they lie: detection cannot know what a repository's own set-up command reads.
_DECLARING = _any_of(
    *_LOCKS,
    *("pyproject.toml", "setup.py", "setup.cfg", "*requirements*.txt", "*constraints*.txt", "Pipfile"),
    *("uv.toml", "poetry.toml", "package.json", ".npmrc", ".yarnrc*", "pnpm-workspace.yaml", ".pnpmfile.*"),
    *("go.mod", "go.work", "Cargo.toml", "pom.xml", "*.gradle", "*.gradle.kts", "*.versions.toml"),
    *("Gemfile", "*.gemspec", "*.??proj", "*.props", "global.json", "*.whl", "*.tgz"),
    *("pylock*.toml", "gems.locked", "Package.resolved", "conda-lock.yml", "go.work.sum"),
)
_DECLARING_FOLDER = re.compile(r"(?:^|/)(?:requirements|patches|\.yarn)/")
# What installers leave in a tree. All else that set-up leaves is taken to be made from the source.
_INSTALLED = _any_of(*_LOCKS, "vendor", "bundle", "obj", "venv", ".pnp.*", "_version.py")
_INSTALLERS_FOLDER = _any_of(
    *("node_modules", ".yarn", ".pnpm-store", ".husky", ".bundle", ".gradle"),
    *("*.egg-info", ".eggs", "__pycache__", ".venv", ".tox", ".nox"),
)
# Commands that can put a copy of the project outside its tree.
_BUILDS = re.compile(r"\b(?:build|compile|pack|pip3? wheel|(?:cp|rsync|go install|cargo install))\b")
_SCRIPT = re.compile(r"\.(?:py|[cm]?[jt]sx?|rb)$")
_PROSE = re.compile(r"\.(?:md|rst)$")
_WORD = re.compile(r"[\w./@+-]+")
_INSTALL_HOOKS = ("preinstall", "install", "postinstall", "prepare")
# Some package managers copy such a dependency into node_modules, where a workspace is only linked.
_COPIED = re.compile(r':\s*"file:|"injected"\s*:\s*true')


@dataclass(frozen=True)
class Inputs:
    recipe: str  # all but the files: programs, commands and variables
    named: frozenset[str]  # the files that detection or the set-up command names
    builds: bool  # set-up is known to compile or copy the project's own code

    @classmethod
    def read(
        cls, project: Project, files: Files, detection: Detection, configured: str, recipe: object
    ) -> "Inputs":
        manifests = {path: project.text(path) for path in files if path.rpartition("/")[2] == "package.json"}
        commands = [(prefix(detection.folder), detection.commands.setup or "")]
        commands += [(path.removesuffix("package.json"), _hooks(text)) for path, text in manifests.items()]
        named = {*detection.files, *_named(project, files, commands)}
        copies = any(_COPIED.search(text) for path, text in manifests.items() if not is_test(path))
        builds = bool(detection.commands.setup) and (
            detection.builds_own_code or copies or bool(_BUILDS.search(configured))
        )
        return cls(json.dumps(recipe, sort_keys=True), frozenset(named), builds)

    def scope(self, produced: Collection[str]) -> Scope:
        """From what set-up left in the tree."""
        built = [path for path in produced if not _is_installed(path)]
        if any(is_test(path) or is_test(f"{path}/") for path in built):
            return "all"
        return "source" if built or self.builds else "declared"

    def declares(self, entry: GitEntry) -> bool:
        path = entry.path
        known = _DECLARING.match(path.rpartition("/")[2]) or _DECLARING_FOLDER.search(path)
        return bool(known) or path in self.named or entry.mode == SUBMODULE

    def reads(self, entry: GitEntry, scope: Scope) -> bool:
        if scope == "all" or self.declares(entry):
            return True
        spared = _PROSE.search(entry.path) or (_SCRIPT.search(entry.path) and is_test(entry.path))
        return scope == "source" and not spared

    def key(self, files: Files, scope: Scope) -> str:
        read = [(e.path, e.mode, e.id) for e in files.values() if self.reads(e, scope)]
        return hashlib.sha256(json.dumps([self.recipe, scope, sorted(read)]).encode()).hexdigest()

    def changed(self, before: Files, after: Files, scope: Scope) -> list[GitEntry]:
        return [entry for entry in {*before.values()} ^ {*after.values()} if self.reads(entry, scope)]


def _is_installed(path: str) -> bool:
    parts = path.split("/")
    return bool(_INSTALLED.match(parts[-1])) or any(map(_INSTALLERS_FOLDER.match, parts))


def _hooks(manifest: str) -> str:
    try:
        scripts = table(json.loads(manifest), "scripts")
    except (ValueError, RecursionError):
        return ""
    return " ".join(str(scripts.get(name, "")) for name in _INSTALL_HOOKS)


def _named(project: Project, files: Files, commands: Iterable[tuple[str, str]]) -> set[str]:
    """The files that these commands name, each from its folder, and those that such a file names in turn."""
    found: set[str] = set()
    unread = list(commands)
    while unread:
        folder, text = unread.pop()
        words = {"Makefile" if word == "make" else word for word in _WORD.findall(text)}
        for path in {normpath(start + word) for word in words for start in (folder, "")} - found:
            if path in files:
                found.add(path)
                if path.endswith((".sh", ".txt", ".in")) or project.text(path).startswith("#!"):
                    unread.append((path[: path.rfind("/") + 1], project.text(path)))
    return found
