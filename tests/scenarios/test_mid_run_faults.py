"""What GitHub and people can do to a review, a command and an agent run while it is under way."""

import time

import pytest
from redis import Redis

from app.simulator.traffic import Fault
from tests.scenarios.agent import posts
from tests.scenarios.cases import SECONDARY_LIMIT, Case, answer_by_content, hurry, make_clone
from tests.scenarios.test_operator import operator  # noqa: F401
from tests.support.polling import until
from tests.support.repos import commit, git
from worker.store.keys import queue_key

FETCH, PUSH = "GET /REPO.git/info/refs #1", "POST /REPO.git/git-receive-pack #1"
AFTER_THE_MODEL = {
    Case.open_pull: "GET /repos/REPO/pulls/1 #2",
    Case.ask_on_issue: "GET /repos/REPO/issues/1/comments #2",
    Case.label: "GET /users/pullwright[bot] #2",
}
JOBS = list(AFTER_THE_MODEL)


@pytest.fixture(scope="module")
def clone(tmp_path_factory):
    return make_clone(tmp_path_factory.mktemp("clone"))


@pytest.fixture(scope="module")
def clean(running, clone):
    answer_by_content(running)
    cases = {job: Case(running, clone) for job in JOBS}
    for job, case in cases.items():
        job(case)
    hurry(running)
    return {job: case.shown() for job, case in cases.items()}


@pytest.fixture
def begin(clean, app, clone):
    """Starts a job. Each of `acts` is called with the case just before its request, and may give a fault."""
    answer_by_content(app)

    def start(job, acts, **options):
        case = Case(app, clone, **options)
        case.job, case.left = job, dict(acts)
        case.watch(lambda request: case.left.pop(request)(case) if request in case.left else None)
        job(case)
        return case

    return start


def assert_as_clean(cases, clean):
    for case in cases:
        assert not case.left, case.requests
        assert case.shown() == clean[case.job], case.requests


def test_expired_tokens_and_5xx_cost_nothing(app, begin, clean):
    def expire(case):
        app.github.expire_tokens(case.installation)

    def lose_answer(_):
        return Fault(502, after_effect=True)

    writes = {
        Case.open_pull: ["POST /repos/REPO/check-runs #1", "POST /repos/REPO/pulls/1/reviews #1"],
        Case.ask_on_issue: ["POST /repos/REPO/issues/1/comments #1"],
        Case.label: [PUSH, "POST /repos/REPO/pulls #1"],
    }
    cases = [
        begin(job, dict.fromkeys([FETCH, AFTER_THE_MODEL[job], *writes[job]], act))
        for job in JOBS
        for act in (expire, lose_answer)
    ]
    for job in JOBS:  # the new token is revoked too
        cases.append(
            begin(job, dict.fromkeys([writes[job][-1], writes[job][-1].replace("#1", "#2")], expire))
        )
    hurry(app)
    assert_as_clean(cases, clean)


def test_a_rate_limit_or_an_outage_defers_a_job_which_then_holds_no_worker(app, begin, clean):
    spent = {"x-ratelimit-remaining": "0", "x-ratelimit-reset": str(int(time.time()) + 1800)}
    primary = Fault(403, body={"message": "API rate limit exceeded for installation ID 1."}, headers=spent)
    secondary = Fault(403, body=SECONDARY_LIMIT.body, headers={"retry-after": "900"})
    in_graphql = {"errors": [{"type": "RATE_LIMITED", "message": "API rate limit exceeded"}]}
    plans = [
        *((job, AFTER_THE_MODEL[job], primary, 1800) for job in JOBS),
        *((job, "POST /app/installations/X/access_tokens #1", secondary, 900) for job in JOBS[:2]),
        (Case.label, "POST /graphql #1", Fault(200, body=in_graphql, headers=spent), 1800),
        (Case.label, "POST /graphql #1", Fault(200, body=in_graphql, headers=secondary.headers), 900),
    ]
    began = time.time()
    api_down = begin(
        Case.open_pull, {f"GET /repos/REPO/pulls/1 #{n}": lambda _: Fault(503) for n in (2, 3, 4, 5)}
    )
    cases = [begin(job, {request: lambda _, fault=fault: fault}) for job, request, fault, _ in plans]
    with Redis.from_url(app.stack.redis_url) as redis:

        def due(case):
            return [redis.zscore(queue_key(run.kind), run.id) / 1000 for run in case.runs()]

        until(lambda: all(max(due(case), default=0) > time.time() + 60 for case in cases), 200)
        for case, (*_, seconds) in zip(cases, plans, strict=True):
            assert [run.status for run in case.runs()] == ["queued"]
            assert began + seconds - 5 < due(case)[0] < time.time() + seconds + 5
    outage = dict.fromkeys([FETCH, "GET /REPO.git/info/refs #2"], lambda _: Fault(503))
    cases += [api_down, *(begin(job, outage) for job in JOBS[:2])]
    hurry(app)
    assert_as_clean(cases, clean)


def test_a_rate_limit_met_in_the_agents_loop_does_not_end_the_run(app, clone):
    answer_by_content(app)
    case = Case(app, clone)
    git(clone, "checkout", "--quiet", "-b", "with-submodule", "main")
    link = f"160000,{case.repo.branches()['main']},inner"
    commit(clone, {".gitmodules": '[submodule "inner"]\npath = inner\nurl = ../shop.git\n'})
    git(clone, "update-index", "--add", "--cacheinfo", link)
    git(clone, "commit", "--quiet", "--message", "Add a submodule")
    case.repo.push(clone, "HEAD", "main")
    git(clone, "checkout", "--quiet", "main")
    case.watch(lambda request: SECONDARY_LIMIT if request == "GET /REPO.git/info/refs #4" else None)
    case.label()
    hurry(app)
    assert case.requests.index("GET /REPO.git/info/refs #4") > case.requests.index(
        "GET /users/pullwright[bot] #1"
    )
    assert len(case.repo.pulls) == 1, posts(case.issue)


def test_an_outage_that_does_not_end_is_one_failure_that_says_why(app, begin):
    outage = {f"GET /REPO.git/info/refs #{number}": lambda _: Fault(503) for number in range(1, 13)}
    talk = begin(Case.open_pull, {})
    hurry(app)
    talk.watch(lambda request: Fault(503) if request in outage else None)
    talk.reply()  # no command, but it gets a reaction
    review, command, agent = cases = [begin(job, outage) for job in JOBS]
    hurry(app)
    _, _, answer = talk.pull.threads[-1].comments
    (check,), (reply,), (status,) = review.repo.check_runs, posts(command.issue), posts(agent.issue)
    assert check.output.title == "Not reviewed"
    assert all("503" in text for text in (check.output.summary, reply, status, answer.body))
    assert not any(case.left for case in cases)


def test_a_job_follows_its_repository_to_a_new_name_or_owner(app, begin, clean, clone):
    def rename(case):
        app.github.rename(case.repo, f"{case.owner}/store")

    def transfer(case):
        app.github.rename(case.repo, f"{Case(app, clone).owner}/store")

    def replace(case):
        rename(case)
        usurpers.append(app.github.create_repo(f"{case.owner}/shop", clone, rev="main", private=False))
        app.github.webhook_url, url = None, app.github.webhook_url
        usurpers[-1].open_pull(clone, "second")
        app.github.webhook_url = url

    usurpers = []
    cases = [begin(job, {FETCH: rename}) for job in JOBS[:2]]
    cases += [begin(job, {AFTER_THE_MODEL[job]: transfer}) for job in JOBS]
    cases += [
        begin(Case.label, {PUSH: rename}),
        begin(Case.open_pull, {AFTER_THE_MODEL[Case.open_pull]: rename}),
    ]
    hurry(app)
    cases.append(begin(Case.open_pull, {"GET /repos/REPO/pulls/1 #1": replace}))
    hurry(app)
    assert_as_clean(cases, clean)
    assert not usurpers[0].check_runs and not usurpers[0].pulls[0].reviews

    transferred = cases[2]
    with Redis.from_url(app.stack.redis_url) as redis:
        until(lambda: not redis.exists("pullwright:removals"))
    transferred.push()
    hurry(app)
    assert "1 new, 1 fixed" in transferred.pull.reviews[-1].body  # its history went with it


def test_a_job_ends_and_says_why_when_the_app_is_uninstalled(app, begin, operator):  # noqa: F811
    def uninstall(case):
        app.github.uninstall(case.owner)
        app.github.expire_tokens(case.installation)

    cases = [begin(job, {AFTER_THE_MODEL[job]: uninstall}) for job in JOBS]
    hurry(app)
    for case in cases:
        assert not case.left
        assert list(case.repo.branches()) in (["main"], ["feature", "main"])
    assert app.log().count('"event": "repository out of reach"') >= len(cases)
    assert not cases[0].pull.reviews and not posts(cases[1].issue)
    for case in cases:  # the runs are removed, and the dashboard says what became of them
        said = f"installation {case.installation} were removed. That cut 1 run short"
        until(lambda said=said: said in operator.get("/ignored").text, 30)


def test_an_emptied_repository_is_named_as_the_cause_and_stays_empty(app, begin):
    def empty(case):
        app.github.empty(case.repo)

    review, command, early = (begin(job, {FETCH: empty}) for job in JOBS)
    late = begin(Case.label, {AFTER_THE_MODEL[Case.label]: empty})
    hurry(app)
    (check,) = review.repo.check_runs
    for (text,) in [check.output.summary], *(posts(case.issue) for case in (command, early, late)):
        assert "has no branch main" in text
    assert late.repo.branches() == {}


def test_a_pull_request_that_is_closed_retargeted_or_force_pushed_gets_no_stale_result(app, begin, clone):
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
    reviews = [begin(open_both, {"GET /repos/REPO/pulls/1 #2": act}) for act in acts]
    commands, agents = ([begin(open_both, {}) for _ in acts] for _ in range(2))
    hurry(app)
    closed, *moved = reviews
    assert (closed.pull.reviews, [check.conclusion for check in closed.repo.check_runs]) == (
        [],
        ["cancelled"],
    )
    for case in moved:
        assert [review.commit_id for review in case.pull.reviews] == [case.pull.head_sha]
        assert [check.conclusion for check in case.repo.check_runs] == ["cancelled", "failure"]

    for command, agent, act in zip(commands, agents, acts, strict=True):
        command.watch(lambda request, case=command, act=act: act(case) if request == FETCH else None)
        command.ask()
        last = AFTER_THE_MODEL[Case.label]
        agent.watch(lambda request, case=agent, act=act, last=last: act(case) if request == last else None)
        agent.pull.comment("/agent fix Make it add.", by="alice")
    hurry(app)
    for case in commands:
        (answer,) = posts(case.pull)
        assert "Because of the zero." in answer
    closed, *moved = agents
    (status,) = posts(closed.pull)
    assert "The pull request was closed." in status and len(closed.repo.pulls) == 1
    for case in moved:
        (status,), (_, follow_up) = posts(case.pull), case.repo.pulls
        assert "Opened draft pull request #2" in status
        assert git(case.repo.git_dir, "rev-parse", f"{follow_up.head_sha}^") == case.pull.head_sha


def test_a_check_that_a_suspension_cut_off_ends_once_it_is_lifted(app, begin):
    def suspend(case):
        app.github.suspend(case.installation)
        app.github.expire_tokens(case.installation)

    case = begin(Case.open_pull, {AFTER_THE_MODEL[Case.open_pull]: suspend})
    app.settle()
    (check,), (run,) = case.repo.check_runs, case.runs()
    until(lambda: app.skip_pause(run), 10)  # GitHub could not be told
    assert check.status == "in_progress"
    app.github.unsuspend(case.installation)
    until(lambda: check.status == "completed")
    assert check.output.title == "Not reviewed" and "suspended" in check.output.summary
