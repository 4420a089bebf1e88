import asyncio
import contextlib
import json
import shlex
import signal
import sys
from collections.abc import AsyncIterator
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, BinaryIO

import typer

from app.cli.options import EnvFile, Format, Output, Repo, note, settings_for
from pullwright.errors import UsageError
from worker.settings import Settings

if TYPE_CHECKING:
    from pullwright.sandbox.environment import Environment
    from pullwright.sandbox.results import TestRun

_TIMED_OUT = 124


def command(
    context: typer.Context,
    words: Annotated[
        list[str] | None, typer.Argument(metavar="COMMAND", help="A program and its arguments.")
    ] = None,
    repo: Repo = Path(),
    test: Annotated[bool, typer.Option("--test", help="Run the repository's set-up and tests.")] = False,
    timeout: Annotated[float | None, typer.Option(metavar="SECONDS", help="Stop it after this long.")] = None,
    output: Output = Format.TEXT,
    env_file: EnvFile = None,
) -> None:
    """Run a command, or the tests, as the agent would: in a sandbox, on a throwaway copy."""
    if test == bool(words):
        raise UsageError("Give either a command after --, or --test.")
    if output is Format.JSON and not test:
        raise UsageError("--format json goes with --test. A command's output is its own.")
    if timeout is not None and not 0 < timeout < float("inf"):
        raise UsageError("--timeout must be a number of seconds above 0.")
    settings = settings_for(context, env_file)
    # Like Ctrl-C, so that the copy is removed.
    signal.signal(signal.SIGTERM, lambda *_: signal.raise_signal(signal.SIGINT))
    if words:
        raise typer.Exit(asyncio.run(_run(repo, settings, shlex.join(words), timeout)))
    run = asyncio.run(_test(repo, settings, timeout))
    _report(run, output)
    raise typer.Exit(0 if run.result.ok and not run.failed else 1)


async def _run(repo: Path, settings: Settings, line: str, timeout: float | None) -> int:
    from pullwright.sandbox.base import Echo

    async with _prepared(repo, settings) as (environment, tree):
        if (setup := environment.setup) and not setup.ok:
            note(f"{setup.output}\npullwright: set-up failed ({setup.command}): {setup.describe()}")
        echo = Echo(partial(_write, sys.stdout.buffer), partial(_write, sys.stderr.buffer))
        result = await environment.run(tree, line, timeout, echo)
    if result.limit:
        note(f"pullwright: {result.describe()}")
    return _TIMED_OUT if result.limit == "time" else result.exit_code


def _write(stream: BinaryIO, data: bytes) -> None:
    stream.write(data)
    stream.flush()


async def _test(repo: Path, settings: Settings, timeout: float | None) -> "TestRun":
    from pullwright.sandbox.results import TestRun

    async with _prepared(repo, settings) as (environment, tree):
        if (setup := environment.setup) and not setup.ok:
            note("pullwright: set-up failed, so no test ran")
            return TestRun(result=setup)
        if setup:
            note(f"Set up with: {setup.command}")
        # The agent's verification builds first too, and tests often need what the build makes.
        if build := environment.commands.build:
            built = await environment.run(tree, build, timeout)
            if not built.ok:
                note("pullwright: the build failed, so no test ran")
                return TestRun(result=built)
        return await environment.test(tree, seconds=timeout)


def _report(run: "TestRun", output: Format) -> None:
    result = run.result
    failed = "".join(f"Failed: {name}\n" for name in run.failed)
    text = f"$ {result.command}\n{result.output.rstrip()}\n\n{failed}{run.tally()} ({result.describe()})"
    if output is Format.TEXT:
        print(text)
        return
    note(text)
    exit_code = _TIMED_OUT if result.limit == "time" else result.exit_code
    summary = {"command": result.command, "exit_code": exit_code, "passed": run.passed, "failed": run.failed}
    print(json.dumps(summary, indent=2))


@contextlib.asynccontextmanager
async def _prepared(path: Path, settings: Settings) -> AsyncIterator[tuple["Environment", Path]]:
    """A copy of the work tree as it is now, set up."""
    from pullwright.config_file import load_config
    from pullwright.git.local import LocalRepository
    from pullwright.git.worktree import checkout
    from pullwright.globs import matches
    from pullwright.sandbox.backends import open_sandbox
    from pullwright.sandbox.environment import Environment
    from pullwright.sandbox.scratch import scratch_folder

    clone = await LocalRepository.open(path)
    async with scratch_folder() as scratch:
        repository = await clone.borrow(scratch / "git")
        snapshot = await clone.working_tree(repository)
        loaded = await load_config(repository, snapshot)
        if loaded.errors:
            raise UsageError("\n".join(loaded.errors))
        for notice in loaded.notices:
            note(notice)
        sandbox = await open_sandbox(settings.sandbox, settings.sandbox_hosts, [settings.data_dir])
        tree = scratch / "tree"
        await checkout(repository, snapshot, tree, lambda name: matches(name, loaded.config.exclude))
        yield await Environment.prepare(sandbox, tree, scratch, loaded.config.agent), tree
