"""`pullwright sandbox`: its options. The work is done in run.py, which is slow to import."""

import asyncio
import shlex
import signal
from pathlib import Path
from typing import Annotated

import typer

from app.cli.options import EnvFileOption, FormatOption, OutputFormat, RepoOption, load_cli_settings
from pullwright.errors import UsageError


def sandbox_command(
    context: typer.Context,
    words: Annotated[
        list[str] | None, typer.Argument(metavar="COMMAND", help="A program and its arguments.")
    ] = None,
    *,
    repo: RepoOption = Path(),
    test: Annotated[bool, typer.Option("--test", help="Run the repository's setup and tests.")] = False,
    timeout: Annotated[float | None, typer.Option(metavar="SECONDS", help="Stop it after this long.")] = None,
    project: Annotated[
        str | None, typer.Option(metavar="PATH", help="In a monorepo: only this project, in its folder.")
    ] = None,
    output: FormatOption = OutputFormat.TEXT,
    env_file: EnvFileOption = None,
) -> None:
    """Run a command, or the tests, as the agent would: in a sandbox, on a throwaway copy."""
    from app.cli.sandbox.run import run_command, run_tests
    from app.progress import interrupt

    if test == bool(words):
        raise UsageError("Give either a command after --, or --test.")
    if output is OutputFormat.JSON and not test:
        raise UsageError("--format json goes with --test. A command's output is passed on as it is.")
    if timeout is not None and not 0 < timeout < float("inf"):
        raise UsageError("--timeout must be a number of seconds above 0.")
    settings = load_cli_settings(context, env_file)
    # Treat SIGTERM like Ctrl-C, so that the copy is removed.
    signal.signal(signal.SIGTERM, interrupt)
    if words:
        raise typer.Exit(asyncio.run(run_command(repo, settings, shlex.join(words), timeout, project)))
    raise typer.Exit(run_tests(repo, settings, timeout, project, as_json=output is OutputFormat.JSON))
