"""Makes pull requests from Django's releases: the base is the older one, and some files are upgraded."""

import os
import random
from dataclasses import dataclass
from itertools import count
from pathlib import Path

from bench.peer.downloads import release, run

CONFIG = {".github/pullwright.yml": b"review:\n  reproduce: false\n"}


@dataclass(frozen=True)
class Change:
    project: "Project"
    sha: str
    paths: list[str]


class Project:
    """A repository of two releases. No two changes share a file, so no review finds a warm cache."""

    def __init__(self, cache: Path, scratch: Path, old: str, new: str, suffixes=(".py",)):
        self.name = f"django/from-{old}"
        self.folder = scratch / f"django-{old}.git"
        self.old, self.new = release(cache, old) | CONFIG, release(cache, new)
        self._title = f"Update to Django {new}"
        run("git", "init", "--bare", self.folder)
        self._seconds = count(1_700_000_000)
        self.base = self._commit("main", self.old)
        self._unused = sorted(
            path
            for path, data in self.new.items()
            if path.endswith(suffixes) and data and data != self.old.get(path)
        )
        random.Random(0).shuffle(self._unused)

    def take(self, files: int) -> Change:
        paths, self._unused = sorted(self._unused[:files]), self._unused[files:]
        assert len(paths) == files, f"{self.name} has too few changed files"
        return self.change(paths)

    def change(self, paths: list[str]) -> Change:
        """Make a new commit that upgrades these files."""
        return Change(
            self, self._commit("change", {path: self.new[path] for path in paths}, self.base), paths
        )

    def git(self, *arguments, stdin=b""):
        plain = {"PATH": os.environ["PATH"], "GIT_CONFIG_NOSYSTEM": "1"}
        return run("git", "-C", self.folder, *arguments, input=stdin, env=plain)

    def _commit(self, branch, files, parent=None):
        def data(content):
            return b"data %d\n%b\n" % (len(content), content)

        second = next(self._seconds)
        branch = f"{branch}-{second}" if parent else branch
        stream = [
            f"commit refs/heads/{branch}\ncommitter Alice <alice@example.com> {second} +0000\n".encode(),
            data(self._title.encode()),
            f"from {parent}\n".encode() if parent else b"",
            *(f"M 100644 inline {path}\n".encode() + data(content) for path, content in files.items()),
        ]
        self.git("fast-import", "--quiet", stdin=b"".join(stream))
        return self.git("rev-parse", branch).decode().strip()
