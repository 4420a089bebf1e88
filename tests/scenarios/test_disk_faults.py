"""A worker whose data folder is a small tmpfs, which really fills up, and whose git cache is damaged."""

import fcntl
import os
import shutil
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

from tests.scenarios.agent import posts
from tests.scenarios.cases import Case, answer_by_content, hurry, make_clone
from tests.scenarios.conftest import app_without_workers
from tests.support.needs import need_program
from tests.support.polling import until
from worker.base.disk import DISK_FULL, MIN_FREE_BYTES
from worker.git_cache import RepoCachePaths

JOBS = Case.open_pull, Case.ask_on_issue, Case.label


@pytest.fixture(scope="module")
def running(tmp_path_factory):
    """`settings.data_dir` is the worker's tmpfs, as seen from outside its mount namespace."""
    need_program("bwrap", "bubblewrap")
    folder = tmp_path_factory.mktemp("app")
    disk = folder / "disk"
    disk.mkdir()
    with app_without_workers(folder) as (app, settings, log):
        own = settings.model_copy(update={"data_dir": disk})
        command = ["bwrap", "--unshare-user", "--uid", "1000", "--gid", "1000", "--die-with-parent"]
        command += ["--dev-bind", "/", "/", "--size", str(MIN_FREE_BYTES + 20_000_000), "--tmpfs", disk]
        command += [sys.executable, "-P", "-m", "app.cli", "worker"]
        with subprocess.Popen(command, env=own.environment(), stderr=log) as wrapper:
            try:
                until(lambda: wrapper.poll() is not None or "taking jobs" in app.log())
                assert wrapper.poll() is None, app.log()
                (worker,) = psutil.Process(wrapper.pid).children()
                app.settings = own.model_copy(update={"data_dir": Path(f"/proc/{worker.pid}/root{disk}")})
                app.clone = make_clone(folder / "clone")
                yield app
            finally:
                wrapper.kill()


def started(app, job, meddle=lambda request: None):
    case = Case(app, app.clone)
    case.watch(meddle)
    job(case)
    return case


@pytest.fixture(scope="module")
def clean(running):
    answer_by_content(running)
    cases = [started(running, job) for job in JOBS]
    hurry(running)
    assert "Closes #1" in cases[-1].shown()
    return [case.shown() for case in cases]


def fill(path):
    with suppress(OSError), path.open("ab", buffering=0) as file:
        while file.write(bytes(2**20)):
            pass
    assert shutil.disk_usage(path.parent).free == 0


def with_caches(app, count):
    cases = [Case(app, app.clone) for _ in range(count)]
    for case in cases:
        case.repo.open_issue("Another matter").label("bug", by="alice")  # fetches, and posts nothing
    hurry(app)
    for case in cases:
        case.repo.issues.clear()
    return cases


def steps(app, case):
    (run, *_) = reversed(case.runs())
    return app.api("GET", f"/api/runs/{run.id}").text


def test_a_disk_that_fills_up_during_a_job_is_cleared_of_caches_and_the_job_is_finished(clean, app):
    answer_by_content(app)
    moments = "POST /REPO.git/git-upload-pack #2", "POST /REPO.git/git-upload-pack #2"
    for job, moment, expected in zip(
        JOBS, (*moments, "PATCH /repos/REPO/issues/comments/X #1"), clean, strict=True
    ):
        (idle,) = [RepoCachePaths.of(app.settings, case.repo.id) for case in with_caches(app, 1)]

        def meddle(request, idle=idle, moment=moment):
            if request == moment:
                fill(idle.git / "pack")

        case = started(app, job, meddle)
        hurry(app)
        assert case.shown() == expected
        assert not idle.git.exists()
        assert "disk is full" in steps(app, case)


def test_a_disk_that_stays_full_is_one_failure_that_says_so(clean, app):
    answer_by_content(app)
    for shelf in RepoCachePaths.all(app.settings):
        shelf.clear()
    fill(filler := app.settings.data_dir / "filler")
    try:
        review, command, agent = (started(app, job) for job in JOBS)
        hurry(app)
    finally:
        filler.unlink()
    (check,), (reply,), (status,) = review.repo.check_runs, posts(command.issue), posts(agent.issue)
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
    """That of the config, which every job reads and no fetch looks at."""
    asked = ["git", "--git-dir", git_dir, "rev-parse", "refs/last/default:.github/pullwright.yml"]
    name = subprocess.check_output(asked, text=True).strip()
    return [git_dir / "objects" / name[:2] / name[2:]]


DAMAGE = {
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


def test_a_damaged_cache_is_fetched_anew_even_while_another_job_holds_it(clean, app):
    answer_by_content(app)
    plans = [(name, JOBS[number % 2]) for number, name in enumerate(DAMAGE)]
    plans += [("a garbled blob", Case.label), ("empty objects", Case.open_pull)]
    cases = with_caches(app, len(plans))
    held = RepoCachePaths.of(app.settings, cases[-1].repo.id)
    with held.use_lock.open() as lock:
        fcntl.flock(lock, fcntl.LOCK_SH)
        for case, (name, job) in zip(cases, plans, strict=True):
            DAMAGE[name](RepoCachePaths.of(app.settings, case.repo.id).git)
            job(case)
        hurry(app)
        assert held.damage_marker.exists()
    shown = {plan: case.shown() for plan, case in zip(plans, cases, strict=True)}
    assert {plan: lines for plan, lines in shown.items() if lines != clean[JOBS.index(plan[1])]} == {}
