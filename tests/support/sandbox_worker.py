"""Runs one sandboxed command in a separate process, so that a test can kill its owner."""

import asyncio
import contextlib
import pickle
import sys

from pullwright.sandbox.backends import open_sandbox
from pullwright.sandbox.base import CommandRequest
from tests.support.needs import ROOT


@contextlib.asynccontextmanager
async def worker(settings, tree, command):
    """Start the process, and kill it when the block ends."""
    arguments = pickle.dumps((settings, CommandRequest(tree, command))).hex()
    process = await asyncio.create_subprocess_exec(sys.executable, "-m", __name__, arguments, cwd=ROOT)
    try:
        yield process
    finally:
        with contextlib.suppress(ProcessLookupError):
            process.kill()
        await process.wait()


async def main(settings, request):
    return (await (await open_sandbox(settings)).run(request)).exit_code


if __name__ == "__main__":
    sys.exit(asyncio.run(main(*pickle.loads(bytes.fromhex(sys.argv[1])))))
