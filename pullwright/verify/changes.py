"""Which changes alter what a project depends on.

Tells a change's tests from the rest of it, and finds the existing tests that it alters.
"""

import json
import re
import tomllib
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from pullwright.code.file_kinds import is_documentation, is_test
from pullwright.git.diff import FileDiff
from pullwright.git.repository import Repository
from pullwright.gitignore import matches
from pullwright.sandbox.testing.runner_config import configures_tests
from pullwright.text import decode
from pullwright.verify.compare import short_name

_WHOLLY = (
    *("requirements*.txt", "*-requirements.txt", "requirements*.in", "**/requirements/*.txt"),
    *("constraints*.txt", "Pipfile", "*.lock", "*.lockfile", "pylock*.toml", "packages.lock.json"),
    *("package-lock.json", "npm-shrinkwrap.json", "pnpm-lock.yaml", "go.mod", "go.sum", "Gemfile"),
    *("libs.versions.toml", "Directory.Packages.props", "packages.config"),
)
_KEY = re.compile(r"(?i)dependenc|^(?:requires|overrides|resolutions|patch|sources?|index)$")


def is_manifest(path: str) -> bool:
    return any(matches(path, patterns) for patterns in (_WHOLLY, *_PARTLY))


def changes_dependencies(path: str, before: str, after: str) -> bool:
    """The texts are empty for a file that does not exist."""
    if matches(path, _WHOLLY):
        return before != after
    for patterns, part in _PARTLY.items():
        if matches(path, patterns):
            try:
                return part(before) != part(after)
            except (ValueError, RecursionError):
                return before != after
    return False


def _tables(data: object, path: str = "") -> Iterator[tuple[str, object]]:
    for key, value in data.items() if isinstance(data, dict) else ():
        if not _KEY.search(key):
            yield from _tables(value, f"{path}.{key}")
        elif value:
            yield f"{path}.{key}", value


def _matching(pattern: str) -> Callable[[str], object]:
    return lambda text: [found[0].split() for found in re.finditer(pattern, text, re.MULTILINE)]


_PARTLY: dict[tuple[str, ...], Callable[[str], object]] = {
    ("pyproject.toml", "Cargo.toml"): lambda text: dict(_tables(tomllib.loads(text))),
    ("package.json",): lambda text: dict(_tables(json.loads(text.strip() or "{}"))),
    ("setup.py",): _matching(r"(?i)(?:_requires?|requirements)\s*=\s*(?:[\[{](?:.|\n)*?[\]}],?\s*$|.*)"),
    ("setup.cfg",): _matching(
        r"^\w+_requires\b.*(?:\n[ \t].*)*|^\[options\.extras_require\].*(?:\n(?!\[).*)*"
    ),
    ("pom.xml",): _matching(r"<(dependency|plugin|repository|parent)>[\s\S]*?</\1>|<[\w.-]+\.version>.*"),
    ("*.gradle", "*.gradle.kts"): _matching(
        r"^[ \t]*(?:\w*(?:[iI]mplementation|Only|[aA]pi)|classpath|id|maven)\b.*"
    ),
    ("*.??proj",): _matching(r"<PackageReference[^>]*>|<Version>.*(?=\s*</PackageReference)"),
    ("*.gemspec",): _matching(r"\.add_\w*dependency.*"),
}
FileTexts = Mapping[str, tuple[str, str]]  # by path, before and after; empty where there is no file
_TEST_DATA = (
    *("__snapshots__/", "__fixtures__/", "*.snap", "*.snapshot", "*.golden"),
    *("jest.setup.*", "vitest.setup.*", "setupTests.*"),
)
# Rust keeps unit tests beside their code, by custom in a module that ends the file.
_RUST_TESTS = re.compile(rb"(?m)^#\[cfg\(test\)\]\s*\nmod \w+ \{\r?\n(?:(?:[ \t].*|\r?)\n)*\}\r?\n?")


def belongs_to_tests(path: str) -> bool:
    return is_test(path) or matches(path, _TEST_DATA)


def is_code(path: str) -> bool:
    """Something that a test could show a change in."""
    return not (belongs_to_tests(path) or is_documentation(path) or matches(path, ["/docs/**/*.txt"]))


@dataclass(frozen=True)
class ChangeContents:
    files: Sequence[FileDiff]
    blobs: Mapping[str, bytes]
    texts: FileTexts
    folders: Sequence[str] = ()  # of a monorepo's projects

    @classmethod
    async def read(cls, repo: Repository, files: Sequence[FileDiff]) -> "ChangeContents":
        """A renamed file counts as gone from one path and new at the other."""
        blobs = await repo.read_blobs(blob for file in files for blob in file.blobs)
        texts: dict[str, tuple[str, str]] = {}
        for file in files:
            old, new = map(decode, file.versions(blobs))
            texts |= (
                {file.old_path: (old, ""), file.path: ("", new)} if file.old_path else {file.path: (old, new)}
            )
        return cls(files, blobs, texts)

    def runner_config(self) -> list[str]:
        """Some files, such as a pytest.py, count only in the folder where the tests are started."""
        starts = ["", *(f"{folder}/" for folder in self.folders)]
        return [
            path
            for path, texts in self.texts.items()
            if any(configures_tests(each, *texts) for each in {*map(path.removeprefix, starts)})
        ]

    def equipment(self) -> set[str]:
        """Files that can make a test pass with no help from the code. Dependencies alone may be the fix."""
        code = {path for path in self.texts if is_code(path)}
        dependencies = {path for path in code if changes_dependencies(path, *self.texts[path])}
        settings = code.intersection(self.runner_config())
        return settings | dependencies if settings or code - dependencies else set()

    async def tests_alone(self, repo: Repository, base: str, also: Collection[str] = ()) -> str:
        """The tree of the base with the change's tests, and of the rest of the change only `also`."""
        entries: dict[str, tuple[str, str] | None] = {}
        for file in self.files:
            blob = file.new_blob
            if not belongs_to_tests(file.path) and file.path not in also:
                if file.old_path or not (grafted := self._rust_tests(file)):
                    continue
                blob = await repo.write_blob(grafted)
            if blob and file.new_mode:
                entries[file.path] = file.new_mode, blob
            # Source that is moved among the tests stays, or its absence would pass for proof.
            if (gone := file.old_path if blob else file.path) and (belongs_to_tests(gone) or gone in also):
                entries[gone] = None
        return await repo.with_entries(base, entries)

    async def with_original_tests(self, repo: Repository, commit: str) -> str:
        """Return the tree of the change with the base's tests, fixtures, helpers and snapshots."""
        # A changed runner setting, or a `mod` line in Rust, may name a new test file.
        keeps_new = any(map(is_code, self.runner_config()))
        entries: dict[str, tuple[str, str] | None] = {}
        restored: dict[str, tuple[str, str] | None] = {}
        for file in self.files:
            old_path = file.old_path or file.path
            is_new = file.status == "added" or (file.old_path and belongs_to_tests(file.old_path))
            is_named = keeps_new or (file.path.endswith(".rs") and "src" in file.path.split("/"))
            if is_new and belongs_to_tests(file.path) and not is_named:
                entries[file.path] = None
            if belongs_to_tests(old_path) and file.old_blob and file.old_mode:
                restored[old_path] = file.old_mode, file.old_blob
            elif file.new_mode and (grafted := self._rust_tests(file, original=True)):
                entries[file.path] = file.new_mode, await repo.write_blob(grafted)
        return await repo.with_entries(commit, entries | restored)

    def _rust_tests(self, file: FileDiff, *, original: bool = False) -> bytes | None:
        """Return the old code with the new test modules, or with `original` the new code with the old."""
        if file.status not in ("modified", "renamed") or not file.path.endswith(".rs"):
            return None
        old, new = file.versions(self.blobs)
        code, tested = (new, old) if original else (old, new)
        if (tests := _RUST_TESTS.findall(tested)) == _RUST_TESTS.findall(code):
            return None
        return b"\n".join([_RUST_TESTS.sub(b"", code), *tests])

    def edited_files(self) -> list[str]:
        """Adding to a file is not counted, nor is widening an import."""
        return [
            file.old_path or file.path
            for file in self.files
            if belongs_to_tests(file.old_path or file.path)
            and file.status != "added"
            and (file.kind != "text" or any(map(_matters, _removed_lines(file))))
        ]

    def edited_tests(self, names: Iterable[str], files: Mapping[str, str]) -> set[str]:
        """Those whose own text differs, even by an added line such as an early return."""
        texts = {
            path: pair for path, pair in self.texts.items() if belongs_to_tests(path) or path.endswith(".rs")
        }
        return {
            name
            for name in names
            if (own := short_name(name))
            for path, (old, new) in texts.items()
            if files.get(name, path) == path and own in old and _bodies(old, own) != _bodies(new, own)
        }


def _removed_lines(file: FileDiff) -> list[str]:
    return [line.text for hunk in file.hunks for line in hunk.lines if line.sign == "-"]


def _matters(line: str) -> bool:
    return bool(line.strip()) and not re.match(r"(?:from|import|use|using|require)\b|.*\brequire\(", line)


def _bodies(text: str, name: str) -> list[list[str]]:
    """Each line that names the test, with the decorators above it and what is indented below it."""
    lines = [line.rstrip() for line in text.split("\n") if line.strip()]
    naming, bodies = re.compile(rf"(?<![\w.]){re.escape(name)}\s*[(\"'`]"), []
    for number, line in enumerate(lines):
        if naming.search(line):
            start, end = number, number + 1
            while start and lines[start - 1].lstrip().startswith(("@", "#[", "[")):
                start -= 1
            while end < len(lines) and (
                _depth(lines[end]) > _depth(line) or lines[end].strip() in ("{", "):")
            ):
                end += 1
            bodies.append(lines[start:end])
    return bodies


def _depth(line: str) -> int:
    return len(line) - len(line.lstrip())
