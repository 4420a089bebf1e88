import asyncio
import json
from pathlib import Path
from typing import Annotated

import typer

from app.cli.options import EnvFile, Format, Output, settings_for
from app.terminal import note


def command(
    context: typer.Context,
    repo: Annotated[Path | None, typer.Option(help="Review a change in this clone, not the sample.")] = None,
    base: Annotated[str | None, typer.Option(help="Default: the default branch.")] = None,
    head: Annotated[str | None, typer.Option(help="Default: HEAD.")] = None,
    output: Output = Format.TEXT,
    env_file: EnvFile = None,
) -> None:
    """Run the whole App against a local GitHub, and show what it posts. Needs no account."""
    from app.demo.display import display
    from app.demo.play import play
    from app.demo.scene import own_scene, sample_scene
    from pullwright.sandbox.scratch import scratch_folder

    settings = settings_for(context, env_file)
    if not settings.model_settings():
        note(
            "No model is configured, so only the security rules review, and the agent does not run.\n"
            "To see both jobs, set PULLWRIGHT_MODEL and OPENAI_API_KEY or OPENAI_BASE_URL."
        )
    with scratch_folder() as folder:
        scene = (
            own_scene(repo or Path(), base, head, folder) if repo or base or head else sample_scene(folder)
        )
        performance = play(asyncio.run(scene), settings, folder, note)
    if output is Format.JSON:
        print(json.dumps(performance.posted, indent=2))
    else:
        display(performance.posted)
    for run in performance.runs:
        if run.status != "succeeded":
            note(f"The {run.kind} run {'failed' if run.status == 'failed' else 'was skipped'}: {run.reason}")
    if failures := sum(run.status == "failed" for run in performance.runs):
        raise typer.Exit(1 if failures == 1 and performance.unsolved else 3)
