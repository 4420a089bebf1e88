"""Reviews, commands and agent runs survive GitHub's faults and people's actions while they run."""

import time

import pytest

from app.simulator.traffic import Fault
from tests.scenarios.fault_injection import (
    SECONDARY_LIMIT,
    InterceptedRepo,
    answer_by_content,
    drain_queues,
    make_clone,
)
from tests.scenarios.helpers import bot_comments
from tests.support.polling import until
from tests.support.repos import commit, git
from worker.store.keys import queue_key

pytestmark = pytest.mark.slow

FETCH, PUSH = "GET /REPO.git/info/refs #1", "POST /REPO.git/git-receive-pack #1"
AFTER_THE_MODEL = {
    InterceptedRepo.open_pull: "GET /repos/REPO/pulls/1 #2",
    InterceptedRepo.ask_on_issue: "GET /repos/REPO/issues/1/comments #2",
    InterceptedRepo.label: "GET /users/pullwright[bot] #2",
}
JOBS = list(AFTER_THE_MODEL)


@pytest.fixture(scope="module")
def clone(tmp_path_factory):
    return make_clone(tmp_path_factory.mktemp("clone"))


@pytest.fixture(scope="module")
def baseline(module_app, clone):
    """What GitHub shows after each of `JOBS` when nothing fails."""
    answer_by_content(module_app)
    cases = {job: InterceptedRepo(module_app, clone) for job in JOBS}
    for job, case in cases.items():
        job(case)
    drain_queues(module_app)
    return {job: case.snapshot() for job, case in cases.items()}


@pytest.fixture
def start_job(baseline, app, clone):
    """A function that starts a job on a new repository.

    `acts` maps a request to a function. That is called with the repository just before the request, and may
    return a fault.
    """
    answer_by_content(app)

    def start(job, acts, **options):
        case = InterceptedRepo(app, clone, **options)
        case.job, case.left = job, dict(acts)
        case.intercept(lambda request: case.left.pop(request)(case) if request in case.left else None)
        job(case)
        return case

    return start


def assert_matches_baseline(cases, baseline):
    for case in cases:
        assert not case.left, case.requests
        assert case.snapshot() == baseline[case.job], case.requests


def test_expired_tokens_and_server_errors_do_not_change_the_result(app, start_job, baseline):
    def expire(case):
        app.github.expire_tokens(case.installation)

    def lose_answer(_):
        return Fault(502, after_effect=True)

    writes = {
        InterceptedRepo.open_pull: ["POST /repos/REPO/check-runs #1", "POST /repos/REPO/pulls/1/reviews #1"],
        InterceptedRepo.ask_on_issue: ["POST /repos/REPO/issues/1/comments #1"],
        InterceptedRepo.label: [PUSH, "POST /repos/REPO/pulls #1"],
    }
    cases = [
        start_job(job, dict.fromkeys([FETCH, AFTER_THE_MODEL[job], *writes[job]], act))
        for job in JOBS
        for act in (expire, lose_answer)
    ]
    for job in JOBS:  # the new token is revoked too
        cases.append(
            start_job(job, dict.fromkeys([writes[job][-1], writes[job][-1].replace("#1", "#2")], expire))
        )
    drain_queues(app)
    assert_matches_baseline(cases, baseline)


def test_a_rate_limit_or_an_outage_defers_a_job_which_then_holds_no_worker(app, start_job, baseline):
    spent = {"x-ratelimit-remaining": "0", "x-ratelimit-reset": str(int(time.time()) + 1800)}
    primary = Fault(403, body={"message": "API rate limit exceeded for installation ID 1."}, headers=spent)
    secondary = Fault(403, body=SECONDARY_LIMIT.body, headers={"retry-after": "900"})
    in_graphql = {"errors": [{"type": "RATE_LIMITED", "message": "API rate limit exceeded"}]}
    plans = [
        *((job, AFTER_THE_MODEL[job], primary, 1800) for job in JOBS),
        *((job, "POST /app/installations/X/access_tokens #1", secondary, 900) for job in JOBS[:2]),
        (InterceptedRepo.label, "POST /graphql #1", Fault(200, body=in_graphql, headers=spent), 1800),
        (
            InterceptedRepo.label,
            "POST /graphql #1",
            Fault(200, body=in_graphql, headers=secondary.headers),
            900,
        ),
    ]
    began = time.time()
    api_down = start_job(
        InterceptedRepo.open_pull,
        {f"GET /repos/REPO/pulls/1 #{n}": lambda _: Fault(503) for n in (2, 3, 4, 5)},
    )
    cases = [start_job(job, {request: lambda _, fault=fault: fault}) for job, request, fault, _ in plans]

    def due(case):
        return [app.redis.zscore(queue_key(run.kind), run.id) / 1000 for run in case.runs()]

    until(lambda: all(max(due(case), default=0) > time.time() + 60 for case in cases), 200)
    for case, (*_, seconds) in zip(cases, plans, strict=True):
        assert [run.status for run in case.runs()] == ["queued"]
        assert began + seconds - 5 < due(case)[0] < time.time() + seconds + 5
    outage = dict.fromkeys([FETCH, "GET /REPO.git/info/refs #2"], lambda _: Fault(503))
    cases += [api_down, *(start_job(job, outage) for job in JOBS[:2])]
    drain_queues(app)
    assert_matches_baseline(cases, baseline)


def test_a_rate_limit_inside_the_agents_loop_does_not_end_the_run(app, clone):
    answer_by_content(app)
    case = InterceptedRepo(app, clone)
    git(clone, "checkout", "--quiet", "-b", "with-submodule", "main")
    link = f"160000,{case.repo.branches()['main']},inner"
    commit(clone, {".gitmodules": '[submodule "inner"]\npath = inner\nurl = ../shop.git\n'})
    git(clone, "update-index", "--add", "--cacheinfo", link)
    git(clone, "commit", "--quiet", "--message", "Add a submodule")
    case.repo.push(clone, "HEAD", "main")
    git(clone, "checkout", "--quiet", "main")
    case.intercept(lambda request: SECONDARY_LIMIT if request == "GET /REPO.git/info/refs #4" else None)
    case.label()
    drain_queues(app)
    assert case.requests.index("GET /REPO.git/info/refs #4") > case.requests.index(
        "GET /users/pullwright[bot] #1"
    )
    assert len(case.repo.pulls) == 1, bot_comments(case.issue)


def test_a_lasting_outage_is_reported_once_with_its_cause(app, start_job):
    outage = {f"GET /REPO.git/info/refs #{number}": lambda _: Fault(503) for number in range(1, 13)}
    talk = start_job(InterceptedRepo.open_pull, {})
    drain_queues(app)
    talk.intercept(lambda request: Fault(503) if request in outage else None)
    talk.reply()  # no command, but it gets a reaction
    review, command, agent = cases = [start_job(job, outage) for job in JOBS]
    drain_queues(app)
    _, _, answer = talk.pull.threads[-1].comments
    (check,), (reply,), (status,) = (
        review.repo.check_runs,
        bot_comments(command.issue),
        bot_comments(agent.issue),
    )
    assert check.output.title == "Not reviewed"
    assert all("503" in text for text in (check.output.summary, reply, status, answer.body))
    assert not any(case.left for case in cases)


def test_a_job_follows_its_repository_to_a_new_name_or_owner(app, start_job, baseline, clone):
    def rename(case):
        app.github.rename(case.repo, f"{case.owner}/store")

    def transfer(case):
        app.github.rename(case.repo, f"{InterceptedRepo(app, clone).owner}/store")

    def replace(case):
        rename(case)
        name_takers.append(app.github.create_repo(f"{case.owner}/shop", clone, rev="main", private=False))
        app.github.webhook_url, url = None, app.github.webhook_url
        name_takers[-1].open_pull(clone, "second")
        app.github.webhook_url = url

    name_takers = []
    cases = [start_job(job, {FETCH: rename}) for job in JOBS[:2]]
    cases += [start_job(job, {AFTER_THE_MODEL[job]: transfer}) for job in JOBS]
    cases += [
        start_job(InterceptedRepo.label, {PUSH: rename}),
        start_job(InterceptedRepo.open_pull, {AFTER_THE_MODEL[InterceptedRepo.open_pull]: rename}),
    ]
    drain_queues(app)
    cases.append(start_job(InterceptedRepo.open_pull, {"GET /repos/REPO/pulls/1 #1": replace}))
    drain_queues(app)
    assert_matches_baseline(cases, baseline)
    assert not name_takers[0].check_runs and not name_takers[0].pulls[0].reviews

    transferred = cases[2]
    until(lambda: not app.redis.exists("pullwright:removals"))
    transferred.push()
    drain_queues(app)
    assert "1 new, 1 fixed" in transferred.pull.reviews[-1].body  # its history went with it


def test_a_job_ends_and_says_why_when_the_app_is_uninstalled(app, start_job, operator):
    def uninstall(case):
        app.github.uninstall(case.owner)
        app.github.expire_tokens(case.installation)

    earlier_log = app.log()
    cases = [start_job(job, {AFTER_THE_MODEL[job]: uninstall}) for job in JOBS]
    drain_queues(app)
    for case in cases:
        assert not case.left
        assert list(case.repo.branches()) in (["main"], ["feature", "main"])
    assert app.log().removeprefix(earlier_log).count('"event": "repository out of reach"') >= len(cases)
    assert not cases[0].pull.reviews and not bot_comments(cases[1].issue)
    for case in cases:  # the runs are removed, and the dashboard says what became of them
        said = f"installation {case.installation} were removed. That cut 1 run short"
        until(lambda said=said: said in operator.get("/ignored").text, 30)


def test_an_emptied_repository_is_reported_as_the_cause_and_stays_empty(app, start_job):
    def empty(case):
        app.github.empty(case.repo)

    review, command, early = (start_job(job, {FETCH: empty}) for job in JOBS)
    late = start_job(InterceptedRepo.label, {AFTER_THE_MODEL[InterceptedRepo.label]: empty})
    drain_queues(app)
    (check,) = review.repo.check_runs
    for (text,) in [check.output.summary], *(bot_comments(case.issue) for case in (command, early, late)):
        assert "has no branch main" in text
    assert late.repo.branches() == {}


def test_a_pull_request_that_is_closed_retargeted_or_force_pushed_gets_no_stale_result(app, start_job, clone):
    git(clone, "checkout", "--quiet", "-b", "rewritten", "main")
    commit(clone, {"b.py": "second = 1 / 0\n"})

    def close(case):
        case.pull.close()

    def retarget(case):
        case.repo.push(clone, "first", "release")
        case.pull.retarget("release")

    def force(case):
        case.pull.push(clone, "rewritten")

    def open_both(case):
        case.pull = case.repo.open_pull(clone, "second")

    acts = close, retarget, force
    reviews = [start_job(open_both, {"GET /repos/REPO/pulls/1 #2": act}) for act in acts]
    commands, agents = ([start_job(open_both, {}) for _ in acts] for _ in range(2))
    drain_queues(app)
    closed, *moved = reviews
    assert (closed.pull.reviews, [check.conclusion for check in closed.repo.check_runs]) == (
        [],
        ["cancelled"],
    )
    for case in moved:
        assert [review.commit_id for review in case.pull.reviews] == [case.pull.head_sha]
        assert [check.conclusion for check in case.repo.check_runs] == ["cancelled", "failure"]

    for command, agent, act in zip(commands, agents, acts, strict=True):
        command.intercept(lambda request, case=command, act=act: act(case) if request == FETCH else None)
        command.ask()
        last = AFTER_THE_MODEL[InterceptedRepo.label]
        agent.intercept(
            lambda request, case=agent, act=act, last=last: act(case) if request == last else None
        )
        agent.pull.comment("/agent fix Make it add.", by="alice")
    drain_queues(app)
    for case in commands:
        (answer,) = bot_comments(case.pull)
        assert "Because of the zero." in answer
    closed, *moved = agents
    (status,) = bot_comments(closed.pull)
    assert "The pull request was closed." in status and len(closed.repo.pulls) == 1
    for case in moved:
        (status,), (_, follow_up) = bot_comments(case.pull), case.repo.pulls
        assert "Opened draft pull request #2" in status
        assert git(case.repo.git_dir, "rev-parse", f"{follow_up.head_sha}^") == case.pull.head_sha


def test_a_check_interrupted_by_a_suspension_is_completed_once_the_app_is_unsuspended(app, start_job):
    def suspend(case):
        app.github.suspend(case.installation)
        app.github.expire_tokens(case.installation)

    case = start_job(InterceptedRepo.open_pull, {AFTER_THE_MODEL[InterceptedRepo.open_pull]: suspend})
    app.wait_until_idle()
    (check,), (run,) = case.repo.check_runs, case.runs()
    until(lambda: app.skip_backoff(run), 10)  # GitHub could not be told
    assert check.status == "in_progress"
    app.github.unsuspend(case.installation)
    until(lambda: check.status == "completed")
    assert check.output.title == "Not reviewed" and "suspended" in check.output.summary
