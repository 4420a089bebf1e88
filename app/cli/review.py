"""`pullwright review`"""

import json
from pathlib import Path
from typing import Annotated

import typer

from app.cli.options import EnvFile, Format, Output, Repo, settings_for
from pullwright.severity import Severity

Paths = Annotated[
    list[Path] | None,
    typer.Argument(metavar="PATH", help="Whole files or folders. With a diff, only these parts of it."),
]
Base = Annotated[str | None, typer.Option(metavar="REV", help="Default: the default branch.")]
Head = Annotated[str | None, typer.Option(metavar="REV", help="Default: the working tree.")]
Diff = Annotated[Path | None, typer.Option(metavar="FILE", help="Review a patch; - is standard input.")]
NoModel = Annotated[bool, typer.Option("--no-model", help="Run only the rules.")]
FailOn = Annotated[
    Severity | None,
    typer.Option(case_sensitive=False, help="Exit with 1 on a finding this severe, or worse."),
]


def command(
    context: typer.Context,
    paths: Paths = None,
    repo: Repo = Path(),
    base: Base = None,
    head: Head = None,
    diff: Diff = None,
    no_model: NoModel = False,
    fail_on: FailOn = None,
    output: Output = Format.TEXT,
    env_file: EnvFile = None,
) -> None:
    """Review a change, a patch or whole files. By default, all that differs from the default branch."""
    import asyncio

    from app.local.review import Target, review_target
    from app.local.review_output import print_review

    settings = settings_for(context, env_file)
    target = Target(repo, paths or [], base, head, diff)
    review = asyncio.run(review_target(target, None if no_model else settings.model_settings()))
    if output is Format.JSON:
        print(json.dumps(review.model_dump(mode="json"), indent=2))
    else:
        print_review(review)
    # A finding comes first: a script that puts up with an outage must not miss it.
    if review.fails_at(fail_on):
        raise typer.Exit(1)
    if review.status != "complete":
        raise typer.Exit(3)
