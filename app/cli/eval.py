"""`pullwright eval`: measure a model on the repository's own past fixes. The work is done in `app.eval`."""

import asyncio
import json
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from app.cli.options import EnvFileOption, FormatOption, OutputFormat, RepoOption, load_cli_settings
from app.terminal import escape_controls, print_note

if TYPE_CHECKING:
    from app.eval.run import EvalRequest

command = typer.Typer(help="Measure a model on the repository's own past fixes.", no_args_is_help=True)


class OptionalPass(StrEnum):
    """A pass of the reviewer that `--without` can switch off."""

    CONTEXT = "context"
    REFUTATION = "refutation"
    REPRODUCTION = "reproduction"


_Limit = Annotated[
    int | None, typer.Option(min=1, metavar="N", help="Default: 20 from the history, or all of --cases.")
]
_Grep = Annotated[str | None, typer.Option(metavar="REGEX", help="Only fixes whose message matches.")]
_Cases = Annotated[
    Path | None,
    typer.Option(metavar="FILE", help="Use these saved cases or SWE-bench instances, not the history."),
]
_ResultFile = Annotated[
    Path | None,
    typer.Option(metavar="FILE", help="Save results here, and resume from it. Default: in the data folder."),
]
_Fresh = Annotated[bool, typer.Option("--fresh", help="Drop the results so far, and start again.")]


@command.command("cases")
def _cases(
    repo: RepoOption = Path(),
    limit: _Limit = None,
    grep: _Grep = None,
    cases: _Cases = None,
    output: FormatOption = OutputFormat.TEXT,
) -> None:
    """List past fixes, newest first. Save them with --format json."""
    from app.eval.cases import CaseQuery, CaseSelection, open_cases, serialize_case
    from app.eval.results import describe_cases

    async def select() -> CaseSelection:
        async with open_cases(CaseQuery(repo, limit, grep, cases)) as selection:
            return selection

    selection = asyncio.run(select())
    if not selection.cases:
        print_note(selection.why_empty)
    _print_result(output, [serialize_case(case) for case in selection.cases], describe_cases(selection.cases))


@command.command("review")
def _review(
    context: typer.Context,
    *,
    repo: RepoOption = Path(),
    limit: _Limit = None,
    grep: _Grep = None,
    cases: _Cases = None,
    without: Annotated[
        list[OptionalPass] | None,
        typer.Option(metavar="PASS", help="Switch off context, refutation or reproduction. May be repeated."),
    ] = None,
    results: _ResultFile = None,
    fresh: _Fresh = False,
    output: FormatOption = OutputFormat.TEXT,
    env_file: EnvFileOption = None,
) -> None:
    """Score the reviewer. It reviews each fix twice: in reverse, which brings its bug back, and as it was."""
    from app.eval.cases import CaseQuery
    from app.eval.run import EvalRequest

    query, passes_off = CaseQuery(repo, limit, grep, cases), [str(name) for name in without or []]
    request = EvalRequest("review", query, results, fresh=fresh, without=passes_off)
    _evaluate(request, context, env_file, output)


@command.command("solve")
def _solve(
    context: typer.Context,
    *,
    repo: RepoOption = Path(),
    limit: _Limit = None,
    grep: _Grep = None,
    cases: _Cases = None,
    predictions: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write the patches here, in SWE-bench's format.")
    ] = None,
    results: _ResultFile = None,
    fresh: _Fresh = False,
    output: FormatOption = OutputFormat.TEXT,
    env_file: EnvFileOption = None,
) -> None:
    """Score the agent. It gets each fix's task, and the real fix's tests are run on its change."""
    from app.eval.cases import CaseQuery
    from app.eval.run import EvalRequest

    query = CaseQuery(repo, limit, grep, cases)
    request = EvalRequest("solve", query, results, fresh=fresh, predictions=predictions)
    _evaluate(request, context, env_file, output)


@command.command("compare")
def _compare(first: Path, second: Path, output: FormatOption = OutputFormat.TEXT) -> None:
    """Show two result files side by side."""
    from app.eval.results import compare, describe_comparison, load_results

    comparison = compare(load_results(first), load_results(second))
    names = (first.name, second.name) if first.name != second.name else ("the first", "the second")
    _print_result(output, comparison, describe_comparison(comparison, names))


def _evaluate(
    request: "EvalRequest", context: typer.Context, env_file: Path | None, output: OutputFormat
) -> None:
    from app.eval.results import describe_results, summarize
    from app.eval.run import evaluate

    results = asyncio.run(evaluate(request, load_cli_settings(context, env_file)))
    summary = summarize(results.kind, results.cases)
    _print_result(output, results.model_dump(mode="json") | {"summary": summary}, describe_results(results))


def _print_result(output: OutputFormat, value: object, text: str) -> None:
    if output is OutputFormat.JSON:
        print(json.dumps(value, indent=2))
    elif text:
        print(escape_controls(text))
