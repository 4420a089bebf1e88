"""When a worker and its disk are lost, another worker finishes or reports its jobs."""

import shutil
from collections import Counter

import pytest

from tests.scenarios.harness import Project, running_app
from tests.scenarios.helpers import BRANCH, CONFIG, bot_comments, prepare_for_agent
from tests.support.calculator import FILES, FIX, FIXED, PLAN, fake_token, finding, finish, reviewed
from tests.support.model_server import HANG, default_handlers, request_kind
from tests.support.polling import until
from worker.jobs.retry import MAX_CRASHES

pytestmark = pytest.mark.slow


class Fleet:
    """Runs one worker at a time, each as if on a new machine."""

    def __init__(self, app):
        self.app, self.redis, self.started = app, app.redis, 0
        self.worker = None

    def start(self, **settings):
        self.started += 1
        self.folder = self.app.folder / f"worker-{self.started}"
        self.worker = self.app.start_worker(data_dir=self.folder, redelivery_seconds=300, **settings)

    def kill(self):
        """Kill the worker and delete its data folder, as if its machine were lost."""
        self.worker.kill()
        self.worker.wait()
        shutil.rmtree(self.folder, ignore_errors=True)

    def expire_locks(self):
        """Release the dead worker's job locks now. The queue's own tests wait for them to expire."""
        self.redis.delete(*self.redis.keys("arq:in-progress:*"))

    def drain(self):
        until(lambda: not self.redis.keys("arq:job:*"), 150)


@pytest.fixture(scope="module")
def fleet(tmp_path_factory):
    with running_app(tmp_path_factory.mktemp("app"), workers=False) as app:
        yield Fleet(app)


def request_counts(app):
    return Counter(request_kind(request) or "step" for request in app.model.requests)


def test_another_worker_finishes_the_jobs_and_repeats_no_completed_model_call(fleet, tmp_path):
    app, secret = fleet.app, fake_token()
    prepare_for_agent(app)
    app.model.script(PLAN, FIX, finish())
    app.model.handlers["review"] = lambda _: reviewed(finding("calc.py", 2, severity="medium"))
    app.model.handlers["refutation"] = lambda _: HANG
    shop, library = (Project(app, tmp_path / name) for name in ("shop", "library"))
    issue = shop.repo.open_issue("Adding is wrong", f"It fails with {secret} too.", "alice")
    issue.label("agent", by="alice")
    queued = repr(fleet.redis.mget(fleet.redis.keys("arq:job:*")))
    assert "It fails with [masked] too." in queued and secret not in queued

    app.github.webhook_url += "/lost"
    pull = library.open_pull({"calc.py": FIXED})
    app.github.webhook_url = app.github.webhook_url.removesuffix("/lost")
    assert library.runs("review") == []
    fleet.start()
    until(lambda: request_counts(app)["refutation"] == 2, 150)  # of the review, and of the agent's own
    fleet.kill()
    fleet.expire_locks()
    app.model.handlers["refutation"] = default_handlers()["refutation"]
    fleet.start()
    app.wait_until_idle()

    assert request_counts(app) == {"step": 3, "review": 2, "refutation": 4}
    assert [run.crashes for run in (*shop.runs("agent"), *library.runs("review"))] == [1, 1]
    assert shop.git("show", f"{BRANCH}:calc.py") == FIXED.strip()
    assert (len(shop.repo.pulls), len(bot_comments(issue))) == (1, 1)
    assert [len(review.comments) for review in pull.reviews] == [1]
    assert [check.conclusion for check in library.repo.check_runs] == ["neutral"]
    fleet.drain()
    assert fleet.redis.keys("*:answers") == []


def test_jobs_that_crash_too_often_are_reported_even_if_github_fails_at_first(fleet, tmp_path):
    app = fleet.app
    prepare_for_agent(app)
    if not fleet.worker:
        fleet.start()
    app.model.script(PLAN, FIX)
    app.model.respond = lambda _: HANG
    app.model.handlers["review"] = lambda _: HANG
    lenient = FILES | {CONFIG: FILES[CONFIG] + "review:\n  on_incomplete: neutral\n"}
    shop, library, fresh, dropped = (
        Project(app, tmp_path / name, files, "main")
        for name, files in {"shop": FILES, "library": lenient, "fresh": FILES, "dropped": FILES}.items()
    )
    issue = shop.repo.open_issue("Adding is wrong", author="alice")
    issue.label("agent", by="alice")
    pull = library.open_pull({"calc.py": FIXED})
    dropped.open_pull({"calc.py": FIXED})
    until(lambda: request_counts(app) == {"step": 3, "review": 2}, 150)
    fleet.kill()
    fresh.open_pull({"calc.py": FIXED})  # these two never get as far as a post
    pull.comment("/agent ask Why?", by="alice")

    async def bring_to_crash_limit(store):
        for run in await store.recent(100):
            if not run.finished and run.repo != dropped.repo.full_name:
                await store.put(run.model_copy(update={"status": "running", "crashes": MAX_CRASHES - 1}))

    app.with_store(bring_to_crash_limit)
    fleet.expire_locks()
    app.github.fail("PATCH", f"{library.repo.full_name}/check-runs", 429, headers={"Retry-After": "1"})
    fleet.start(repositories=["acme", f"!{dropped.repo.full_name}"])
    fleet.drain()

    cause = f"Given up: its worker died or lost Redis {MAX_CRASHES} times"
    for project, conclusion in (library, "neutral"), (fresh, "action_required"):
        (check,) = project.repo.check_runs
        assert (check.conclusion, check.output.title) == (conclusion, "Not reviewed")
        assert cause in check.output.summary
    (status,), (reply,) = bot_comments(issue), bot_comments(pull)
    assert cause in status and "Nothing was pushed" in status and "+    return a + b" in status
    assert cause in reply
    assert [run.status for run in (*shop.runs("agent"), *library.runs("review"))] == ["failed", "failed"]
    assert request_counts(app) == {"step": 3, "review": 2}
    # This one was not given up, but its second attempt ended before it came to its check.
    assert [check.output.title for check in dropped.repo.check_runs] == ["Not reviewed"]
