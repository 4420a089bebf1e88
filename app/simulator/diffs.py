"""The simulator's own reading of a pull request's diff, and where a comment may go in it."""

import re
from dataclasses import dataclass, field

from app.simulator.errors import review_refused
from app.simulator.gitdir import GitDir

MAX_FILE_LINES = 20_000
MAX_FILE_BYTES = 500_000
SUBMODULE = "160000"
ABSENT = "000000"
HUNK_HEADER = re.compile(r"@@ -(\d+)(?:,\d+)? \+(\d+)(?:,\d+)? @@")

Anchor = tuple[str, int]
"""A side (LEFT or RIGHT) and a line number in that side's file."""


@dataclass
class Hunk:
    rows: list[str]
    """The header, then each line as the patch has it."""
    anchors: dict[Anchor, int] = field(default_factory=dict)
    """Each line that takes a comment, with its index in `rows`."""


@dataclass(frozen=True)
class Version:
    mode: str
    id: str


class Diff:
    """From the merge base to a commit, with renames found and three lines of context."""

    def __init__(self, git: GitDir, base: str, head: str) -> None:
        self._git = git
        self._range = (git.merge_base(base, head) or base, head)
        self._hunks: dict[str, list[Hunk]] = {}
        self.files = _changed_files(git.run("diff-tree", "-r", "-z", "--find-renames", *self._range))

    def line_counts(self) -> tuple[int, int]:
        """Lines added and lines deleted."""
        listing = self._git.text("diff-tree", "-r", "--find-renames", "--numstat", *self._range)
        counts = re.findall(r"^(\d+)\t(\d+)\t", listing, re.MULTILINE)
        return sum(int(added) for added, _ in counts), sum(int(deleted) for _, deleted in counts)

    def locate(self, path: str, end: Anchor, start: Anchor | None) -> str:
        """The hunk down to the commented line, as GitHub quotes it. Refuses a place outside the diff."""
        if path not in self.files:
            raise review_refused("Path could not be resolved")
        if path not in self._hunks:
            self._hunks[path] = self._read_hunks(path)
        hunk = _hunk_with(self._hunks[path], end)
        if start and _hunk_with(self._hunks[path], start) is not hunk:
            raise review_refused(
                "Pull request review thread start line must be part of the same hunk as the line."
            )
        if start and hunk.anchors[start] >= hunk.anchors[end]:
            raise review_refused("Pull request review thread start line must precede the end line.")
        return "\n".join(hunk.rows[: hunk.anchors[end] + 1])

    def _read_hunks(self, path: str) -> list[Hunk]:
        # Comparing blobs keeps file names, with their quoting, out of the patch. Binary ones give no hunk.
        old, new = (self._blob(version) for version in self.files[path])
        patch = self._git.run("diff", "--unified=3", old, new)
        if len(patch) > MAX_FILE_BYTES or patch.count(b"\n") > MAX_FILE_LINES:
            raise review_refused("Pull request review thread path diff too large")
        return _parse_hunks(patch.decode(errors="replace"))

    def _blob(self, version: Version) -> str:
        if version.mode not in (ABSENT, SUBMODULE):
            return version.id
        shown = f"Subproject commit {version.id}\n" if version.mode == SUBMODULE else ""
        return self._git.text("hash-object", "-w", "--stdin", stdin=shown.encode())


def _changed_files(raw: bytes) -> dict[str, tuple[Version, Version]]:
    """By the name that GitHub shows, which for a renamed file is the new one."""
    fields = iter(raw.decode(errors="surrogateescape").split("\0")[:-1])
    files = {}
    for summary in fields:
        old_mode, new_mode, old_id, new_id, status = summary.removeprefix(":").split()
        if status.startswith("R"):
            next(fields)
        files[next(fields)] = (Version(old_mode, old_id), Version(new_mode, new_id))
    return files


def _parse_hunks(patch: str) -> list[Hunk]:
    hunks: list[Hunk] = []
    old = new = 0
    for row in patch.split("\n")[:-1]:
        if header := HUNK_HEADER.match(row):
            old, new = int(header[1]), int(header[2])
            hunks.append(Hunk([row]))
        elif hunks:
            hunk = hunks[-1]
            if row.startswith("-"):
                hunk.anchors["LEFT", old] = len(hunk.rows)
            elif row.startswith(("+", " ")):
                hunk.anchors["RIGHT", new] = len(hunk.rows)
            old += row.startswith(("-", " "))
            new += row.startswith(("+", " "))
            hunk.rows.append(row)
    return hunks


def _hunk_with(hunks: list[Hunk], anchor: Anchor) -> Hunk:
    for hunk in hunks:
        if anchor in hunk.anchors:
            return hunk
    raise review_refused("Line could not be resolved")
