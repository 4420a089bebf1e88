"""Worker processes that are stopped, killed or stalled."""

import secrets
import signal

import pytest

from tests.queue.harness import eventually
from worker.jobs.retry import MAX_CRASHES

pytestmark = pytest.mark.slow

SLOW = {"SECONDS_A_JOB": "3600"}


@pytest.mark.parametrize("number", [signal.SIGTERM, pytest.param(signal.SIGINT, marks=pytest.mark.thorough)])
async def test_a_stop_signal_puts_the_job_back_on_its_queue(queue, number):
    run_id, worker = await queue.add("work"), queue.start_worker(**SLOW)
    await queue.steps(run_id, at_least=1)
    worker.send_signal(number)
    assert worker.wait() == 0
    assert (await queue.store.get(run_id)).status == "queued"
    assert not queue.server.client.keys("arq:in-progress:*")

    queue.start_worker()
    run = await queue.finished(run_id)
    assert (run.status, run.crashes) == ("succeeded", 0)
    assert await queue.steps(run_id) == ["began", "cancelled", "began"]
    assert "Traceback" not in queue.output.read_text()


async def test_a_job_stays_with_a_live_worker_and_leaves_a_killed_one(queue):
    lease_seconds = 3
    run_id = await queue.add("work")
    first = queue.start_worker(**SLOW, PULLWRIGHT_LEASE_SECONDS=str(lease_seconds))
    await queue.steps(run_id, at_least=1)
    second = queue.start_worker(PULLWRIGHT_LEASE_SECONDS="300")  # only the holder's value counts
    redis, lock = queue.server.client, f"arq:in-progress:{run_id}"
    assert 0 < redis.ttl(lock) <= lease_seconds
    redis.expire(lock, 3600)
    await eventually(lambda: redis.ttl(lock) <= lease_seconds)  # only a renewal sets it back
    await eventually(lambda: redis.keys(f"pullwright:worker:*:{second.pid}"))
    assert await queue.steps(run_id) == ["began"]

    first.kill()
    run = await queue.finished(run_id)
    assert (run.status, run.reason, run.crashes) == ("succeeded", f"by {second.pid}", 1)


async def test_a_stalled_worker_gives_way_to_the_one_that_took_over(queue):
    run_id, first = await queue.add("work"), queue.start_worker(**SLOW)
    await queue.steps(run_id, at_least=1)
    first.send_signal(signal.SIGSTOP)
    second = queue.start_worker(**SLOW)
    await eventually(lambda: queue.server.client.keys(f"pullwright:worker:*:{second.pid}"))
    queue.expire_job_locks()
    await queue.steps(run_id, at_least=2)

    first.send_signal(signal.SIGCONT)
    await eventually(lambda: "run interrupted" in queue.output.read_text())
    first.terminate()
    assert first.wait() == 0
    assert await queue.steps(run_id) == ["began", "began", "cancelled"]
    assert (await queue.store.get(run_id)).status == "running"
    assert queue.server.client.exists(f"arq:in-progress:{run_id}")


async def test_a_job_that_kills_its_worker_is_given_up_but_not_its_neighbour(queue):
    killer, neighbour = await queue.add("crash"), await queue.add("work")
    for _ in range(MAX_CRASHES):
        assert queue.start_worker(SECONDS_A_JOB="1").wait() == -signal.SIGKILL
        queue.expire_job_locks()
    queue.start_worker()
    run = await queue.finished(killer)
    assert run.status == "failed"
    assert run.reason.startswith("Given up")
    assert await queue.steps(killer) == ["began"] * MAX_CRASHES
    assert (await queue.finished(neighbour)).status == "succeeded"


async def test_logs_name_the_run_and_hold_no_secret_and_no_job_text(queue):
    secret = f"{secrets.token_hex()}\n{secrets.token_hex()}"
    queue.start_worker(SECRET=secret, PULLWRIGHT_LOG_LEVEL="debug", PULLWRIGHT_LOG_FORMAT="text")
    run = await queue.finished(await queue.add("leak"))
    output = queue.output.read_text()
    assert run.reason.startswith("Unexpected error: RuntimeError: rejected [masked]")
    for event in ("run started", "a library saw [masked]", "here is [masked]", "run failed"):
        assert event in output
    assert all(run.id in line for line in output.splitlines() if "run " in line and "[info" in line)
    assert output.count(f"run={run.id}") == 6
    stored = repr([run, await queue.store.steps(run.id)])
    for private in (*secret.split(), "private words"):
        assert private not in output + stored
