"""The dashboard's pages."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from redis.asyncio import Redis
from starlette.requests import Request
from starlette.responses import RedirectResponse, Response
from starlette.routing import Route

from app.web.access import Access, Endpoint
from app.web.charts import charts, worked
from app.web.door import Door
from app.web.events import event_stream, last_seen
from app.web.pages import page, problem
from app.web.queries import find_run, flag, run_filter, whole_number
from pullwright.errors import UsageError
from pullwright.settings import Settings
from worker.pulls.notes import Notes
from worker.queue.control import AlreadyRetried, Conflict, PullRequestExists, cancel, retry, successors
from worker.runs.details import details, headings
from worker.runs.fleet import LANES, depths, workers
from worker.runs.ignored import ignored_events
from worker.runs.listing import Filter, list_runs
from worker.runs.outcomes import outcomes
from worker.runs.record import CANCELLED, STATUSES, Run, Spend, now
from worker.runs.statistics import by_day, repositories
from worker.runs.store import RunStore

_PAGE = 50
_RECENT = 8


class _NoRun(Exception):
    pass


class Dashboard:
    def __init__(self, redis: Redis, access: Access, door: Door, settings: Settings) -> None:
        self._redis, self._access, self._door, self._settings = redis, access, door, settings

    def routes(self) -> list[Route]:
        return [
            self._route("/", self._overview),
            self._route("/runs", self._runs),
            self._route("/runs/{id}", self._show_run),
            self._route("/runs/{id}/events", self._follow_run),
            self._route("/runs/{id}/retry", self._retry, "POST"),
            self._route("/runs/{id}/cancel", self._cancel, "POST"),
            self._route("/ignored", self._ignored),
            self._route("/notes", self._notes),
            self._route("/notes/{id}/remove", self._remove_note, "POST"),
        ]

    async def _overview(self, request: Request) -> Response:
        redis, wanted, span = self._redis, run_filter(request), whole_number(request, "days", 14, 90)
        names = await repositories(redis)
        ids = [key for key in names if names[key].lower() == wanted.repo.lower()] if wanted.repo else None
        days, whole = await by_day(redis, span, ids)
        active = replace(wanted, statuses=tuple(status for status in STATUSES if status != "skipped"))
        runs, _ = await list_runs(redis, active, _RECENT)
        values = {"span": span, "days": days, "worked": worked, "charts": charts(days, whole)}
        more = {"outcomes": await outcomes(redis, ids), "rows": await self._rows(runs)}
        return await self._page(request, "overview.html", **values, **more, **await self._health())

    async def _runs(self, request: Request) -> Response:
        cursor = request.query_params.get("cursor", "")
        runs, following = await list_runs(self._redis, run_filter(request), _PAGE, cursor)
        rows, choices = await self._rows(runs), {"statuses": STATUSES, "kinds": LANES}
        return await self._page(request, "runs.html", rows=rows, following=following, **choices)

    async def _show_run(self, request: Request) -> Response:
        """The page's script asks for it again with `after`, and gets only the steps that it lacks."""
        redis, run = self._redis, await self._run(request)
        store, ((_, title, spend),) = RunStore(redis), await self._rows([run])
        unattended = run.status == "queued" and not any(run.kind in one.lanes for one in await workers(redis))
        values = {
            "shown": await details(redis, run.id),
            "steps": await store.steps_after(run.id, last_seen(request)),
            "stopping": not run.ended and await store.log(run.id).stop_reason() == CANCELLED,
            "elapsed": ((run.finished_at or now()) - (run.started_at or now())).total_seconds(),
            "unattended": unattended,
            "successor": (await successors(redis, [run.id]))[0],
        }
        return await self._page(request, "run.html", run=run, title=title, spend=spend, **values)

    async def _follow_run(self, request: Request) -> Response:
        return event_stream(request, self._redis, (await self._run(request)).id)

    async def _retry(self, request: Request) -> Response:
        run = await self._run(request)
        try:
            return RedirectResponse(f"/runs/{await retry(self._redis, run, flag(request, 'force'))}", 303)
        except AlreadyRetried as retried:  # a double click, or a page that is out of date
            return RedirectResponse(f"/runs/{retried.run_id}", 303)
        except Conflict as conflict:
            values = {"run": run, "conflict": conflict, "can_force": isinstance(conflict, PullRequestExists)}
            return page(request, "run_not_retried.html", values, 409)

    async def _cancel(self, request: Request) -> Response:
        await cancel(self._redis, run := await self._run(request))
        return RedirectResponse(f"/runs/{run.id}", 303)

    async def _ignored(self, request: Request) -> Response:
        """Ignored at the door, or skipped by a worker: to the person who asks, it is the same."""
        asked = run_filter(request)
        wanted = Filter(asked.repo, asked.number)
        runs, _ = await list_runs(self._redis, replace(wanted, statuses=("skipped",)), _PAGE)
        entries: list[tuple[Any, ...]] = [(run.created_at, run, run.trigger, run.id) for run in runs]
        with_bots = "bots" in request.query_params  # most are echoes of the App's own posts, and CI
        for at, event in await ignored_events(self._redis):
            if wanted.is_about(event.repo, event.number) and (
                with_bots or not event.sender.endswith("[bot]")
            ):
                entries.append((at, event, " by ".join(filter(None, [event.event, event.sender])), None))
        entries = sorted(entries, key=lambda entry: entry[0], reverse=True)[: 2 * _PAGE]
        others = (await list_runs(self._redis, wanted, _PAGE))[0] if wanted.number else []
        rows = await self._rows([run for run in others if run.status != "skipped"][:_RECENT])
        return await self._page(request, "ignored.html", entries=entries, rows=rows, **await self._health())

    async def _notes(self, request: Request) -> Response:
        return await self._page(request, "notes.html", notes=await Notes(self._redis).all())

    async def _remove_note(self, request: Request) -> Response:
        await Notes(self._redis).remove(request.path_params["id"])
        return RedirectResponse("/notes", 303)

    async def _run(self, request: Request) -> Run:
        if not (run := await find_run(request, self._redis)):
            raise _NoRun
        return run

    async def _rows(self, runs: Sequence[Run]) -> list[tuple[Run, str | None, Spend]]:
        more = await headings(self._redis, [run.id for run in runs])
        return [(run, *heading) for run, heading in zip(runs, more, strict=True)]

    async def _health(self) -> dict[str, Any]:
        alive = await workers(self._redis)
        return {
            "workers": alive,
            "depths": await depths(self._redis),
            "takers": {lane: sum(lane in one.lanes for one in alive) for lane in LANES},
            "refusals": [(at, why) for at, why in self._door.refusals.values() if (now() - at).days < 1],
        }

    async def _page(self, request: Request, template: str, **values: Any) -> Response:
        shared = {
            "github": self._settings.github_url,
            "query": dict(request.query_params),
            "names": sorted(set((await repositories(self._redis)).values()), key=str.lower),
        }
        return page(request, template, shared | values)

    def _route(self, path: str, endpoint: Endpoint, method: str = "GET") -> Route:
        async def answer(request: Request) -> Response:
            try:
                return await endpoint(request)
            except _NoRun:
                advice = f"Runs are kept for {self._settings.run_days:g} days."
                return problem(request, 404, "There is no such run", advice)
            except Conflict as conflict:
                return problem(request, 409, "That cannot be done now", str(conflict))
            except UsageError as mistake:
                return problem(request, 400, "That address has a mistake", str(mistake))

        return Route(path, self._access.guarded(answer), methods=[method])
