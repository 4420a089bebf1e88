"""What detection reads and gives."""

import json
import os
import re
import tomllib
from collections import deque
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path, PurePosixPath
from posixpath import join, normpath

from pydantic import BaseModel

from pullwright.gitignore import matches
from pullwright.sandbox.base import WORKSPACE
from pullwright.sandbox.files import is_folder, read_regular
from pullwright.text import decode

_MOST_FOLDERS = 5000
_MOST_BYTES = 16 * 1024**2  # lock files are large
# Manifests and tests in these belong to other projects, which have dependencies of their own.
_FOREIGN = {"doc", "docs", "example", "examples", "vendor", "_vendor", "third_party", "site-packages"}
_JSON_EXTRAS = re.compile(r'("(?>[^"\\\n]|\\.)*+"?)|//.*|/\*(?s:.*?)(?:\*/|\Z)|,(?=\s*+[]}])')


class Commands(BaseModel):
    setup: str | None = None
    build: str | None = None
    lint: str | None = None
    test: str | None = None


@dataclass(frozen=True)
class Project:
    """An untrusted tree. A symlink in it counts as missing."""

    root: Path
    broken: dict[str, str] = field(default_factory=dict)  # each file that did not parse, and why
    folder: str = "."  # where `root` lies in the repository
    absent: bool = False

    def inside(self, folder: str) -> "Project":
        """Empty if the folder is missing, or is reached through a symlink."""
        if folder == ".":
            return self
        path = str(PurePosixPath(self.folder, folder))
        return Project(self.root / folder, {}, path, not self.has_folder(folder))

    def mounted(self, path: str = ".") -> str:
        """Where a sandbox sees this path."""
        return normpath(join(WORKSPACE, self.folder, path))

    def text(self, path: str) -> str:
        """Empty for a file that is missing. Lines end in LF."""
        if not self.has_folder(str(Path(path).parent)):
            return ""
        return re.sub(r"\r\n?", "\n", decode(read_regular(self.root / path, _MOST_BYTES) or b""))

    def toml(self, path: str) -> dict[str, object]:
        """Empty for a file that is missing or broken."""
        try:
            return tomllib.loads(self.text(path))
        except (ValueError, RecursionError) as error:
            self.broken[path] = str(error)[:200]
            return {}

    def json(self, path: str) -> dict[str, object]:
        """Likewise. Comments are allowed, as they are in global.json."""
        try:
            return table(json.loads(_JSON_EXTRAS.sub(r"\1", self.text(path)) or "{}"))
        except (ValueError, RecursionError) as error:
            self.broken[path] = str(error)[:200]
            return {}

    def xml(self, path: str) -> str:
        """The text without comments."""
        return re.sub(r"(?s)<!--.*?(?:-->|\Z)", "", self.text(path))

    def present(self, *paths: str) -> list[str]:
        return list(filter(self.has, paths))

    def find(self, *patterns: str) -> list[str]:
        """The project's own files that match, as in .gitignore."""
        return [path for path in self._own if matches(path, patterns)]

    @cached_property
    def _own(self) -> list[str]:
        return [str(path) for path in self.files if not _FOREIGN & set(path.parts)]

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
        """The shallowest first. Hidden folders and node_modules are not entered."""
        found, folders = [], deque([PurePosixPath()])
        for _ in range(_MOST_FOLDERS):
            if not folders:
                break
            folder = folders.popleft()
            for name in self.names(str(folder)):
                if not is_folder(self.root / folder / name):
                    found.append(folder / name)
                elif not name.startswith(".") and name != "node_modules":
                    folders.append(folder / name)
        return found


def table(data: object, *keys: str) -> dict[str, object]:
    """The mapping under these keys; empty if the file has another shape."""
    for key in keys:
        data = data.get(key) if isinstance(data, dict) else None
    return data if isinstance(data, dict) else {}


def strings(data: object) -> list[str]:
    """The texts in a list; none if the file has another shape."""
    return [each for each in data if isinstance(each, str)] if isinstance(data, list) else []


def first(pattern: str, text: str) -> str | None:
    """The first group of the first match. `^` and `$` match at each line."""
    found = re.search(pattern, text, re.MULTILINE)
    return found[1] if found else None
