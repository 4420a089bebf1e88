"""`pullwright review`"""

import json
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from app.cli.options import EnvFileOption, RepoOption, load_cli_settings
from pullwright.errors import UsageError
from pullwright.severity import Severity


class ReviewFormat(StrEnum):
    TEXT = "text"
    JSON = "json"
    SARIF = "sarif"


_CLASHES = {
    "--diff": ("--base", "--head", "--staged"),
    "--staged": ("--base", "--head"),
    "--watch": ("--head", "--diff", "--staged", "--fail-on", "--format sarif"),
}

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
Staged = Annotated[bool, typer.Option("--staged", help="Review what is staged for the next commit.")]
NoReproduce = Annotated[bool, typer.Option("--no-reproduce", help="Run no tests to confirm findings.")]
Watch = Annotated[bool, typer.Option("--watch", help="Go on, and review what each save changes.")]
Output = Annotated[
    ReviewFormat, typer.Option("--format", help="With json or sarif, all else goes to standard error.")
]


def command(
    context: typer.Context,
    paths: Paths = None,
    repo: RepoOption = Path(),
    base: Base = None,
    head: Head = None,
    diff: Diff = None,
    staged: Staged = False,
    no_model: NoModel = False,
    no_reproduce: NoReproduce = False,
    fail_on: FailOn = None,
    output: Output = ReviewFormat.TEXT,
    watch: Watch = False,
    env_file: EnvFileOption = None,
) -> None:
    """Review a change, a patch or whole files. By default, all that differs from the default branch."""
    import asyncio

    from app.cli.review.output import SourceListings, print_review
    from app.cli.review.reviewer import LocalReviewer, review_once
    from app.cli.review.sarif import sarif_of
    from app.cli.review.target import ReviewTarget
    from pullwright.review.findings import Review

    def show(review: Review, listings: SourceListings) -> None:
        if output is ReviewFormat.TEXT:
            print_review(review, listings)
        else:
            value = (
                sarif_of(review, listings) if output is ReviewFormat.SARIF else review.model_dump(mode="json")
            )
            print(json.dumps(value, indent=None if watch else 2), flush=True)

    values = {"--base": base, "--head": head, "--diff": diff, "--fail-on": fail_on}
    switches = {"--staged": staged, "--watch": watch, f"--format {output}": True}
    _refuse_clashes({name for name, value in (values | switches).items() if value not in (None, False)})
    settings = load_cli_settings(context, env_file)
    target = ReviewTarget(repo, paths or [], base, head, diff, staged, watch)
    reviewer = LocalReviewer(
        settings, None if no_model else settings.model_settings("review"), not (no_reproduce or watch)
    )
    if watch:
        from app.cli.review import watch as review_watch

        return asyncio.run(review_watch.watch(target, reviewer, show))
    review, listings = asyncio.run(review_once(target, reviewer))
    show(review, listings)
    # A finding comes first: a script that puts up with an outage must not miss it.
    if review.fails_at(fail_on):
        raise typer.Exit(1)
    raise typer.Exit(0 if review.status == "complete" else 3)


def _refuse_clashes(given: set[str]) -> None:
    for option, others in _CLASHES.items():
        if option in given and (clashing := [other for other in others if other in given]):
            raise UsageError(f"{option} cannot be combined with {' or '.join(clashing)}.")
