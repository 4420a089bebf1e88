"""Runs many jobs at once against one App, and lets a test inject a fault into any of their requests.

Each repository has its own installation, so that its requests can be told apart.
"""

import itertools
import re
import time
from collections import Counter

from app.simulator.traffic import Fault
from tests.scenarios.helpers import CONFIG, prepare_for_agent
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
_IDS_AND_TIMES = re.compile(
    r"(?<=<!-- pullwright:).*?(?=-->)|\b[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}\b|\b[0-9a-f]{7,64}\b"
    r"|\b(\d+ min )?[\d.]+ (s|min)\b|[\d,]+ tokens"
)
_numbers = itertools.count(1)


def make_clone(folder):
    """Make a clone with `main`, a branch `first` that has a bug, and `second`, which swaps it for another."""
    make_repo(folder, FILES)
    git(folder, "checkout", "--quiet", "-b", "first")
    commit(folder, {"a.py": "first = 1 / 0\n"})
    git(folder, "checkout", "--quiet", "-b", "second")
    commit(folder, {"a.py": "first = 1\n", "b.py": "second = 1 / 0\n"})
    return folder


def answer_by_content(app):
    """Make the model answer from each request's content, since concurrent runs cannot follow a script."""

    def review(request):
        for name, line in ("b.py", "second = 1 / 0"), ("a.py", "first = 1 / 0"):
            if line in text_of(request):
                return reviewed(finding(name, 1, title=f"{name} divides by zero"))
        return reviewed()

    def step(request):
        if results_of(request):
            return finish()
        return _FOLLOW_UP if "Note it" in text_of(request) else calls(PLAN, FIX, finish())

    prepare_for_agent(app)
    app.model.handlers["review"] = review
    app.model.handlers["reply"] = lambda _: say({"answer": "Because of the zero."})
    app.model.respond = step


def drain_queues(app, seconds=900):
    """Wait until no job is left, and skip every backoff on the way."""
    deadline, queues = time.monotonic() + seconds, list(map(queue_key, ("review", "command", "agent")))
    while time.monotonic() < deadline:
        sent, now = len(app.github.deliveries), time.time() * 1000
        with app.redis.pipeline() as pipeline:
            for queue in queues:
                pipeline.zrange(queue, 0, -1, withscores=True)
            jobs = dict(zip(queues, pipeline.execute(), strict=True))
        if not any(jobs.values()) and len(app.github.deliveries) == sent:
            return
        for queue in queues:
            if later := {job: now for job, due in jobs[queue] if due > now}:
                app.redis.zadd(queue, later, xx=True)
        time.sleep(0.1)
    raise AssertionError(f"Jobs are left: {jobs}")


class InterceptedRepo:
    """A repository whose requests to GitHub are recorded, and can be made to fail."""

    def __init__(self, app, clone, **options):
        self.app, self.clone, self.owner = app, clone, f"owner{next(_numbers)}x"
        self.repo = app.github.create_repo(f"{self.owner}/shop", clone, rev="main", **options)
        self.repo.grant("alice", "write")
        self.installation = self.repo.installation_id
        app.github.intercept(self.installation, self._on_request)
        self.intercept()

    def intercept(self, interceptor=lambda request: None):
        """Start a new record of requests, and call `interceptor` before each one. It may return a fault.

        A request is described as "METHOD /path #N", for the Nth such request since this call.
        """
        self.interceptor, self.requests, self._counts = interceptor, [], Counter()

    def _on_request(self, method, path):
        kind = f"{method} {self._normalize(path)}"
        if path == "/app":
            return None
        self._counts[kind] += 1
        self.requests.append(request := f"{kind} #{self._counts[kind]}")
        return self.interceptor(request)

    def _normalize(self, text):
        return _IDS_AND_TIMES.sub("X", re.sub(r"owner\d+x/\w+", "REPO", text or ""))

    # Actions of users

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
            run
            for run in self.app.with_store(lambda store: store.recent(5000))
            if run.repo_id == self.repo.id
        ]

    def snapshot(self):
        """Return all that GitHub shows for the repository, as lines, without ids and times."""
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
        return self._normalize("\n".join(filter(None, lines))).split("\n")
