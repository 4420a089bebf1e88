"""Gives each job what it needs, and hands it to its module."""

import asyncio
from collections.abc import AsyncIterator, Mapping
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from typing import get_args

from pullwright.errors import UsageError
from pullwright.model.client import Model
from pullwright.model.settings import ModelSettings
from pullwright.settings import ModelPurpose, Settings
from worker import metrics
from worker.git_cache import RepoCachePaths, ensure_disk_space, open_cached_repo
from worker.github.auth import GitHubApp, TokenScope
from worker.github.client import RepoClient
from worker.github.errors import NOTHING_POSTED, RequestRejected, ShadowMode
from worker.github.markers import reply_marker
from worker.github.session import RepoSession
from worker.github.transport import open_transport
from worker.housekeeping.chores import housekeeping
from worker.housekeeping.repositories import remember
from worker.jobs.agent.events import queue_ci_follow_ups, stop_withdrawn_runs
from worker.jobs.agent.job import run_agent
from worker.jobs.commands.job import acknowledge, run_command
from worker.jobs.context import JobContext
from worker.jobs.given_up import end_agent_run, end_own_check, explain_failure
from worker.jobs.install import create_labels
from worker.jobs.review.check_run import ReviewCheckpoint
from worker.jobs.review.job import review_pull
from worker.jobs.setbacks import following_moves, putting_off
from worker.jobs.shadow import ShadowGuard
from worker.limits.allowance import Allowance
from worker.limits.served import NOT_SERVED, is_asked_for, is_served
from worker.limits.slots import Turn
from worker.pulls.policy import last_policy
from worker.queue.last_word import Explain
from worker.queue.messages import CommandJob, InstallJob, Job, ReviewJob, StatusJob, WithdrawalJob
from worker.queue.runner import Handle
from worker.render.checks import skipped_result
from worker.runs.answers import Answers
from worker.runs.record import Outcome
from worker.runs.store import RunLog

# None can write code: a push gets a token of its own.
_PERMISSIONS = {
    "review": (("contents", "read"), ("pull_requests", "write"), ("checks", "write"), ("issues", "read")),
    "command": (("contents", "read"), ("pull_requests", "write"), ("issues", "write"), ("checks", "write")),
    "agent": (("contents", "read"), ("pull_requests", "write"), ("issues", "write")),
}
_WORK: dict[str, ModelPurpose] = {"review": "review", "agent": "agent", "command": "ask"}


@asynccontextmanager
async def open_handler(settings: Settings) -> AsyncIterator[tuple[Handle, Explain]]:
    if not (settings.app_id and settings.private_key):
        raise UsageError("A worker needs PULLWRIGHT_APP_ID and PULLWRIGHT_PRIVATE_KEY.")
    async with AsyncExitStack() as stack:
        transport = await stack.enter_async_context(open_transport(settings.api_url))
        app = GitHubApp(transport, settings.app_id, settings.private_key.get_secret_value())
        models = await _open_models(settings, stack)
        await stack.enter_async_context(housekeeping(settings, app))

        async def handle(job: Job, run: RunLog) -> Outcome:
            async def attempt(job: Job) -> Outcome:
                shadow = _shadow_guard(job, app, run)
                github = _client(job, settings, app, shadow)
                outcome = Outcome("skipped", NOTHING_POSTED)
                try:
                    outcome = await _dispatch(job, run, settings, github, shadow, models)
                    if isinstance(job, ReviewJob) and not github.has_finished_a_check:
                        # An earlier attempt may have started one, under other settings.
                        await end_own_check(job, github, run, outcome.reason or "The review ended early.")
                except ShadowMode:
                    await _end_in_shadow(job, run, outcome, _client(job, settings, app, None))
                return outcome

            return await putting_off(run, following_moves(job, run, attempt))

        async def explain(job: Job, run: RunLog, cause: str) -> None:
            async def attempt(job: Job) -> None:
                shadow = _shadow_guard(job, app, run)
                if (await last_policy(run.redis, job.repo_id)).shadow:
                    shadow.enabled = True  # the cause of the failure may keep the config from being read, too
                try:
                    await explain_failure(job, _client(job, settings, app, shadow), run, cause)
                except ShadowMode:
                    await run.step("shadow", NOTHING_POSTED)
                    outcome = Outcome("failed", cause)
                    await _end_in_shadow(job, run, outcome, _client(job, settings, app, None))

            await following_moves(job, run, attempt)

        yield handle, explain


def _scope(job: Job) -> TokenScope:
    return TokenScope(job.installation_id, job.repo_id, _PERMISSIONS[job.kind])


def _shadow_guard(job: Job, app: GitHubApp, run: RunLog) -> ShadowGuard:
    return ShadowGuard(RepoSession(app, _scope(job), job.repo, detect_moves=True), run)


def _client(job: Job, settings: Settings, app: GitHubApp, shadow: ShadowGuard | None) -> RepoClient:
    return RepoClient(app, _scope(job), job.repo, settings.github_url, shadow)


async def _end_in_shadow(job: Job, run: RunLog, outcome: Outcome, unguarded: RepoClient) -> None:
    """Clean up after a job that shadow mode has kept from writing."""
    if job.kind == "agent":
        await end_agent_run(job, run, outcome)
    elif (progress := await ReviewCheckpoint.load(run)) and progress.tried:
        # A check that the run started before shadow mode began would stay in progress for ever.
        for check in await unguarded.checks(progress.head):
            if check.external_id == progress.label and check.status != "completed":
                await unguarded.finish_check(check, skipped_result(NOTHING_POSTED))


async def _open_models(settings: Settings, stack: AsyncExitStack) -> dict[ModelPurpose, Model]:
    """Jobs with the same model share one client, and what it learns of the server."""
    chosen: dict[ModelPurpose, ModelSettings] = {
        work: model for work in get_args(ModelPurpose) if (model := settings.model_settings(work))
    }
    clients = {model: await stack.enter_async_context(Model(model)) for model in set(chosen.values())}
    return {work: clients[model] for work, model in chosen.items()}


async def _dispatch(
    job: Job,
    run: RunLog,
    settings: Settings,
    github: RepoClient,
    shadow: ShadowGuard,
    models: Mapping[ModelPurpose, Model],
) -> Outcome:
    await remember(run.redis, job.repo_id, job.installation_id)
    if not is_served(job, settings):
        return await _turn_away(job, github)
    if isinstance(job, InstallJob):
        return await create_labels(job, github.session.app, run, settings)
    if isinstance(job, StatusJob):
        return await queue_ci_follow_ups(job, github, run)
    if isinstance(job, WithdrawalJob):
        return await stop_withdrawn_runs(job, github, run)
    if job.kind == "agent":
        await shadow.raise_if_on()  # before any model call, since all that the agent makes would be a write
    command = await acknowledge(job, github, run) if isinstance(job, CommandJob) else None
    shelf, turn, work = (
        RepoCachePaths.of(settings, job.repo_id),
        Turn(run.redis, settings, job),
        _WORK[job.kind],
    )
    model = models.get(work)
    allowance = Allowance(settings, work, model.name if model else "", run, job.repo_id)
    await asyncio.to_thread(ensure_disk_space, settings)
    async with turn.attempt(), open_cached_repo(shelf, github, run.id) as git:
        metered = model.metered(allowance, Answers(run)) if model else None
        context = JobContext(settings, github, git, metered, run, shelf.cache, turn, allowance, shadow)
        if isinstance(job, ReviewJob):
            return await review_pull(job, context)
        if isinstance(job, CommandJob):
            return await run_command(job, command, context)
        return await run_agent(job, context)


async def _turn_away(job: Job, github: RepoClient) -> Outcome:
    """Says why once on each issue or pull request."""
    metrics.LIMITS.add("repositories")
    if is_asked_for(job):
        with suppress(RequestRejected):
            await github.post_comment(job.number, reply_marker("not served"), NOT_SERVED)
    return Outcome("skipped", NOT_SERVED)
