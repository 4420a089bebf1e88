"""Finds out whether setup copied a project's own files to where its dependencies are.

Even an editable install copies scripts and data files, and tests would run that copy of the base.
"""

import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path
from posixpath import basename

from pullwright.code.file_kinds import is_test
from pullwright.sandbox.files import is_folder, read_regular

_MIN_BYTES = 20  # shorter files are alike by chance
# What unrelated packages have in common with a project, or hold an old release of it in.
_SHARED_NAME = re.compile(r"(?i)\.|licen[cs]e|copying|readme|_vendor$|__pycache__$|.*\.(?:dist|egg)-info$")
# These often hold a release of the project itself. A manifest tells whether they hold a copy.
_NODE_STORES = ("node_modules", ".yarn", ".pnpm-store")
_INTERPRETER_LINE = re.compile(rb"\A#!.*\n")  # installers rewrite it


def holds_copy(folders: Iterable[Path], tree: Path, paths: Iterable[str]) -> bool:
    """Return whether a folder has a file with the name and the content of one of the tree's `paths`."""
    by_name: dict[str, list[str]] = defaultdict(list)
    for path in paths:
        if not is_test(path):
            by_name[basename(path)].append(path)
    contents: dict[str, set[bytes]] = {}
    for folder, name in _files(folders):
        if name not in by_name:
            continue
        if name not in contents:
            contents[name] = {_content(tree / path) for path in by_name[name]}
        content = _content(Path(folder, name))
        if len(content) >= _MIN_BYTES and content in contents[name]:
            return True
    return False


def _files(roots: Iterable[Path]) -> Iterator[tuple[str, str]]:
    for root in (root for root in roots if root.name not in _NODE_STORES and is_folder(root)):
        for folder, children, names in os.walk(root):
            children[:] = [name for name in children if not _SHARED_NAME.match(name)]
            yield from ((folder, name) for name in names if not _SHARED_NAME.match(name))


def _content(file: Path) -> bytes:
    return _INTERPRETER_LINE.sub(b"", read_regular(file) or b"")
