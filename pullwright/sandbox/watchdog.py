"""Limits on a sandbox as a whole. Resource limits bind single processes, and RLIMIT_AS breaks Node."""

import asyncio
import contextlib
import time
from collections.abc import Sequence
from pathlib import Path

import psutil

from pullwright.sandbox.base import Limit, Limits
from pullwright.sandbox.files import disk_usage

_PROCESS_INTERVAL = 0.1
_DISK_INTERVAL = 0.5


async def watch_processes(init: psutil.Process, limits: Limits) -> Limit:
    """Return once the processes under `init` pass a limit."""
    while True:
        await asyncio.sleep(_PROCESS_INTERVAL)
        if limit := await asyncio.to_thread(_passed_limit, init, limits):
            return limit


async def watch_disk(folders: Sequence[Path], limits: Limits) -> Limit:
    """Return once the folders fill the disk limit."""
    pause = _DISK_INTERVAL
    while True:
        await asyncio.sleep(pause)
        started = time.monotonic()
        if await disk_usage(folders) >= limits.disk_bytes:
            return "disk"
        # A big tree is measured less often, so that measuring takes a small share of a core.
        pause = _DISK_INTERVAL + 5 * (time.monotonic() - started)


def _passed_limit(init: psutil.Process, limits: Limits) -> Limit | None:
    try:
        processes = [init, *init.children(recursive=True)]
    except psutil.NoSuchProcess:
        return None
    threads, cpu, resident = 0, 0.0, 0
    for process in processes:
        with contextlib.suppress(psutil.Error), process.oneshot():
            times = process.cpu_times()
            cpu += times.user + times.system + times.children_user + times.children_system
            threads += process.num_threads()
            resident += process.memory_info().rss
    if threads > limits.processes:
        return "process"
    if cpu > limits.cpu_seconds:
        return "CPU"
    # The cheap figure counts shared pages once for each process, so the exact one has the last word.
    if resident > limits.memory_bytes and sum(map(_own_memory, processes)) > limits.memory_bytes:
        return "memory"
    return None


def _own_memory(process: psutil.Process) -> int:
    try:
        try:
            return int(process.memory_full_info().pss)
        except psutil.AccessDenied:
            return int(process.memory_info().rss)
    except psutil.Error:
        return 0
