"""`pullwright solve`: its options. The work is done in run.py, which is slow to import."""

import asyncio
import json
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

import typer

from app.cli.options import EnvFileOption, FormatOption, OutputFormat, RepoOption, load_cli_settings
from app.terminal import read_text
from pullwright.errors import UsageError
from pullwright.progress import Step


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
    from app.cli.solve.output import describe_ending, describe_progress
    from app.cli.solve.run import interrupted_report, solve_locally
    from app.cli.verification_text import interrupted_json
    from app.progress import show_progress
    from pullwright.agent.state import AgentState

    if (task is None) == (file is None):
        raise UsageError("Give the task either as an argument or with --file.")
    text = read_text(file, task or "", "task")
    settings = load_cli_settings(context, env_file)
    started: list[AgentState] = []

    def show_work_so_far(steps: Sequence[Step]) -> None:
        report = interrupted_report(started[0] if started else None)
        is_json = output is OutputFormat.JSON
        print(interrupted_json(report, steps) if is_json else describe_progress(report), flush=True)

    with show_progress(show_work_so_far):
        report, diffstat = asyncio.run(
            solve_locally(text, repo, settings, started.append, plan_only=plan_only, approve=approve)
        )
    if output is OutputFormat.JSON:
        print(json.dumps(report.model_dump(mode="json"), indent=2))
    else:
        print(describe_ending(report, diffstat, repo, sys.argv[1:]))
    if report.status in ("failed", "needs_input"):
        raise typer.Exit(3 if report.cut_short else 1)
