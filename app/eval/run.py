"""Runs an evaluation: every selected case that has no result yet, with a checkpoint after each."""

import asyncio
import hashlib
import re
from collections.abc import Awaitable, Callable, Sequence
from contextlib import AsyncExitStack
from dataclasses import dataclass
from functools import partial
from itertools import combinations
from pathlib import Path
from time import monotonic

from app.eval.cases import EvalCase
from app.eval.context import CaseMeter, EvalContext
from app.eval.results import CaseResult, EvalCheckpoint, EvalKind, EvalResults, lock_file
from app.eval.review import review_case
from app.eval.scores import describe_outcome, format_duration
from app.eval.selection import CaseQuery, CaseSelection, open_cases
from app.eval.solve import solve_case
from app.local_config import clone_sandbox_settings, read_work_tree_config
from app.terminal import print_note
from pullwright.config.models import RepoConfig
from pullwright.errors import PullwrightError, UsageError
from pullwright.model.client import Model
from pullwright.model.settings import ModelSettings
from pullwright.sandbox.backends import open_sandbox
from pullwright.sandbox.folders import scratch_folder
from pullwright.sandbox.settings import SandboxSettings
from pullwright.settings import NO_MODEL, Settings

_CaseRunner = Callable[[EvalContext, EvalCase, CaseResult], Awaitable[None]]


@dataclass(frozen=True)
class EvalRequest:
    """The options of `eval review` or `eval solve`."""

    kind: EvalKind
    query: CaseQuery
    results: Path | None
    fresh: bool
    without: Sequence[str] = ()
    predictions: Path | None = None


async def evaluate(request: EvalRequest, settings: Settings) -> EvalResults:
    """Run the pending cases, and return the results of all selected cases."""
    _check_paths(request)
    if not (model_settings := settings.model_settings("agent" if request.kind == "solve" else "review")):
        raise UsageError(NO_MODEL)
    async with (
        open_cases(request.query) as selection,
        Model(model_settings) as model,
        AsyncExitStack() as locks,
    ):
        if not selection.cases:
            raise UsageError(selection.why_empty)
        config = read_work_tree_config(selection.clone.root)
        runner = await _case_runner(request, clone_sandbox_settings(settings, selection.clone))
        checkpoint = _open_checkpoint(request, selection, settings, model_settings, config, locks)
        pending, total, started = checkpoint.pending_cases(), len(selection.cases), monotonic()
        print_note(f"Results go to {checkpoint.path}")
        if len(pending) < total:
            print_note(
                f"{total - len(pending)} of the {total} cases have a result already. --fresh runs them again."
            )
        # Not the repository's usual cache, whose dependencies were set up on a later commit.
        cache = settings.cache_dir_for(f"eval {selection.clone.root}")
        try:
            for done, case in enumerate(pending):
                print_note(f"[{total - len(pending) + done + 1}/{total}] {case.id}  {case.title}")
                meter = CaseMeter(settings.price_of(model.name), needs_tools=request.kind == "solve")
                async with scratch_folder() as folder:
                    context = EvalContext(
                        selection.repo, config, settings, cache, folder, model.metered(meter), meter
                    )
                    result = await _run_case(runner, context, case)
                    checkpoint.add(result)
                print_note(f"    {describe_outcome(result)}")
                if left := len(pending) - done - 1:
                    seconds_per_case = (monotonic() - started) / (done + 1)
                    print_note(f"    About {format_duration(seconds_per_case * left)} to go.")
        except (asyncio.CancelledError, PullwrightError):
            saved = len(checkpoint.selected_results.cases)
            print_note(f"Stopped, with {saved} of {total} saved. Run the same command to resume.")
            raise
    return checkpoint.selected_results


def _check_paths(request: EvalRequest) -> None:
    paths = {
        "--cases": request.query.file,
        "--results": request.results,
        "--predictions": request.predictions,
    }
    given = {option: path.resolve() for option, path in paths.items() if path}
    for first, second in combinations(given, 2):
        if given[first] == given[second]:
            raise UsageError(f"{first} and {second} name the same file.")


async def _case_runner(request: EvalRequest, settings: SandboxSettings) -> _CaseRunner:
    if request.kind == "review":
        return partial(review_case, without=request.without, sandbox=settings)
    sandbox = await open_sandbox(settings)
    return partial(solve_case, sandbox=sandbox, predicting=bool(request.predictions))


async def _run_case(runner: _CaseRunner, context: EvalContext, case: EvalCase) -> CaseResult:
    result = CaseResult(id=case.id, digest=case.digest, title=case.title, outcome="set aside")
    meter = context.meter
    try:
        await runner(context, case, result)
    except UsageError as error:  # today's config, say, names a folder that this commit lacks
        result.outcome, result.reason = "set aside", str(error)
    result.usage, result.cost, result.seconds = meter.usage, meter.cost, round(meter.seconds, 1)
    return result


def _open_checkpoint(
    request: EvalRequest,
    selection: CaseSelection,
    settings: Settings,
    model: ModelSettings,
    config: RepoConfig,
    locks: AsyncExitStack,
) -> EvalCheckpoint:
    """Lock and open the result file. Its default name depends on all that decides a result."""
    limits = _describe_budget(settings) if request.kind == "solve" else None
    deciding = model.url, model.api, model.context, limits, settings.embedding_model
    digest = _digest(*deciding, config.model_dump_json(exclude_defaults=True))
    empty = EvalResults(
        kind=request.kind, model=model.name, without=sorted(set(request.without)), settings=digest
    )
    model_slug = re.sub(r"[^A-Za-z0-9.]+", "-", model.name)[:60]
    run_digest = _digest(selection.clone.root, model.name, empty.without, digest)
    path = request.results or settings.data_dir / "evals" / f"{request.kind}-{model_slug}-{run_digest}.json"
    locks.enter_context(lock_file(path, "--results"))
    if request.predictions:
        locks.enter_context(lock_file(request.predictions, "--predictions"))
    return EvalCheckpoint.open(path, empty, selection.cases, request.predictions, fresh=request.fresh)


def _digest(*values: object) -> str:
    return hashlib.sha256(repr(list(map(str, values))).encode()).hexdigest()[:12]


def _describe_budget(settings: Settings) -> str:
    """Return the agent's limits for the digest. Result files store that, so this text must not change."""
    steps, seconds, tokens = settings.agent_max_steps, settings.agent_max_seconds, settings.agent_max_tokens
    return f"Budget(steps={steps}, seconds={seconds}, tokens={tokens})"
