"""The real App, installed on the simulator, with a scripted model. Each test gets a repository of its own."""

import asyncio
import itertools
import time
from contextlib import contextmanager
from dataclasses import dataclass

import httpx
import pytest
from pydantic import SecretStr
from redis import Redis

from app.demo import installed_app, simulator_settings
from app.manifest import load_manifest
from app.serve.stack import running_stack
from app.simulator.github import Simulator
from pullwright.settings import Settings
from tests.support import calculator
from tests.support.model_server import ModelServer
from tests.support.polling import until
from tests.support.repos import commit, git, make_repo
from worker.redis import connect
from worker.store.keys import SCHEDULED_REVIEWS_KEY, queue_key
from worker.store.runs import RunStore

_numbers = itertools.count(1)


@dataclass
class App:
    github: object
    stack: object
    model: ModelServer
    folder: object

    def stored(self, ask):
        async def go():
            async with connect(self.stack.redis_url) as redis:
                return await ask(RunStore(redis))

        return asyncio.run(go())

    def settle(self):
        """Wait until the App has nothing left to do."""

        async def wait(store):
            # One connection, and few looks: tests that wait share the cores with those that work.
            for looks in itertools.count():
                sent = len(self.github.deliveries)
                runs = await store.recent(1000)
                if all(run.finished for run in runs) and len(self.github.deliveries) == sent:
                    return
                assert time.monotonic() < deadline, "the App never came to rest"
                await asyncio.sleep(min(0.02 + looks * 0.005, 0.2))

        deadline = time.monotonic() + 150
        self.stored(wait)

    def skip_pause(self, run):
        """Make a deferred run due now. False if it has not been deferred yet."""
        with Redis.from_url(self.stack.redis_url) as redis:
            queue, now = queue_key(run.kind), time.time() * 1000
            due = redis.zscore(queue, run.id) or 0  # a run that has ended is in no queue
            return due > now and redis.zadd(queue, {run.id: now}, xx=True, ch=True)

    def everything_stored(self):
        with Redis.from_url(self.stack.redis_url) as redis:
            until(lambda: not redis.keys("arq:job:*"))  # a job goes just after its run has ended
            read = {b"string": redis.get, b"stream": redis.xrange}
            return repr([read[kind](key) for key in redis.scan_iter() if (kind := redis.type(key)) in read])

    def api(self, method, path):
        token = (self.folder / "data" / "admin-token").read_text().strip()
        headers = {"Authorization": f"Bearer {token}"}
        return httpx.request(method, self.stack.url + path, headers=headers, trust_env=False, timeout=60)

    def log(self):
        return (self.folder / "log").read_text()


class Project:
    """A repository on the simulator, and a clone in which its people work."""

    def __init__(self, app, folder, files, branch):
        self.app = app
        self.clone = make_repo(folder, files, branch)
        self.repo = app.github.create_repo(f"acme/project-{next(_numbers)}", self.clone, branch)
        self.repo.grant("alice", "write")

    def change(self, files, **options):
        """Open a pull request. Later commits in the clone go on its branch."""
        git(self.clone, "checkout", "--quiet", "-b", "feature")
        return self.repo.open_pull(self.clone, commit(self.clone, files), **options)

    def review(self, files, **options):
        pull = self.change(files, **options)
        self.app.settle()
        return pull

    def push(self, pull, files=None):
        """Commit `files`, if any, and push the clone's head, by force if need be."""
        pull.push(self.clone, commit(self.clone, files) if files else "HEAD")
        self.app.settle()

    def say(self, issue, text, by="alice"):
        comment = issue.comment(text, by=by)
        self.app.settle()
        return comment

    @property
    def check(self):
        return self.repo.check_runs[-1]

    def ask(
        self, title="Adding is wrong", body="add(2, 3) gives -1.", by="alice", label="agent", author="alice"
    ):
        issue = self.repo.open_issue(title, body, author)
        issue.label(label, by=by)
        self.app.settle()
        return issue

    def runs(self, kind):
        """Oldest first."""
        runs = self.app.stored(lambda store: store.recent(1000))
        return [run for run in reversed(runs) if (run.repo, run.kind) == (self.repo.full_name, kind)]

    def show(self, *arguments):
        return git(self.repo.git_dir, *arguments)


@contextmanager
def scripted_model():
    with ModelServer() as model, pytest.MonkeyPatch.context() as patch:
        patch.setenv("NO_PROXY", "127.0.0.1")
        patch.setenv("no_proxy", "127.0.0.1")
        yield model


@contextmanager
def running_app(folder, **options):
    with scripted_model() as model:
        settings = Settings(openai_base_url=model.url, model="scripted", **options)
        with installed_app(settings, folder) as (github, stack):
            yield App(github, stack, model, folder)


@contextmanager
def app_without_workers(folder):
    """Also gives the settings for a worker, and the open log."""
    manifest = load_manifest()
    with (
        scripted_model() as model,
        Simulator(folder / "github", manifest.default_permissions, manifest.default_events) as github,
        (folder / "log").open("ab") as log,
    ):
        settings = simulator_settings(
            github, Settings(openai_base_url=model.url, model="scripted"), folder / "data"
        )
        with running_stack(settings, workers=False, log=log) as stack:
            github.webhook_url = f"{stack.url}/webhook"
            own = settings.model_copy(update={"redis_url": SecretStr(stack.redis_url)})
            yield App(github, stack, model, folder), own, log


@pytest.fixture(scope="package")
def shared_app(tmp_path_factory):
    """One App for all modules that a test process runs, since each start costs seconds of CPU."""
    with running_app(tmp_path_factory.mktemp("app"), repositories="!*/unserved") as app:
        yield app


@pytest.fixture(scope="module")
def running(shared_app):
    """The shared App, with an empty Redis. A module that needs other settings overrides this fixture."""
    with Redis.from_url(shared_app.stack.redis_url) as redis:
        keys_at_start = set(redis.keys())
        yield shared_app
        until(lambda: not redis.keys("arq:job:*"))
        if added := set(redis.keys()) - keys_at_start:
            redis.delete(*added)


@pytest.fixture
def app(running):
    running.model.reset()
    running.github.requests.clear()
    running.github.git_requests.clear()
    yield running
    running.settle()
    with Redis.from_url(running.stack.redis_url) as redis:
        redis.delete(
            SCHEDULED_REVIEWS_KEY
        )  # or a review that is tried again would take a later test's answers


@pytest.fixture
def project(app, tmp_path):
    return lambda files=calculator.FILES, branch="main": Project(app, tmp_path / "clone", files, branch)
