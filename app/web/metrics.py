"""`GET /metrics`, in Prometheus's format. All figures come from Redis, so every receiver reports the same."""

import asyncio
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import accumulate
from typing import get_args

from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily, Metric
from prometheus_client.utils import floatToGoString
from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response
from starlette.routing import Route

from app.web.auth import Authenticator
from worker.base import metrics
from worker.messages import Queue
from worker.queue import fleet
from worker.redis import REDIS_OUTAGE_ERRORS, REDIS_TIMEOUT_SECONDS, Redis
from worker.store import stats
from worker.store.limits import count_waiting_for_slot

_Totals = dict[metrics.Series, float]


@dataclass(frozen=True)
class _Collector:
    families: list[Metric]

    def collect(self) -> Iterable[Metric]:
        return self.families


def metrics_route(redis: Redis, auth: Authenticator) -> Route:
    async def endpoint(request: Request) -> Response:
        if not auth.has_token(request):
            reason = "Send the admin token as `Authorization: Bearer TOKEN`.\n"
            return PlainTextResponse(reason, 401, {"WWW-Authenticate": "Bearer"})
        try:
            async with asyncio.timeout(REDIS_TIMEOUT_SECONDS):
                await stats.flush_metrics(redis)
                totals, families = await stats.load_metric_totals(redis), await _gauges(redis)
        except REDIS_OUTAGE_ERRORS:
            return PlainTextResponse("Redis is unavailable.\n", 503)
        families += [_counter(counter, totals) for counter in metrics.COUNTERS]
        families += [_histogram(histogram, totals) for histogram in metrics.HISTOGRAMS]
        return Response(generate_latest(_Collector(families)), media_type=CONTENT_TYPE_LATEST)

    return Route("/metrics", endpoint)


async def _gauges(redis: Redis) -> list[Metric]:
    jobs = GaugeMetricFamily("pullwright_queue_jobs", "Jobs that have not ended.", labels=["queue", "state"])
    workers = GaugeMetricFamily("pullwright_workers", "Live worker processes.", labels=["queue"])
    live = await fleet.live_workers(redis)
    for lane, depth in (await fleet.queue_depths(redis)).items():
        workers.add_metric([lane], sum(lane in worker.lanes for worker in live))
        for state in "waiting", "running", "deferred":
            jobs.add_metric([lane, state], getattr(depth, state))
    held = GaugeMetricFamily("pullwright_runs_held_back", "Runs in line for a slot.", labels=["queue"])
    for queue in get_args(Queue):
        held.add_metric([queue], await count_waiting_for_slot(redis, queue))
    return [jobs, workers, held]


def _counter(counter: metrics.Counter, totals: _Totals) -> Metric:
    family = CounterMetricFamily(f"pullwright_{counter.name}", counter.meaning, labels=counter.labels)
    for series in sorted(series for series in totals if series[0] == counter.name):
        family.add_metric(series[1:], totals[series])
    return family


def _histogram(histogram: metrics.Histogram, totals: _Totals) -> Metric:
    family = HistogramMetricFamily(f"pullwright_{histogram.name}", histogram.meaning, labels=histogram.labels)
    for series in sorted({series[:-1] for series in totals if series[0] == histogram.name}):
        counts = accumulate(totals.get((*series, str(bound)), 0) for bound in histogram.bounds)
        buckets = list(zip(map(floatToGoString, histogram.bounds), counts, strict=True))
        family.add_metric(series[1:], buckets, totals[*series, "sum"])
    return family
