"""Finds the imports in a file, and the other ways in which it names code to load or run.

A name is turned into a path without a suffix, so that one lookup serves every language.
"""

import posixpath
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Literal

from pullwright.code.languages import language_of

_FAMILIES = {
    "python": ".py .pyw",
    "javascript": ".js .jsx .mjs .cjs .ts .tsx .mts .cts .vue .svelte .astro .json",
    "go": ".go",
    "rust": ".rs",
    "java": ".java .kt .scala",
    "c": ".c .h .cc .cpp .cxx .hh .hpp .hxx",
    "ruby": ".rb .ru",
    "csharp": ".cs",
    "php": ".php",
    "shell": ".sh .bash .zsh .ksh",
    "terraform": ".tf .tofu",
}
_BY_SUFFIX = {suffix: family for family, suffixes in _FAMILIES.items() for suffix in suffixes.split()}
_DOCKERFILE = re.compile(
    r"(?i)(?:^|[/.])(?:docker|container)file(?:[.-](?!(?:py|[jt]s|go|r[bs]|md)$)[^/]*)?$"
)
# The lines on which a deployment or a package says what it starts.
_LAUNCHERS = {
    _DOCKERFILE: re.compile(r"(?im)^(?:CMD|ENTRYPOINT)\s(.*)"),
    re.compile(r"(?:^|/)(?:(?:docker-)?entrypoint|start)\.sh$"): re.compile(r"(?m)^[ \t]*+([^#\n].*)"),
    re.compile(r"(?:^|/)Procfile$"): re.compile(r"(?m)^(?!test)\w+:(.*)"),
    re.compile(r"(?:^|/)package\.json$"): re.compile(r'"(?:main|bin|start)"\s*:\s*("[^"]*"|\{[^{}]*\})'),
    re.compile(r"(?:^|/)pyproject\.toml$"): re.compile(r"""(?m)^[\w"-]+ *= *["']([\w.]+):[\w.]+["']"""),
}
_COMPOSE = re.compile(r"(?:^|/)(?:docker-)?compose(?:\.prod\w*)?\.ya?ml$")
_QUOTED = r"""["'`]([^"'`\n]{1,300})["'`]"""


@dataclass(frozen=True)
class FileReference:
    """A file or folder that code names."""

    offset: int  # in the text that names it
    path: str
    exact: bool = False  # the path starts at the repository's root; else it is the end of a path
    names: Literal["file", "folder", "tree"] = "file"  # a folder's own files, or all files below it
    runs: bool = False  # it is run as a program, which is also how tests are started


@dataclass(frozen=True)
class _SourceFile:
    path: str
    text: str
    packages: Mapping[str, str]

    def find(self, pattern: str) -> Iterator[re.Match[str]]:
        return re.finditer(pattern, self.text, re.MULTILINE)

    def beside(self, name: str) -> str:
        return posixpath.normpath(posixpath.join(posixpath.dirname(self.path), name))

    def in_package(self, name: str) -> str | None:
        """Return the path that a name has if it starts with one of the repository's packages."""
        parts = name.split("/")
        for count in range(len(parts), 0, -1):
            if (folder := self.packages.get("/".join(parts[:count]))) is not None:
                return posixpath.join(folder, *parts[count:])
        return None


def language_family(path: str, first_line: str = "") -> str | None:
    """Return the group of languages that can import this file. None if nothing imports it."""
    suffix = posixpath.splitext(path)[1].lower()
    if _DOCKERFILE.search(path):
        return "docker"
    if suffix:
        return _BY_SUFFIX.get(suffix)
    language = language_of(path, first_line)
    return language.name if language else "shell"


def is_launcher(path: str) -> bool:
    """Return whether this file says which program is deployed or installed."""
    return bool(_COMPOSE.search(path)) or any(name.search(path) for name in _LAUNCHERS)


def find_references(path: str, text: str, packages: Mapping[str, str]) -> Iterator[FileReference]:
    """Yield what a file refers to, comments included. `packages` gives the folder of each package name."""
    file = _SourceFile(path, text, packages)
    if is_launcher(path):
        yield from _launcher_references(file)
    # Of the files with no suffix, only a script is code. A Makefile also names the tests that it builds.
    is_code = bool(posixpath.splitext(path)[1]) or text.startswith("#!")
    reader = _READERS.get(language_family(path, text[:200].partition("\n")[0]) or "")
    if is_code and reader:
        yield from reader(file)


def _launcher_references(file: _SourceFile) -> Iterator[FileReference]:
    commands = (lines.finditer(file.text) for name, lines in _LAUNCHERS.items() if name.search(file.path))
    for command in (each for found in commands for each in found):
        for word in re.findall(r"[\w./-]+", command[1]):
            if "/" in word or "." in word:  # a plain word is a command, as in `npm run demo`
                yield FileReference(command.start(), file.beside(word), exact=True, runs=True)
                yield FileReference(command.start(), word.replace(".", "/"), runs=True)
            if word.startswith("/"):  # the image keeps the repository in a folder of its own
                yield FileReference(command.start(), word.split("/", 2)[-1], runs=True)
    if _COMPOSE.search(file.path):
        for found in file.find(r"""^ +(?:build|context|dockerfile): *["']?([\w./-]+)"""):
            for name in found[1], f"{found[1]}/Dockerfile":
                yield FileReference(found.start(), file.beside(name), exact=True, runs=True)


def _python_references(file: _SourceFile) -> Iterator[FileReference]:
    def modules(at: int, dots: int, names: Iterable[str]) -> Iterator[FileReference]:
        for parts in (name.split(".") for name in names):
            for count in range(1, len(parts) + 1):  # importing a module runs the packages above it
                name = "/".join(parts[:count])
                path = file.beside("../" * (dots - 1) + name) if dots else name
                yield FileReference(at, path, exact=dots > 0)

    def listed(names: str) -> list[str]:
        return re.findall(r"(?:^|[(,])[\s\\]*+([\w.]+)", re.sub(r"#.*", "", names))

    for found in file.find(r"^[ \t]*+import +((?:\\\n|.)+)"):
        yield from modules(found.start(1), 0, listed(found[1]))
    for found in file.find(r"^[ \t]*+from +(\.*)([\w.]*) +import *(\([^()]*\)|(?:\\\n|.)+)"):
        names = [f"{found[2]}.{name}".lstrip(".") for name in listed(found[3])]
        yield from modules(found.start(1), len(found[1]), names or [found[2]])
    for found in file.find(r"""["'](\w+(?>\.\w+)++)(?::[\w.]+)?["']"""):
        name = found[1].replace(".", "/")
        yield FileReference(found.start(), name)
        module, _, member = name.rpartition("/")
        if member[0].isupper() or "/" in module:  # a class or function in it
            yield FileReference(found.start(), module)
    # Django loads the models, admin, commands and more of an installed app by their names.
    for apps in file.find(r"APPS\b(?:[^\n=]{0,30}=[\w +]*+|\.\w+)[\[(]++((?>#.*+|[^\[\]()#])*+)"):
        for found in re.finditer(r"""["']([\w.]+?)(?:\.apps\.\w+)?["']""", apps[1]):
            yield FileReference(apps.start(1) + found.start(), found[1].replace(".", "/"), names="tree")


def _javascript_references(file: _SourceFile) -> Iterator[FileReference]:
    for found in file.find(rf"\b(?:from|import|require|Worker|URL|fork)\s*+\(?\s*+{_QUOTED}"):
        # TypeScript is imported under the name that it will have when compiled.
        at, name = found.start(), re.sub(r"\.[cm]?jsx?$", "", found[1])
        if name.startswith("."):
            yield FileReference(at, file.beside(name), exact=True)
        elif path := file.in_package(name):
            folder = file.in_package("/".join(name.split("/")[: 1 + name.startswith("@")])) or ""
            for inner in "", "src", "lib":
                spelled = posixpath.join(folder, inner, posixpath.relpath(path, folder or "."))
                yield FileReference(at, posixpath.normpath(spelled), exact=True)
        elif "/" in name:  # a bundler's alias for a source folder, such as `@/`, `$lib/` or `@app/`
            yield FileReference(at, name.lstrip("@~#$/"))
            if name[0] in "@~#$" and name.count("/") > 1:
                yield FileReference(at, name.partition("/")[2])


def _go_references(file: _SourceFile) -> Iterator[FileReference]:
    for block in file.find(r'^import\s*(?:\([^()]*\)|.*")'):
        for found in re.finditer(_QUOTED, block[0]):
            at = block.start() + found.start()
            if path := file.in_package(found[1]):
                yield FileReference(at, path, exact=True, names="folder")
            elif not file.packages:  # no go.mod is in view, so the module's name is guessed
                name = re.sub(r"^(?:[^/]+\.[^/]+/[^/]+/)?[^/]+/?", "", found[1])
                yield FileReference(at, name, names="folder")


def _rust_references(file: _SourceFile) -> Iterator[FileReference]:
    own = re.sub(r"(?:(?:^|/)(?:mod|lib|main))?\.rs$", "", file.path)
    for found in file.find(r"^((?:[ \t]*+#\[.*\]\s*+){0,5})[ \t]*+(?:pub\S* +)?mod +(\w+) *;"):
        if re.search(r"cfg\((?!not)[^\]]*\b(?:doc)?test\b", found[1]):
            continue
        moved = re.search(rf"\bpath *= *{_QUOTED}", found[1])
        path = file.beside(moved[1]) if moved else posixpath.join(own, found[2])
        yield FileReference(found.start(2), path, exact=True)
    for found in file.find(r"^(?:pub\S* +)?use +(\w+)::([\w:]*)"):
        if found[1] == "crate":
            parts = found[2].split("::")
            for count in range(2, len(parts) + 1):
                yield FileReference(found.start(), "/".join(["src", *parts[:count]]))
        elif folder := file.in_package(found[1]):
            yield FileReference(found.start(), f"{folder}/src/lib", exact=True)


def _class_references(file: _SourceFile) -> Iterator[FileReference]:
    """Yield references in Java, C# and PHP, where files are named by class and folders by namespace."""
    for found in file.find(r"^[ \t]*+(?:global +)?(?:import|using) +(?:static +)?([\w.]+?)(?:\.\*)? *;"):
        for name in *_without_root(found[1].split(".")), found[1].partition(".")[2].replace(".", "/"):
            yield FileReference(found.start(1), name, names="folder")
    for found in file.find(r"(?<![\w.\\])\\?(\w++(?>(?:\.|\\\\?)\w++)++)"):
        parts = re.split(r"\.|\\+", found[1])
        for end in range(2, min(len(parts), 12) + 1):
            if parts[end - 1][0].isupper():
                yield from (FileReference(found.start(), name) for name in _without_root(parts[:end]))
    # A class in the same namespace needs no import.
    for found in file.find(r"""(?<![\w.\\"'])[A-Z]\w*(?:Test|IT)\w*|\bTest[A-Z]\w*|\bnew +([A-Z]\w*)"""):
        yield FileReference(found.start(), file.beside(found[1] or found[0]), exact=True)


def _without_root(parts: list[str]) -> list[str]:
    """Return a namespace as paths, also without its first parts, which often stand for the source folder."""
    return ["/".join(parts[start:]) for start in range(3) if start == 0 or len(parts) - start >= 2]


def _php_references(file: _SourceFile) -> Iterator[FileReference]:
    yield from _class_references(file)
    for found in file.find(r"\buse +([\w\\]+)\{([^{}]*)\}"):
        for member in re.findall(r"[\w\\]+", found[2]):
            names = _without_root((found[1] + member).split("\\"))
            yield from (FileReference(found.start(), name) for name in names)
    for found in file.find(rf"""\b(?:require|include)(?:_once)?\b[^;"'\n]{{0,100}}{_QUOTED}"""):
        yield from _included(file, found.start(), found[1])


def _included(file: _SourceFile, at: int, name: str, *, runs: bool = False) -> Iterator[FileReference]:
    """Yield both places where an included file may be: beside the including file, or on a search path."""
    name = re.sub(r"^.*[$#][{(]?\w*[^/]*", "", name).lstrip("/")  # what follows a variable
    yield FileReference(at, file.beside(name), exact=True, runs=runs)
    yield FileReference(at, name.removeprefix("./"), runs=runs)


def _c_references(file: _SourceFile) -> Iterator[FileReference]:
    # The header's suffix is dropped, since the source file of the same name is linked in with it.
    for found in file.find(r'^[ \t]*+#[ \t]*+include[ \t]*+["<]([^">\n]+)[">]'):
        yield from _included(file, found.start(1), posixpath.splitext(found[1])[0])


def _ruby_references(file: _SourceFile) -> Iterator[FileReference]:
    for found in file.find(rf"""\b(?:require(?:_relative)?|autoload|load)\b[^"'\n]{{0,100}}{_QUOTED}"""):
        yield from _included(file, found.start(), found[1])
    for found in file.find(r"\b[A-Z]\w*+(?>::[A-Z]\w*+)++"):  # an autoloader finds a file by its constant
        yield FileReference(found.start(), re.sub(r"(?<=[a-z\d])(?=[A-Z])", "_", found[0]).replace("::", "/"))


def _shell_references(file: _SourceFile) -> Iterator[FileReference]:
    for line in file.find(r"^[ \t]*+(source |\. )?[^#\n].*"):
        for name in re.findall(r"(?<![\w./-])[\w.-]*+(?>/[\w.-]++)++|(?<![\w./-])[\w-]++\.sh\b", line[0]):
            yield from _included(file, line.start(), name, runs=not line[1])


def _terraform_references(file: _SourceFile) -> Iterator[FileReference]:
    for found in file.find(r'^[^#\n]*?\bsource\s*=\s*"(\.[^"\n]*)"'):
        yield FileReference(found.start(1), file.beside(found[1]), exact=True, names="folder")


_READERS: dict[str, Callable[[_SourceFile], Iterator[FileReference]]] = {
    "python": _python_references,
    "javascript": _javascript_references,
    "go": _go_references,
    "rust": _rust_references,
    "java": _class_references,
    "csharp": _class_references,
    "php": _php_references,
    "c": _c_references,
    "ruby": _ruby_references,
    "shell": _shell_references,
    "terraform": _terraform_references,
}
