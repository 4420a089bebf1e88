"""The periods that follow from PULLWRIGHT_LEASE_SECONDS."""

import asyncio

import pytest

from worker.base.interrupts import LeaseLost
from worker.leases import LEASE_TIMING, LeaseTiming, renewing_lease


def test_the_default_periods():
    timing = LeaseTiming()
    assert (timing.job_lock, timing.resource_lock) == (10, 20)
    assert (timing.renewal_interval, timing.renewal_timeout) == (2, 8)
    assert (timing.heartbeat_interval, timing.heartbeat_timeout, timing.sweep_interval) == (3, 15, 5)


@pytest.mark.parametrize("seconds", [2, 5, 10, 300])
def test_a_renewal_ends_before_the_lock_expires(seconds):
    timing = LeaseTiming(seconds)
    assert timing.renewal_interval + timing.renewal_timeout <= seconds


def test_a_long_lease_does_not_delay_maintenance():
    assert LeaseTiming(300).sweep_interval == LeaseTiming().sweep_interval


async def test_work_stops_with_a_short_lease_when_redis_hangs(monkeypatch):
    monkeypatch.setattr(LEASE_TIMING, "job_lock", 2)
    with pytest.raises(LeaseLost):
        async with renewing_lease(asyncio.Event().wait):
            await asyncio.sleep(6)  # less than the timeout of other calls to Redis
