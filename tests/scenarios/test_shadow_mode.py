"""In shadow mode GitHub sees no write, whichever job runs, and from the very first event."""

import threading

import pytest

from tests.scenarios.agent import prepare, pushes
from tests.support.calculator import FILES, FIX, PLAN, finding, finish, reviewed
from tests.support.polling import until
from tests.support.repos import commit, git, make_repo
from worker.github.errors import NOTHING_POSTED
from worker.jobs.shadow import asks_for_shadow

CONFIG = ".github/pullwright.yml"
SHADOW = {CONFIG: "review: {shadow: true}\n"}
EVAL = {"run.py": "def run(text):\n    return eval(text)\n"}


def writes(app):
    sent = [each for each in app.github.requests if each.method != "GET"]
    return [each.path for each in sent if not each.path.endswith("/access_tokens")] + pushes(app)


def switch_on(shop):
    branch = git(shop.clone, "branch", "--show-current")
    git(shop.clone, "checkout", "--quiet", "main")
    shop.repo.push(shop.clone, commit(shop.clone, SHADOW), "main")
    git(shop.clone, "checkout", "--quiet", branch)


def test_no_job_writes_once_it_is_switched_on(app, project):
    app.model.respond = lambda _: reviewed(finding("run.py", 1))
    shop = project()
    pull = shop.review(EVAL)
    switch_on(shop)  # which sends the App no event, so what it has stored is out of date
    app.github.requests.clear()
    app.model.reset()

    for command in "help", "nonsense", "ask Why?", "override Fine.", "fix it", "update", "approve", "stop":
        pull.comment(f"/agent {command}", by="alice")
    pull.comment("/agent review", by="stranger")
    pull.threads[0].reply("Why?", by="alice")
    shop.repo.merge_queue.add(pull)
    shop.ask()
    shop.ask(by="stranger")

    assert (writes(app), app.model.requests) == ([], [])
    runs = [*shop.runs("command"), *shop.runs("agent"), *shop.runs("review")[1:]]
    assert len(runs) >= 13
    assert {(run.status, run.reason) for run in runs} == {("skipped", NOTHING_POSTED)}


@pytest.mark.parametrize(
    "files",
    [
        {".github/pullwright.yaml": "review:\n  shadow: true\n"},
        {CONFIG: "review:\n  shadow: true\n fail_on: [high\n"},
    ],
    ids=["valid", "broken"],
)
def test_the_first_event_writes_nothing(app, project, files):
    app.model.respond = lambda _: reviewed()
    shop = project(files)
    issue = shop.repo.open_issue("A question")
    shop.say(issue, "/agent ask Why?")
    app.github.fail("GET", r"\.git/info/refs", 404, times=2)
    pull = shop.review(EVAL)
    shop.push(pull, {"b.py": "b = 1\n"})

    assert writes(app) == []
    unfetched, reviewed_in_shadow = shop.runs("review")
    assert (unfetched.status, unfetched.reason.startswith(NOTHING_POSTED)) == ("failed", True)
    assert reviewed_in_shadow.reason.startswith(NOTHING_POSTED)


def test_a_job_that_is_given_up_before_it_has_read_the_config_is_not_reported(app, project):
    shop = project(SHADOW)
    app.github.fail("GET", r"/pulls/1$", 422)
    shop.review(EVAL)
    (run,) = shop.runs("review")
    until(lambda: NOTHING_POSTED in app.api("GET", f"/api/runs/{run.id}").text, 60)
    assert (run.status, writes(app)) == ("failed", [])


def test_installing_makes_no_label_and_a_repository_that_is_not_served_is_not_told(app, tmp_path):
    clone = make_repo(tmp_path, SHADOW)
    app.github.create_repo("quiet/served", clone, installed=False)
    unserved = app.github.create_repo("quiet/unserved", clone, installed=False)
    app.github.install("quiet")
    unserved.open_issue("Help").comment("/agent help", by="alice")
    app.settle()

    assert writes(app) == []
    reasons = [run.reason for run in app.stored(lambda store: store.recent(2))]
    assert all("Shadow mode" in reason for reason in reasons)


def test_a_check_from_before_is_not_left_in_progress(app, project):
    app.model.respond = lambda _: reviewed()
    shop = project()
    app.github.fail("POST", r"/pulls/1/reviews$", 429, headers={"Retry-After": "3600"})
    pull = shop.change(EVAL)
    until(lambda: any(each.status == 429 for each in app.github.requests), 60)
    switch_on(shop)
    until(lambda: all(run.finished or (app.skip_pause(run) and False) for run in shop.runs("review")), 60)
    assert (pull.reviews, shop.check.conclusion) == ([], "skipped")


@pytest.mark.heavy
def test_an_agent_that_is_at_work_when_it_is_switched_on_pushes_nothing(app, project):
    prepare(app)
    replies, switched = iter([PLAN, FIX, finish()]), threading.Event()
    app.model.respond = lambda _: switched.wait(120) and next(replies)
    shop = project(FILES)
    shop.repo.open_issue("Adding is wrong", "add(2, 3) gives -1.", "alice").label("agent", by="alice")
    until(lambda: app.model.requests, 120)
    switch_on(shop)
    switched.set()
    app.settle()
    assert (pushes(app), shop.repo.pulls, shop.runs("agent")[0].reason) == ([], [], NOTHING_POSTED)


@pytest.mark.parametrize(
    ("text", "asks"),
    [
        ("review: {shadow: true, fial_on: high}", True),
        ("review:\n\tshadow: yes", True),
        ("shadow: true", True),
        ("review.shadow: true", True),
        ("review:\n  shadwo: true", True),
        ("review:\n  Shadow_Mode: on", True),
        ("review:\n  shadow: ture", True),
        ("review:\n  shadow true", True),
        ("review:\n  shadow:true", True),
        ('{"review": {"shadow": true,}', True),
        ("review:\n  shadow: false\n  shadow: true", True),
        ("review: {shadow: false, fial_on: high}", False),
        ("review:\n  # shadow: true\n  fial_on: high", False),
        ("review:\n  ignore: [src/shadow/**, shadow]\n  fial_on: high", False),
        ("review:\n  instructions: Avoid shadowing: and box-shadow: none", False),
    ],
)
def test_a_config_with_mistakes_is_read_for_shadow_mode(text, asks):
    assert asks_for_shadow(text.encode()) == asks
