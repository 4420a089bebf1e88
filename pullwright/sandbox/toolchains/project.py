"""What detection reads and gives."""

import os
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from pydantic import BaseModel

from pullwright.sandbox.files import is_folder, read_regular
from pullwright.text import decode

_MOST_FOLDERS = 5000


class Commands(BaseModel):
    setup: str | None = None
    build: str | None = None
    lint: str | None = None
    test: str | None = None


@dataclass(frozen=True)
class Project:
    """An untrusted tree. A symlink in it counts as missing."""

    root: Path

    def text(self, path: str) -> str:
        """Empty for a file that is missing."""
        if not self.has_folder(str(Path(path).parent)):
            return ""
        return decode(read_regular(self.root / path) or b"")

    def has(self, path: str) -> bool:
        file = self.root / path
        return self.has_folder(str(Path(path).parent)) and os.path.lexists(file) and not file.is_symlink()

    def has_folder(self, path: str) -> bool:
        steps = [Path(path), *Path(path).parents][:-1]
        return all(is_folder(self.root / step) for step in reversed(steps))

    def names(self, folder: str = ".") -> list[str]:
        if not self.has_folder(folder):
            return []
        return sorted(path.name for path in (self.root / folder).iterdir() if not path.is_symlink())

    def files(self) -> Iterator[PurePosixPath]:
        """The shallowest first. Hidden folders and node_modules are not entered."""
        folders = deque([PurePosixPath()])
        for _ in range(_MOST_FOLDERS):
            if not folders:
                return
            folder = folders.popleft()
            for name in self.names(str(folder)):
                if not is_folder(self.root / folder / name):
                    yield folder / name
                elif not name.startswith(".") and name != "node_modules":
                    folders.append(folder / name)


def table(data: object, *keys: str) -> dict[str, object]:
    """The mapping under these keys; empty if the file has another shape."""
    for key in keys:
        data = data.get(key) if isinstance(data, dict) else None
    return data if isinstance(data, dict) else {}
