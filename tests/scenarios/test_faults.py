"""Workers that are killed, each with a data folder of its own, and what GitHub shows afterwards."""

import shutil
import subprocess
import sys
from collections import Counter

import pytest
from redis import Redis

from tests.scenarios.agent import BRANCH, posts, prepare
from tests.scenarios.conftest import Project, app_without_workers
from tests.support.calculator import FILES, FIX, FIXED, PLAN, fake_token, finding, finish, reviewed
from tests.support.model_server import HANG, default_handlers, request_kind
from tests.support.polling import until
from worker.jobs.retry import MAX_CRASHES

CONFIG = ".github/pullwright.yml"


class Fleet:
    def __init__(self, app, settings):
        self.app, self.settings, self.started = app, settings, 0
        self.redis = Redis.from_url(app.stack.redis_url)
        self.worker = None

    def start(self, **settings):
        self.started += 1
        self.folder = self.app.folder / f"worker-{self.started}"
        own = {"data_dir": self.folder, "redelivery_seconds": 300}
        environment = self.settings.model_copy(update=own | settings).environment()
        with (self.app.folder / "log").open("ab") as log:
            command = [sys.executable, "-P", "-m", "app.cli", "worker"]
            self.worker = subprocess.Popen(command, env=environment, stderr=log)

    def kill(self):
        """The machine is gone, and its disk with it."""
        if self.worker:
            self.worker.kill()
            self.worker.wait()
            shutil.rmtree(self.folder, ignore_errors=True)

    def lapse_locks(self):
        """tests/queue/test_processes.py waits for that to happen by itself."""
        self.redis.delete(*self.redis.keys("arq:in-progress:*"))

    def drain(self):
        until(lambda: not self.redis.keys("arq:job:*"), 150)


@pytest.fixture(scope="module")
def fleet(tmp_path_factory):
    with app_without_workers(tmp_path_factory.mktemp("app")) as (app, settings, _):
        fleet = Fleet(app, settings)
        with fleet.redis:
            try:
                yield fleet
            finally:
                fleet.kill()


def questions(app):
    return Counter(request_kind(request) or "step" for request in app.model.requests)


def test_another_machine_finishes_the_work_and_pays_for_no_answer_twice(fleet, tmp_path):
    app, secret = fleet.app, fake_token()
    prepare(app)
    app.model.script(PLAN, FIX, finish())
    app.model.handlers["review"] = lambda _: reviewed(finding("calc.py", 2, severity="medium"))
    app.model.handlers["refutation"] = lambda _: HANG
    shop, library = (Project(app, tmp_path / name, FILES, "main") for name in ("shop", "library"))
    issue = shop.repo.open_issue("Adding is wrong", f"It fails with {secret} too.", "alice")
    issue.label("agent", by="alice")
    queued = repr(fleet.redis.mget(fleet.redis.keys("arq:job:*")))
    assert "It fails with [masked] too." in queued and secret not in queued

    app.github.webhook_url += "/lost"
    pull = library.change({"calc.py": FIXED})
    app.github.webhook_url = app.github.webhook_url.removesuffix("/lost")
    assert library.runs("review") == []
    fleet.start()
    until(lambda: questions(app)["refutation"] == 2, 150)  # of the review, and of the agent's own
    fleet.kill()
    fleet.lapse_locks()
    app.model.handlers["refutation"] = default_handlers()["refutation"]
    fleet.start()
    app.settle()

    assert questions(app) == {"step": 3, "review": 2, "refutation": 4}
    assert [run.crashes for run in (*shop.runs("agent"), *library.runs("review"))] == [1, 1]
    assert shop.show("show", f"{BRANCH}:calc.py") == FIXED.strip()
    assert (len(shop.repo.pulls), len(posts(issue))) == (1, 1)
    assert [len(review.comments) for review in pull.reviews] == [1]
    assert [check.conclusion for check in library.repo.check_runs] == ["neutral"]
    fleet.drain()
    assert fleet.redis.keys("*:answers") == []


def test_jobs_that_are_given_up_say_so_even_if_github_cannot_be_told_at_first(fleet, tmp_path):
    app = fleet.app
    prepare(app)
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
    pull = library.change({"calc.py": FIXED})
    dropped.change({"calc.py": FIXED})
    until(lambda: questions(app) == {"step": 3, "review": 2}, 150)
    fleet.kill()
    fresh.change({"calc.py": FIXED})  # these two never get as far as a post
    pull.comment("/agent ask Why?", by="alice")

    async def wear_out(store):
        for run in await store.recent(100):
            if not run.finished and run.repo != dropped.repo.full_name:
                await store.put(run.model_copy(update={"status": "running", "crashes": MAX_CRASHES - 1}))

    app.stored(wear_out)
    fleet.lapse_locks()
    app.github.fail("PATCH", f"{library.repo.full_name}/check-runs", 429, headers={"Retry-After": "1"})
    fleet.start(repositories=["acme", f"!{dropped.repo.full_name}"])
    fleet.drain()

    cause = f"Given up: its worker died or lost Redis {MAX_CRASHES} times"
    for project, conclusion in (library, "neutral"), (fresh, "action_required"):
        (check,) = project.repo.check_runs
        assert (check.conclusion, check.output.title) == (conclusion, "Not reviewed")
        assert cause in check.output.summary
    (status,), (reply,) = posts(issue), posts(pull)
    assert cause in status and "Nothing was pushed" in status and "+    return a + b" in status
    assert cause in reply
    assert [run.status for run in (*shop.runs("agent"), *library.runs("review"))] == ["failed", "failed"]
    assert questions(app) == {"step": 3, "review": 2}
    # This one was not given up, but its second attempt ended before it came to its check.
    assert [check.output.title for check in dropped.repo.check_runs] == ["Not reviewed"]
