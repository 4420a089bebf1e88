"""Tells a change's tests, code and dependencies apart, and makes trees that hold only some of them."""

import json
import re
import tomllib
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

from pullwright.code.file_kinds import is_documentation, is_test
from pullwright.git.diff import FileDiff
from pullwright.git.repository import Repository
from pullwright.gitignore import matches
from pullwright.sandbox.languages import configures_tests
from pullwright.sandbox.languages.runner import section_extractor
from pullwright.text import decode
from pullwright.verify.compare import short_name

FileTexts = Mapping[str, tuple[str, str]]  # by path, the text before and after; empty where there is no file
_TreeEdits = dict[str, tuple[str, str] | None]  # by path, a mode and a blob id, or None to remove the file

_TEST_DATA = (
    *("__snapshots__/", "__fixtures__/", "*.snap", "*.snapshot", "*.golden"),
    *("jest.setup.*", "vitest.setup.*", "setupTests.*"),
)
# Rust keeps unit tests beside their code, by convention in a module at the end of the file.
_RUST_TEST_MODULE = re.compile(rb"(?m)^#\[cfg\(test\)\]\s*\nmod \w+ \{\r?\n(?:(?:[ \t].*|\r?)\n)*\}\r?\n?")
_IMPORT_LINE = re.compile(r"(?:from|import|use|using|require)\b|.*\brequire\(")
# Manifests and lock files in which any edit changes the dependencies. See also `_MIXED_MANIFESTS`.
_DEPENDENCY_FILES = (
    *("requirements*.txt", "*-requirements.txt", "requirements*.in", "**/requirements/*.txt"),
    *("constraints*.txt", "Pipfile", "*.lock", "*.lockfile", "pylock*.toml", "packages.lock.json"),
    *("package-lock.json", "npm-shrinkwrap.json", "pnpm-lock.yaml", "go.mod", "go.sum", "Gemfile"),
    *("libs.versions.toml", "Directory.Packages.props", "packages.config"),
)
_DEPENDENCY_KEY = re.compile(r"(?i)dependenc|^(?:requires|overrides|resolutions|patch|sources?|index)$")


@dataclass(frozen=True)
class ChangeContents:
    """The files that a change touches, with their contents before and after."""

    files: Sequence[FileDiff]
    blobs: Mapping[str, bytes]
    texts: FileTexts  # a renamed file counts as removed from one path and added at the other
    project_folders: Sequence[str] = ()  # in a monorepo

    @classmethod
    async def read(cls, repo: Repository, files: Sequence[FileDiff]) -> "ChangeContents":
        blobs = await repo.read_blobs(blob for file in files for blob in file.blobs)
        texts: dict[str, tuple[str, str]] = {}
        for file in files:
            old, new = map(decode, file.versions(blobs))
            if file.old_path:
                texts |= {file.old_path: (old, ""), file.path: ("", new)}
            else:
                texts[file.path] = old, new
        return cls(files, blobs, texts)

    def runner_config(self) -> list[str]:
        """Return the changed files that decide how the tests are run.

        Some files, such as a pytest.py, count only in a folder in which tests are started.
        """
        prefixes = ["", *(f"{folder}/" for folder in self.project_folders)]
        return [
            path
            for path, texts in self.texts.items()
            if any(configures_tests(name, *texts) for name in {*map(path.removeprefix, prefixes)})
        ]

    def dependency_and_runner_files(self) -> set[str]:
        """Return the changed files that could make a test pass without any help from the changed code.

        If only dependencies change, there are none: the dependencies are then the fix.
        """
        code = {path for path in self.texts if is_code(path)}
        dependencies = {path for path in code if changes_dependencies(path, *self.texts[path])}
        if not (settings := code.intersection(self.runner_config())) and code == dependencies:
            return set()
        return settings | dependencies

    def paths_with_tests(self) -> list[str]:
        """Return the changed files that may define tests. In Rust, any source file may."""
        return [path for path in self.texts if belongs_to_tests(path) or path.endswith(".rs")]

    def edited_test_files(self) -> list[str]:
        """Return the existing test files that lose or change a line, other than a blank or an import."""
        return [
            file.old_path or file.path
            for file in self.files
            if belongs_to_tests(file.old_path or file.path)
            and file.status != "added"
            and (file.kind != "text" or _removes_significant_line(file))
        ]

    def edited_tests(self, names: Iterable[str], files: Mapping[str, str]) -> set[str]:
        """Return the tests whose own source differs, even by an added line such as an early return.

        `files` gives the file of each test for which it is known.
        """
        paths, edited = self.paths_with_tests(), set()
        for name in names:
            if not (short := short_name(name)):
                continue
            for path in paths:
                old, new = self.texts[path]
                may_define_it = files.get(name, path) == path and short in old
                if may_define_it and _test_bodies(old, short) != _test_bodies(new, short):
                    edited.add(name)
        return edited

    async def base_with_new_tests(self, repo: Repository, base: str, also: Collection[str] = ()) -> str:
        """Return the tree of the base with the change's tests. The paths in `also` are changed too."""
        edits: _TreeEdits = {}
        for file in self.files:
            blob = file.new_blob
            if not belongs_to_tests(file.path) and file.path not in also:
                if file.old_path or not (source := self._swap_rust_tests(file, keep="old code")):
                    continue
                blob = await repo.write_blob(source)
            if blob and file.new_mode:
                edits[file.path] = file.new_mode, blob
            removed = file.old_path if blob else file.path
            # Source that is moved into a test folder stays where it was, or its absence would pass for proof.
            if removed and (belongs_to_tests(removed) or removed in also):
                edits[removed] = None
        return await repo.with_entries(base, edits)

    async def change_with_original_tests(self, repo: Repository, tree: str) -> str:
        """Return the changed tree with the base's tests, fixtures, helpers and snapshots."""
        changes_runner = any(map(is_code, self.runner_config()))
        edits: _TreeEdits = {}
        restored: _TreeEdits = {}
        for file in self.files:
            old_path = file.old_path or file.path
            is_new = file.status == "added" or (file.old_path and belongs_to_tests(file.old_path))
            # A changed runner setting, or a `mod` line in Rust, may refer to a new test file.
            may_be_needed = changes_runner or (file.path.endswith(".rs") and "src" in file.path.split("/"))
            if is_new and belongs_to_tests(file.path) and not may_be_needed:
                edits[file.path] = None
            if belongs_to_tests(old_path) and file.old_blob and file.old_mode:
                restored[old_path] = file.old_mode, file.old_blob
            elif file.new_mode and (source := self._swap_rust_tests(file, keep="new code")):
                edits[file.path] = file.new_mode, await repo.write_blob(source)
        return await repo.with_entries(tree, edits | restored)

    def _swap_rust_tests(self, file: FileDiff, keep: Literal["old code", "new code"]) -> bytes | None:
        """Return one version's code with the other version's test modules, or None if those are the same."""
        if file.status not in ("modified", "renamed") or not file.path.endswith(".rs"):
            return None
        old, new = file.versions(self.blobs)
        code, other = (old, new) if keep == "old code" else (new, old)
        tests = _RUST_TEST_MODULE.findall(other)
        if tests == _RUST_TEST_MODULE.findall(code):
            return None
        return b"\n".join([_RUST_TEST_MODULE.sub(b"", code), *tests])


def belongs_to_tests(path: str) -> bool:
    """Return whether the file is a test, or a fixture, snapshot or setup file for tests."""
    return is_test(path) or matches(path, _TEST_DATA)


def is_code(path: str) -> bool:
    """Return whether a test could show a change to this file: it is neither a test nor documentation."""
    return not (belongs_to_tests(path) or is_documentation(path) or matches(path, ["/docs/**/*.txt"]))


def _removes_significant_line(file: FileDiff) -> bool:
    removed = (line.text for hunk in file.hunks for line in hunk.lines if line.sign == "-")
    return any(line.strip() and not _IMPORT_LINE.match(line) for line in removed)


def _test_bodies(text: str, name: str) -> list[list[str]]:
    """Return each line that names the test, with the decorators above it and the lines indented below it."""
    lines = [line.rstrip() for line in text.split("\n") if line.strip()]
    mention = re.compile(rf"(?<![\w.]){re.escape(name)}\s*[(\"'`]")
    bodies = []
    for number, line in enumerate(lines):
        if not mention.search(line):
            continue
        start, end = number, number + 1
        while start and lines[start - 1].lstrip().startswith(("@", "#[", "[")):
            start -= 1
        while end < len(lines) and (_depth(lines[end]) > _depth(line) or lines[end].strip() in ("{", "):")):
            end += 1
        bodies.append(lines[start:end])
    return bodies


def _depth(line: str) -> int:
    return len(line) - len(line.lstrip())


def is_manifest(path: str) -> bool:
    """Return whether the file declares or locks a project's dependencies."""
    return any(matches(path, patterns) for patterns in (_DEPENDENCY_FILES, *_MIXED_MANIFESTS))


def changes_dependencies(path: str, before: str, after: str) -> bool:
    """Return whether an edit changes what a project depends on. The text of a missing file is empty."""
    if matches(path, _DEPENDENCY_FILES):
        return before != after
    for patterns, read_dependencies in _MIXED_MANIFESTS.items():
        if matches(path, patterns):
            try:
                return read_dependencies(before) != read_dependencies(after)
            except (ValueError, RecursionError):
                return before != after
    return False


def _dependency_tables(data: object, path: str = "") -> Iterator[tuple[str, object]]:
    """Yield the dotted path and value of each key about dependencies in parsed TOML or JSON."""
    if not isinstance(data, dict):
        return
    for key, value in data.items():
        if not _DEPENDENCY_KEY.search(key):
            yield from _dependency_tables(value, f"{path}.{key}")
        elif value:
            yield f"{path}.{key}", value


# Manifests that hold other settings too, each with a function that extracts the dependencies.
_MIXED_MANIFESTS: dict[tuple[str, ...], Callable[[str], object]] = {
    ("pyproject.toml", "Cargo.toml"): lambda text: dict(_dependency_tables(tomllib.loads(text))),
    ("package.json",): lambda text: dict(_dependency_tables(json.loads(text.strip() or "{}"))),
    ("setup.py",): section_extractor(
        r"(?i)(?:_requires?|requirements)\s*=\s*(?:[\[{](?:.|\n)*?[\]}],?\s*$|.*)"
    ),
    ("setup.cfg",): section_extractor(
        r"^\w+_requires\b.*(?:\n[ \t].*)*|^\[options\.extras_require\].*(?:\n(?!\[).*)*"
    ),
    ("pom.xml",): section_extractor(
        r"<(dependency|plugin|repository|parent)>[\s\S]*?</\1>|<[\w.-]+\.version>.*"
    ),
    ("*.gradle", "*.gradle.kts"): section_extractor(
        r"^[ \t]*(?:\w*(?:[iI]mplementation|Only|[aA]pi)|classpath|id|maven)\b.*"
    ),
    ("*.??proj",): section_extractor(r"<PackageReference[^>]*>|<Version>.*(?=\s*</PackageReference)"),
    ("*.gemspec",): section_extractor(r"\.add_\w*dependency.*"),
}
