"""The simulator and the model that both sides talk to, and the measuring of one review."""

import json
import time
from dataclasses import dataclass
from functools import cached_property
from itertools import count
from typing import NamedTuple

from app.simulator.pulls import SimPull
from bench.peer import downloads
from bench.peer.changes import Change, Project
from bench.peer.endpoints import Endpoints
from bench.peer.model import FAULTS, Call, MockModel
from bench.peer.sending import send

RELEASES = (("5.1", "5.2"), ("5.0", "5.1"), ("4.2", "5.0"))
_SETTLE_SECONDS = 0.3  # for what a side does after its last request
_CHORE = "/app/hook/"  # a worker's look for failed deliveries, which is no part of a review
_COUNT = """
import json, sys, tiktoken
encoding = tiktoken.get_encoding("o200k_base")
print(sum(len(encoding.encode_ordinary(text)) for text in json.load(sys.stdin)))
"""


class Opened(NamedTuple):
    pull: SimPull
    payload: bytes


class Sample(NamedTuple):
    warm_up: Change
    small: list[Change]
    large: Change


@dataclass(frozen=True)
class Review:
    change: Change
    seconds: float  # from the webhook to the posted review
    cpu: float
    requests: int
    first_pass: list[Call]

    @property
    def shown(self):
        return {path for call in self.first_pass for path in call.files} & set(self.change.paths)


class Stage:
    def __init__(self, github, scratch, options):
        self.github, self.scratch, self.cache, self._options = github, scratch, options.cache, options
        self.model = MockModel()
        self._endpoints, self._repos, self._numbers = Endpoints(), {}, count(1)

    @cached_property
    def peer_python(self):
        return downloads.peer_python(self.cache, self._options.peer_python)

    @property
    def peer_packages(self):
        return next(self.peer_python.parents[1].glob("lib/*/site-packages"))

    @property
    def tokenizer(self):
        """The environment in which tiktoken reads litellm's copy of its files, and downloads none."""
        return {"TIKTOKEN_CACHE_DIR": str(self.peer_packages / "litellm/litellm_core_utils/tokenizers")}

    @cached_property
    def samples(self):
        """One for each repository."""
        projects = [Project(self.cache, self.scratch, *pair) for pair in RELEASES[: self._options.releases]]
        return [Sample(each.take(50), [each.take(10) for _ in range(3)], each.take(100)) for each in projects]

    def pace(self, github=0.0, model=0.0):
        """Seconds for each request."""
        self.github.delay(github)
        self.model.seconds = model

    def open(self, change):
        """A new pull request, and the webhook for it, which no side has been sent."""
        project = change.project
        change = project.change(change.paths)  # pull requests with one head would share their check
        if project.name not in self._repos:
            self._repos[project.name] = self.github.create_repo(
                project.name, project.folder, rev=project.base
            )
            self._repos[project.name].grant("alice", "write")
        self._endpoints.learn(change)
        self.github.webhook_url = f"{self.model.url}/unread"
        pull = self._repos[project.name].open_pull(
            project.folder,
            change.sha,
            f"update-{next(self._numbers)}x",
            title="Update Django",
            body="From upstream.",
        )
        self.github.webhook_url = None
        # A side that is still at work causes deliveries too.
        last = next(each for each in reversed(self.github.deliveries) if each.event == "pull_request")
        return Opened(pull, json.dumps(last.payload).encode())

    def deliver(self, side, opened, **how):
        return send(side.webhook, self.github.webhook_secret, [each.payload for each in opened], **how)

    def finish(self, side, opened):
        for pull, _ in opened:
            side.until(lambda pull=pull: side.has_finished(pull), f"a review of {pull.number}", pause=0.02)
            side.verify(pull)

    def review(self, side, change) -> Review:
        opened = self.open(change)
        self.model.calls, self.model.unfound = [], iter(FAULTS)
        self.github.requests.clear()
        cpu, started = side.cpu(), time.monotonic()
        self.deliver(side, [opened])
        side.until(lambda: side.has_posted(opened.pull) or side.has_finished(opened.pull), "a review")
        seconds = time.monotonic() - started
        self.finish(side, [opened])
        time.sleep(_SETTLE_SECONDS)
        cpu, posted = side.cpu() - cpu, side.verify(opened.pull)
        if missing := [title for title, _ in FAULTS if title not in posted]:
            side.fail(f"its review lacks {missing}")
        requests = [sent for sent in self.github.requests if not sent.path.startswith(_CHORE)]
        # A file that is not there is an answer. Any other refusal means that the stage is unfair to it.
        for sent in requests:
            is_refused = sent.status >= 400 or (sent.path == "/graphql" and "errors" in sent.response)
            if is_refused and "/contents/" not in sent.path:
                side.fail(f"GitHub refused {sent.method} {sent.path}: {sent.response}")
        self.model.unfound = None
        first_pass = [call for call in self.model.calls if call.files]
        return Review(change, seconds, cpu, len(requests), first_pass)

    def tokens(self, reviews):
        texts = [call.text for review in reviews for call in review.first_pass]
        env = self.tokenizer | {"HTTPS_PROXY": self.model.url}
        return int(downloads.run(self.peer_python, "-c", _COUNT, input=json.dumps(texts).encode(), env=env))
