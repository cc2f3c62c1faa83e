"""Callers that give up, here after httpx's default of 5 s, and what the summary says of them."""

import pytest

from gates import at_first, error, rate_limit
from twins import Job, Rig

ORIGIN = "https://api.example.com"


@pytest.mark.parametrize("flag", ["--host=api.example.com", f"--env=API_URL={ORIGIN}"])
def test_no_order_runs_twice_on_a_slow_quota(rig: Rig, flag: str) -> None:
    job = Job("httpx_tenacity", "$API_URL/orders", calls=64, at_once=64)
    twins = rig.twins(
        job, flags=[flag], env={"API_URL": ORIGIN}, gate=lambda: rate_limit(5, burst=5, work=1)
    )
    assert twins.alone.repeats(job) == 0
    twins.assert_both_work(job)
    assert twins.paced.totals(ORIGIN).failed == 0


def test_callers_that_never_came_back_have_failed(rig: Rig) -> None:
    job = Job("httpx", f"{ORIGIN}/items", calls=8, at_once=8)
    alone, paced = rig.twins(
        job,
        flags=["--host=api.example.com"],
        gate=lambda: at_first(lambda: error(429, {"retry-after": "30"})),
    )
    assert len(alone.lost(job)) == len(paced.lost(job)) == job.calls
    assert paced.totals(ORIGIN).failed == job.calls
    assert paced.said("left")


def test_a_closed_port_is_named(rig: Rig) -> None:
    job = Job("httpx", "https://closed.example.com/items")
    alone, paced = rig.twins(job, flags=["--host=closed.example.com"])
    assert len(alone.lost(job)) == len(paced.lost(job)) == 1
    assert paced.said("refused")
    assert not paced.said("server is failing")
    assert paced.totals("https://closed.example.com").failed == 1
