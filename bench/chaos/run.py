"""One run: start everything, play the plan, wait for quiet, judge."""

import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import get_args

import psutil
from redis import Redis
from redis.exceptions import RedisError

from app.demo import simulator_settings
from app.manifest import load_manifest
from app.simulator.github import Simulator
from bench.chaos.fleet import Fleet
from bench.chaos.havoc import Killer, github_hits, plant
from bench.chaos.judge import Verdict, judge, sandbox_processes, sandboxes_in
from bench.chaos.model import Script
from bench.chaos.people import Event, People
from bench.chaos.plan import Step
from bench.chaos.relay import Relay
from pullwright.settings import Settings
from tests.support.model_server import ModelServer
from tests.support.redis import RedisServer
from worker.messages import Queue
from worker.store.keys import SCHEDULED_REVIEWS_KEY, queue_key

_BACKLOG = 30  # people wait while there are more jobs, so that the kills are spread over the work
_PATIENCE = 120  # seconds in which the App writes nothing to GitHub
_LONGEST_PAUSE = 5
_SWEEP_SECONDS = 30


@dataclass(frozen=True)
class Outcome:
    verdict: Verdict
    events: list[Event]
    machines: Path
    figures: dict[str, dict[str, int]]


@contextmanager
def chaos(
    plan: list[Step], seed: int, folder: Path, tell: Callable[[str], None] = print
) -> Iterator[Outcome]:
    """Inside the block the App has been stopped, and the simulator still answers."""
    manifest, machines, script = load_manifest(), folder.resolve() / "machines", Script()
    with Simulator(folder / "github", manifest.default_permissions, manifest.default_events, 10**9) as github:
        with ExitStack() as stack:
            stack.callback(_end_sandboxes, machines)
            model = stack.enter_context(ModelServer())
            model.handlers, model.respond = {}, script
            settings = Settings(openai_base_url=model.url, model="scripted", sandbox="bubblewrap")
            settings = simulator_settings(github, settings, machines).model_copy(
                update={"redelivery_seconds": 2}
            )
            fleet = stack.enter_context(Fleet(machines, settings, stack.enter_context(RedisServer())))
            relay = stack.enter_context(Relay(fleet.receivers, seed))
            killer = stack.enter_context(Killer(fleet, seed))
            github.webhook_url = relay.url
            people, watch = People(github, folder / "clone"), _Watch(github, fleet.redis.client)
            watch.until(lambda: len(fleet.redis.client.keys("pullwright:worker:agent:*")) == 3)
            for step in plan:
                watch.until(lambda: watch.jobs() < _BACKLOG)
                _arm(step, github, script, relay, killer)
                people.act(step)
                if step.number % 100 == 99:
                    tell(f"{step.number + 1} events")
            is_quiet = watch.until(lambda: killer.is_idle() and relay.is_idle() and watch.is_quiet())
            watch.until(lambda: not sandboxes_in(machines), _SWEEP_SECONDS)
            verdict = judge(people.events, machines)
            if not is_quiet:
                verdict.lost.append(f"the App never came to rest: {watch.jobs()} jobs are left")
        attempts = github.deliveries
        figures = {
            "events": Counter(event.kind for event in people.events),
            "deliveries": {
                "distinct": len({each.guid for each in attempts}),
                "asked for again": sum(each.redelivery for each in attempts),
                "answered 503": sum(each.status_code == 503 for each in attempts),
                **relay.fates,
            },
            "kills": {**killer.kills, "receiver": relay.kills},
            "kills that cut work off": {**killer.hits, "receiver": relay.kills_that_hit},
            "GitHub faults planted": Counter(step.github_fault.kind for step in plan if step.github_fault),
            "GitHub requests that failed": github_hits(github),
            "model faults planted": Counter(step.model_fault for step in plan if step.model_fault),
            "model requests that failed": script.hits,
            "other": {
                "runs cut off": killer.runs_cut,
                "pauses shortened": watch.shortened,
                "GitHub requests": len(github.requests),
                "model requests": len(model.requests),
            },
            "exits that were no kill": fleet.exits,
        }
        yield Outcome(verdict, people.events, machines, figures)


def _arm(step: Step, github: Simulator, script: Script, relay: Relay, killer: Killer) -> None:
    if step.github_fault:
        plant(github, step.github_fault)
    if step.model_fault:
        script.arm(step.model_fault)
    for victim in step.kills:
        if victim == "receiver":
            relay.kill_a_receiver()
        else:
            killer.want(victim)


def _end_sandboxes(machines: Path) -> None:
    for process in sandbox_processes(machines):
        with suppress(psutil.NoSuchProcess):
            process.kill()


class _Watch:
    """Looks into Redis to know when to go on, never to judge."""

    def __init__(self, github: Simulator, redis: Redis) -> None:
        self._github, self._redis = github, redis
        self._queues = [queue_key(lane) for lane in (*get_args(Queue), "command")]
        self.shortened = 0

    def until(self, condition: Callable[[], bool], seconds: float = _PATIENCE) -> bool:
        """False once the App has posted nothing for that long."""
        seen, deadline = len(self._github.requests), time.monotonic() + seconds
        while time.monotonic() < deadline:
            with suppress(RedisError):
                self._shorten_pauses()
                if condition():
                    return True
            time.sleep(0.2)
            new = self._github.requests[seen:]
            seen += len(new)
            if any(each.method != "GET" and each.path.startswith("/repos/") for each in new):
                deadline = time.monotonic() + seconds
        return False

    def jobs(self) -> int:
        with self._redis.pipeline() as at_once:  # a job moves between them
            for key in (*self._queues, SCHEDULED_REVIEWS_KEY):
                at_once.zcard(key)
            return sum(at_once.execute())

    def is_quiet(self) -> bool:
        """A job's last write can cause a delivery, and that another job."""
        attempts = self._github.deliveries
        arrived = {each.guid for each in attempts if 200 <= (each.status_code or 0) < 300}
        is_all_in = all(each.guid in arrived for each in attempts)
        return is_all_in and not self.jobs() and len(self._github.deliveries) == len(attempts)

    def _shorten_pauses(self) -> None:
        """The App waits for minutes after an outage."""
        for key, unit in (*((queue, 1000) for queue in self._queues), (SCHEDULED_REVIEWS_KEY, 1)):
            latest = (time.time() + _LONGEST_PAUSE) * unit
            for member in self._redis.zrangebyscore(key, f"({latest}", "+inf"):
                self.shortened += self._redis.zadd(key, {member: int(latest)}, xx=True, ch=True)
