"""Copying commits out of someone's clone, which is only read."""

import hashlib
import io
import tempfile
from pathlib import Path

from app.simulator.errors import SimulatorError
from app.simulator.gitdir import GitDir, run_git


def copy_commit(source: Path, rev: str, target: GitDir) -> str:
    """Copy `rev` with its history, and return its id in `target`."""
    sha = _resolve(source, rev)
    known = target.run("for-each-ref", "--format=^%(objectname)")
    wanted = run_git(source, "rev-list", "--objects", "--ignore-missing", sha, "--stdin", stdin=known)
    target.run("index-pack", "--stdin", stdin=run_git(source, "pack-objects", "--stdout", stdin=wanted))
    if run_git(source, "rev-parse", "--is-shallow-repository").strip() == b"true":
        return _make_whole(source, sha, target)
    return sha


def _resolve(source: Path, rev: str) -> str:
    try:
        found = run_git(source, "rev-parse", "--verify", "--end-of-options", f"{rev}^{{commit}}")
    except SimulatorError as error:
        raise SimulatorError(f"{rev!r} is not a commit: {error}") from None
    return found.decode().strip()


def _make_whole(source: Path, sha: str, target: GitDir) -> str:
    """Turn the cut of a shallow clone into root commits, as no repository on GitHub is shallow.

    Commit ids change, the same way each time. Trees do not.
    """
    history = run_git(source, "rev-list", "--reverse", "--topo-order", "--parents", sha).splitlines()
    ids = b"".join(line.split()[0] + b"\n" for line in history)
    contents = io.BytesIO(run_git(source, "cat-file", "--batch=%(objectsize)", stdin=ids))
    renamed: dict[bytes, bytes] = {}
    with tempfile.TemporaryDirectory(dir=target.path) as folder:
        for line in history:
            old, *parents = line.split()
            original = contents.read(int(contents.readline()) + 1)[:-1]
            commit = _with_parents(original, [renamed[parent] for parent in parents])
            renamed[old] = (
                hashlib.sha1(b"commit %d\0%b" % (len(commit), commit), usedforsecurity=False)
                .hexdigest()
                .encode()
            )
            Path(folder, old.decode()).write_bytes(commit)
        files = "".join(f"{Path(folder).name}/{old.decode()}\n" for old in renamed)
        target.run("hash-object", "-w", "-t", "commit", "--literally", "--stdin-paths", stdin=files.encode())
    return renamed[sha.encode()].decode()


def _with_parents(commit: bytes, parents: list[bytes]) -> bytes:
    tree, rest = commit.split(b"\n", 1)
    while rest.startswith(b"parent "):
        rest = rest.split(b"\n", 1)[1]
    return b"\n".join([tree, *(b"parent " + parent for parent in parents), rest])
