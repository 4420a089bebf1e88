import os
import re
import subprocess
from contextlib import suppress

import psutil

from tests.support.cli import PULLWRIGHT
from tests.support.polling import until
from tests.webhook.deliveries import client


def has_ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


class Command:
    """A long-running `pullwright` command, in a process group of its own as in a terminal."""

    def __init__(self, arguments, env, cwd, log):
        self._log = log
        with log.open("wb") as file:
            self.process = subprocess.Popen(
                [*PULLWRIGHT, *map(str, arguments)],
                env=os.environ | env,
                cwd=cwd,
                stdout=file,
                stderr=file,
                start_new_session=True,
            )

    @property
    def output(self):
        return self._log.read_text(errors="replace")

    def wait_for(self, pattern):
        def found():
            assert self.process.poll() is None, self.output
            return re.search(pattern, self.output)

        return until(found)

    def children(self):
        names = {"app.web": "receiver", "app.cli": "worker"}
        found = {}
        for child in psutil.Process(self.process.pid).children():
            with suppress(psutil.NoSuchProcess):
                found[next((names[word] for word in child.cmdline() if word in names), "redis")] = child
        return found

    def client(self):
        return client(self.wait_for(r"listening on (\S+)")[1])
