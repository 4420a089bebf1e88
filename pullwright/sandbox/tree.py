"""Reads a checkout of untrusted code, and the manifests in it, without running anything."""

import json
import os
import re
import shlex
import tomllib
from collections import deque
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path, PurePosixPath
from posixpath import join, normpath

from pullwright.gitignore import matches
from pullwright.sandbox.base import MB, WORKSPACE
from pullwright.sandbox.files import is_folder, read_regular
from pullwright.text import decode

ROOT = "."  # the repository's root, as a folder
MAKEFILE_NAMES = ("GNUmakefile", "makefile", "Makefile")  # in the order in which make looks

_MAX_FOLDERS = 5000
_MAX_FILE_BYTES = 16 * MB  # lock files are large
# Manifests and tests in these belong to other projects, which have dependencies of their own.
_FOREIGN_FOLDERS = {"doc", "docs", "example", "examples", "vendor", "_vendor", "third_party", "site-packages"}
# Its group matches a string, which is kept whatever it holds.
_JSON_COMMENT_OR_TRAILING_COMMA = re.compile(
    r'("(?>[^"\\\n]|\\.)*+"?)|//.*|/\*(?s:.*?)(?:\*/|\Z)|,(?=\s*+[]}])'
)


@dataclass(frozen=True)
class SourceTree:
    """A read-only view of one folder of an untrusted checkout. A symlink in it counts as missing."""

    root: Path
    parse_errors: dict[str, str] = field(default_factory=dict)  # each file that did not parse, and why
    folder: str = ROOT  # where `root` lies in the repository
    absent: bool = False  # the folder does not exist, so the view is empty

    def subtree(self, folder: str) -> "SourceTree":
        """Return the view of a subfolder. It is empty if that is missing, or is reached through a symlink."""
        if folder == ROOT:
            return self
        path = str(PurePosixPath(self.folder, folder))
        return SourceTree(self.root / folder, folder=path, absent=not self.has_folder(folder))

    def sandbox_path(self, path: str = ".") -> str:
        """Return the absolute path at which a sandbox sees this path."""
        return normpath(join(WORKSPACE, self.folder, path))

    def text(self, path: str) -> str:
        """Return a file's text with LF line endings, or an empty string if it is missing."""
        if not self.has_folder(str(Path(path).parent)):
            return ""
        return re.sub(r"\r\n?", "\n", decode(read_regular(self.root / path, _MAX_FILE_BYTES) or b""))

    def toml(self, path: str) -> dict[str, object]:
        """Parse a TOML file. The result is empty if the file is missing or broken."""
        try:
            return tomllib.loads(self.text(path))
        except (ValueError, RecursionError) as error:
            self.parse_errors[path] = str(error)[:200]
            return {}

    def json(self, path: str) -> dict[str, object]:
        """Parse a JSON file, even with comments, as in global.json. It is empty if missing or broken."""
        try:
            return get_table(json.loads(_JSON_COMMENT_OR_TRAILING_COMMA.sub(r"\1", self.text(path)) or "{}"))
        except (ValueError, RecursionError) as error:
            self.parse_errors[path] = str(error)[:200]
            return {}

    def xml(self, path: str) -> str:
        """Return an XML file's text without its comments."""
        return re.sub(r"(?s)<!--.*?(?:-->|\Z)", "", self.text(path))

    def existing(self, *paths: str) -> list[str]:
        return list(filter(self.has, paths))

    def find(self, *patterns: str) -> list[str]:
        """Return the project's own files that match any of these .gitignore patterns."""
        return [path for path in self._own_files if matches(path, patterns)]

    @cached_property
    def _own_files(self) -> list[str]:
        return [str(path) for path in self.files if not _FOREIGN_FOLDERS & set(path.parts)]

    def has(self, path: str) -> bool:
        file = self.root / path
        return self.has_folder(str(Path(path).parent)) and os.path.lexists(file) and not file.is_symlink()

    def has_folder(self, path: str) -> bool:
        steps = [Path(path), *Path(path).parents][:-1]
        return not self.absent and all(is_folder(self.root / step) for step in reversed(steps))

    def names(self, folder: str = ".") -> list[str]:
        if not self.has_folder(folder):
            return []
        found = (path.name for path in (self.root / folder).iterdir() if not path.is_symlink())
        # A name that is not UTF-8 can go into no pattern or command.
        return sorted(name for name in found if not re.search("[\udc80-\udcff]", name))

    @cached_property
    def files(self) -> list[PurePosixPath]:
        """All files, the shallowest first. Hidden folders and node_modules are not entered."""
        found, folders = [], deque([PurePosixPath()])
        for _ in range(_MAX_FOLDERS):
            if not folders:
                break
            folder = folders.popleft()
            for name in self.names(str(folder)):
                if not is_folder(self.root / folder / name):
                    found.append(folder / name)
                elif not name.startswith(".") and name != "node_modules":
                    folders.append(folder / name)
        return found


def get_table(data: object, *keys: str) -> dict[str, object]:
    """Return the mapping under these keys of a parsed manifest, or an empty one if it has another shape."""
    for key in keys:
        data = data.get(key) if isinstance(data, dict) else None
    return data if isinstance(data, dict) else {}


def get_strings(data: object) -> list[str]:
    """Return the strings in a list from a parsed manifest, or none if it is not a list."""
    return [each for each in data if isinstance(each, str)] if isinstance(data, list) else []


def first_match(pattern: str, text: str) -> str | None:
    """Return the first group of the first match. `^` and `$` match at each line."""
    found = re.search(pattern, text, re.MULTILINE)
    return found[1] if found else None


def is_under(path: str, folder: str) -> bool:
    """Return whether the path is this folder, or lies inside it."""
    return folder in (ROOT, path) or path.startswith(f"{folder}/")


def folder_prefix(folder: str) -> str:
    """Return what the paths inside a folder start with."""
    return "" if folder == ROOT else f"{folder}/"


def command_in_folder(folder: str, command: str) -> str:
    """Return a shell script that runs the command in a folder of the repository."""
    # With `./`, since cd would take a name that starts with a dash for an option.
    return command if folder == ROOT else f"cd {shlex.quote(f'./{folder}')} || exit\n{command}"


def display_command(folder: str, command: str) -> str:
    """Return a command that runs in a folder as a person would type it."""
    return command if folder == ROOT else f"cd {shlex.quote(folder)} && {command}"
