"""Each kind of key in Redis, with the product's reader for it."""

import json
import re
from collections.abc import Callable
from dataclasses import dataclass

from pydantic import TypeAdapter, create_model

from pullwright.agent.state import AgentTask
from pullwright.config.models import ReviewConfig
from pullwright.review.findings import Review
from pullwright.review.history.state import ReviewHistory
from pullwright.review.questions import QuestionReply
from worker.github.models import RepoLocation
from worker.housekeeping import deliveries
from worker.housekeeping.repositories import Removal
from worker.jobs import install, setbacks, turns
from worker.jobs.agent import desk, signing
from worker.jobs.agent.inbox import Said
from worker.jobs.agent.memory import Memory, OwnBranch
from worker.jobs.agent.publish import PushRecord
from worker.jobs.review.check_run import ReviewCheckpoint
from worker.pulls import policy
from worker.pulls.notes import Note, Notes
from worker.pulls.record import PullRecord, PullStore, ShadowStore
from worker.pulls.standing import Override, Standing
from worker.queue import last_word
from worker.queue.control import kept_job
from worker.queue.messages import Job, ReviewJob
from worker.runs import answers
from worker.runs.details import details
from worker.runs.encoding import decode
from worker.runs.ignored import IgnoredEvent
from worker.runs.record import Run, Spend, Step
from worker.runs.store import RunLog, RunStore
from worker.store.agent_record import AgentRecord


@dataclass(frozen=True)
class Kind:
    """Both functions take the key's entries. With no `read`, it holds only names, ids and numbers."""

    shape: object = None
    read: Callable | None = None  # also takes Redis and the key's variable parts
    stored: Callable = lambda entries: [json.loads(text) for _, text in entries]


def _unwrapped(entries):
    return [json.loads(text)["value"] for _, text in entries]


def _plain(shape):
    """For what the product reads with the model alone."""

    async def read(entries, *_):
        return [TypeAdapter(shape).validate_json(text) for _, text in entries]

    return Kind(shape, read)


def _encoded(shape):
    async def read(entries, *_):
        return [decode(text.encode(), shape) for _, text in entries]

    return Kind(shape, read, _unwrapped)


def _one(shape, reader, **options):
    async def read(_, *place):
        return [await reader(*place)]

    return Kind(shape, read, **options)


def _saved(name, shape):
    return _one(shape, lambda redis, run: RunLog(redis, run).load(name, shape), stored=_unwrapped)


async def _queued(entries, *_):
    return [TypeAdapter(Job).validate_python(job) for job in _arguments(entries)]


def _arguments(entries):
    return [json.loads(text)["a"][0] for _, text in entries]


def _parts(entries):
    return [{name: json.loads(text) for name, text in entries if name != "revision" and text != "null"}]


_Policy = create_model(
    "Policy", **{name: (ReviewConfig.model_fields[name].annotation, ...) for name in policy._KEPT}
)

SAVED = {
    "agent": AgentRecord,
    "publication": PushRecord,
    "signed": signing.SignedCommit,
    "review": ReviewCheckpoint,
    "holder": ReviewCheckpoint,
    "result": Review,
    "reply": QuestionReply,
    "labels": install.LabelCheckpoint,
    "waited": turns._Waited,
    "owed": last_word._Owed,
    "place": RepoLocation,
    **dict.fromkeys(["outages", "damage", "full disk", "lag"], setbacks._Count),
}

# A word in capitals is a variable part.
LASTING = {
    "arq:job:ID": Kind(Job, _queued, _arguments),
    "format": Kind(),
    "delivery:NAME": Kind(),
    "runs": Kind(),
    "queue:NAME": Kind(),
    "later": _plain(ReviewJob),
    "run:ID": _one(Run, lambda redis, run: RunStore(redis).get(run)),
    "run:ID:steps": Kind(Step, lambda _, redis, run: RunStore(redis).steps(run)),
    **{f"run:ID:saved:{name}": _saved(name, shape) for name, shape in SAVED.items()},
    "run:ID:answers": _encoded(answers._Entry),
    "run:ID:orders": _plain(Said),
    "run:ID:job": _one(Job, kept_job),
    "run:ID:shown": _one(None, details, stored=_parts),
    "run:ID:usage": Kind(Spend),
    "run:ID:stop": Kind(),
    "run:ID:retried": Kind(),
    "pull:REPO:NUMBER": _one(PullRecord, lambda *place: PullStore(*place).load(), stored=_unwrapped),
    "pull:REPO:NUMBER:shadow": _one(
        ReviewHistory, lambda *place: ShadowStore(*place).load(), stored=_unwrapped
    ),
    "pull:REPO:NUMBER:check": _plain(Standing | Override),
    "pull:REPO:NUMBER:explained": Kind(),
    "pull:REPO:policy": _one(_Policy, policy.last_policy),
    "notes": Kind(),
    "notes:REPO": Kind(Note, lambda _, redis, repo: Notes(redis).of(repo)),
    "agent:REPO:NUMBER:runs": _plain(desk.Entry),
    "agent:REPO:NUMBER:halts": _plain(desk._Halt),
    "agent:REPO:NUMBER:task": _encoded(AgentTask),
    "agent:REPO:NUMBER:orders": Kind(),
    "agent:REPO:NUMBER:tries": Kind(),
    "facts:REPO": _one(None, lambda *place: Memory(*place).facts()),
    "branches:REPO:NAME": _one(OwnBranch, lambda redis, repo, name: Memory(redis, repo).branch(name)),
    "outbox": Kind(),
    "outbox:ID": Kind(),  # sent as it is
    "redelivery": _encoded(deliveries._Books),
    "repositories": Kind(),
    "removals": _plain(Removal),
    "ignored": _plain(IgnoredEvent),
    "stats": Kind(),
    "stats:DATE": Kind(),
    "outcomes": Kind(),
    "outcomes:REPO": Kind(),
    "daily:REPO:DATE": Kind(),
    "metrics": Kind(),
}

# Locks, places in line and the like: nothing is lost with them.
DISPOSABLE = (
    "arq:in-progress:ID",
    "arq:retry:ID",
    "lease:NAME",
    "run:ID:limited",
    "ordering:NAME",
    "session:NAME",
    "throttle:known:NAME",
    "throttle:NAME",
    "worker:NAME",
    "workers",
    "daily:REPO:holds",
    "pace:NAME",
    "slots:NAME",
    "lines:NAME",
    "redelivery:pause",
    "redelivery:limited",
    "expiry",
    "probe",
)

_VARIABLES = {"ID": r"(\w+)", "REPO": r"(\d+)", "NUMBER": r"(\d+)", "DATE": r"([\d-]+)", "NAME": "(.+)"}


def kind_of(key):
    """Its kind's name, and its variable parts."""
    for name in (*LASTING, *DISPOSABLE):
        pattern = ":".join(_VARIABLES.get(part, re.escape(part)) for part in name.split(":"))
        if match := re.fullmatch(pattern, key.removeprefix("pullwright:")):
            return name, match.groups()
    raise AssertionError(f"{key} is a new kind of key. {NEW_KIND}")


RECORD = "python -m tests.formats.record"
NEW_KIND = (
    "Add it to LASTING or DISPOSABLE in tests/formats/kinds.py. If it lasts, have tests/formats/story.py "
    f"make one, and run `{RECORD}`. See docs/upgrading.md."
)
