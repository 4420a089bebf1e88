"""`pullwright demo`: run the whole App against the simulator, and show what it posts."""

import asyncio
import json
from pathlib import Path
from typing import Annotated

import typer

from app.cli.options import EnvFileOption, FormatOption, OutputFormat, load_cli_settings
from app.terminal import print_note


def command(
    context: typer.Context,
    repo: Annotated[Path | None, typer.Option(help="Review a change in this clone, not the sample.")] = None,
    base: Annotated[str | None, typer.Option(help="Default: the default branch.")] = None,
    head: Annotated[str | None, typer.Option(help="Default: HEAD.")] = None,
    output: FormatOption = OutputFormat.TEXT,
    env_file: EnvFileOption = None,
) -> None:
    """Run the whole App against a local GitHub, and show what it posts. Needs no account."""
    from app.demo import clone_scenario, print_posts, run_demo, sample_scenario
    from pullwright.sandbox.folders import scratch_folder

    settings = load_cli_settings(context, env_file)
    if not settings.model_settings():
        print_note(
            "No model is configured, so only the security rules review, and the agent does not run.\n"
            "To see both jobs, set PULLWRIGHT_MODEL and OPENAI_API_KEY or OPENAI_BASE_URL."
        )
    with scratch_folder() as folder:
        if repo or base or head:
            scenario = asyncio.run(clone_scenario(repo or Path(), base, head, folder))
        else:
            scenario = asyncio.run(sample_scenario(folder))
        result = run_demo(scenario, settings, folder)
    if output is OutputFormat.JSON:
        print(json.dumps(result.posted, indent=2))
    else:
        print_posts(result.posted)
    for run in result.runs:
        if run.status != "succeeded":
            outcome = "failed" if run.status == "failed" else "was skipped"
            print_note(f"The {run.kind} run {outcome}: {run.reason}")
    failures = sum(run.status == "failed" for run in result.runs)
    if failures:
        raise typer.Exit(1 if failures == 1 and result.unsolved else 3)
