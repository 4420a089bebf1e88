"""`pullwright init`: its options. The work is done in run.py, which is slow to import."""

import asyncio
from pathlib import Path

import typer

from app.cli.options import EnvFileOption, FormatOption, OutputFormat, RepoOption, load_cli_settings
from app.terminal import escape_controls


def init_command(
    context: typer.Context,
    *,
    repo: RepoOption = Path(),
    output: FormatOption = OutputFormat.TEXT,
    env_file: EnvFileOption = None,
) -> None:
    """Work out how the repository is set up and tested, try it, and write the config."""
    from app.cli.init.run import describe_report, initialize, print_interrupted_json
    from app.progress import show_progress

    settings = load_cli_settings(context, env_file)
    with show_progress(print_interrupted_json if output is OutputFormat.JSON else None):
        report = asyncio.run(initialize(repo, settings))
    if output is OutputFormat.JSON:
        print(report.model_dump_json(indent=2))
    else:
        print(escape_controls(describe_report(report)))
    raise typer.Exit(0 if report.works else 1)
