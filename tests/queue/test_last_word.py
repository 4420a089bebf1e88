"""Each way in which a job can fail without a word leads to one, and to no second run of the job."""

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
    ("failure", "said"),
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
async def test_only_a_failure_that_the_job_did_not_report_is_explained(queue, monkeypatch, failure, said):
    heard, ran = [], []

    async def handle(job, log):
        ran.append(job)
        if failure == "hang":
            await asyncio.Event().wait()
        if failure:
            raise failure
        return Outcome("failed", "It has said so itself.")

    async def explain(job, log, cause):
        heard.append(cause)

    monkeypatch.setattr(runner, "_TIME_LIMIT_MARGIN_SECONDS", 0 if failure == "hang" else 600)
    settings = Settings(redis_url=queue.server.url, agent_max_seconds=1, review_max_seconds=1)
    worker = asyncio.create_task(runner.consume(settings, ["review"], handle, explain))
    try:
        assert (await queue.finished(await queue.add())).status == "failed"
    finally:
        worker.cancel()
        await asyncio.wait([worker])
    assert (heard, len(ran)) == (said, 1)


async def test_it_is_tried_again_at_growing_pauses_but_not_for_ever(queue, monkeypatch):
    log, time, tries = queue.store.context("one"), now(), []
    monkeypatch.setattr(retry, "now", lambda: time)

    async def fail(*_):
        tries.append(time)
        raise GitHubUnavailable("No answer.")

    await retry.schedule_failure_report(log, "It broke.")
    pauses = []
    while (pause := await retry.attempt_failure_report(fail, None, log)) is not None:
        assert await retry.attempt_failure_report(fail, None, log) == pause  # too early, as after a crash
        pauses.append(pause)
        time += timedelta(seconds=pause)
    assert (pauses[:4], max(pauses), len(tries)) == ([2, 2, 4, 8], 3600, len(pauses))
    assert (time - tries[0]).days == 7

    for status, pause in (404, None), (403, None), (401, 2):  # the last is for a wrong key or clock

        async def refuse(*_, status=status):
            raise RequestRejected("No.", status)

        await retry.schedule_failure_report(log, "It broke.")
        assert await retry.attempt_failure_report(refuse, None, log) == pause


def test_an_outage_inside_a_task_group_is_not_reported_as_the_jobs_failure():
    refusal = RequestRejected("GitHub said no.", 403)
    assert describe_failure(ExceptionGroup("", [refusal])) == "GitHub said no."
    with pytest.raises(RedisError):
        describe_failure(ExceptionGroup("", [refusal, ExceptionGroup("", [RedisError()])]))
