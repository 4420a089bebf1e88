import asyncio
import os
import subprocess
import sys
import uuid
from contextlib import asynccontextmanager
from pathlib import Path

from pullwright.settings import Settings
from worker.base.clock import now
from worker.jobs.runner import consume
from worker.messages import IssueJob, ReviewJob
from worker.queue.producer import enqueue
from worker.store.runs import RunStore


async def eventually(condition):
    """Poll a plain or an async function until its value is true."""
    async with asyncio.timeout(90):
        while True:
            value = condition()
            if value := await value if asyncio.iscoroutine(value) else value:
                return value
            await asyncio.sleep(0.02)


class Harness:
    """A real Redis, jobs to put in it, and workers in this process or in their own."""

    def __init__(self, server, redis, folder):
        self.server, self.redis, self.store = server, redis, RunStore(redis)
        self.output = folder / "workers.log"
        self._workers = []

    async def add(self, title=None):
        """An issue job with that title, else a review."""
        where = {"run_id": uuid.uuid4().hex, "installation_id": 1, "repo_id": 2, "repo": "o/r", "number": 3}
        issue = {"label": "agent", "labeller": "mona", "labelled_at": now(), "body": "private words"}
        job = IssueJob(title=title, **issue, **where) if title else ReviewJob(**where)
        return await enqueue(self.redis, job, f"guid-{job.run_id}")

    @asynccontextmanager
    async def consuming(self, handle, queues=("review", "agent")):
        task = asyncio.create_task(consume(Settings(redis_url=self.server.url), queues, handle))
        try:
            yield
            assert not task.done(), task.exception()
        finally:
            task.cancel()
            await asyncio.wait([task])

    def start_worker(self, **variables):
        with self.output.open("ab") as output:
            command = [sys.executable, "-P", Path(__file__).with_name("scripted_worker.py")]
            environment = os.environ | {"PULLWRIGHT_REDIS_URL": self.server.url} | variables
            self._workers.append(subprocess.Popen(command, env=environment, stderr=output))
        return self._workers[-1]

    def kill_workers(self):
        for worker in self._workers:
            worker.kill()
            worker.wait()

    async def finished(self, run_id):
        """The run, once its job has left the queue."""
        await eventually(lambda: not self.server.client.exists(f"arq:job:{run_id}"))
        return await self.store.get(run_id)

    async def steps(self, run_id, at_least=0):
        await eventually(lambda: self.server.client.xlen(f"pullwright:run:{run_id}:steps") >= at_least)
        return [step.name for step in await self.store.steps(run_id)]

    def lapse_locks(self):
        """What the passing of a few seconds does to the locks of a worker that no longer renews them."""
        for key in self.server.client.keys("arq:in-progress:*"):
            self.server.client.delete(key)
