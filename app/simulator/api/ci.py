"""Endpoints for check runs, commit statuses, and the runs, jobs and logs of GitHub Actions."""

import secrets
from functools import partial
from typing import Literal

from pydantic import AwareDatetime, Field
from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response

from app.simulator.api import REPO_PATH, ApiCall, ApiReply, RequestBody, Route, first_or_404, page_of
from app.simulator.auth import timestamp
from app.simulator.ci import (
    SimCheckOutput,
    SimCheckRun,
    check_run_json,
    job_json,
    status_json,
    workflow_run_json,
)
from app.simulator.errors import ErrorResponse, validation_failed
from app.simulator.world import SimRepo, World

LOG_PATH = "/job-logs/{secret}"
_LOG_LINK_SECONDS = 60
_MAX_TEXT_BYTES = 65_535

_Conclusion = Literal["success", "failure", "neutral", "cancelled", "skipped", "timed_out", "action_required"]


class _Annotation(RequestBody):
    path: str
    start_line: int
    end_line: int
    start_column: int | None = None
    end_column: int | None = None
    annotation_level: Literal["notice", "warning", "failure"]
    message: str
    title: str = Field(default="", max_length=255)


class _Output(RequestBody):
    title: str
    summary: str
    text: str | None = None
    annotations: list[_Annotation] = Field(default=[], max_length=50)


class _Action(RequestBody):
    label: str = Field(max_length=20)
    identifier: str = Field(max_length=20)
    description: str = Field(max_length=40)


class _CheckChange(RequestBody):
    name: str | None = Field(default=None, min_length=1)
    status: Literal["queued", "in_progress", "completed"] | None = None
    conclusion: _Conclusion | None = None
    external_id: str | None = None
    details_url: str | None = None
    started_at: AwareDatetime | None = None
    completed_at: AwareDatetime | None = None
    output: _Output | None = None
    actions: list[_Action] | None = Field(default=None, max_length=3)


class _NewCheck(_CheckChange):
    name: str = Field(min_length=1)
    head_sha: str


def _create_check_run(call: ApiCall) -> ApiReply:
    repo, new = call.repo, call.body(_NewCheck)
    _validate_change(new)
    _require_commit(repo, new.head_sha)
    check = SimCheckRun(call.world.next_id(), new.name, new.head_sha, started_at=call.world.clock.now())
    _apply_change(check, new, call.world.clock.now())
    repo.check_runs.append(check)
    _send_check_event(repo, check, "created")
    if check.conclusion:
        _send_check_event(repo, check, "completed")
    return ApiReply(check_run_json(repo.ci, check), 201)


def _update_check_run(call: ApiCall) -> ApiReply:
    repo = call.repo
    check = first_or_404(check for check in repo.check_runs if check.id == call.params["check_run_id"])
    change = call.body(_CheckChange)
    _validate_change(change)
    _apply_change(check, change, call.world.clock.now())
    if change.conclusion:
        _send_check_event(repo, check, "completed")
    return ApiReply(check_run_json(repo.ci, check))


def _list_check_runs(call: ApiCall) -> ApiReply:
    repo, query, ref = call.repo, call.query, call.params["ref"]
    sha = repo.branches().get(ref.removeprefix("refs/").removeprefix("heads/"), ref)
    _require_commit(repo, sha)
    every = [*repo.check_runs, *(check for check, _ in repo.ci.checks.values())]
    checks = [check for check in every if check.head_sha == sha]
    to_json = partial(check_run_json, repo.ci)

    if query.get("filter") != "all":
        checks = list({(check.name, to_json(check)["app"]["id"]): check for check in checks}.values())
    checks = [
        check
        for check in sorted(checks, key=lambda check: -check.id)
        if query.get("check_name", check.name) == check.name
        and query.get("status", check.status) == check.status
        and query.get("app_id") in (None, str(to_json(check)["app"]["id"]))
    ]
    return page_of(call, checks, to_json, "check_runs")


def _require_commit(repo: SimRepo, sha: str) -> None:
    if not repo.git.has_commit(sha):
        raise ErrorResponse(422, f"No commit found for SHA: {sha}")


def _validate_change(change: _CheckChange) -> None:
    if (change.status == "completed" or change.completed_at) and not change.conclusion:
        raise ErrorResponse(422, 'Invalid request.\n\n"conclusion" wasn\'t supplied.')
    if change.output is None:
        return
    _validate_size("summary", change.output.summary)
    _validate_size("text", change.output.text or "")
    for annotation in change.output.annotations:
        _validate_size("message", annotation.message)
        has_columns = annotation.start_column is not None or annotation.end_column is not None
        if has_columns and annotation.start_line != annotation.end_line:
            raise validation_failed("CheckRun", "Annotations only support columns on a single line")


def _validate_size(name: str, text: str) -> None:
    if len(text.encode()) > _MAX_TEXT_BYTES:
        raise validation_failed("CheckRun", f"{name} exceeds a maximum bytesize of {_MAX_TEXT_BYTES}")


def _apply_change(check: SimCheckRun, change: _CheckChange, now: str) -> None:
    plain = change.model_dump(include={"name", "external_id", "details_url", "actions"}, exclude_unset=True)
    for name, value in plain.items():
        setattr(check, name, value)
    if change.started_at:
        check.started_at = timestamp(change.started_at.timestamp())
    if output := change.output:
        added = [annotation.model_dump(exclude_unset=True) for annotation in output.annotations]
        annotations = check.output.annotations + added
        check.output = SimCheckOutput(output.title, output.summary, output.text, annotations)
    # The status goes last, so that whoever polls for it finds the rest in place.
    if change.conclusion:
        check.completed_at = timestamp(change.completed_at.timestamp()) if change.completed_at else now
        check.conclusion, check.status = change.conclusion, "completed"
    elif change.status:
        check.completed_at, check.conclusion, check.status = None, None, change.status


def _send_check_event(repo: SimRepo, check: SimCheckRun, action: str) -> None:
    repo.send_event("check_run", action, repo.world.app.login, check_run=check_run_json(repo.ci, check))


def _list_statuses(call: ApiCall) -> ApiReply:
    """List every status that was ever set on the commit, newest first."""
    repo, ref = call.repo, call.params["ref"]
    sha = repo.branches().get(ref, ref)
    statuses = [status for status in reversed(repo.ci.statuses) if status.sha == sha]
    return page_of(call, statuses, lambda status: status_json(repo, status))


def _list_workflow_runs(call: ApiCall) -> ApiReply:
    repo = call.repo
    runs = [run for run in reversed(repo.ci.runs) if call.query.get("head_sha", run.head_sha) == run.head_sha]
    return page_of(call, runs, lambda run: workflow_run_json(repo.ci, run), "workflow_runs")


def _list_jobs(call: ApiCall) -> ApiReply:
    ci = call.repo.ci
    run = first_or_404(run for run in ci.runs if run.id == call.params["run_id"])
    return page_of(call, run.jobs, lambda job: job_json(ci, run, job), "jobs")


def _redirect_to_log(call: ApiCall) -> ApiReply:
    ci, secret = call.repo.ci, secrets.token_hex(16)
    job = first_or_404(job for run in ci.runs for job in run.jobs if job.id == call.params["job_id"])
    ci.log_links[secret] = job, call.world.clock.seconds() + _LOG_LINK_SECONDS
    return ApiReply(None, 302, {"Location": call.world.url + LOG_PATH.format(secret=secret)})


def download_log(world: World, request: Request) -> Response:
    """Serve a job's log. On GitHub this is another host, where the link alone gives access."""
    with world.lock:
        for repo in world.repos.values():
            link = repo.ci.log_links.get(request.path_params["secret"])
            if link and world.clock.seconds() < link[1]:
                return PlainTextResponse(link[0].log)
    return Response(status_code=403)


_ACTIONS = REPO_PATH + "/actions"
ROUTES = [
    Route("POST", REPO_PATH + "/check-runs", _create_check_run, "checks=write"),
    Route("PATCH", REPO_PATH + "/check-runs/{check_run_id:int}", _update_check_run, "checks=write"),
    Route("GET", REPO_PATH + "/commits/{ref:path}/check-runs", _list_check_runs, "checks=read"),
    Route("GET", REPO_PATH + "/commits/{ref:path}/statuses", _list_statuses, "statuses=read"),
    Route("GET", _ACTIONS + "/runs", _list_workflow_runs, "actions=read"),
    Route("GET", _ACTIONS + "/runs/{run_id:int}/jobs", _list_jobs, "actions=read"),
    Route("GET", _ACTIONS + "/jobs/{job_id:int}/logs", _redirect_to_log, "actions=read"),
]
