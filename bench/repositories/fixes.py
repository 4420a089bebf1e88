"""Finds a repository's newest real fix. The rule uses none of the product, so no release changes it."""

import re
import subprocess
from pathlib import Path

from pydantic import BaseModel

_MAX_COMMITS = 2000
_MAX_MERGED_COMMITS = 10  # a longer branch is a release or a feature, not one fix
_FIX_WORD = re.compile(r"(?i)(?<![a-z])(?:(?:bug|hot)?fix(?:e[sd]|ing)?|bug|regression|crash)(?![a-z])")
_OTHER_WORK = re.compile(
    r"(?i)^\W*(?:feat|refactor|perf|style|docs?|tests?|chore|build|ci)(?:\(.*?\))?!?[:\]]"
    r"|^(?:add(?:s|ed)?|implement\w*)\b"
    r"|\b(?:revert|typos?|spelling|lint\w*|eslint|ruff|flake8|mypy|pyright|typing|docs|docstrings?|comments?"
    r"|examples?|formatting|flaky|ci|coverage|pre-commit)\b"
    r"|\bfix\w*:? (?:\S+ ){0,2}(?:tests?|types?)\b"
)
_MERGE_SUBJECT = re.compile(r"Merge (?:pull request|branch|remote-tracking branch|tag|commit)\b")
_CODE_FILE = re.compile(r"(?<!\.d)\.(?:py|[cm]?[jt]sx?|go|rs|java|kt|rb|cs|php|c|cc|cpp|h)$")
_TEST_FILE = re.compile(
    r"(?:^|/)(?:(?:tests?|testing|specs?|__tests__|testdata)/|(?:test_[^/]*|tests?|conftest|[^/]*[._-](?:test|spec))\.\w+$)"
)
_NOT_SHIPPED = re.compile(
    r"(?:^|/)(?:\.|(?:docs?|examples?|bench\w*|scripts|website|dist)/|(?:setup|noxfile)\.py$|[^/]*\.config\.\w+$)"
)


class Fix(BaseModel):
    base: str
    head: str
    title: str
    date: str


def git(clone: Path, *arguments: str) -> str:
    command = ["git", "-C", str(clone), *arguments]
    return subprocess.run(command, check=True, capture_output=True, encoding="utf-8", errors="replace").stdout


def newest_fix(clone: Path) -> Fix | None:
    """Return the newest first-parent commit that is titled as a fix and changes source and tests."""
    log = git(
        clone,
        "log",
        "--first-parent",
        f"--max-count={_MAX_COMMITS}",
        "-z",
        "--format=%cs %H %P%n%B",
        "HEAD",
        "--",
    )
    for record in filter(None, log.split("\0")):
        commits, _, message = record.partition("\n")
        date, head, *parents = commits.split()
        title = _title(message)
        if not parents or not _FIX_WORD.search(title) or _OTHER_WORK.search(title):
            continue
        base = parents[0]
        if int(git(clone, "rev-list", "--count", f"{base}..{head}")) > _MAX_MERGED_COMMITS + 1:
            continue
        changed = git(clone, "diff-tree", "-r", "-z", "--name-only", "--diff-filter=AM", base, head).split(
            "\0"
        )
        if any(map(_TEST_FILE.search, changed)) and any(map(_is_source, changed)):
            return Fix(base=base, head=head, title=title, date=date)
    return None


def _title(message: str) -> str:
    """Return a commit's subject, or for a merge the title of its pull request, which is the next line."""
    lines = [line.strip() for line in message.splitlines() if line.strip()] or [""]
    return lines[1] if len(lines) > 1 and _MERGE_SUBJECT.match(lines[0]) else lines[0]


def _is_source(path: str) -> bool:
    return bool(_CODE_FILE.search(path)) and not _TEST_FILE.search(path) and not _NOT_SHIPPED.search(path)
