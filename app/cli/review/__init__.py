"""`pullwright review`: reviews a change, a patch or whole files on the user's machine.

`pullwright --help` imports this module, so the rest of the package is imported only when the command runs.
"""

import json
from contextlib import nullcontext
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from app.cli.options import BaseOption, EnvFileOption, HeadOption, RepoOption, load_cli_settings
from pullwright.errors import UsageError
from pullwright.severity import Severity


class ReviewFormat(StrEnum):
    TEXT = "text"
    JSON = "json"
    SARIF = "sarif"


_CONFLICTING_OPTIONS = {
    "--diff": ("--base", "--head", "--staged"),
    "--staged": ("--base", "--head"),
    "--watch": ("--head", "--diff", "--staged", "--fail-on", "--format sarif"),
}

_Paths = Annotated[
    list[Path] | None,
    typer.Argument(metavar="PATH", help="Whole files or folders. With a diff, only these parts of it."),
]
_Diff = Annotated[Path | None, typer.Option(metavar="FILE", help="Review a patch; - is standard input.")]
_Staged = Annotated[bool, typer.Option("--staged", help="Review what is staged for the next commit.")]
_NoModel = Annotated[bool, typer.Option("--no-model", help="Run only the rules.")]
_NoReproduce = Annotated[bool, typer.Option("--no-reproduce", help="Run no tests to confirm findings.")]
_FailOn = Annotated[
    Severity | None,
    typer.Option(case_sensitive=False, help="Exit with 1 on a finding this severe, or worse."),
]
_Format = Annotated[
    ReviewFormat, typer.Option("--format", help="With json or sarif, other output goes to standard error.")
]
_Watch = Annotated[bool, typer.Option("--watch", help="Keep running, and review what each save changes.")]


def command(
    context: typer.Context,
    paths: _Paths = None,
    *,
    repo: RepoOption = Path(),
    base: BaseOption = None,
    head: HeadOption = None,
    diff: _Diff = None,
    staged: _Staged = False,
    no_model: _NoModel = False,
    no_reproduce: _NoReproduce = False,
    fail_on: _FailOn = None,
    output: _Format = ReviewFormat.TEXT,
    watch: _Watch = False,
    env_file: EnvFileOption = None,
) -> None:
    """Review a change, a patch or whole files. By default, all that differs from the default branch."""
    import asyncio

    from app.cli.review.output import SourceListings, print_review, to_sarif
    from app.cli.review.reviewer import LocalReviewer, ReviewTarget, review_once
    from app.progress import show_progress
    from pullwright.review.findings import Review

    def show(review: Review, listings: SourceListings) -> None:
        if output is ReviewFormat.TEXT:
            print_review(review, listings)
        elif output is ReviewFormat.SARIF:
            print(json.dumps(to_sarif(review, listings), indent=2), flush=True)
        else:
            print(json.dumps(review.model_dump(mode="json"), indent=None if watch else 2), flush=True)

    values = {"--base": base, "--head": head, "--diff": diff, "--fail-on": fail_on}
    switches = {"--staged": staged, "--watch": watch, f"--format {output}": True}
    _reject_conflicts({name for name, value in (values | switches).items() if value not in (None, False)})

    settings = load_cli_settings(context, env_file)
    target = ReviewTarget(repo, paths or [], base=base, head=head, diff=diff, staged=staged, watch=watch)
    model = None if no_model else settings.model_settings("review")
    reviewer = LocalReviewer(settings, model, reproduce=not (no_reproduce or watch))
    if watch:
        from app.cli.review.watch import watch_saves

        asyncio.run(watch_saves(target, reviewer, show))
        return

    with show_progress() if model and reviewer.reproduce else nullcontext():
        review, listings = asyncio.run(review_once(target, reviewer))
    show(review, listings)
    # A finding takes priority over an incomplete review, so that a script that tolerates outages sees it.
    if review.fails_at(fail_on):
        raise typer.Exit(1)
    raise typer.Exit(0 if review.status == "complete" else 3)


def _reject_conflicts(given: set[str]) -> None:
    for option, others in _CONFLICTING_OPTIONS.items():
        conflicts = [other for other in others if other in given]
        if option in given and conflicts:
            raise UsageError(f"{option} cannot be combined with {' or '.join(conflicts)}.")
