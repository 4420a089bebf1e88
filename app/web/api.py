"""The operator's API. Every route needs the admin token."""

import asyncio

from redis.asyncio import Redis
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from app.web.access import Access, Endpoint
from app.web.events import described, described_step, event_stream
from app.web.ordering import GITHUB_SECONDS, Ordering, accepted
from app.web.pages import PRIVATE
from app.web.queries import find_run, flag, run_filter, whole_number
from app.web.refusal import Refusal
from pullwright.errors import UsageError
from pullwright.settings import Settings
from worker.outages import ANSWER_SECONDS, OUTAGES
from worker.pulls.notes import Notes
from worker.queue.control import Conflict, PullRequestExists, cancel, retry
from worker.runs.details import details
from worker.runs.listing import list_runs
from worker.runs.record import Run
from worker.runs.store import RunStore


class Api:
    def __init__(self, redis: Redis, access: Access, settings: Settings) -> None:
        self._redis, self._notes, self._access = redis, Notes(redis), access
        self._ordering = Ordering(redis, settings)

    def routes(self) -> list[Route]:
        start = self._guarded(self._ordering.start, ANSWER_SECONDS + GITHUB_SECONDS)
        return [
            Route("/api/notes", self._guarded(self._list_notes)),
            Route("/api/notes/{id}", self._guarded(self._remove_note), methods=["DELETE"]),
            Route("/api/runs", self._guarded(self._list_runs)),
            Route("/api/runs/{id}", self._guarded(self._show_run)),
            Route("/api/runs/{id}/events", self._guarded(self._follow_run)),
            Route("/api/runs/{id}/retry", self._guarded(self._retry), methods=["POST"]),
            Route("/api/runs/{id}/cancel", self._guarded(self._cancel), methods=["POST"]),
            Route("/api/issues", start, methods=["POST"]),
        ]

    async def _list_notes(self, request: Request) -> Response:
        repo, notes = request.query_params.get("repo", "").lower(), await self._notes.all()
        # By id, so that a renamed repository's older notes are found too.
        wanted = {note.repo_id for note in notes if repo in ("", note.repo.lower())}
        return JSONResponse(
            {"notes": [note.model_dump(mode="json") for note in notes if note.repo_id in wanted]}
        )

    async def _remove_note(self, request: Request) -> Response:
        if not await self._notes.remove(request.path_params["id"]):
            raise Refusal(404, "There is no such note.")
        return Response(status_code=204)

    async def _list_runs(self, request: Request) -> Response:
        limit, cursor = whole_number(request, "limit", 50, 1000), request.query_params.get("cursor", "")
        runs, following = await list_runs(self._redis, run_filter(request), limit, cursor)
        return JSONResponse({"runs": await described(self._redis, runs), "next": following})

    async def _show_run(self, request: Request) -> Response:
        run = await self._run(request)
        (shown,), steps = await described(self._redis, [run]), await RunStore(self._redis).steps_after(run.id)
        shown["steps"] = [described_step(place, step) for place, step in steps.items()]
        return JSONResponse(await details(self._redis, run.id) | shown)

    async def _follow_run(self, request: Request) -> Response:
        return event_stream(request, self._redis, (await self._run(request)).id)

    async def _retry(self, request: Request) -> Response:
        return accepted(await retry(self._redis, await self._run(request), flag(request, "force")))

    async def _cancel(self, request: Request) -> Response:
        await cancel(self._redis, await self._run(request))
        run = await self._run(request)
        return accepted(run.id, run.status)

    async def _run(self, request: Request) -> Run:
        if not (run := await find_run(request, self._redis)):
            raise Refusal(404, "There is no such run.")
        return run

    def _guarded(self, endpoint: Endpoint, seconds: float = ANSWER_SECONDS) -> Endpoint:
        async def attempt(request: Request) -> Response:
            if not self._access.has_token(request):
                reason = "Send the admin token as `Authorization: Bearer TOKEN`."
                return Refusal(401, reason, {"WWW-Authenticate": "Bearer"}).response
            try:
                async with asyncio.timeout(seconds):
                    return await endpoint(request)
            except Refusal as refusal:
                return refusal.response
            except Conflict as conflict:
                return _refusal_for(conflict).response
            except UsageError as error:
                return Refusal(400, str(error)).response
            except OUTAGES:
                return Refusal(503, "Redis is unavailable.").response

        async def answer(request: Request) -> Response:
            response = await attempt(request)
            response.headers.update(PRIVATE)
            return response

        return answer


def _refusal_for(conflict: Conflict) -> Refusal:
    if not conflict.run_id:
        return Refusal(409, str(conflict))
    advice = " Add `?force=true` to retry all the same." if isinstance(conflict, PullRequestExists) else ""
    location = {"Location": f"/api/runs/{conflict.run_id}"}
    return Refusal(409, f"{conflict}{advice}", location, run_id=conflict.run_id)
