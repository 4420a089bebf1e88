"""The commands that run the agent, or only its sandbox, on the user's clone: `solve` and `sandbox`.

The work is done in solve.py and sandbox.py, which are slow to import.
"""

import asyncio
import json
import shlex
import signal
from pathlib import Path
from typing import Annotated

import typer

from app.cli.options import EnvFileOption, FormatOption, OutputFormat, RepoOption, load_cli_settings
from app.terminal import read_text
from pullwright.errors import UsageError


def solve_command(
    context: typer.Context,
    task: Annotated[str | None, typer.Argument(help="What to do, as you would write it in an issue.")] = None,
    *,
    file: Annotated[
        Path | None, typer.Option(help="Read the task from this file; - is standard input.")
    ] = None,
    repo: RepoOption = Path(),
    plan_only: Annotated[bool, typer.Option("--plan-only", help="Stop once there is a plan.")] = False,
    approve: Annotated[
        bool, typer.Option("--approve", help="Approve a risky plan or diff without being asked.")
    ] = False,
    output: FormatOption = OutputFormat.TEXT,
    env_file: EnvFileOption = None,
) -> None:
    """Leave a verified change on a new local agent/ branch. The work tree is never touched."""
    from app.cli.solve import describe_report, solve_locally

    if (task is None) == (file is None):
        raise UsageError("Give the task either as an argument or with --file.")
    text = read_text(file, task or "", "task")
    settings = load_cli_settings(context, env_file)
    report = asyncio.run(solve_locally(text, repo, settings, plan_only=plan_only, approve=approve))
    if output is OutputFormat.JSON:
        print(json.dumps(report.model_dump(mode="json"), indent=2))
    else:
        print(describe_report(report))
    if report.status in ("failed", "needs_input"):
        raise typer.Exit(3 if report.cut_short else 1)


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
    from app.cli.sandbox import print_outcomes, run_command, run_tests

    if test == bool(words):
        raise UsageError("Give either a command after --, or --test.")
    if output is OutputFormat.JSON and not test:
        raise UsageError("--format json goes with --test. A command's output is passed on as it is.")
    if timeout is not None and not 0 < timeout < float("inf"):
        raise UsageError("--timeout must be a number of seconds above 0.")
    settings = load_cli_settings(context, env_file)
    # Treat SIGTERM like Ctrl-C, so that the copy is removed.
    signal.signal(signal.SIGTERM, lambda *_: signal.raise_signal(signal.SIGINT))
    if words:
        raise typer.Exit(asyncio.run(run_command(repo, settings, shlex.join(words), timeout, project)))
    outcomes = asyncio.run(run_tests(repo, settings, timeout, project))
    print_outcomes(outcomes, as_json=output is OutputFormat.JSON)
    raise typer.Exit(1 if any(outcome.run.problem for outcome in outcomes) else 0)
