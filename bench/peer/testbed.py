"""Runs the simulator and the model that both programs talk to, and measures one review."""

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
from bench.peer.webhook_sender import send

RELEASES = (("5.1", "5.2"), ("5.0", "5.1"), ("4.2", "5.0"))
_SETTLE_SECONDS = 0.3  # for what a program does after its last request
_REDELIVERY_PATH = "/app/hook/"  # a worker's look for failed deliveries, which is no part of a review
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


class Testbed:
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
        """The variables that make tiktoken read litellm's copy of its files, and download none."""
        return {"TIKTOKEN_CACHE_DIR": str(self.peer_packages / "litellm/litellm_core_utils/tokenizers")}

    @cached_property
    def samples(self):
        """The changes to review, as one `Sample` for each repository."""
        projects = [Project(self.cache, self.scratch, *pair) for pair in RELEASES[: self._options.releases]]
        return [Sample(each.take(50), [each.take(10) for _ in range(3)], each.take(100)) for each in projects]

    def set_latency(self, github=0.0, model=0.0):
        """Set the latency of each request to GitHub and to the model, in seconds."""
        self.github.delay(github)
        self.model.seconds = model

    def open(self, change):
        """Open a pull request, and return it with its webhook, which has not been sent to any program."""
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
        # A program that is still at work causes deliveries too.
        last = next(each for each in reversed(self.github.deliveries) if each.event == "pull_request")
        return Opened(pull, json.dumps(last.payload).encode())

    def deliver(self, program, opened, **how):
        return send(program.webhook, self.github.webhook_secret, [each.payload for each in opened], **how)

    def finish(self, program, opened):
        for pull, _ in opened:
            program.until(
                lambda pull=pull: program.has_finished(pull), f"a review of {pull.number}", pause=0.02
            )
            program.verify(pull)

    def review(self, program, change) -> Review:
        opened = self.open(change)
        self.model.calls, self.model.unfound = [], iter(FAULTS)
        self.github.requests.clear()
        cpu, started = program.cpu(), time.monotonic()
        self.deliver(program, [opened])
        program.until(
            lambda: program.has_posted(opened.pull) or program.has_finished(opened.pull), "a review"
        )
        seconds = time.monotonic() - started
        self.finish(program, [opened])
        time.sleep(_SETTLE_SECONDS)
        cpu, posted = program.cpu() - cpu, program.verify(opened.pull)
        if missing := [title for title, _ in FAULTS if title not in posted]:
            program.fail(f"its review lacks {missing}")
        requests = [sent for sent in self.github.requests if not sent.path.startswith(_REDELIVERY_PATH)]
        # A file that is not there is an answer. Any other refusal means that the testbed is unfair to it.
        for sent in requests:
            is_refused = sent.status >= 400 or (sent.path == "/graphql" and "errors" in sent.response)
            if is_refused and "/contents/" not in sent.path:
                program.fail(f"GitHub refused {sent.method} {sent.path}: {sent.response}")
        self.model.unfound = None
        first_pass = [call for call in self.model.calls if call.files]
        return Review(change, seconds, cpu, len(requests), first_pass)

    def tokens(self, reviews):
        texts = [call.text for review in reviews for call in review.first_pass]
        env = self.tokenizer | {"HTTPS_PROXY": self.model.url}
        return int(downloads.run(self.peer_python, "-c", _COUNT, input=json.dumps(texts).encode(), env=env))
