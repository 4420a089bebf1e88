"""`pullwright verify`: its options. The work is done in run.py, which is slow to import."""

import asyncio
import json
from pathlib import Path

import typer

from app.cli.options import (
    BaseOption,
    EnvFileOption,
    FormatOption,
    HeadOption,
    OutputFormat,
    RepoOption,
    load_cli_settings,
)


def verify_command(
    context: typer.Context,
    *,
    repo: RepoOption = Path(),
    base: BaseOption = None,
    head: HeadOption = None,
    output: FormatOption = OutputFormat.TEXT,
    env_file: EnvFileOption = None,
) -> None:
    """Show whether your tests prove a change, and whether it breaks a test or a check. Needs no model."""
    from app.cli.verify.run import describe_outcome, print_interrupted_json, verify_locally
    from app.progress import show_progress

    settings = load_cli_settings(context, env_file)
    with show_progress(print_interrupted_json if output is OutputFormat.JSON else None):
        verification = asyncio.run(verify_locally(repo, base, head, settings))
    if output is OutputFormat.JSON:
        print(json.dumps(verification.model_dump(mode="json"), indent=2))
    else:
        print(describe_outcome(verification))
    if verification.problems:
        raise typer.Exit(1)
