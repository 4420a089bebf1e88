"""Runs two receivers, three workers and Redis as processes that can be killed and restarted."""

import json
import signal
import socket
import subprocess
import sys
from collections import Counter
from contextlib import suppress
from pathlib import Path

import psutil
from pydantic import SecretStr

from bench.chaos.model import LINGERING
from pullwright.settings import Settings
from tests.support.redis import RedisServer

_ROOT = Path(__file__).parents[2]
_NOT_ENDINGS = ("run started", "run cut short")


class Member:
    """One machine, with a data folder and a temporary folder of its own. Both outlive its process."""

    def __init__(self, folder: Path, settings: Settings, redis_url: str) -> None:
        (folder / "tmp").mkdir(parents=True)
        own = {"redis_url": SecretStr(redis_url), "data_dir": folder / "data", "log_format": "json"}
        self._environment = settings.model_copy(update=own).environment()
        # The path, so that a second checkout runs its own code and not the installed one.
        self._environment |= {"TMPDIR": str(folder / "tmp"), "PYTHONPATH": str(_ROOT)}
        self._environment |= dict.fromkeys(("NO_PROXY", "no_proxy"), "127.0.0.1")
        self.log = folder / "log"
        self.process: subprocess.Popen | None = None

    def kill(self) -> None:
        if self.process:
            self.process.kill()
            self.process.wait()

    def _run(self, *arguments: str, **options) -> None:
        with self.log.open("ab") as log:
            self._log_start = log.tell()
            command = [sys.executable, "-P", "-m", *arguments]
            self.process = subprocess.Popen(command, env=self._environment, stdout=log, stderr=log, **options)


class Receiver(Member):
    def start(self) -> None:
        with socket.create_server(("127.0.0.1", 0)) as listener:
            self._run("app.web", str(listener.fileno()), pass_fds=[listener.fileno()])
            self.port = listener.getsockname()[1]


class Worker(Member):
    def start(self) -> None:
        self._run("app.cli", "worker")

    def runs_in_progress(self) -> int:
        """Count the runs that the current process has started and not ended, according to its log."""
        runs = set()
        with self.log.open("rb") as log:
            log.seek(self._log_start)
            for line in log:
                with suppress(ValueError):
                    entry = json.loads(line)
                    if entry["event"] == "run started":
                        runs.add(entry["run"])
                    elif entry["event"].startswith("run ") and entry["event"] not in _NOT_ENDINGS:
                        runs.discard(entry["run"])
        return len(runs)

    def is_in_sandbox(self) -> bool:
        with suppress(psutil.Error):
            children = psutil.Process(self.process.pid).children()
            return any(child.name() == "bwrap" and LINGERING in child.cmdline() for child in children)
        return False


class Fleet:
    def __init__(self, folder: Path, settings: Settings, redis: RedisServer) -> None:
        self.redis = redis
        self.receivers = [Receiver(folder / f"receiver-{n}", settings, redis.url) for n in range(2)]
        self.workers = [Worker(folder / f"worker-{n}", settings, redis.url) for n in range(3)]
        self.exits: Counter[str] = Counter()  # of processes that nobody killed

    def __enter__(self):
        for member in (*self.receivers, *self.workers):
            member.start()
        return self

    def __exit__(self, *_) -> None:
        for member in (*self.receivers, *self.workers):
            member.kill()

    def restart_exited(self) -> None:
        """Restart what has exited, as a service manager would. A worker exits if it starts with no Redis."""
        for member in (*self.receivers, *self.workers):
            if (status := member.process.poll()) is not None:
                if status != -signal.SIGKILL:
                    self.exits[f"{type(member).__name__.lower()}, status {status}"] += 1
                member.start()
