"""Checkpoints and their encoding, steps, and locks."""

import asyncio
import secrets
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from pydantic import BaseModel

from pullwright.masking import register_secret
from tests.queue.harness import eventually
from worker.base.interrupts import LeaseLost
from worker.leases import LEASE_TIMING
from worker.store.codec import UnreadableValue, decode, encode

LOCK = "pullwright:lease:issue"


@dataclass
class Point:
    x: int


class State(BaseModel):
    text: str = ""
    patch: bytes = b""
    free: Any = None
    counts: dict[int, float] = {}
    seen: set[tuple[str, int]] = set()
    point: Point | None = None
    path: Path | None = None
    at: datetime | None = None


async def test_a_checkpoint_round_trips_and_belongs_to_one_run(queue):
    secret = secrets.token_hex()
    register_secret(secret)
    state = State(
        text=f"{secret} \0 \r\n \udcff \ud83d\ude00 😀",
        patch=bytes(range(256)),
        free={"$bytes": "not base64", "$pairs": [1]},
        counts={1: float("inf")},
        seen={("a", 1)},
        point=Point(1),
        path=Path("caf\udce9"),
        at=datetime.now(UTC),
    )
    await queue.store.context("one").save("state", state)
    assert await queue.store.context("one").load("state", State) == state
    assert await queue.store.context("one").load("other", State) is None
    assert await queue.store.context("two").load("state", State) is None


KEYS = st.text() | st.sampled_from(["$bytes", "$pairs", "version"]) | st.integers()
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.binary() | KEYS,
    lambda inner: st.lists(inner) | st.dictionaries(KEYS, inner),
    max_leaves=10,
)


@settings(deadline=None, suppress_health_check=list(HealthCheck))
@given(VALUES)
def test_any_value_round_trips(value):
    assert repr(decode(encode(State(free=value)), State).free) == repr(value)


def test_a_dict_key_that_is_not_utf8_round_trips():
    state = State(free={"caf\udce9": 1})
    assert decode(encode(state), State) == state


@pytest.mark.parametrize(
    ("stored", "cause"),
    [
        (b'{"value": {}}', "not in format version 1"),
        (b'{"version": 1, "value": {"text": 1}}', "text: Input should be a valid string"),
        (b"{", "not JSON"),
    ],
)
def test_an_unreadable_value_names_the_cause(stored, cause):
    with pytest.raises(UnreadableValue, match=cause):
        decode(stored, State)


async def test_steps_are_in_order_masked_and_bounded(queue):
    secret, context = secrets.token_hex(20_000), queue.store.context("one")
    register_secret(secret)
    await context.add_step("first", f"a {secret} \udcff")
    await context.add_step("second", "line\n" * 100_000)
    first, second = await queue.store.steps("one")
    assert (first.name, first.detail) == ("first", "a [masked] ?")
    assert second.name == "second"
    assert len(second.detail) < 21_000


async def test_recent_runs_come_newest_first(queue):
    assert await queue.store.recent(5) == []
    assert await queue.store.get("unknown") is None
    runs = [await queue.add() for _ in range(5)]
    assert [run.id for run in await queue.store.recent(3)] == runs[:1:-1]
    assert await queue.store.recent(0) == []


async def test_one_run_at_a_time_holds_a_lock(queue):
    one, two = queue.store.context("one"), queue.store.context("two")
    with pytest.raises(TimeoutError, match="its own"):
        async with one.try_lock("issue") as held:
            assert held
            for name, free in [("issue", False), ("other", True), ("issue", False)]:
                async with two.try_lock(name) as held:
                    assert held == free
            raise TimeoutError("its own")
    async with two.try_lock("issue") as held:
        assert held


async def hold(context):
    async with context.try_lock("issue"):
        await asyncio.Event().wait()


async def test_an_interrupted_run_gets_its_lock_back(queue):
    task = asyncio.create_task(hold(queue.store.context("one")))
    await eventually(lambda: queue.server.client.exists(LOCK))
    task.cancel()
    await asyncio.wait([task])
    assert queue.server.client.ttl(LOCK) > 0
    for run_id, expected in [("two", False), ("one", True)]:
        async with queue.store.context(run_id).try_lock("issue") as held:
            assert held == expected


async def test_a_lock_is_renewed_and_its_loss_stops_the_work(queue, monkeypatch):
    monkeypatch.setattr(LEASE_TIMING, "job_lock", 2)
    redis, task = queue.server.client, asyncio.create_task(hold(queue.store.context("one")))
    await eventually(lambda: redis.persist(LOCK))
    await eventually(lambda: redis.ttl(LOCK) > 0)
    assert redis.ttl(LOCK) <= 4
    redis.set(LOCK, "two")
    with pytest.raises(LeaseLost):
        await task
    assert redis.get(LOCK) == "two"
