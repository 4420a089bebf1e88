"""A worker copes with a full disk (a small tmpfs that really fills up) and with a corrupt git cache."""

import fcntl
import os
import shutil
import subprocess
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

from tests.scenarios.fault_injection import InterceptedRepo, answer_by_content, drain_queues, make_clone
from tests.scenarios.harness import running_app
from tests.scenarios.helpers import bot_comments
from tests.support.needs import need_program
from tests.support.polling import until
from worker.base.disk import DISK_FULL, MIN_FREE_BYTES
from worker.git_cache import RepoCachePaths

pytestmark = pytest.mark.slow

JOBS = InterceptedRepo.open_pull, InterceptedRepo.ask_on_issue, InterceptedRepo.label


@pytest.fixture(scope="module")
def module_app(tmp_path_factory):
    """An App whose `settings.data_dir` is the worker's tmpfs, as seen from outside its mount namespace."""
    need_program("bwrap", "bubblewrap")
    folder = tmp_path_factory.mktemp("app")
    disk = folder / "disk"
    disk.mkdir()
    bwrap = ["bwrap", "--unshare-user", "--uid", "1000", "--gid", "1000", "--die-with-parent"]
    bwrap += ["--dev-bind", "/", "/", "--size", str(MIN_FREE_BYTES + 20_000_000), "--tmpfs", disk]
    with running_app(folder, workers=False) as app:
        wrapper = app.start_worker(wrapper=bwrap, data_dir=disk)
        until(lambda: wrapper.poll() is not None or "taking jobs" in app.log())
        assert wrapper.poll() is None, app.log()
        (worker,) = psutil.Process(wrapper.pid).children()
        app.settings = app.settings.model_copy(update={"data_dir": Path(f"/proc/{worker.pid}/root{disk}")})
        app.clone = make_clone(folder / "clone")
        yield app


def start_job(app, job, interceptor=lambda request: None):
    case = InterceptedRepo(app, app.clone)
    case.intercept(interceptor)
    job(case)
    return case


@pytest.fixture(scope="module")
def baseline(module_app):
    """What GitHub shows after each of `JOBS` when nothing fails."""
    answer_by_content(module_app)
    cases = [start_job(module_app, job) for job in JOBS]
    drain_queues(module_app)
    assert "Closes #1" in cases[-1].snapshot()
    return [case.snapshot() for case in cases]


def fill(path):
    with suppress(OSError), path.open("ab", buffering=0) as file:
        while file.write(bytes(2**20)):
            pass
    assert shutil.disk_usage(path.parent).free == 0


def with_caches(app, count):
    """Return new repositories that the worker has already fetched."""
    cases = [InterceptedRepo(app, app.clone) for _ in range(count)]
    for case in cases:
        case.repo.open_issue("Another matter").label("bug", by="alice")  # fetches, and posts nothing
    drain_queues(app)
    for case in cases:
        case.repo.issues.clear()
    return cases


def steps(app, case):
    (run, *_) = reversed(case.runs())
    return app.api("GET", f"/api/runs/{run.id}").text


def test_a_disk_that_fills_up_evicts_idle_caches_and_the_job_finishes(baseline, app):
    answer_by_content(app)
    moments = "POST /REPO.git/git-upload-pack #2", "POST /REPO.git/git-upload-pack #2"
    for job, moment, expected in zip(
        JOBS, (*moments, "PATCH /repos/REPO/issues/comments/X #1"), baseline, strict=True
    ):
        (idle,) = [RepoCachePaths.of(app.settings, case.repo.id) for case in with_caches(app, 1)]

        def interceptor(request, idle=idle, moment=moment):
            if request == moment:
                fill(idle.git / "pack")

        case = start_job(app, job, interceptor)
        drain_queues(app)
        assert case.snapshot() == expected
        assert not idle.git.exists()
        assert "disk is full" in steps(app, case)


def test_a_disk_that_stays_full_is_reported_once_for_each_job(baseline, app):
    answer_by_content(app)
    for paths in RepoCachePaths.all(app.settings):
        paths.clear()
    fill(filler := app.settings.data_dir / "filler")
    try:
        review, command, agent = (start_job(app, job) for job in JOBS)
        drain_queues(app)
    finally:
        filler.unlink()
    (check,), (reply,), (status,) = (
        review.repo.check_runs,
        bot_comments(command.issue),
        bot_comments(agent.issue),
    )
    assert (check.conclusion, check.output.title) == ("action_required", "Not reviewed")
    assert all(DISK_FULL in text for text in (check.output.summary, reply, status))


def overwrite(paths, content):
    paths = list(paths)
    assert paths
    for path in paths:
        path.unlink(missing_ok=True)
        if content is not None:
            path.write_bytes(content)


def blob(git_dir):
    """Return the object file of the config, which every job reads and no fetch checks."""
    asked = ["git", "--git-dir", git_dir, "rev-parse", "refs/last/default:.github/pullwright.yml"]
    name = subprocess.check_output(asked, text=True).strip()
    return [git_dir / "objects" / name[:2] / name[2:]]


CORRUPTIONS = {
    "garbled objects": lambda git: overwrite(git.glob("objects/??/*"), os.urandom(40)),
    "empty objects": lambda git: overwrite(git.glob("objects/??/*"), b""),
    "missing objects": lambda git: overwrite(git.glob("objects/??/*"), None),
    "a garbled blob": lambda git: overwrite(blob(git), b"x" * 40),
    "a missing blob": lambda git: overwrite(blob(git), None),
    "a killed git's lock": lambda git: overwrite([git / "refs/last/default.lock"], b""),
    "empty refs": lambda git: overwrite(git.glob("refs/last/*"), b""),
    "garbled packed refs": lambda git: overwrite([git / "packed-refs"], b"\0\0\0"),
    "an empty HEAD": lambda git: overwrite([git / "HEAD"], b""),
    "a garbled config": lambda git: overwrite([git / "config"], b"[\0"),
}


def test_a_corrupt_git_cache_is_fetched_again_even_while_another_job_locks_it(baseline, app):
    answer_by_content(app)
    plans = [(name, JOBS[number % 2]) for number, name in enumerate(CORRUPTIONS)]
    plans += [("a garbled blob", InterceptedRepo.label), ("empty objects", InterceptedRepo.open_pull)]
    cases = with_caches(app, len(plans))
    held = RepoCachePaths.of(app.settings, cases[-1].repo.id)
    with held.use_lock.open() as lock:
        fcntl.flock(lock, fcntl.LOCK_SH)
        for case, (name, job) in zip(cases, plans, strict=True):
            CORRUPTIONS[name](RepoCachePaths.of(app.settings, case.repo.id).git)
            job(case)
        drain_queues(app)
        assert held.damage_marker.exists()
    shown = {plan: case.snapshot() for plan, case in zip(plans, cases, strict=True)}
    assert {plan: lines for plan, lines in shown.items() if lines != baseline[JOBS.index(plan[1])]} == {}
