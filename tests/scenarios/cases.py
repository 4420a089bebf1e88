"""Many cases at once against one App. Each has an installation of its own, so its requests can be told."""

import itertools
import re
import time
from collections import Counter

from redis import Redis

from app.simulator.traffic import Fault
from tests.scenarios.agent import CONFIG, prepare
from tests.support.calculator import FIX, PLAN, finding, finish, reviewed
from tests.support.model_server import call, calls, results_of, say, text_of
from tests.support.repos import commit, git, make_repo
from worker.store.keys import queue_key

# The cheapest task: the test is one grep.
FILES = {
    CONFIG: "agent: {test: grep -q + calc.py}\nreview: {reproduce: false, fail_on: high, verdicts: true}\n",
    "calc.py": "def add(a, b):\n    return a - b\n",
}
SECONDARY_LIMIT = Fault(429, body={"message": "You have exceeded a secondary rate limit."})
_FOLLOW_UP = calls(
    call("plan", goal="Note it.", edits=["notes.txt"]),
    call("create_file", path="notes.txt", content="It adds.\n"),
    finish(type="docs", subject="note that it adds"),
)
_VARYING = re.compile(
    r"(?<=<!-- pullwright:).*?(?=-->)|\b[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}\b|\b[0-9a-f]{7,64}\b"
    r"|\b(\d+ min )?[\d.]+ (s|min)\b|[\d,]+ tokens"
)
_numbers = itertools.count(1)


def make_clone(folder):
    make_repo(folder, FILES)
    git(folder, "checkout", "--quiet", "-b", "first")
    commit(folder, {"a.py": "first = 1 / 0\n"})
    git(folder, "checkout", "--quiet", "-b", "second")
    commit(folder, {"a.py": "first = 1\n", "b.py": "second = 1 / 0\n"})
    return folder


def answer_by_content(app):
    """No script can be followed when runs take turns in any order."""

    def review(request):
        for name, line in ("b.py", "second = 1 / 0"), ("a.py", "first = 1 / 0"):
            if line in text_of(request):
                return reviewed(finding(name, 1, title=f"{name} divides by zero"))
        return reviewed()

    def step(request):
        if results_of(request):
            return finish()
        return _FOLLOW_UP if "Note it" in text_of(request) else calls(PLAN, FIX, finish())

    prepare(app)
    app.model.handlers["review"] = review
    app.model.handlers["reply"] = lambda _: say({"answer": "Because of the zero."})
    app.model.respond = step


def hurry(app, seconds=900):
    """Wait until no job is left, and skip every pause."""
    deadline, queues = time.monotonic() + seconds, list(map(queue_key, ("review", "command", "agent")))
    with Redis.from_url(app.stack.redis_url) as redis:
        while time.monotonic() < deadline:
            sent, now = len(app.github.deliveries), time.time() * 1000
            with redis.pipeline() as at_once:
                for queue in queues:
                    at_once.zrange(queue, 0, -1, withscores=True)
                jobs = dict(zip(queues, at_once.execute(), strict=True))
            if not any(jobs.values()) and len(app.github.deliveries) == sent:
                return
            for queue in queues:
                if later := {job: now for job, due in jobs[queue] if due > now}:
                    redis.zadd(queue, later, xx=True)
            time.sleep(0.1)
    raise AssertionError(f"Jobs are left: {jobs}")


class Case:
    """`meddle` is given each request, as "METHOD /path #N" for the Nth such since `watch`."""

    def __init__(self, app, clone, **options):
        self.app, self.clone, self.owner = app, clone, f"owner{next(_numbers)}x"
        self.repo = app.github.create_repo(f"{self.owner}/shop", clone, rev="main", **options)
        self.repo.grant("alice", "write")
        self.installation = self.repo.installation_id
        app.github.intercept(self.installation, self._see)
        self.watch()

    def watch(self, meddle=lambda request: None):
        self.meddle, self.requests, self._counts = meddle, [], Counter()

    def _see(self, method, path):
        kind = f"{method} {self._plain(path)}"
        if path == "/app":
            return None
        self._counts[kind] += 1
        self.requests.append(request := f"{kind} #{self._counts[kind]}")
        return self.meddle(request)

    def _plain(self, text):
        return _VARYING.sub("X", re.sub(r"owner\d+x/\w+", "REPO", text or ""))

    # What people do

    def open_pull(self):
        self.pull = self.repo.open_pull(self.clone, "first")

    def push(self):
        self.pull.push(self.clone, "second")

    def ask(self):
        self.pull.comment("/agent ask Why?", by="alice")

    def ask_on_issue(self):
        self.issue = self.repo.open_issue("Adding is wrong", "It subtracts.", "alice")
        self.issue.comment("/agent ask Why?", by="alice")

    def reply(self):
        self.pull.threads[-1].reply("Why?", by="alice")

    def ask_for_review(self):
        self.pull.comment("/agent review", by="alice")

    def override(self):
        self.pull.comment("/agent override It is never called.", by="alice")

    def enqueue(self):
        self.repo.merge_queue.add(self.pull)

    def label(self):
        self.issue = self.repo.open_issue("Adding is wrong", "It subtracts.", "alice")
        self.issue.label("agent", by="alice")

    def follow_up(self):
        self.repo.pulls[-1].comment("/agent fix Note it.", by="alice")

    def runs(self):
        return [
            run for run in self.app.stored(lambda store: store.recent(5000)) if run.repo_id == self.repo.id
        ]

    def shown(self):
        """All that GitHub shows, as lines, without ids and times."""
        repo, lines = self.repo, []

        def post(kind, each):
            reactions = [reaction.content for reaction in each.reactions]
            lines.append(f"{kind} by {each.user} {reactions}: {each.body}")

        for issue in (*repo.issues, *repo.pulls):
            lines.append(f"#{issue.number} {issue.state} {issue.labels} {issue.assignees} {issue.title}")
            lines.append(issue.body)
            for comment in issue.comments:
                post("comment", comment)
        for pull in repo.pulls:
            for review in pull.reviews:
                post(f"review {review.event}, dismissed by {review.dismissed_by},", review)
            for thread in pull.threads:
                for comment in thread.comments:
                    post(f"{comment.path}:{comment.line}, resolved by {thread.resolved_by},", comment)
        for check in repo.check_runs:
            output = check.output
            lines.append(f"check {check.name} {check.status} {check.conclusion}: {output.title}")
            lines += [output.summary, output.text, repr(output.annotations)]
        lines.append(
            git(repo.git_dir, "log", "--branches", "--topo-order", "--format=%D %s", "--name-status")
        )
        return self._plain("\n".join(filter(None, lines))).split("\n")
