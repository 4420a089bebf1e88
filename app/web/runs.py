"""What the API and the dashboard share: reading a request for runs, and streaming a run's events.

A step's event id is its id in the Redis stream, so any receiver can resume a stream that another began.
"""

import asyncio
import json
import re
from collections.abc import AsyncIterator
from contextlib import suppress
from typing import Any

from sse_starlette import EventSourceResponse, ServerSentEvent
from starlette.requests import Request
from starlette.responses import Response

from app.web.pages import PRIVATE_HEADERS
from pullwright.errors import UsageError
from worker.messages import LANES
from worker.redis import REDIS_OUTAGE_ERRORS, REDIS_TIMEOUT_SECONDS, Redis
from worker.store.run_context import RunStep, details_revision
from worker.store.runs import RUN_STATUSES, Run, RunFilter, RunStore, load_retry_ids, load_titles_and_usage

_REPO_OR_LINK = re.compile(
    r"(?:https?://[^/]+/)?([\w.-]+/[\w.-]+)(?:(?:#|/pull/|/issues/)(\d{1,10}))?(?:[/?#].*)?", re.ASCII
)
_STEP_ID = re.compile(r"\d{1,18}-\d{1,18}", re.ASCII)
_POLL_MILLISECONDS = 500  # a step is sent at once; any other change within this time


async def find_run(request: Request, redis: Redis) -> Run | None:
    """Return the run that the path names, if there is one."""
    run_id = request.path_params["id"]
    return await RunStore(redis).get(run_id) if run_id.isalnum() else None


def run_filter(request: Request) -> RunFilter:
    """Read the filter for a list of runs. `repo` is OWNER/NAME, OWNER/NAME#NUMBER, or a link to either."""
    repo, number = request.query_params.get("repo", "").strip(), 0
    if match := _REPO_OR_LINK.fullmatch(repo):
        repo, number = match[1], int(match[2] or 0)
    kind = request.query_params.get("kind", "")
    statuses = tuple(filter(None, request.query_params.get("status", "").split(",")))
    if kind and kind not in LANES:
        raise UsageError(f"kind must be one of {', '.join(LANES)}.")
    if not set(statuses) <= set(RUN_STATUSES):
        raise UsageError(f"status must be among {', '.join(RUN_STATUSES)}.")
    return RunFilter(repo, number, kind, statuses)


def query_flag(request: Request, name: str) -> bool:
    text = request.query_params.get(name, "false").lower()
    if text not in ("true", "false", "1", "0"):
        raise UsageError(f"{name} must be true or false.")
    return text in ("true", "1")


def query_number(request: Request, name: str, default: int, maximum: int) -> int:
    text = request.query_params.get(name) or str(default)
    if not (re.fullmatch(r"[0-9]{1,9}", text) and 1 <= int(text) <= maximum):
        raise UsageError(f"{name} must be a whole number from 1 to {maximum}.")
    return int(text)


def last_event_id(request: Request) -> str:
    """Return the id of the last step that the client already has."""
    step_id = request.headers.get("Last-Event-ID") or request.query_params.get("after") or "0-0"
    if not _STEP_ID.fullmatch(step_id):
        raise UsageError("Last-Event-ID, or after, must be the id of a step.")
    return step_id


async def serialize_runs(redis: Redis, runs: list[Run]) -> list[dict[str, Any]]:
    """Return runs in the shape of the API's responses."""
    retries = await load_retry_ids(redis, [run.id for run in runs])
    summaries = await load_titles_and_usage(redis, [run.id for run in runs])
    return [
        run.model_dump(mode="json") | {"title": title, "usage": usage.model_dump(), "retried_as": retried_as}
        for run, (title, usage), retried_as in zip(runs, summaries, retries, strict=True)
    ]


def serialize_step(step_id: str, step: RunStep) -> dict[str, Any]:
    return {"id": step_id} | step.model_dump(mode="json")


def event_stream(request: Request, redis: Redis, run_id: str) -> Response:
    """Respond with a run's steps and changes as server-sent events, until it finishes."""
    events = _events(redis, run_id, last_event_id(request))
    return EventSourceResponse(events, headers=PRIVATE_HEADERS, sep="\n", send_timeout=60)


async def _events(redis: Redis, run_id: str, after: str) -> AsyncIterator[ServerSentEvent]:
    store, last_sent = RunStore(redis), None
    with suppress(*REDIS_OUTAGE_ERRORS):  # with no `end`, the client reconnects
        while True:
            async with asyncio.timeout(REDIS_TIMEOUT_SECONDS):
                # The run is read first: if it has finished, all its steps are there.
                if not (run := await store.get(run_id)):
                    return
                # The revision is read before the title, so that no event pairs a new one with an old title.
                latest = await details_revision(redis, run_id)
                current = (await serialize_runs(redis, [run]))[0] | {"revision": latest}
                is_idle = current == last_sent and not run.finished
                steps = await store.steps_after(run_id, after, _POLL_MILLISECONDS if is_idle else None)
            for after, step in steps.items():
                yield ServerSentEvent(json.dumps(serialize_step(after, step)), event="step", id=after)
            if current != last_sent:
                last_sent = current
                yield ServerSentEvent(json.dumps(current), event="run")
            if run.finished:
                yield ServerSentEvent(json.dumps({"status": run.status, "reason": run.reason}), event="end")
                return
