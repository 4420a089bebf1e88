"""Runs the `pullwright` command in a process of its own, as a user would."""

import multiprocessing
import os
import subprocess
import sys
import tempfile
from pathlib import Path

PULLWRIGHT = [sys.executable, "-P", "-m", "app.cli"]

# Imports are most of a short command's cost, so commands are forked from a process that has done them.
_fork_server = multiprocessing.get_context("forkserver")
_fork_server.set_forkserver_preload(["tests.support.preload"])
_READ_AT_PYTHON_START = ("PYTHON", "LANG", "LC_")


def pullwright(*arguments, env=None, cwd=None, stdin=b"", program=None):
    """Run the command and check that it shows no traceback. `program=PULLWRIGHT` starts a fresh Python."""
    arguments, env = [str(argument) for argument in arguments], env or {}
    if program or any(name.startswith(_READ_AT_PYTHON_START) for name in env):
        command = [*(program or PULLWRIGHT), *arguments]
        done = subprocess.run(command, env=os.environ | env, cwd=cwd, input=stdin, capture_output=True)
    else:
        done = _run_forked(arguments, os.environ | env, cwd or Path.cwd(), stdin)
    done.stdout, done.stderr = done.stdout.decode(), done.stderr.decode()
    # A traceback in the output of a repository's tests is indented.
    assert "\nTraceback (most recent call last)" not in f"\n{done.stderr}", done.stderr
    assert "pullwright: unexpected error" not in done.stderr, done.stderr
    return done


def _run_forked(arguments, env, cwd, stdin):
    with tempfile.TemporaryDirectory() as folder:
        streams = [Path(folder, name) for name in ("stdin", "stdout", "stderr")]
        for path, content in zip(streams, (stdin, b"", b""), strict=True):
            path.write_bytes(content)
        process = _fork_server.Process(target=_main, args=(arguments, env, cwd, streams))
        process.start()
        try:
            process.join()
        finally:
            process.kill()  # if the test timed out
        return subprocess.CompletedProcess(arguments, process.exitcode, *map(Path.read_bytes, streams[1:]))


def _main(arguments, env, cwd, streams):
    from app.cli import main

    for descriptor, path in enumerate(streams):
        with path.open("ab" if descriptor else "rb") as stream:
            os.dup2(stream.fileno(), descriptor)
    sys.stdin = sys.__stdin__ = os.fdopen(0, closefd=False)  # multiprocessing has closed it
    os.environ.clear()
    os.environ.update(env)
    os.chdir(cwd)
    sys.argv = ["pullwright", *arguments]
    main()
