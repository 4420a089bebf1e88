"""Which files import which. An import of something outside the tree leads nowhere."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property
from typing import TYPE_CHECKING

from pullwright.code.file_kinds import is_test
from pullwright.code.languages import LANGUAGES, Language, language_of
from pullwright.git.paths import folders_of

if TYPE_CHECKING:
    from pullwright.code.snapshot import IndexSnapshot

_BY_NAME = {language.name: language for language in LANGUAGES}
_SCRIPTS = (".ts", ".tsx", ".js", ".jsx", ".mjs", ".cjs", ".mts", ".cts", ".d.ts")
_ALIAS = re.compile(r"^(?:[@~]/|#/?|\$)")  # for the source folder, by the custom of bundlers
_NO_USE_IN_GO = frozenset(("_", "main"))  # `var _ T` and `package main` use nothing of that name
_SEPARATOR = re.compile(r"::|[.\\]")


class ImportGraph:
    def __init__(self, snapshot: "IndexSnapshot") -> None:
        self._snapshot = snapshot
        self._files = snapshot.paths
        styles: dict[str, Callable[[str, str], list[str]]] = {
            "dotted": self._dotted,
            "paths": self._paths,
            "includes": self._includes,
            "folders": self._folders,
            "modules": self._modules,
            "namespaces": self._namespaces,
        }
        self._styles = {language: styles[language.imports] for language in LANGUAGES}
        self._resolved: dict[str, list[str]] = {}
        self._endings: dict[str, list[str]] = {}
        self._definers: dict[tuple[str, ...], dict[str, list[str]]] = {}

    def imports(self, path: str) -> list[str]:
        if path not in self._resolved:
            found = []
            links = self._snapshot.links_of(path)
            if language := _BY_NAME.get(links.language):
                found = [each for name in links.imports for each in self._styles[language](path, name)]
                found += self._unwritten(path, language)
            self._resolved[path] = sorted(set(found) - {path})
        return self._resolved[path]

    def importers(self, path: str) -> list[str]:
        return self._importers.get(path, [])

    @cached_property
    def _importers(self) -> dict[str, list[str]]:
        return _group((imported, path) for path in self._snapshot.links for imported in self.imports(path))

    @cached_property
    def _by_ending(self) -> dict[str, list[str]]:
        return _group(
            (ending, path)
            for path in self._files
            for ending in {"/".join(path.split("/")[-n:]) for n in (1, 2)}
        )

    @cached_property
    def _by_folder(self) -> dict[str, list[str]]:
        return _group((posixpath.dirname(path), path) for path in self._files)

    @cached_property
    def _declaring(self) -> dict[str, list[str]]:
        return _group(
            (_SEPARATOR.sub(".", name) if language_of(path) else name, path)
            for path, links in self._snapshot.links.items()
            for name in links.namespaces
        )

    def _unwritten(self, path: str, language: Language) -> list[str]:
        """Files of one package use each other without an import. In C#, so do those of the outer ones."""
        if language.imports == "folders":
            files = self._by_folder[posixpath.dirname(path)]
            is_a_test = path.endswith("_test.go")
            used = self._used_by(path, [each for each in files if each.endswith(".go")])
            return [each for each in used if is_a_test or not each.endswith("_test.go")]
        if language.imports != "namespaces":
            return []
        found = []
        for parts in map(_SEPARATOR.split, self._snapshot.links_of(path).namespaces):
            for count in range(1 if language.name == "csharp" else len(parts), len(parts) + 1):
                found += self._used_by(path, self._declaring.get(".".join(parts[:count]), []))
        return found

    def _dotted(self, importer: str, name: str) -> list[str]:
        """Python. The last part may be something inside the module."""
        dots = len(name) - len(name.lstrip("."))
        parts = name.lstrip(".").split(".")
        for module in "/".join(parts), "/".join(parts[:-1]):
            endings = (
                [f"{module}/__init__.py", f"{module}.py", f"{module}.pyi"] if module else ["__init__.py"]
            )
            if dots:
                found = self._first(_beside(importer, "../" * (dots - 1) + ending) for ending in endings)
            else:  # a folder that is itself a package is not on the import path
                roots = ((path, path.removesuffix(end)) for end in endings for path in self._ending_in(end))
                found = _nearest(
                    importer, (path for path, root in roots if f"{root}__init__.py" not in self._files)
                )
            if found and (module or dots):
                return found
        return []

    def _paths(self, importer: str, name: str) -> list[str]:
        """JavaScript: relative, a package of the workspace, or from a source folder above the importer."""
        if name.startswith("."):
            return self._script([_beside(importer, name)])
        if package := self._package(importer, name, "package.json"):
            folder, rest = package
            return self._script(posixpath.join(folder, inner, rest) for inner in ("", "src", "lib"))
        if "/" not in name:
            return []
        rest = _ALIAS.sub("", name)
        return self._script(
            f"{folder}{inner}{rest}" for folder in _ancestor_folders(importer) for inner in ("", "src/")
        )

    def _script(self, stems: Iterable[str]) -> list[str]:
        def spellings(stem: str) -> Iterator[str]:
            yield stem
            # TypeScript is imported under the name that it will have when compiled.
            for start in re.sub(r"\.[cm]?jsx?$", "", stem), f"{stem}/index":
                yield from (start + suffix for suffix in _SCRIPTS)

        return self._first(posixpath.normpath(path) for stem in stems for path in spellings(stem or "."))

    def _includes(self, importer: str, name: str) -> list[str]:
        """C and Ruby: beside the importer, or in a folder that is on the search path."""
        is_ruby, is_system = self._snapshot.links_of(importer).language == "ruby", name.startswith("<")
        name = name.strip("<>") + (".rb" if is_ruby and not name.endswith(".rb") else "")
        beside = self._first([_beside(importer, name)])
        if name.startswith(".") or (beside and not is_ruby and not is_system):
            return beside
        found = self._ending_in(name)
        if is_ruby or (is_system and "/" not in name):  # else `json` would be any json.rb
            roots = ("", "lib", "test", "spec", "include", "src")
            found = [path for path in found if posixpath.basename(path.removesuffix(name)[:-1]) in roots]
        return _nearest(importer, found)

    def _folders(self, importer: str, name: str) -> list[str]:
        """Go: the files of a folder, under the name that its go.mod gives it."""
        if not (package := self._package(importer, name, "go.mod")):
            return []
        files = self._by_folder.get(posixpath.join(*package).rstrip("/"), [])
        files = [path for path in files if path.endswith(".go") and not path.endswith("_test.go")]
        return self._used_by(importer, files) or files

    def _modules(self, importer: str, name: str) -> list[str]:
        """Rust: the deepest module on each path that is a file."""
        own = re.sub(r"(?:(?:^|/)(?:mod|lib|main))?\.rs$", "", importer)
        found = []
        for first, *parts in (_SEPARATOR.split(path) for path in _expand_use_tree(name)):
            crate = self._package(importer, first, "Cargo.toml")
            crate = crate or self._package(importer, first.replace("_", "-"), "Cargo.toml")
            if first == "crate":
                roots = (
                    folder
                    for folder in _ancestor_folders(importer)
                    if self._first(f"{folder}{top}.rs" for top in ("lib", "main"))
                )
                start = next(roots, "")
            elif crate and parts:
                start = posixpath.join(crate[0], "src")
            else:
                start, parts = own, [{"super": "..", "self": "."}.get(part, part) for part in (first, *parts)]
            least = 1 if parts[:1] == [first] else 0  # an unknown crate is not this module
            stems = (
                posixpath.join(start, *parts[:count]) or "." for count in range(len(parts), least - 1, -1)
            )
            endings = (".rs", "/mod.rs", "/lib.rs", "/main.rs")
            found += self._first(
                posixpath.normpath(posixpath.normpath(stem) + end) for stem in stems for end in endings
            )
        return found

    def _namespaces(self, importer: str, name: str) -> list[str]:
        """Java, C# and PHP: a whole namespace, or a type in one, or a member of that."""
        if name.startswith("./"):
            return self._first([_beside(importer, name)]) or _nearest(importer, self._ending_in(name[2:]))
        parts = _SEPARATOR.split(name.lstrip("\\"))
        if files := self._declaring.get(".".join(parts)):
            return self._used_by(importer, files)
        for count in range(len(parts) - 1, 0, -1):
            if files := self._declaring.get(".".join(parts[:count])):
                return _nearest(importer, (path for path in files if parts[count] in self._outermost(path)))
        return []

    def _used_by(self, importer: str, files: list[str]) -> list[str]:
        if (group := tuple(files)) not in self._definers:
            self._definers[group] = _group((name, path) for path in files for name in self._outermost(path))
        definers = self._definers[group]
        used = self._snapshot.references(importer).keys() - (
            _NO_USE_IN_GO if importer.endswith(".go") else ()
        )
        return [path for name in used for path in definers.get(name, ())]

    def _outermost(self, path: str) -> list[str]:
        return [each.name for each in self._snapshot.definitions(path) if each.parent is None]

    def _package(self, importer: str, name: str, manifest: str) -> tuple[str, str] | None:
        """The folder of the package that `name` starts with, and the rest of `name`."""
        parts = name.split("/")
        for count in range(len(parts), 0, -1):
            files = self._declaring.get("/".join(parts[:count]), [])
            for path in _nearest(importer, (path for path in files if posixpath.basename(path) == manifest)):
                return posixpath.dirname(path), "/".join(parts[count:])
        return None

    def _first(self, paths: Iterable[str]) -> list[str]:
        return next(([path] for path in paths if path in self._files), [])

    def _ending_in(self, ending: str) -> list[str]:
        if ending not in self._endings:
            alike = self._by_ending.get("/".join(ending.split("/")[-2:]), [])
            self._endings[ending] = [path for path in alike if f"/{path}".endswith(f"/{ending}")]
        return self._endings[ending]


def _group(pairs: Iterable[tuple[str, str]]) -> dict[str, list[str]]:
    groups = defaultdict(list)
    for key, path in pairs:
        groups[key].append(path)
    return dict(groups)


def _beside(importer: str, path: str) -> str:
    return posixpath.normpath(posixpath.join(posixpath.dirname(importer), path))


def _ancestor_folders(path: str) -> list[str]:
    """The folders that hold it, innermost first. Each ends in a slash, but for the root."""
    return [*reversed(folders_of(path)), ""]


def _nearest(importer: str, paths: Iterable[str]) -> list[str]:
    def distance(path: str) -> tuple[int, bool, int]:
        return -posixpath.commonprefix([importer, path]).count("/"), is_test(path), path.count("/")

    found = list(paths)
    return [min(found, key=distance)] if len(found) > 1 else found


def _expand_use_tree(tree: str) -> list[str]:
    """`a::{b, c::{d as e}}` gives `a::b` and `a::c::d`."""
    paths, prefixes, current = [], [""], ""
    for token in re.findall(r"[{},]|[^{},]+", re.sub(r"//.*|\bas\s+\w+|\s", "", tree) + ","):
        if token == "{":
            prefixes.append(prefixes[-1] + current)
        elif token in ",}":
            paths += [prefixes[-1] + current] if current else []
            prefixes = prefixes[:-1] or [""] if token == "}" else prefixes
        current = "" if token in "{}," else token
    return paths
