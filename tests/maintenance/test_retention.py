"""A closed pull request's history is compacted when the run for its closing expires."""

from datetime import timedelta

from pullwright.review.findings import Finding
from pullwright.review.history.state import ReviewHistory, TrackedFinding
from tests.review.support import raw_finding
from worker.base.clock import now
from worker.maintenance import expire_runs
from worker.messages import WithdrawalJob, describe_trigger
from worker.store.keys import RUNS_KEY
from worker.store.pulls import PullRecord, PullStore, ShadowStore
from worker.store.runs import Run


async def test_fingerprints_are_dropped_only_for_a_pull_request_that_stayed_closed(queue):
    redis = queue.store.redis
    tracked = TrackedFinding(id="k", finding=Finding(source="model", **raw_finding("a.py", 1)), text=["1f"])
    tracked.dismiss("thumbed down", "alice")
    full_history = ReviewHistory(head="h", sketches={("a.py", "RIGHT"): "1f:0"}, findings=[tracked])

    async def add_run(name, number, days_ago, trigger=""):
        at = now() - timedelta(days=days_ago)
        place = {"repo": "acme/shop", "repo_id": 1, "number": number}
        times = {"created_at": at, "finished_at": at}
        await queue.store.put(
            Run(id=name, kind="command", delivery=name, status="skipped", trigger=trigger, **place, **times)
        )
        await redis.zadd(RUNS_KEY, {name: at.timestamp() * 1000})

    # Days since its review and since its closing: closed, lately closed, reopened, idle, and damaged.
    for number, (reviewed, closed) in enumerate([(40, 31), (40, 29), (5, 31), (40, None), (40, 31)], 1):
        await add_run(f"review{number}", number, reviewed)
        if closed:
            job = WithdrawalJob.model_construct(label=None)
            await add_run(f"closing{number}", number, closed, describe_trigger(job))
        await PullStore(redis, 1, number).save(PullRecord(history=full_history, run=f"review{number}"))
        await ShadowStore(redis, 1, number).save(full_history)
    await redis.set("pullwright:pull:1:5", "{")

    assert await expire_runs(redis, 30) == 7
    expected = [ReviewHistory(head="h", findings=[tracked]), full_history, full_history, full_history]
    assert [(await PullStore(redis, 1, number).load()).history for number in range(1, 5)] == expected
    assert [await ShadowStore(redis, 1, number).load() for number in range(1, 5)] == expected
