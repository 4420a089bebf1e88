"""Resolves imports to the files that they name. An import of something outside the tree is ignored."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from functools import cached_property
from typing import Protocol

from pullwright.code.extraction import Definition, FileLinks
from pullwright.code.file_kinds import is_test
from pullwright.code.languages import LANGUAGES, Language, language_of
from pullwright.git.paths import folders_of

_BY_NAME = {language.name: language for language in LANGUAGES}
_PYTHON_ENDINGS = ("/__init__.py", ".py", ".pyi")
_SCRIPTS = (".ts", ".tsx", ".js", ".jsx", ".mjs", ".cjs", ".mts", ".cts", ".d.ts")
_ALIAS = re.compile(r"^(?:[@~]/|#/?|\$)")  # for the source folder, by the custom of bundlers
_NO_USE_IN_GO = frozenset(("_", "main"))  # `var _ T` and `package main` use nothing of that name
_SEPARATOR = re.compile(r"::|[.\\]")


class IndexedFiles(Protocol):
    """What the graph reads from the index. `IndexSnapshot` provides it."""

    @property
    def paths(self) -> Collection[str]: ...

    @property
    def links(self) -> Mapping[str, FileLinks]: ...

    def links_of(self, path: str) -> FileLinks: ...

    def definitions(self, path: str) -> list[Definition]: ...

    def references(self, path: str) -> dict[str, list[int]]: ...


class ImportGraph:
    """The imports between the files of one tree, each resolved when it is first asked for."""

    def __init__(self, snapshot: IndexedFiles) -> None:
        self._snapshot = snapshot
        self._files = snapshot.paths
        self._resolvers: dict[str, Callable[[str, str], list[str]]] = {
            "dotted": self._resolve_python,
            "paths": self._resolve_javascript,
            "includes": self._resolve_include,
            "folders": self._resolve_go,
            "modules": self._resolve_rust,
            "namespaces": self._resolve_namespace,
        }
        self._resolved: dict[str, list[str]] = {}
        self._endings: dict[str, list[str]] = {}
        self._definers: dict[tuple[str, ...], dict[str, list[str]]] = {}

    def imports(self, path: str) -> list[str]:
        if path not in self._resolved:
            found = []
            links = self._snapshot.links_of(path)
            if language := _BY_NAME.get(links.language):
                resolve = self._resolvers[language.imports]
                found = [each for name in links.imports for each in resolve(path, name)]
                found += self._implicit_imports(path, language)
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
    def _by_namespace(self) -> dict[str, list[str]]:
        return _group(
            (_SEPARATOR.sub(".", name) if language_of(path) else name, path)
            for path, links in self._snapshot.links.items()
            for name in links.namespaces
        )

    def _implicit_imports(self, path: str, language: Language) -> list[str]:
        """Return the files of its package that it uses without an import. In C#, outer namespaces count."""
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
                found += self._used_by(path, self._by_namespace.get(".".join(parts[:count]), []))
        return found

    def _resolve_python(self, importer: str, name: str) -> list[str]:
        """Resolve a dotted name, whose last part may be something inside the module."""
        dots = len(name) - len(name.lstrip("."))
        parts = name.lstrip(".").split(".")
        for module in "/".join(parts), "/".join(parts[:-1]):
            endings = [f"{module}{end}" for end in _PYTHON_ENDINGS] if module else ["__init__.py"]
            if dots:
                found = self._first_file(_beside(importer, "../" * (dots - 1) + ending) for ending in endings)
            else:  # a folder that is itself a package is not on the import path
                roots = ((path, path.removesuffix(end)) for end in endings for path in self._ending_in(end))
                importable = (path for path, root in roots if f"{root}__init__.py" not in self._files)
                found = _nearest(importer, importable)
            if found and (module or dots):
                return found
        return []

    def _resolve_javascript(self, importer: str, name: str) -> list[str]:
        """Resolve a relative path, a workspace package, or a path from a source folder above the importer."""
        if name.startswith("."):
            return self._find_script([_beside(importer, name)])
        if package := self._find_package(importer, name, "package.json"):
            folder, rest = package
            return self._find_script(posixpath.join(folder, inner, rest) for inner in ("", "src", "lib"))
        if "/" not in name:
            return []
        rest = _ALIAS.sub("", name)
        folders = _ancestor_folders(importer)
        return self._find_script(f"{folder}{inner}{rest}" for folder in folders for inner in ("", "src/"))

    def _find_script(self, stems: Iterable[str]) -> list[str]:
        def spellings(stem: str) -> Iterator[str]:
            yield stem
            # TypeScript is imported under the name that it will have when compiled.
            for start in re.sub(r"\.[cm]?jsx?$", "", stem), f"{stem}/index":
                yield from (start + suffix for suffix in _SCRIPTS)

        return self._first_file(posixpath.normpath(path) for stem in stems for path in spellings(stem or "."))

    def _resolve_include(self, importer: str, name: str) -> list[str]:
        """Resolve a C or Ruby include: beside the importer, or in a folder that is on the search path."""
        is_ruby, is_system = self._snapshot.links_of(importer).language == "ruby", name.startswith("<")
        name = name.strip("<>") + (".rb" if is_ruby and not name.endswith(".rb") else "")
        beside = self._first_file([_beside(importer, name)])
        if name.startswith(".") or (beside and not is_ruby and not is_system):
            return beside
        found = self._ending_in(name)
        if is_ruby or (is_system and "/" not in name):  # else `json` would be any json.rb
            roots = ("", "lib", "test", "spec", "include", "src")
            found = [path for path in found if posixpath.basename(path.removesuffix(name)[:-1]) in roots]
        return _nearest(importer, found)

    def _resolve_go(self, importer: str, name: str) -> list[str]:
        """Resolve a package to the files of its folder, by the module name that go.mod gives."""
        if not (package := self._find_package(importer, name, "go.mod")):
            return []
        files = self._by_folder.get(posixpath.join(*package).rstrip("/"), [])
        files = [path for path in files if path.endswith(".go") and not path.endswith("_test.go")]
        return self._used_by(importer, files) or files

    def _resolve_rust(self, importer: str, name: str) -> list[str]:
        """Resolve each path in a `use` tree to the deepest module on it that is a file."""
        own_module = re.sub(r"(?:(?:^|/)(?:mod|lib|main))?\.rs$", "", importer)
        found = []
        for first, *parts in (_SEPARATOR.split(path) for path in _expand_use_tree(name)):
            crate = self._find_package(importer, first, "Cargo.toml")
            crate = crate or self._find_package(importer, first.replace("_", "-"), "Cargo.toml")
            if first == "crate":
                start = next(filter(self._is_crate_root, _ancestor_folders(importer)), "")
            elif crate and parts:
                start = posixpath.join(crate[0], "src")
            else:
                start = own_module
                parts = [{"super": "..", "self": "."}.get(part, part) for part in (first, *parts)]
            min_depth = 1 if parts[:1] == [first] else 0  # an unknown crate is not this module
            depths = range(len(parts), min_depth - 1, -1)
            stems = (posixpath.normpath(posixpath.join(start, *parts[:depth])) for depth in depths)
            endings = (".rs", "/mod.rs", "/lib.rs", "/main.rs")
            found += self._first_file(posixpath.normpath(stem + end) for stem in stems for end in endings)
        return found

    def _is_crate_root(self, folder: str) -> bool:
        return f"{folder}lib.rs" in self._files or f"{folder}main.rs" in self._files

    def _resolve_namespace(self, importer: str, name: str) -> list[str]:
        """Resolve a Java, C# or PHP import: a whole namespace, a type in one, or a member of that type."""
        if name.startswith("./"):
            return self._first_file([_beside(importer, name)]) or _nearest(
                importer, self._ending_in(name[2:])
            )
        parts = _SEPARATOR.split(name.lstrip("\\"))
        if files := self._by_namespace.get(".".join(parts)):
            return self._used_by(importer, files)
        for count in range(len(parts) - 1, 0, -1):
            if files := self._by_namespace.get(".".join(parts[:count])):
                return _nearest(
                    importer, (path for path in files if parts[count] in self._top_level_names(path))
                )
        return []

    def _used_by(self, importer: str, files: list[str]) -> list[str]:
        """Return those of `files` that define a top-level name which the importer uses."""
        group = tuple(files)
        if group not in self._definers:
            self._definers[group] = _group(
                (name, path) for path in files for name in self._top_level_names(path)
            )
        used = set(self._snapshot.references(importer))
        if importer.endswith(".go"):
            used -= _NO_USE_IN_GO
        return [path for name in used for path in self._definers[group].get(name, ())]

    def _top_level_names(self, path: str) -> list[str]:
        return [each.name for each in self._snapshot.definitions(path) if each.parent is None]

    def _find_package(self, importer: str, name: str, manifest: str) -> tuple[str, str] | None:
        """Return the folder of the package that `name` starts with, and the rest of `name`."""
        parts = name.split("/")
        for count in range(len(parts), 0, -1):
            files = self._by_namespace.get("/".join(parts[:count]), [])
            for path in _nearest(importer, (path for path in files if posixpath.basename(path) == manifest)):
                return posixpath.dirname(path), "/".join(parts[count:])
        return None

    def _first_file(self, paths: Iterable[str]) -> list[str]:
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
    """Return the folders above a path, innermost first. Each ends in a slash, except the root."""
    return [*reversed(folders_of(path)), ""]


def _nearest(importer: str, paths: Iterable[str]) -> list[str]:
    """Return a list of the one path that is closest to the importer, or an empty list."""

    def distance(path: str) -> tuple[int, bool, int]:
        return -posixpath.commonprefix([importer, path]).count("/"), is_test(path), path.count("/")

    found = list(paths)
    return [min(found, key=distance)] if len(found) > 1 else found


def _expand_use_tree(tree: str) -> list[str]:
    """Expand Rust's `a::{b, c::{d as e}}` to `a::b` and `a::c::d`."""
    paths, prefixes, current = [], [""], ""
    for token in re.findall(r"[{},]|[^{},]+", re.sub(r"//.*|\bas\s+\w+|\s", "", tree) + ","):
        if token == "{":
            prefixes.append(prefixes[-1] + current)
        elif token in ",}":
            if current:
                paths.append(prefixes[-1] + current)
            if token == "}":
                prefixes = prefixes[:-1] or [""]
        current = "" if token in "{}," else token
    return paths
