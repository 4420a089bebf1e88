import os
import subprocess

from pullwright.git.repository import Repository
from tests.support.repos import GIT_ENV


def output(folder, *command):
    """A command's exact bytes. Status 1 is how diff says that files differ."""
    done = subprocess.run(
        command, cwd=folder, env=os.environ | GIT_ENV | {"LC_ALL": "C"}, capture_output=True
    )
    assert done.returncode in (0, 1), done.stderr
    return done.stdout


async def reading(clone, git_dir):
    return await Repository.create(git_dir, lender=clone / ".git")


def added(files):
    assert len({file.path for file in files}) == len(files)
    return {file.path: {line.new: line.text for line in file.added()} for file in files}


def facts(files):
    """The same for FileDiffs and for awkward cases."""
    return {file.path: (file.status, file.kind, file.old_path) for file in files}


def tripwire(path):
    """A program that leaves a file behind, which this returns, if anything runs it."""
    trace = path.with_name(path.name + ".ran")
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/bin/sh\ntouch '{trace}'\n")
    path.chmod(0o755)
    return trace
