"""A cancellation that comes while a child process is being started."""

import asyncio
import subprocess
import sys
import time
import uuid
from subprocess import PIPE

import psutil
import pytest

from pullwright.processes import start_process
from tests.support.polling import until

AT_THE_END_OF_THE_LOOP = """
import asyncio
from subprocess import PIPE
from pullwright.processes import start_process

async def main():
    for _ in range(3):
        asyncio.create_task(start_process("sleep", "600", stdin=PIPE, stdout=PIPE))
        await asyncio.sleep(0)

asyncio.run(main())
"""


@pytest.mark.parametrize("cancels", [1, 2])
@pytest.mark.parametrize("turns", range(1, 8))
async def test_a_cancelled_start_ends_and_leaves_no_grandchild(turns, cancels):
    name = uuid.uuid4().hex
    script = f"sh -c 'sleep 600; : {name}' & wait"
    task = asyncio.create_task(start_process("sh", "-c", script, stdout=PIPE, start_new_session=True))
    for _ in range(turns):
        await asyncio.sleep(0)
        time.sleep(0.005)  # noqa: ASYNC251 - the grandchild starts while the loop stands still
    assert not task.done()
    for _ in range(cancels):
        task.cancel()
        await asyncio.sleep(0)
    async with asyncio.timeout(30):
        await asyncio.gather(*asyncio.all_tasks() - {asyncio.current_task()}, return_exceptions=True)
    assert task.cancelled()
    until(lambda: not any(name in str(each.info) for each in psutil.process_iter(["cmdline"])), 10)


def test_the_event_loop_can_close_while_processes_start():
    assert subprocess.run([sys.executable, "-c", AT_THE_END_OF_THE_LOOP], timeout=60).returncode == 0
