import os
import subprocess

from pullwright.git.repository import Repository
from tests.support.repos import GIT_ENV


def command_output(folder, *command):
    """Return a command's exact output. Status 1 is accepted, since diff uses it when files differ."""
    done = subprocess.run(
        command, cwd=folder, env=os.environ | GIT_ENV | {"LC_ALL": "C"}, capture_output=True
    )
    assert done.returncode in (0, 1), done.stderr
    return done.stdout


async def scratch_repository(clone, git_dir):
    """Create a repository in `git_dir` that reads the clone's objects."""
    return await Repository.create(git_dir, alternate=clone / ".git")


def added_lines(files):
    assert len({file.path for file in files}) == len(files)
    return {file.path: {line.new: line.text for line in file.added()} for file in files}


def statuses(files):
    """Return each path's status, kind and old path. This works for FileDiffs and for awkward cases."""
    return {file.path: (file.status, file.kind, file.old_path) for file in files}


def tripwire(path):
    """Write a program at `path`, and return the file that it creates if anything runs it."""
    trace = path.with_name(path.name + ".ran")
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/bin/sh\ntouch '{trace}'\n")
    path.chmod(0o755)
    return trace
