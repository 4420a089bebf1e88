"""Finds the JUnit XML and TAP files that a test command writes in the tree.

The tree is listed before and after the run, so a committed or stale report never counts. Repository code
makes these files, so no symlink is followed and every size is bounded.
"""

import os
import posixpath
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from pullwright.gitignore import matches
from pullwright.sandbox.base import MB, WORKSPACE
from pullwright.sandbox.files import read_regular
from pullwright.sandbox.languages.formats import parse_report
from pullwright.sandbox.languages.runner import ReportedTest
from pullwright.sandbox.tree import is_under
from pullwright.text import shorten

MAX_REPORT_BYTES = 64 * MB
MAX_REPORTS = 20_000  # the JVM's runners write one for each class
_MAX_ENTRIES = 500_000
_MAX_WARNINGS = 3
_SUFFIXES = (".xml", ".tap", ".junit")
_SKIPPED_FOLDERS = (".git", "node_modules", "site-packages", "__pycache__")


@dataclass(frozen=True)
class ReportFile:
    """A report that the test command wrote."""

    format: str
    cases: list[ReportedTest]
    written_at: int  # the file's time, in nanoseconds
    is_configured: bool  # `test_report` names it
    is_copy: bool  # a file of its name and size was already in another folder


@dataclass
class WrittenReports:
    """The reports of one run, and what the user should know about those that `test_report` names."""

    files: list[ReportFile] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)


class ReportFinder:
    """Lists a tree when it is created, and later reads the reports that have been written since.

    `glob` is relative to the project's `folder`. Without one, files in that folder are found by their suffix.
    """

    def __init__(self, root: Path, folder: str, glob: str | None) -> None:
        self._root, self._folder, self._glob = root, folder, (glob or "").strip()
        self._pattern = _as_pattern(folder, self._glob) if self._glob else None
        self._before: set[tuple[int, int, int]] = set()
        self._originals: dict[tuple[str, int], str] = {}  # paths, by name and size
        for path, status in self._candidates():
            self._before.add(_version(status))
            self._originals[posixpath.basename(path), status.st_size] = path

    def read(self) -> WrittenReports:
        """Read the new reports. No command may be running in the tree."""
        written, bytes_left, is_matched = WrittenReports(), 2 * MAX_REPORT_BYTES, False
        new = sorted((path, status) for path, status in self._candidates() if self._is_new(status))
        # Configured ones first, so that other files cannot use up the bytes.
        for path, status in sorted(new, key=lambda each: not self._is_configured(each[0]))[:MAX_REPORTS]:
            is_configured = self._is_configured(path)
            is_matched |= is_configured
            data = read_regular(self._root / path, min(bytes_left, MAX_REPORT_BYTES))
            bytes_left -= len(data or b"")
            try:
                if data is None:
                    raise ValueError(f"it is past the limit of {MAX_REPORT_BYTES // MB} MB")
                name, cases = parse_report(data)
            except ValueError as error:
                if is_configured and len(written.warnings) < _MAX_WARNINGS:
                    written.warnings.append(f"The test report {shorten(path, 200)} was not read: {error}.")
                continue
            if cases or is_configured:
                is_copy = self._originals.get((posixpath.basename(path), status.st_size), path) != path
                written.files.append(ReportFile(name, cases, status.st_mtime_ns, is_configured, is_copy))
        if self._glob and not is_matched:
            written.warnings.append(self._explain_no_match())
        return written

    def _explain_no_match(self) -> str:
        setting = f"agent.test_report ({shorten(self._glob, 200)})"
        if not self._pattern:
            return f"{setting} is not a glob of files inside the repository, so no report was read."
        return (
            f"{setting} matches no file that the test command wrote. The glob starts in the project's "
            "folder, and neither symlinks nor files from before the run count."
        )

    def _is_new(self, status: os.stat_result) -> bool:
        return _version(status) not in self._before

    def _is_configured(self, path: str) -> bool:
        return bool(self._pattern and matches(path, [self._pattern]))

    def _candidates(self) -> Iterator[tuple[str, os.stat_result]]:
        """Yield each regular file that could be a report, the shallowest first."""
        skipped = {name for name in _SKIPPED_FOLDERS if name not in self._glob.split("/")}
        folders, entries_left = deque([""]), _MAX_ENTRIES
        while folders and entries_left > 0:
            folder = folders.popleft()
            with suppress(OSError), os.scandir(self._root / folder) as entries:
                for entry in entries:
                    entries_left -= 1
                    path = folder + entry.name
                    if entry.is_dir(follow_symlinks=False):
                        is_related = is_under(path, self._folder) or is_under(self._folder, path)
                        if entry.name not in skipped and (is_related or self._pattern):
                            folders.append(f"{path}/")
                    elif entry.is_file(follow_symlinks=False) and self._may_be_report(path):
                        yield path, entry.stat(follow_symlinks=False)

    def _may_be_report(self, path: str) -> bool:
        if not path.isprintable():
            return False
        return (path.endswith(_SUFFIXES) and is_under(path, self._folder)) or self._is_configured(path)


def _version(status: os.stat_result) -> tuple[int, int, int]:
    """Return what changes when a file is written, but not when it is renamed, linked or given away."""
    return status.st_ino, status.st_mtime_ns, status.st_size


def _as_pattern(folder: str, glob: str) -> str | None:
    """Return a glob as a .gitignore pattern from the root, or None if it is invalid or leaves the tree."""
    escaped = "".join(f"\\{character}" if character in "[]*?" else character for character in folder)
    path = posixpath.normpath(posixpath.join(WORKSPACE, escaped, glob))
    if not path.startswith(f"{WORKSPACE}/"):
        return None
    pattern = path.removeprefix(WORKSPACE)
    try:
        matches("", [pattern])
    except ValueError:
        return None
    return pattern
