"""A job that fails without saying so gets a failure report, and is not run a second time."""

import asyncio
from datetime import timedelta

import pytest
from redis.exceptions import RedisError

from pullwright.settings import Settings
from worker.base.clock import now
from worker.github.errors import GitHubUnavailable, RequestRejected
from worker.jobs import retry, runner
from worker.jobs.retry import describe_failure
from worker.store.runs import Outcome


@pytest.mark.parametrize(
    ("failure", "expected"),
    [
        (GitHubUnavailable("GitHub answered 502."), ["GitHub answered 502."]),
        (
            OSError(28, "No space left", "/private"),
            ["Pullwright hit an error (No space left). The worker's log has the details."],
        ),
        ("hang", ["Stopped at the time limit of 1 seconds."]),
        (None, []),
    ],
)
async def test_only_a_failure_that_the_job_did_not_report_gets_a_report(
    queue, monkeypatch, failure, expected
):
    reported, ran = [], []

    async def handle(job, context):
        ran.append(job)
        if failure == "hang":
            await asyncio.Event().wait()
        if failure:
            raise failure
        return Outcome("failed", "It has said so itself.")

    async def report_failure(job, context, cause):
        reported.append(cause)

    monkeypatch.setattr(runner, "_TIME_LIMIT_MARGIN_SECONDS", 0 if failure == "hang" else 600)
    settings = Settings(redis_url=queue.server.url, agent_max_seconds=1, review_max_seconds=1)
    worker = asyncio.create_task(runner.consume(settings, ["review"], handle, report_failure))
    try:
        assert (await queue.finished(await queue.add())).status == "failed"
    finally:
        worker.cancel()
        await asyncio.wait([worker])
    assert (reported, len(ran)) == (expected, 1)


async def test_a_report_is_retried_with_backoff_for_seven_days(queue, monkeypatch):
    context, time, tries = queue.store.context("one"), now(), []
    monkeypatch.setattr(retry, "now", lambda: time)

    async def fail(*_):
        tries.append(time)
        raise GitHubUnavailable("No answer.")

    await retry.schedule_failure_report(context, "It broke.")
    delays = []
    while (delay := await retry.attempt_failure_report(fail, None, context)) is not None:
        assert await retry.attempt_failure_report(fail, None, context) == delay  # too early, as after a crash
        delays.append(delay)
        time += timedelta(seconds=delay)
    assert (delays[:4], max(delays), len(tries)) == ([2, 2, 4, 8], 3600, len(delays))
    assert (time - tries[0]).days == 7

    for status, delay in (404, None), (403, None), (401, 2):  # the last is for a wrong key or clock

        async def refuse(*_, status=status):
            raise RequestRejected("No.", status)

        await retry.schedule_failure_report(context, "It broke.")
        assert await retry.attempt_failure_report(refuse, None, context) == delay


def test_an_outage_inside_a_task_group_is_not_reported_as_the_jobs_failure():
    refusal = RequestRejected("GitHub said no.", 403)
    assert describe_failure(ExceptionGroup("", [refusal])) == "GitHub said no."
    with pytest.raises(RedisError):
        describe_failure(ExceptionGroup("", [refusal, ExceptionGroup("", [RedisError()])]))
