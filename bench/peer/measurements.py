"""The measurements. Each yields rows of the table in docs/performance.md."""

import time
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from itertools import cycle, islice
from statistics import mean, median
from typing import NamedTuple

from bench.peer import downloads
from bench.peer.changes import Project
from bench.peer.programs import BaselineReceiver, PrAgent, Pullwright

LATENCY = 0.1
SLOW_MODEL = 10
JOBS_A_WORKER = 4


class Row(NamedTuple):
    what: str
    ours: float
    against: float | None
    unit: str
    name: str = "PR-Agent"  # of what it is set against
    max_ratio: float | None = None  # for the ratio
    min_ratio: float | None = None
    ceiling: float | None = None  # for our own figure


def receiver(testbed):
    """Measure the receiver alone. The two programs alternate, so a change in the machine's speed affects
    both.
    """
    opened = [testbed.open(testbed.samples[0].small[0])]
    with Pullwright(testbed, workers=0) as ours, BaselineReceiver(testbed) as floor:
        rounds = [
            [testbed.deliver(program, opened * 3000, keep_alive=True).rate for program in (ours, floor)]
            for _ in range(4)
        ]
    rates = map(median, zip(*rounds[1:], strict=True))
    yield Row("Deliveries stored, no workers", *rates, "/s", "starlette with HMAC", min_ratio=0.2)


def burst(testbed):
    changes = cycle(_small(testbed))
    lead_in, opened = ([testbed.open(change) for change in islice(changes, size)] for size in (20, 200))
    testbed.set_latency()
    with Pullwright(testbed) as program:
        _warm(testbed, program)
        testbed.deliver(program, lead_in)
        testbed.finish(program, lead_in[:1])
        ours = testbed.deliver(program, opened)
        if all(program.has_posted(each.pull) for each in lead_in):
            program.fail("its workers were not busy")
        testbed.finish(program, opened[:4])
    with PrAgent(testbed, gunicorn=True) as program:
        testbed.deliver(program, lead_in[:8])
        testbed.finish(program, lead_in[:8])
        peer = testbed.deliver(program, opened)
        testbed.finish(program, opened[:4])
    yield Row("Deliveries accepted, workers busy", ours.rate, peer.rate, "/s", min_ratio=50)
    yield Row("Their p99", ours.p99 * 1000, peer.p99 * 1000, "ms", max_ratio=0.02)


def latency(testbed):
    for size, max_ratio in (10, 0.4), (100, 0.2):
        times = (
            mean(each.seconds for each in _reviews(testbed, program)[size])
            for program in (Pullwright, PrAgent)
        )
        yield Row(f"Webhook to posted review, {size} files", *times, "s", max_ratio=max_ratio)


def requests(testbed):
    """Count API requests, including a process's first review, which must fetch a token and its name."""
    ours, peer = _reviews(testbed, Pullwright), _reviews(testbed, PrAgent)
    for size in 10, 100:
        counts = (max(each.requests for each in program[size]) for program in (ours, peer))
        yield Row(f"API requests, {size} files", *counts, "", ceiling=12)
    counts = (max(each.requests for each in program["first"]) for program in (ours, peer))
    yield Row("API requests, a repository's first review, 50 files", *counts, "", ceiling=12)


def tokens(testbed):
    ours, chunked = _reviews(testbed, Pullwright)[100], _chunked(testbed)
    shown = [
        mean(len(each.shown) for each in program)
        for program in (ours, _reviews(testbed, PrAgent)[100], chunked)
    ]
    yield Row("Files shown to the model, of 100", shown[0], shown[1], "")
    yield Row("The same", shown[0], shown[2], "", "with chunking", min_ratio=1)
    counts = (testbed.tokens(program) / len(program) for program in (ours, chunked))
    yield Row("First-pass tokens, 100 files", *counts, "", "with chunking", max_ratio=1)


def cpu(testbed):
    ours, peer = _reviews(testbed, Pullwright), _reviews(testbed, PrAgent)
    for what, reviews, name in (
        ("10 files", (ours[10], peer[10]), "PR-Agent"),
        ("100 files", (ours[100], _chunked(testbed)), "with chunking"),
    ):
        seconds = (mean(each.cpu for each in program) for program in reviews)
        yield Row(f"CPU a review, {what}", *seconds, "s", name, max_ratio=1)
    seconds = (mean(each.cpu for each in program["first"]) for program in (ours, peer))
    yield Row("CPU, a repository's first review, 50 files", *seconds, "s")


def memory(testbed):
    def idle(program):
        with program:
            time.sleep(1)
            return program.megabytes([program.receiver])

    for bytecode in False, True:
        programs = Pullwright(testbed, workers=0, bytecode=bytecode), PrAgent(testbed, bytecode=bytecode)
        what = f"Receiver's idle memory, {'with' if bytecode else 'without'} bytecode"
        yield Row(what, *map(idle, programs), "MB", max_ratio=0.4)


def install(testbed):
    downloads.install_ours(ours := testbed.scratch / "installed")
    peer = testbed.peer_packages
    yield Row(
        "Install size, without bytecode", *map(downloads.megabytes_in, (ours, peer)), "MB", max_ratio=0.6
    )


def size(testbed):
    """Compare 1,000 files with 100. No two releases differ in 1,000 Python files, so others count too."""
    project = Project(testbed.cache, testbed.scratch, "3.2", "5.2", (".py", ".po", ".html", ".css", ".txt"))
    testbed.set_latency()
    with Pullwright(testbed) as program:
        testbed.review(program, project.take(100))
        small, large = (_with_peak(testbed, program, project, files) for files in (100, 1000))
    yield Row("Time for 1,000 files", large[0].seconds, small[0].seconds, "s", "100 files", max_ratio=12)
    yield Row("A worker's peak memory for 1,000 files", large[1], small[1], "MB", "100 files", max_ratio=3)
    yield Row("API requests, 1,000 files", large[0].requests, small[0].requests, "", "100 files", ceiling=12)


def workers(testbed):
    changes, rates = cycle(_small(testbed)), []
    with Pullwright(testbed) as program:
        _warm(testbed, program)
        for added in 0, 3:
            program.add_workers(added)
            jobs = len(program.workers) * JOBS_A_WORKER
            for model, rounds in (1, 1), (SLOW_MODEL, 2):  # the first gives every worker a job to warm up on
                opened = [testbed.open(change) for change in islice(changes, jobs * rounds)]
                testbed.set_latency(LATENCY, model)
                started = time.monotonic()
                testbed.deliver(program, opened)
                testbed.finish(program, opened)
            rates.append(len(opened) * 60 / (time.monotonic() - started))
    yield Row("Reviews a minute, four workers", rates[1], rates[0], "", "one worker", min_ratio=3.5)


def footprint(testbed):
    """Measure the Redis, memory and disk use by which a large installation is planned."""
    sample = testbed.samples[0]
    testbed.set_latency()
    with Pullwright(testbed) as program:
        testbed.review(program, sample.warm_up)
        before = program.stored()
        for change in sample.small:
            testbed.review(program, change)
        added = {key: size for key, size in program.stored().items() if key not in before}
        worker = program.megabytes(program.workers)
        caches = sum(downloads.megabytes_in(program.folder / name) for name in ("git", "cache"))
    kept = sum(size for key, size in added.items() if key.startswith(b"pullwright:pull:"))
    for what, size in ("run", sum(added.values()) - kept), ("history", kept):
        yield Row(f"Redis, a 10-file review's {what}", size / len(sample.small) / 1000, None, "KB")
    yield Row("A worker's memory between reviews", worker, None, "MB")
    yield Row("Disk for one repository: a Django release and its index", caches, None, "MB")


ALL = (receiver, burst, latency, requests, tokens, cpu, memory, install, size, workers, footprint)


def _small(testbed):
    """Return the small changes, alternating between repositories."""
    return [
        change for turn in zip(*(sample.small for sample in testbed.samples), strict=True) for change in turn
    ]


def _warm(testbed, program):
    testbed.set_latency()
    return [testbed.review(program, sample.warm_up) for sample in testbed.samples]


@cache
def _reviews(testbed, kind):
    with kind(testbed) as program:
        reviews = {"first": _warm(testbed, program)}
        testbed.set_latency(LATENCY)
        reviews[10] = [testbed.review(program, change) for change in _small(testbed)]
        reviews[100] = [testbed.review(program, sample.large) for sample in testbed.samples]
    return reviews


@cache
def _chunked(testbed):
    with PrAgent(testbed, chunking=True) as program:
        testbed.set_latency()
        testbed.review(program, testbed.samples[0].warm_up)
        return [testbed.review(program, sample.large) for sample in testbed.samples]


def _with_peak(testbed, program, project, files):
    """Review in a new worker, since a process seldom frees memory. Return the review and the peak memory."""
    program.stop_workers()
    program.add_workers(1)
    testbed.review(program, project.take(20))
    peak = 0
    with ThreadPoolExecutor() as thread:
        review = thread.submit(testbed.review, program, project.take(files))
        while not review.done():
            peak = max(peak, program.megabytes(program.workers))
            time.sleep(0.05)
    return review.result(), peak
