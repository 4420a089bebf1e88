"""The programs that are measured, each started as its users start it."""

import os
import socket
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import httpx
import psutil
from redis import Redis

from app.serve.builtin_redis import BuiltinRedis
from bench.peer.downloads import ROOT
from bench.peer.model import FAULTS
from worker.github.markers import pull_number_of_check

MODEL = "gpt-6.1-sol"  # PR-Agent's default
_INCOMPLETE_SIGNS = ("had no second check", "The code index failed")


class Program:
    """A program under test. It runs inside a `with` block."""

    stop_seconds = 1  # after which it is killed

    def __init__(self, testbed, bytecode=True):
        self.testbed, self.processes = testbed, []
        self.folder = Path(tempfile.mkdtemp(prefix=f"{type(self).__name__.lower()}-", dir=testbed.scratch))
        with socket.create_server(("127.0.0.1", 0)) as listener:
            self.port = str(listener.getsockname()[1])
        self.url = f"http://127.0.0.1:{self.port}"
        self.env = {"PATH": os.environ["PATH"], "HOME": str(self.folder), "LANG": "C.UTF-8"}
        # Whatever is meant for another host goes to the mock model, which turns it down.
        self.env |= {
            "HTTP_PROXY": testbed.model.url,
            "HTTPS_PROXY": testbed.model.url,
            "NO_PROXY": "127.0.0.1",
        }
        self.env["PYTHONPYCACHEPREFIX"] = str((testbed.cache if bytecode else self.folder) / "bytecode")
        self.env |= {} if bytecode else {"PYTHONDONTWRITEBYTECODE": "1"}

    def __enter__(self):
        try:
            self.start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        family = self.family()
        for process in self.processes:
            with suppress(psutil.Error):
                process.terminate()
        for straggler in psutil.wait_procs(family, timeout=self.stop_seconds)[1]:
            with suppress(psutil.Error):
                straggler.kill()

    def spawn(self, *command):
        with (self.folder / "log").open("ab") as log:
            self.processes.append(
                psutil.Popen(command, cwd=self.folder, env=self.env, stdout=log, stderr=log)
            )

    def until(self, condition, what, seconds=300, pause=0.005):
        deadline = time.monotonic() + seconds
        while not (found := condition()):
            if time.monotonic() > deadline or any(process.poll() is not None for process in self.processes):
                self.fail(f"waited in vain for {what}")
            time.sleep(pause)
        return found

    def until_it_answers(self, path):
        def answers():
            with suppress(httpx.TransportError):
                return client.get(self.url + path).status_code < 500

        with httpx.Client(trust_env=False) as client:
            self.until(answers, "its start", pause=0.1)

    def fail(self, why):
        sys.exit(f"{self.log()[-4000:]}\n{type(self).__name__}: {why}. The end of its log is above.")

    def log(self):
        return (self.folder / "log").read_text(errors="replace")

    def family(self, heads=None):
        found = []
        for process in heads or self.processes:
            with suppress(psutil.Error):
                found += [process, *process.children(recursive=True)]
        return found

    def cpu(self):
        """Return the CPU seconds of all its processes so far, including children that have ended, such as
        git.
        """
        return sum(_total(self.family(), lambda process: sum(process.cpu_times()[:4])))

    def megabytes(self, heads):
        return sum(_total(self.family(heads), lambda process: process.memory_info().rss)) / 1e6


def _total(processes, measure):
    for process in processes:
        with suppress(psutil.Error):
            yield measure(process)


class Pullwright(Program):
    stop_seconds = 20

    def __init__(self, testbed, workers=1, bytecode=True):
        super().__init__(testbed, bytecode)
        self._workers, self.webhook, github = workers, f"{self.url}/webhook", testbed.github
        self.env |= {
            "PYTHONPATH": str(ROOT),
            "PULLWRIGHT_APP_ID": github.app_id,
            "PULLWRIGHT_PRIVATE_KEY": github.private_key,
            "PULLWRIGHT_WEBHOOK_SECRET": github.webhook_secret,
            "PULLWRIGHT_GITHUB_URL": github.url,
            "PULLWRIGHT_DATA_DIR": str(self.folder),
            "PULLWRIGHT_MODEL": MODEL,
            "OPENAI_BASE_URL": f"{testbed.model.url}/v1",
        }

    def start(self):
        self.spawn(sys.executable, "-P", "-m", "app.cli", "serve", "--no-worker", "--port", self.port)
        self.until_it_answers("/readyz")
        self.add_workers(self._workers)

    def add_workers(self, count):
        def started():
            return sum("taking jobs" in line and '"review"' in line for line in self.log().splitlines())

        wanted = started() + count
        for _ in range(count):
            self.spawn(sys.executable, "-P", "-m", "app.cli", "worker")
        self.until(lambda: started() >= wanted, "its workers", pause=0.1)

    def stop_workers(self):
        for worker in self.workers:
            worker.terminate()
        while self.workers:
            self.processes.pop().wait()

    def __exit__(self, *_):
        try:
            self.stop_workers()  # while they still have a Redis
        finally:
            super().__exit__()

    @property
    def workers(self):
        return self.processes[1:]

    @property
    def receiver(self):
        return next(child for child in self.processes[0].children() if "app.web" in child.cmdline())

    def stored(self):
        """Return the bytes that each key takes in Redis."""
        with Redis.from_url(BuiltinRedis(self.folder).url) as redis:
            return {key: redis.memory_usage(key, samples=0) or 0 for key in redis.scan_iter()}

    def has_posted(self, pull):
        return bool(pull.reviews)

    def has_finished(self, pull):
        return (check := self._check(pull)) and check.status == "completed"

    def verify(self, pull):
        posted = "".join(comment.body for review in pull.reviews for comment in review.comments)
        title = self._check(pull).output.title
        if len(pull.reviews) != 1 or FAULTS[0][0] not in posted:
            self.fail(f"pull request {pull.number} did not get one review with the findings ({title})")
        if "partly reviewed" in title.lower() or any(
            words in pull.reviews[0].body for words in _INCOMPLETE_SIGNS
        ):
            self.fail(f"the review of pull request {pull.number} was cut short:\n{pull.reviews[0].body}")
        return posted + pull.reviews[0].body

    def _check(self, pull):
        return next((each for each in pull.repo.check_runs[::-1] if _is_for(each, pull)), None)


def _is_for(check, pull):
    return pull_number_of_check(check.external_id) == pull.number


class PrAgent(Program):
    """PR-Agent's GitHub App. Of its three default commands only /review runs."""

    def __init__(self, testbed, chunking=False, gunicorn=False, bytecode=True):
        super().__init__(testbed, bytecode)
        self._gunicorn, self.webhook, github = gunicorn, f"{self.url}/api/v1/github_webhooks", testbed.github
        self.env |= {
            "GITHUB__APP_ID": github.app_id,
            "GITHUB__PRIVATE_KEY": github.private_key,
            "GITHUB__WEBHOOK_SECRET": github.webhook_secret,
            "GITHUB__BASE_URL": github.api_url,
            "GITHUB_APP__PR_COMMANDS": '["/review"]',
            "PR_REVIEWER__NUM_MAX_FINDINGS": str(len(FAULTS)),
            "OPENAI__KEY": "none",
            "OPENAI__API_BASE": f"{testbed.model.url}/v1",
            # Its own telemetry is off by default. These keep its model library from fetching lists.
            "LITELLM_LOCAL_MODEL_COST_MAP": "True",
            "LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS": "True",
            "LITELLM_TELEMETRY": "False",
            "HF_HUB_OFFLINE": "1",
            **testbed.tokenizer,
        }
        if chunking:  # its default of three calls could leave files out
            self.env |= {
                "PR_REVIEWER__ENABLE_LARGE_PR_CHUNKING": "true",
                "PR_REVIEWER__MAX_NUMBER_OF_CALLS": "20",
            }

    def start(self):
        python, app = self.testbed.peer_python, "pr_agent.servers.github_app:app"
        if self._gunicorn:  # with its own settings, which start a process for each core
            options = "-k", "uvicorn.workers.UvicornWorker", "-c", "python:pr_agent.servers.gunicorn_config"
            self.spawn(python, "-m", "gunicorn", *options, "--bind", f"127.0.0.1:{self.port}", app)
        else:
            self.spawn(python, "-m", "uvicorn", "--host", "127.0.0.1", "--port", self.port, app)
        self.until_it_answers("/")

    @property
    def receiver(self):
        return self.processes[0]

    def has_posted(self, pull):
        return any("PR Reviewer Guide" in comment.body for comment in pull.comments)

    has_finished = has_posted

    def verify(self, pull):
        if FAULTS[0][0] not in pull.comments[0].body:
            self.fail(f"the review of pull request {pull.number} lacks the findings")
        return pull.comments[0].body


class BaselineReceiver(Program):
    def start(self):
        self.env |= {"SECRET": self.testbed.github.webhook_secret, "PYTHONPATH": str(ROOT)}
        self.webhook = f"{self.url}/webhook"
        self.spawn(
            sys.executable,
            "-m",
            "uvicorn",
            "--no-access-log",
            "--port",
            self.port,
            "bench.peer.baseline_receiver:app",
        )
        self.until_it_answers("/")
