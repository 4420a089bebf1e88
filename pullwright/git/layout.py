"""Lays out a bare git directory. Unlike `git init`, several processes can do this at once."""

import os
import uuid
from pathlib import Path

from pullwright.git.errors import GitError

# info/attributes outranks every .gitattributes, so no branch can change how its files are read.
_ATTRIBUTES = b"* !diff -text !eol -ident -filter !working-tree-encoding\n"
_CONFIGS = {
    "sha1": b"[core]\nrepositoryformatversion = 0\nbare = true\n",
    "sha256": b"[core]\nrepositoryformatversion = 1\nbare = true\n[extensions]\nobjectformat = sha256\n",
}


def lay_out(git_dir: Path, object_format: str, lender: Path | None = None) -> None:
    """Add what is missing. `lender` is a git directory whose objects this one reads."""
    try:
        (git_dir / "refs").mkdir(parents=True, exist_ok=True)
        (git_dir / "objects").mkdir(exist_ok=True)
        if lender:
            _write(git_dir / "objects/info/alternates", os.fsencode(lender / "objects") + b"\n")
            if (lender / "shallow").exists():
                _write(git_dir / "shallow", (lender / "shallow").read_bytes())
        files = {
            "config": _CONFIGS[object_format],
            "info/attributes": _ATTRIBUTES,
            "HEAD": b"ref: refs/heads/main\n",
        }
        for name, content in files.items():
            if not (git_dir / name).exists():
                _write(git_dir / name, content)
    except OSError as error:
        raise GitError(f"Cannot make a git directory at {git_dir}: {error.strerror}") from error


def _write(path: Path, content: bytes) -> None:
    path.parent.mkdir(exist_ok=True)
    draft = path.with_name(f"{path.name}.{uuid.uuid4().hex}")
    draft.write_bytes(content)
    draft.replace(path)
