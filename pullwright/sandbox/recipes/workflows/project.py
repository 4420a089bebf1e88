"""The project for which recipes are read: which commands belong to it, and how they are written for it."""

import posixpath
import re
import shlex
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise

from pullwright.config import AgentConfig
from pullwright.sandbox.base import WORKSPACE
from pullwright.sandbox.languages.base import Toolchain
from pullwright.sandbox.languages.detection import detect
from pullwright.sandbox.recipes.workflows.named_scripts import MEMBER_OPTIONS
from pullwright.sandbox.recipes.workflows.script import Command, resolve_path
from pullwright.sandbox.recipes.workflows.words import UNKNOWN_TEXT, unquote
from pullwright.sandbox.tree import ROOT, SourceTree, is_under

_MANIFESTS = (
    *("pyproject.toml", "setup.py", "package.json", "go.mod", "Cargo.toml", "pom.xml", "build.gradle"),
    *("build.gradle.kts", "Gemfile"),
)
# The sandbox sets these itself, or they point at the runner's folders and hosts, or they color the output.
_RUNNER_ONLY_VARIABLE = re.compile(
    r"CI|PATH|HOME|TERM|TMPDIR|LD_\w+|(?:GITHUB|RUNNER|ACTIONS|CODECOV|COVERALLS|CIBW)_\w+|COVERAGE_FILE"
    r"|(?!NO_)\w*COLORS?(?:_FORCE)?|(?:HTTPS?|ALL|NO)_PROXY"
    r"|(?:NPM_CONFIG|YARN|COREPACK)_\w*(?:REGISTRY|CACHE|PREFIX)\w*|VIRTUAL_ENV|TOXENV|NOX[A-Z]+"
    r"|(?:TOX|NOX|HATCH|PIPX|POETRY)_\w+|UV_(?!RESOLUTION|PRERELEASE)\w+|PIP_(?!CONSTRAINT|PRE$|\w+_BINARY)\w+"
    r"|GO(?:PROXY|PATH|BIN|ROOT|TOOLCHAIN|FLAGS|CACHE|MODCACHE)|BUNDLE_PATH|RUSTC_WRAPPER"
    r"|(?:CARGO|RUSTUP|JAVA|GEM|GRADLE_USER|PRE_COMMIT)_HOME",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class ProjectView:
    """A project within its repository."""

    repository: SourceTree
    tree: SourceTree
    toolchain: str | None = None  # that of the workspace which it is, or is a member of
    members: Sequence[str] = ()  # folders inside it whose commands count as its own

    @cached_property
    def toolchains(self) -> dict[str, Toolchain]:
        """What convention finds for each language, the leading one first."""
        found = detect(self.repository.root, AgentConfig(), self.tree.folder, self.toolchain).toolchains
        return {each.name: each for each in found}

    @property
    def lead(self) -> Toolchain:
        return next(iter(self.toolchains.values()))

    def owns(self, command: Command) -> bool:
        """Return whether a command runs in this project, and not in another one inside or beside it."""
        folder = command.folder
        if self._is_aimed_here(command):
            return True
        if folder is None or not is_under(folder, self.tree.folder) or not self.repository.has_folder(folder):
            return False
        while folder != self.tree.folder and not self.repository.subtree(folder).existing(*_MANIFESTS):
            folder = posixpath.dirname(folder) or ROOT
        return folder in (self.tree.folder, *self.members) or not self.tree.existing(*_MANIFESTS)

    def is_selected_by(self, command: Command) -> bool:
        """Return whether a command for some members of a workspace names this one: `pnpm -F api test`."""
        if self.toolchain != "node" or not is_under(self.tree.folder, command.folder or ROOT):
            return False
        values = command.values
        words = (
            part
            for word in values[: values.index("--") if "--" in values else None]
            for part in word.split("=")
        )
        name = self.tree.json("package.json").get("name")
        return any(
            option in (*MEMBER_OPTIONS, "workspace")
            and (word.strip(".") == name or resolve_path(command.folder, word) == self.tree.folder)
            for option, word in pairwise(words)
        )

    def _is_aimed_here(self, command: Command) -> bool:
        """Return whether a command above the project names only folders and files of it: `pytest api`."""
        if command.folder in (None, self.tree.folder) or not is_under(
            self.tree.folder, command.folder or ROOT
        ):
            return False
        paths = (resolve_path(command.folder, word) for word in command.values[1:] if word[:1] != "-")
        # A file beside the project is a setting that several projects share.
        named = [
            path
            for path in filter(None, paths)
            if self.repository.has_folder(path) or ("/" in path and self.repository.has(path))
        ]
        return bool(named) and all(is_under(path, self.tree.folder) for path in named)

    def may_need(self, command: Command) -> bool:
        """Return whether a command runs in the project's folder, or in one above or below it."""
        folder, own = command.folder, self.tree.folder
        return folder is not None and (is_under(folder, own) or is_under(own, folder))

    def script(
        self, commands: Iterable[Command], shared: Mapping[str, str], *, fallbacks: bool = False
    ) -> str:
        """Join commands into one that starts in the project's folder, with the `shared` variables set."""
        texts = list(dict.fromkeys(self._text(each, shared, fallbacks=fallbacks) for each in commands))
        if len(texts) == 1:
            return texts[0]
        return " && ".join(
            f"( {text} )" if re.search(r"\b(?:cd|export) |\|\||;", text) else text for text in texts
        )

    def _text(self, command: Command, shared: Mapping[str, str], *, fallbacks: bool) -> str:
        given = (each.partition("=") for each in command.assignments)
        own = tuple(f"{name}={value}" for name, _, value in given if _is_usable(name, unquote(value)))
        text = replace(command, assignments=own).text
        text = (f"{{ {text}\n}}" if "\n" in text else text) + (command.fallback if fallbacks else "")
        env = usable_env(command.env)
        inherited = [
            f"{name}={shlex.quote(value)}" for name, value in env.items() if shared.get(name) != value
        ]
        if folders := _added_folders(command):
            inherited.append(f'PATH={":".join(folders)}:"$PATH"')
        if inherited:
            is_simple = not re.search(r"[$;&|(\n]|^! ", text)
            text = f"{' '.join(inherited)} {text}" if is_simple else f"export {' '.join(inherited)} && {text}"
        folder = posixpath.relpath(f"/{command.folder}", f"/{self.tree.folder}")
        return text if folder == ROOT else f"cd {shlex.quote(re.sub('^-', './-', folder))} && {text}"


def usable_env(env: Mapping[str, str]) -> dict[str, str]:
    """Return the variables that a command gets here. One that held a secret is empty, and so is left out."""
    return {name: value for name, value in env.items() if _is_usable(name, value)}


def _is_usable(name: str, value: str) -> bool:
    is_valid = name.isascii() and name.isidentifier() and bool(value) and UNKNOWN_TEXT not in value
    return is_valid and not _RUNNER_ONLY_VARIABLE.fullmatch(name)


def _added_folders(command: Command) -> list[str]:
    """Return the repository's folders that CI puts on the PATH, except for those of virtual environments."""
    named = filter(None, command.variables.get("PATH", "").split(":"))
    paths = (resolve_path(command.folder, each) for each in named)
    return [shlex.quote(f"{WORKSPACE}/{path}") for path in paths if path and "env/" not in path]
