"""Decides which files are exempt from most rules: tests, examples and copied libraries.

A file that looks like a test or an example is not exempt if it ships, that is, if a framework or build tool
loads it by its location, or a file that ships refers to it.
"""

import asyncio
import posixpath
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Set
from functools import cache, lru_cache
from pathlib import PurePosixPath

from pullwright.code.changed_files import ChangedFile, LineBlock, first_lines
from pullwright.code.file_kinds import is_example, is_test, linguist_marks, skip_reason
from pullwright.git.diff import FileDiff
from pullwright.git.paths import decode_path, split_records
from pullwright.git.repository import Repository
from pullwright.input_limits import MAX_FILE_BYTES
from pullwright.patterns import to_ascii_bytes
from pullwright.rules.code_targets import inline_test_lines
from pullwright.rules.references import FileReference, find_references, is_launcher, language_family
from pullwright.rules.regions import comment_spans, is_workflow
from pullwright.text import decode

# Code that builds, tests or presents the application. It has good reasons to import a test or an example.
_TOOLING = re.compile(
    r"""(?x)
    (?:^|[/._-])(?i:
        (?:run|py|unit|conf|setup|vi|doc)?test(?:s|ing|utils?|helpers?|kit|lib|suite|env|support|runner|setup)?
        |specs?|fixtures?|mocks?|fuzz(?:ers?|ing)?|stories|storybook|cypress|playwright|jest|karma
    )(?=[/._-]|[A-Z])
    |[a-z]Test(?:s|ing|Utils?|Helpers?)?[/.]
    |(?:^|/)(?:\.[^/]+/|setup\.py$|build\.rs$|(?i:noxfile|fabfile|gulpfile|gruntfile)\.\w+$)
    |^(?:ci|hack|tools?|tasks|xtask|build)/|^(?:tasks|manage|build|ci|check|lint|release)\.\w+$
    |[.]conf(?:ig)?\.(?:\w+\.)?[cm]?[jt]s$
    """
)
_BUILD_SCRIPT = re.compile(r"(?:(?!(?:src|app|static|public|assets)/)[^/]+/)*scripts/")
# The group is the folder that holds the project. What follows it is loaded by location, whatever its name.
_LOADED_BY_LOCATION = re.compile(
    r"""(?x)((?:[^/]+/)*?)(?:
        src/main/(?:java|kotlin|scala|resources|webapp)/.+              # Maven and Gradle
        |app/(?:.+/)?(?:page|route|layout|template|default)\.[jt]sx?    # Next.js
        |(?:pages|app/routes)/.+\.(?:[jt]sx|vue|astro)                  # Next.js, Nuxt, Astro, Remix
        |(?:pages/api|app/routes|server/(?:api|routes))/.+\.[jt]s
        |routes/(?:.+/)?\+[^/]+                                         # SvelteKit
        |app/(?:controllers|models|views|helpers|jobs|mailers|channels|services|lib)/.+\.rb  # Rails
        |(?:public|public_html|htdocs|www|wwwroot|app/Http)/.+\.php     # a web root; Laravel
        |(?:management/commands|templatetags)/[^/]+\.py                 # Django
        |(?:netlify|supabase)/(?:edge-)?functions/(?!tests/)[^/]+(?:/index)?\.m?[jt]s
        |[^/]+\.go                                                      # the rest of its package
    )"""
)
_NEVER_LOADED = re.compile(
    r"(?:^|/)(?:__\w+__/|test_(?:helper|util|common|setup)s?\.)|[._](?:test|spec)\.[cm]?[jt]sx?$"
    r"|_spec\.rb$|_test\.go$|Test\.php$"
)
_NEVER_IMPORTED = re.compile(r"_test\.go$|(?:^|/)src/test/(?:java|kotlin|scala)/")  # the build forbids it
_TEST_PROJECT = re.compile(r"(?i)Test\.Sdk|xunit|nunit|MSTest|Benchmark|IsTestProject")
_PACKAGE_NAMES = {
    "go": ("go.mod", re.compile(r"(?m)^module\s+\"?([^\s\"]+)")),
    "javascript": ("package.json", re.compile(r'"name"\s*:\s*"([^"]+)"')),
    "rust": ("Cargo.toml", re.compile(r'\[package\][^\[]*?\bname\s*=\s*"([^"]+)"')),
}
_FOLDER_MODULE = re.compile(r"/(?:__init__|__main__|index|mod)$")

_SCRIPTS = (".js", ".mjs", ".cjs")
_ASSET_FOLDERS = {"static", "public", "assets", "wwwroot", "www", "webapp", "js", "javascripts", "media"}
_COPY_FOLDERS = {"libs", "deps", "ext", "extern", "external", "externals", "thirdparty", "3rdparty"}
_VERSIONED_NAME = re.compile(r"[-_.@]v?\d+\.\d+")
_VERSION = re.compile(r"(?:\bv|\bversion\W{1,4}|[\s@-])\d+\.\d+")
_LICENCE = re.compile(r"licen[sc]e|\b(?:mit|bsd|isc|l?gpl|apache)\b|public domain|\(c\)|©|copyright")
_COMMENT_START = ("/*", "//", "#", '"""', "<?php")
_BANNER_LINES = 30
_MIN_MINIFIED_LINE_LENGTH = 500
_MAX_CHARACTERS_PER_STATEMENT = 100  # at most, in minified code; data such as base64 or an SVG path has none


@lru_cache(maxsize=10_000)
def looks_exempt(path: str) -> bool:
    """Return whether the path is that of a test, example, benchmark or documentation."""
    return (is_test(path) or is_example(path)) and not is_workflow(path)


class RevisionFiles:
    """The files of one revision. Without a repository, these are the files of the change."""

    def __init__(self, repo: Repository | None, rev: str | None, files: Iterable[ChangedFile]) -> None:
        self._repo, self._rev = repo if rev else None, rev or ""
        known = () if self._repo else (changed for changed in files if changed.new)
        self._texts = {changed.path: "\n".join(block.text for block in changed.new) for changed in known}
        self._blobs: dict[str, str] = {}

    async def paths(self) -> Collection[str]:
        if not self._repo:
            return self._texts.keys()
        listing = b"" if self._blobs else await self._repo.git("ls-tree", "-r", "-z", self._rev)
        for record in split_records(listing):
            entry, _, path = record.partition(b"\t")
            self._blobs[decode_path(path)] = entry.split()[2].decode()
        return self._blobs.keys()

    async def mentioning(self, words: Collection[str]) -> Collection[str]:
        """Return at least those files that have one of these words, in any case."""
        if not self._repo:
            return self._texts.keys()
        pattern = "|".join(sorted(words)).encode()
        found = await self._repo.git("grep", "-lzIiwE", "-f-", self._rev, "--", stdin=pattern, ok=(0, 1))
        return {decode_path(record.partition(b":")[2]) for record in split_records(found)}

    async def read(self, paths: Collection[str]) -> dict[str, str]:
        if not self._repo:
            return {path: self._texts[path] for path in paths}
        sizes = await self._repo.sizes(self._blobs[path] for path in paths)
        blobs = await self._repo.read_blobs(blob for blob, size in sizes.items() if size <= MAX_FILE_BYTES)
        found = ((path, decode(blobs[self._blobs[path]])) for path in paths if self._blobs[path] in blobs)
        return await asyncio.to_thread(dict, found)


async def find_shipping(tree: RevisionFiles, files: Iterable[ChangedFile]) -> set[str]:
    """Return the paths of those of `files` that ship although they look exempt."""
    exempt = (file for file in files if looks_exempt(file.path))
    suspects = {file.path: language_family(file.path, file.first_line) for file in exempt}
    shipping = set(filter(_is_loaded_by_location, suspects))
    undecided = {
        path: family
        for path, family in suspects.items()
        if family and path not in shipping and not _NEVER_IMPORTED.search(path)
    }
    if not undecided:
        return shipping
    paths = await tree.paths()
    for path, ships in (await _csharp_shipping(tree, undecided, paths)).items():
        del undecided[path]
        if ships:
            shipping.add(path)
    if undecided:
        shipping |= await _find_imported(tree, undecided, paths)
    return shipping


async def find_newly_imported(tree: RevisionFiles, files: Collection[ChangedFile]) -> list[ChangedFile]:
    """Return the unchanged files that look exempt and that new imports in the application lead to."""
    importers = await asyncio.to_thread(list, filter(_adds_exempt_import, files))
    if not importers:
        return []
    paths = await tree.paths()
    families = {language_family(each.path, each.first_line) or "" for each in importers}
    exempt = await asyncio.to_thread(
        lambda: {path for path in paths if looks_exempt(path) and language_family(path) in families}
    )
    packages = await _declared_packages(tree, paths, families)
    index = await asyncio.to_thread(_ExemptFileIndex, exempt, paths, packages)
    reached = await _follow_imports(tree, index, {each.path for each in importers}, exempt)
    texts = await tree.read(sorted(reached - {each.path for each in files}))
    blocks = {path: [LineBlock(1, text.replace("\r\n", "\n").split("\n"))] for path, text in texts.items()}
    return [ChangedFile(FileDiff(path, "modified"), both, both, frozenset()) for path, both in blocks.items()]


def _adds_exempt_import(changed: ChangedFile) -> bool:
    def named(blocks: list[LineBlock]) -> set[str]:
        found = find_references(changed.path, "\n".join(block.text for block in blocks), {})
        return {each.path for each in found if looks_exempt(f"{each.path}/x") or is_test(f"{each.path}.x")}

    if not (changed.added and _is_application(changed.path)):
        return False
    after = named(changed.new)
    return bool(after and after - named(changed.old))


async def _follow_imports(
    tree: RevisionFiles, index: "_ExemptFileIndex", importers: set[str], wanted: Set[str]
) -> set[str]:
    """Return these files and all that they import from the index. It may stop once it has all of `wanted`."""
    reached = set(importers)
    while importers and not wanted <= reached:
        importers = await asyncio.to_thread(index.imported_by, await tree.read(importers)) - reached
        reached |= importers
    return reached


async def _find_imported(
    tree: RevisionFiles, suspects: Mapping[str, str], paths: Collection[str]
) -> set[str]:
    """Follow references from the application into the files that look exempt. `suspects` gives families."""
    families = set(suspects.values())
    related = await asyncio.to_thread(
        lambda: {path for path in paths if path in suspects or language_family(path) in families}
    )
    exempt = await asyncio.to_thread(set, filter(looks_exempt, related))
    packages = await _declared_packages(tree, paths, families)
    index = await asyncio.to_thread(_ExemptFileIndex, exempt, paths, packages)

    # A first step from the application has to spell a folder such as `docs`, or the file's own name.
    folders = {name for path in exempt for name in path.split("/")[:-1]}
    words = {_longest_word(name) for name in folders if looks_exempt(f"{name}/x")}
    words |= {_longest_word(path) for path in suspects if looks_exempt(posixpath.basename(path))}
    words |= {_longest_word(name) for name, folder in packages.items() if looks_exempt(f"{folder}/x")}
    mentioning = await tree.mentioning(words) if words else ()
    importers = {
        path for path in mentioning if (path in related or is_launcher(path)) and _is_application(path)
    }
    importers.update(filter(_is_loaded_by_location, exempt))
    return suspects.keys() & await _follow_imports(tree, index, importers, suspects.keys())


def _is_application(path: str) -> bool:
    is_script = bool(_BUILD_SCRIPT.match(path)) and language_family(path) != "shell"
    return not (looks_exempt(path) or is_script or _TOOLING.search(path) or skip_reason(path) == "vendored")


def _is_loaded_by_location(path: str) -> bool:
    found = _LOADED_BY_LOCATION.fullmatch(path)
    return bool(found and _is_application(f"{found[1]}x") and not _NEVER_LOADED.search(path))


def _longest_word(path: str) -> str:
    name = posixpath.splitext(posixpath.basename(path))[0]
    return max(re.findall(r"\w+", name, re.ASCII), key=len, default="test").lower()


async def _declared_packages(
    tree: RevisionFiles, paths: Collection[str], families: Collection[str]
) -> dict[str, str]:
    """Return the folder of each package that the repository declares, by the name that imports use."""
    patterns = dict(manifest for family, manifest in _PACKAGE_NAMES.items() if family in families)
    named = [path for path in paths if posixpath.basename(path) in patterns and not skip_reason(path)]
    manifests = await tree.read(named)
    packages = {}
    # A test's fixture may have the name of a real package or of a dependency, so fixtures are left out.
    for path in sorted(manifests, key=looks_exempt, reverse=True):
        folder, manifest = posixpath.split(path)
        if looks_exempt(f"{posixpath.dirname(folder)}/x"):
            continue
        if found := patterns[manifest].search(manifests[path]):
            packages[found[1].replace("-", "_") if manifest == "Cargo.toml" else found[1]] = folder
    return packages


async def _csharp_shipping(
    tree: RevisionFiles, suspects: Iterable[str], paths: Collection[str]
) -> dict[str, bool]:
    """Return whether each C# file in a project ships. A project compiles every file below it."""
    files = [path for path in suspects if path.endswith(".cs")]
    projects = await tree.read([path for path in paths if path.endswith(".csproj")] if files else [])
    ships = {
        posixpath.dirname(path): _is_application(path) and not _TEST_PROJECT.search(text)
        for path, text in projects.items()
    }
    decided = {}
    for path in files:
        folder = path
        while folder and folder not in ships:
            folder = posixpath.dirname(folder)
        if folder in ships:
            decided[path] = ships[folder]
    return decided


class _ExemptFileIndex:
    """The files that look exempt, by each name that a reference can give them."""

    def __init__(self, exempt: Iterable[str], paths: Collection[str], packages: Mapping[str, str]) -> None:
        self._packages, self._paths = packages, paths
        # For each end of a path: the folders that come before it, and the file.
        self._named: dict[tuple[str, str], list[tuple[str, str]]] = defaultdict(list)
        for path in exempt:
            stem = posixpath.splitext(path)[0]
            for name in {path, stem, _FOLDER_MODULE.sub("", stem)}:
                self._add("file", name, path)
            *folders, _ = parts = path.split("/")
            for depth in range(1, len(parts)):
                # An application's package may hold tests of its own.
                is_go_source = path.endswith(".go") and not path.endswith("_test.go")
                if is_go_source or not is_test("/".join(parts[depth:])):
                    self._add("tree", "/".join(folders[:depth]), path)
                    if depth == len(folders):
                        self._add("folder", "/".join(folders), path)

    def _add(self, kind: str, name: str, path: str) -> None:
        parts = name.split("/")
        for start in range(len(parts)):
            root = "".join(f"{part}/" for part in parts[:start])
            self._named[kind, "/".join(parts[start:]).lower()].append((root, path))

    def imported_by(self, texts: Mapping[str, str]) -> set[str]:
        return {target for path, text in texts.items() for target in self._imported(path, text)}

    def _imported(self, importer: str, text: str) -> Iterator[str]:
        text = text.replace("\r\n", "\n")
        comments = cache(lambda: comment_spans(importer, text[:200], to_ascii_bytes(text)))
        is_inline_test = inline_test_lines(importer, LineBlock(1, text.split("\n")))
        family = language_family(importer, text[:200].partition("\n")[0])
        seen: set[str] = set()
        for reference in find_references(importer, text, self._packages):
            if not (targets := set(self._resolve(importer, family, reference)) - seen):
                continue
            in_comment = any(start <= reference.offset < end for start, end in comments())
            if not (in_comment or is_inline_test(text.count("\n", 0, reference.offset) + 1)):
                seen |= targets
        yield from seen

    def _resolve(self, importer: str, family: str | None, reference: FileReference) -> Iterator[str]:
        for root, path in self._named.get((reference.names, reference.path.lower()), ()):
            if root and (reference.exact or not self._is_search_root(root, importer)):
                continue
            if reference.runs and is_test(path):
                continue
            if is_launcher(importer) or family == language_family(path):
                yield path

    def _is_search_root(self, folder: str, importer: str) -> bool:
        """Return whether imports may start here. `import utils` is not tests/utils.py, nor in a package."""
        if f"{folder}__init__.py" in self._paths:
            return False
        return importer.startswith(folder) or not looks_exempt(f"{folder}x")


def is_copied_library(changed: ChangedFile, attributes: Mapping[str, str]) -> bool:
    """Return whether the new version of a file is a copied library, going by its path and its banner."""
    if (marked := linguist_marks(changed.path, attributes).get("vendored")) is not None:
        return marked
    path = PurePosixPath(changed.path.lower())
    folders, is_script = set(path.parent.parts), path.suffix in _SCRIPTS
    reason = skip_reason(changed.path)
    if reason in ("vendored", "minified") or skip_reason(f"{path.parent}/") == "vendored":
        return True
    if is_script and "dist" in folders:  # a bundle, which is mostly its dependencies
        return True
    is_copied_asset = is_script and folders & _ASSET_FOLDERS and folders & _COPY_FOLDERS
    if is_copied_asset and _LICENCE.search(_header_comment(changed)):
        return True
    # Any one of these is also seen in a project's own files.
    in_folder = bool(folders & _COPY_FOLDERS or (is_script and folders & _ASSET_FOLDERS))
    has_version = is_script and any(map(_VERSIONED_NAME.search, path.parts[-3:]))
    return in_folder + has_version + _has_banner(changed, path) >= 2


def _header_comment(changed: ChangedFile) -> str:
    """Return the comment at the top of the file in lower case, or "" if it starts with code."""
    header = "\n".join(line[:300] for line in first_lines(changed.new, _BANNER_LINES)).lower().lstrip()
    if header.startswith("/*"):
        header = header.partition("*/")[0]
    return header if header.startswith(_COMMENT_START) else ""


def _has_banner(changed: ChangedFile, path: PurePosixPath) -> bool:
    """Return whether the header gives a version and a licence for a library that the path is named after."""
    header = _header_comment(changed)
    if not (_VERSION.search(header) and _LICENCE.search(header)):
        return False
    own_parts = [part for part in path.parts[-3:] if part not in _ASSET_FOLDERS | _COPY_FOLDERS]
    names = {found[0] for part in own_parts if (found := re.match(r"[a-z][a-z\d]+", part))}
    return not names.isdisjoint(re.findall(r"[a-z][a-z\d]+", header))


def minified_lines(changed: ChangedFile) -> set[int]:
    """Return the numbers of the lines that are minified JavaScript in the new version of a file."""
    if not changed.path.lower().endswith(_SCRIPTS):
        return set()
    return {
        number
        for block in changed.new
        for number, line in enumerate(block.lines, block.start)
        if len(line) >= _MIN_MINIFIED_LINE_LENGTH
        and (line.count(";") + line.count("(")) * _MAX_CHARACTERS_PER_STATEMENT >= len(line)
    }
