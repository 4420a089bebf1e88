"""The agent's dealings with CI: what has failed, what its logs say, and whether a push needs approval.

CI can be GitHub Actions jobs, other Apps' check runs, or commit statuses.
"""

import asyncio
import re
from collections.abc import AsyncIterator, Iterable
from dataclasses import dataclass, replace
from typing import NamedTuple

from pullwright.agent import approval
from pullwright.agent.ci.privileges import PlannedPush, find_privileged_ci
from pullwright.agent.state import AgentState
from pullwright.agent.task_text import visible_text
from pullwright.config import RepoConfig
from pullwright.git.repository import Repository
from pullwright.masking import mask
from pullwright.text import clip
from worker.github.errors import RequestRejected, ignore_rejection
from worker.github.markers import is_review_check
from worker.github.session import RepoSession
from worker.jobs.agent.workflow import PushTarget
from worker.jobs.context import JobContext
from worker.webhooks.payloads import FAILED_CONCLUSIONS, FAILED_STATES

_MAX_LOGS = 3
_MAX_FAILURES_NAMED = 20
_MAX_LOG_CHARACTERS = 12_000  # for all the logs together
_TIMESTAMP = re.compile(r"^\ufeff?\d{4}-\d\d-\d\dT[\d:.]+Z ?", re.M)
_ANSI_ESCAPE = re.compile(r"\x1b\[[0-9;]*[A-Za-z]")


@dataclass(frozen=True)
class CiFailure:
    """A failed Actions job, check run or commit status."""

    key: tuple[object, ...]  # identifies the same job, check or status on another commit
    name: str
    job_id: int | None = None  # for an Actions job, which has a log
    text: str = ""  # for any other CI, all that it has told GitHub


class CiFailures(NamedTuple):
    own: list[CiFailure]
    inherited: list[CiFailure]  # those that the base has too


# Finding failures


async def find_ci_failures(session: RepoSession, head: str, bases: Iterable[str]) -> CiFailures:
    """Return the head's failures, divided by whether one of the `bases` commits has them too."""
    failures = await _failures_on(session, head)
    failing_on_base: set[object] = set()
    if failures:
        for base in set(bases) - {head}:
            failing_on_base |= {failure.key for failure in await _failures_on(session, base)}
    return CiFailures(
        own=[failure for failure in failures if failure.key not in failing_on_base],
        inherited=[failure for failure in failures if failure.key in failing_on_base],
    )


async def _failures_on(session: RepoSession, commit: str) -> list[CiFailure]:
    # Each kind is read with its own token, since an installation may not have granted all three permissions.
    readers = {"actions": _failed_jobs, "checks": _failed_checks, "statuses": _failed_statuses}
    failures = []
    for permission, read in readers.items():
        reader = session.with_permissions(**{permission: "read"})
        with ignore_rejection(403, 404, 422):
            failures += [failure async for failure in read(reader, commit)]
    return failures


async def _failed_jobs(session: RepoSession, commit: str) -> AsyncIterator[CiFailure]:
    runs = await session.get_all_pages("actions/runs", "workflow_runs", head_sha=commit)
    newest = {(run["workflow_id"], run["event"]): run for run in sorted(runs, key=lambda run: run["id"])}
    for run in newest.values():
        if run["conclusion"] not in FAILED_CONCLUSIONS:
            continue
        for job in await session.get_all_pages(f"actions/runs/{run['id']}/jobs", "jobs"):
            if job["conclusion"] in FAILED_CONCLUSIONS:
                key = ("job", run["workflow_id"], job["name"])
                yield CiFailure(key, f"{run['name']} / {job['name']}", job_id=job["id"])


async def _failed_checks(session: RepoSession, commit: str) -> AsyncIterator[CiFailure]:
    for check in await session.get_all_pages(f"commits/{commit}/check-runs", "check_runs"):
        app, name = (check["app"] or {}).get("slug"), check["name"]
        is_ours = is_review_check(name, check["external_id"])
        if check["conclusion"] in FAILED_CONCLUSIONS and app != "github-actions" and not is_ours:
            parts = (check["output"].get(part) for part in ("title", "summary", "text"))
            yield CiFailure(("check", app, name), name, text="\n\n".join(filter(None, parts)))


async def _failed_statuses(session: RepoSession, commit: str) -> AsyncIterator[CiFailure]:
    statuses = await session.get_all_pages(f"commits/{commit}/statuses")
    newest = {status["context"].lower(): status for status in reversed(statuses)}
    for context, status in newest.items():
        if status["state"] in FAILED_STATES:
            yield CiFailure(("status", context), status["context"], text=status["description"] or "")


# Reading their logs


async def read_failure_logs(session: RepoSession, failures: list[CiFailure]) -> str:
    """Return masked excerpts of the first failures' logs, and the names of the others.

    CI other than Actions has no log that can be fetched, so what it told GitHub is used instead.
    """
    reader = session.with_permissions(actions="read")
    shown = failures[:_MAX_LOGS]
    sections = []
    for failure in shown:
        limit = _MAX_LOG_CHARACTERS // len(shown)
        if failure.job_id:
            log = await _read_job_log(reader, failure.job_id, limit)
        else:
            log = await asyncio.to_thread(_reported_text, failure, limit)
        sections.append(f"{failure.name}\n{log}")
    sections += [f"{each.name}\n(This job failed too.)" for each in failures[_MAX_LOGS:_MAX_FAILURES_NAMED]]
    return "\n\n".join(sections)


def _reported_text(failure: CiFailure, limit: int) -> str:
    return clip(mask(visible_text(failure.text)), limit) or "(It gives no details.)"


async def _read_job_log(session: RepoSession, job_id: int, limit: int) -> str:
    url = f"/repos/{session.name}/actions/jobs/{job_id}/logs"
    try:
        # GitHub redirects to another host, which is no rename. The HTTP client sends no token there.
        response = await replace(session, detect_moves=False).get_response(url)
    except RequestRejected as error:
        return f"(Its log could not be read: GitHub answered {error.status}.)"
    return await asyncio.to_thread(lambda: _log_excerpt(response.content.decode(errors="replace"), limit))


def _log_excerpt(log: str, limit: int) -> str:
    """Return the lines that lead up to the last error. What follows it is the runner cleaning up."""
    last_error = log.rfind("##[error]")
    if last_error >= 0:
        log = log[:last_error] + log[last_error:].partition("\n")[0]
    # More than is needed gets masked, since a secret that was cut in two would no longer be recognised.
    tail = log[-10 * limit :].replace("\r\n", "\n")
    text = mask(_ANSI_ESCAPE.sub("", _TIMESTAMP.sub("", tail)))
    if len(text) > limit:  # keep whole lines only: part of a private file's line would not be recognised
        text = text[-limit:].split("\n", 1)[-1]
    return text.strip()


# Approval before a push


async def explain_privileged_ci(
    context: JobContext,
    repo: Repository,
    state: AgentState,
    commit: str,
    target: PushTarget,
    config: RepoConfig,
) -> str | None:
    """Return why the push needs approval, if it would start privileged CI on code that no person has read."""
    if config.agent.trust_ci or config.agent.approval == "never":
        return None
    if not state.steps and not target.has_unapproved_commits:  # git alone merged code that people have read
        return None
    repository = await context.github.repository()
    # These are fetched again, since the workflows may have changed while the agent worked.
    tips = await context.git.fetch(
        {"ci-base": f"refs/heads/{target.base}", "ci-default": f"refs/heads/{repository.default_branch}"}
    )
    push = PlannedPush(
        repository=repository.full_name,
        actor=await context.github.login(),
        commit=commit,
        parent=state.head,
        branch=target.branch,
        creates_branch=target.is_new,
        base_branch=target.base,
        base_commit=tips["ci-base"],
        default_branch=repository.default_branch,
        default_commit=tips["ci-default"],
        assigns=target.assigns,
        is_reviewed=config.review.enabled and (config.review.drafts or not target.is_draft),
    )
    reasons = await find_privileged_ci(repo, push)
    if not reasons:
        return None
    return approval.explain_ci_wait(reasons, has_unapproved_commits=target.has_unapproved_commits)
