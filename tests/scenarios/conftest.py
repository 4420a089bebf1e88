"""Fixtures for scenarios. The modules of a test process share one App; each test has its own repository."""

import httpx
import pytest

from tests.scenarios.harness import Project, running_app
from tests.scenarios.helpers import FAST_FILES
from worker.store.keys import SCHEDULED_REVIEWS_KEY


@pytest.fixture(scope="package")
def shared_app(tmp_path_factory):
    """One App for all modules that a test process runs, since each start costs seconds of CPU.

    No test reaches its daily limits unless it raises the counter in Redis.
    """
    settings = {"repositories": "!*/unserved", "daily_runs": 1000, "daily_external_runs": 30}
    with running_app(tmp_path_factory.mktemp("app"), **settings) as app:
        yield app


@pytest.fixture(scope="module")
def module_app(shared_app):
    """The shared App, with no runs in Redis. A module that needs other settings overrides this fixture."""
    redis = shared_app.redis
    keys_at_start = set(redis.keys())
    yield shared_app
    shared_app.wait_until_no_jobs()
    if added := set(redis.keys()) - keys_at_start:
        redis.delete(*added)


@pytest.fixture
def app(module_app):
    """The module's App, with no script, recorded request or planned fault left from an earlier test."""
    github = module_app.github
    module_app.model.reset()
    github.requests.clear()
    github.git_requests.clear()
    yield module_app
    module_app.wait_until_idle()
    # A review that is retried later would take another test's scripted replies.
    module_app.redis.delete(SCHEDULED_REVIEWS_KEY)
    github._world.traffic.faults.clear()
    github._world.clock.offset = 0


@pytest.fixture
def project(app, tmp_path):
    """A function that makes the test's repository. Pass `calculator.FILES` to have real unit tests."""
    return lambda files=FAST_FILES, branch="main": Project(app, tmp_path / "clone", files, branch)


@pytest.fixture
def operator(app):
    """An HTTP client that is signed in to the dashboard and authorised for the API."""
    headers = {"Authorization": f"Bearer {app.admin_token}"}
    with httpx.Client(base_url=app.stack.url, headers=headers, trust_env=False, timeout=60) as http:
        http.post("/login", data={"token": app.admin_token})
        yield http
