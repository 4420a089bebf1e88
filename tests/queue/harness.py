"""Helpers for tests that run jobs through a real queue."""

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
        """Enqueue an issue job with that title, or a review if there is none, and return the run's id."""
        target = {"run_id": uuid.uuid4().hex, "installation_id": 1, "repo_id": 2, "repo": "o/r", "number": 3}
        issue = {"label": "agent", "labeller": "mona", "labelled_at": now(), "body": "private words"}
        job = IssueJob(title=title, **issue, **target) if title else ReviewJob(**target)
        return await enqueue(self.redis, job, f"guid-{job.run_id}")

    @asynccontextmanager
    async def consuming(self, handle, queues=("review", "agent")):
        """Run a worker with that handler in this process while the block runs."""
        task = asyncio.create_task(consume(Settings(redis_url=self.server.url), queues, handle))
        try:
            yield
            assert not task.done(), task.exception()
        finally:
            task.cancel()
            await asyncio.wait([task])

    def start_worker(self, **variables):
        """Start scripted_worker.py with these extra environment variables."""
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
        """Wait until the run's job has left the queue, and return the run."""
        await eventually(lambda: not self.server.client.exists(f"arq:job:{run_id}"))
        return await self.store.get(run_id)

    async def steps(self, run_id, at_least=0):
        """Wait for that many of the run's steps, and return the names of all."""
        await eventually(lambda: self.server.client.xlen(f"pullwright:run:{run_id}:steps") >= at_least)
        return [step.name for step in await self.store.steps(run_id)]

    def expire_job_locks(self):
        """Delete the job locks, as if a worker had not renewed them for the lease time."""
        for key in self.server.client.keys("arq:in-progress:*"):
            self.server.client.delete(key)
