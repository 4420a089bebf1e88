"""Runs the cases that have no result yet."""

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

from app.eval.bench import Bench
from app.eval.cases import Case
from app.eval.choosing import Choice, Chosen, open_cases
from app.eval.journal import Journal, locked
from app.eval.meter import CaseMeter
from app.eval.results import Kind, Result, Results
from app.eval.reviewing import review_case
from app.eval.solving import solve_case
from app.eval.text import describe_outcome, duration
from app.local.config import clone_sandbox_settings, config_in
from app.terminal import note
from pullwright.config.models import RepoConfig
from pullwright.errors import PullwrightError, UsageError
from pullwright.model.client import Model
from pullwright.model.settings import ModelSettings
from pullwright.sandbox.backends import open_sandbox
from pullwright.sandbox.scratch import scratch_folder
from pullwright.sandbox.settings import SandboxSettings
from pullwright.settings import NO_MODEL, Settings

Work = Callable[[Bench, Case, Result], Awaitable[None]]


@dataclass(frozen=True)
class Order:
    kind: Kind
    choice: Choice
    results: Path | None
    fresh: bool
    without: Sequence[str] = ()
    predictions: Path | None = None


async def evaluate(order: Order, settings: Settings) -> Results:
    _check_paths(order)
    if not (model_settings := settings.model_settings("agent" if order.kind == "solve" else "review")):
        raise UsageError(NO_MODEL)
    async with open_cases(order.choice) as chosen, Model(model_settings) as model, AsyncExitStack() as locks:
        if not chosen.cases:
            raise UsageError(chosen.why_none)
        config = config_in(chosen.clone.root)
        work = await _work(order, clone_sandbox_settings(settings, chosen.clone))
        journal = _journal(order, chosen, settings, model_settings, config, locks)
        due, total, started = journal.due(), len(chosen.cases), monotonic()
        note(f"Results go to {journal.path}")
        if len(due) < total:
            note(f"It has {total - len(due)} of the {total} already. --fresh runs them again.")
        # Not the repository's usual cache, whose dependencies were set up on a later commit.
        cache = settings.cache_dir_for(f"eval {chosen.clone.root}")
        try:
            for done, case in enumerate(due):
                note(f"[{total - len(due) + done + 1}/{total}] {case.id}  {case.title}")
                meter = CaseMeter(settings.price_of(model.name), needs_functions=order.kind == "solve")
                async with scratch_folder() as folder:
                    bench = Bench(chosen.repo, config, settings, cache, folder, model.metered(meter), meter)
                    journal.add(result := await _run(work, bench, case))
                note(f"    {describe_outcome(result)}")
                if left := len(due) - done - 1:
                    note(f"    About {duration((monotonic() - started) / (done + 1) * left)} to go.")
        except (asyncio.CancelledError, PullwrightError):
            saved = len(journal.chosen.cases)
            note(f"Stopped, with {saved} of {total} saved. The same command goes on from there.")
            raise
    return journal.chosen


def _check_paths(order: Order) -> None:
    paths = {"--cases": order.choice.file, "--results": order.results, "--predictions": order.predictions}
    given = {option: path.resolve() for option, path in paths.items() if path}
    for first, second in combinations(given, 2):
        if given[first] == given[second]:
            raise UsageError(f"{first} and {second} name the same file.")


async def _work(order: Order, settings: SandboxSettings) -> Work:
    if order.kind == "review":
        return partial(review_case, without=order.without, sandbox=settings)
    sandbox = await open_sandbox(settings)
    return partial(solve_case, sandbox=sandbox, predicting=bool(order.predictions))


async def _run(work: Work, bench: Bench, case: Case) -> Result:
    result, meter = Result(id=case.id, digest=case.digest, title=case.title, outcome="set aside"), bench.meter
    try:
        await work(bench, case, result)
    except UsageError as error:  # today's config, say, names a folder that this commit lacks
        result.outcome, result.reason = "set aside", str(error)
    result.usage, result.cost, result.seconds = meter.usage, meter.cost, round(meter.seconds, 1)
    return result


def _journal(
    order: Order,
    chosen: Chosen,
    settings: Settings,
    model: ModelSettings,
    config: RepoConfig,
    locks: AsyncExitStack,
) -> Journal:
    limits = settings.agent_budget() if order.kind == "solve" else None
    deciding = model.url, model.api, model.context, limits, settings.embedding_model
    digest = _digest(*deciding, config.model_dump_json(exclude_defaults=True))
    empty = Results(kind=order.kind, model=model.name, without=sorted(set(order.without)), settings=digest)
    name = f"{order.kind}-{re.sub(r'[^A-Za-z0-9.]+', '-', model.name)[:60]}"
    usual = (
        settings.data_dir
        / "evals"
        / f"{name}-{_digest(chosen.clone.root, model.name, empty.without, digest)}.json"
    )
    path = order.results or usual
    locks.enter_context(locked(path, "--results"))
    if order.predictions:
        locks.enter_context(locked(order.predictions, "--predictions"))
    return Journal.open(path, empty, chosen.cases, order.predictions, order.fresh)


def _digest(*values: object) -> str:
    return hashlib.sha256(repr(list(map(str, values))).encode()).hexdigest()[:12]
