"""A worker process whose handler does what an issue's title says."""

import asyncio
import logging
import os
import signal

from pullwright.masking import register_secret
from pullwright.settings import load_settings
from worker.base.logs import configure_logging
from worker.jobs.runner import consume
from worker.store.runs import Outcome


async def handle(job, context):
    await context.add_step("began")
    if job.title == "crash":
        await asyncio.sleep(0.2)  # so that it takes its neighbours with it
        os.kill(os.getpid(), signal.SIGKILL)
    if job.title == "leak":
        secret = os.environ["SECRET"]
        register_secret(secret)
        logging.getLogger("library").warning("a library saw %s", secret)
        await context.add_step("saw", f"here is {secret}")
        raise RuntimeError(f"rejected {secret}")
    try:
        await asyncio.sleep(float(os.environ.get("SECONDS_A_JOB", "0")))
    except asyncio.CancelledError:
        await context.add_step("cancelled")
        raise
    return Outcome("succeeded", f"by {os.getpid()}")


if __name__ == "__main__":
    configure_logging(load_settings())
    asyncio.run(consume(load_settings(), ["agent"], handle))
