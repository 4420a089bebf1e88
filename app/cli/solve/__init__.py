"""`pullwright solve`: its options. The work is done in run.py, which is slow to import."""

import asyncio
import json
import sys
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
    from app.cli.solve.output import describe_ending
    from app.cli.solve.run import solve_locally
    from app.progress import show_progress

    if (task is None) == (file is None):
        raise UsageError("Give the task either as an argument or with --file.")
    text = read_text(file, task or "", "task")
    settings = load_cli_settings(context, env_file)
    with show_progress():
        report, diffstat = asyncio.run(
            solve_locally(text, repo, settings, plan_only=plan_only, approve=approve)
        )
    if output is OutputFormat.JSON:
        print(json.dumps(report.model_dump(mode="json"), indent=2))
    else:
        print(describe_ending(report, diffstat, repo, sys.argv[1:]))
    if report.status in ("failed", "needs_input"):
        raise typer.Exit(3 if report.cut_short else 1)
