"""Who sends a call again after it ran and got a 500: paceline, the SDK or nobody."""

from functools import cache

import pytest

from gates import at_first, error, outage
from twins import NODES, Job, Rig, Twins

# The SDK's own count of retries, on each send that reaches the server.
PACELINE, SDK, NOBODY = ["0", "0"], ["0", "1"], ["0"]
REPEATED_BY = {
    "openai": PACELINE,
    "responses": PACELINE,
    "anthropic": PACELINE,
    "files_create": SDK,
    "server_tool": NOBODY,
    "conversation": NOBODY,
    "additional_tools": NOBODY,
    "tool_addition": NOBODY,
    "thread": NOBODY,
}


@cache
def failing_once(rig: Rig) -> Twins:
    return rig.twins(*map(Job, REPEATED_BY), gate=lambda: at_first(lambda: error(500), ran=True))


@pytest.mark.parametrize("client", REPEATED_BY)
def test_who_repeats(rig: Rig, client: str) -> None:
    (alone, paced), job = failing_once(rig), Job(client)
    assert [seen.sdk_retries for seen in alone.sent(job)] == SDK
    assert [seen.sdk_retries for seen in paced.sent(job)] == REPEATED_BY[client]
    assert paced.requests(job) == alone.requests(job)
    assert bool(paced.lost(job)) == (REPEATED_BY[client] == NOBODY)


@pytest.mark.parametrize("runtime", NODES)
def test_stripes_oauth_code_is_not_spent_again(rig: Rig, runtime: str) -> None:
    job = Job("stripe_oauth")
    alone, paced = rig.twins(
        job,
        runtime=runtime,
        flags=["--host", "*.stripe.com"],
        gate=lambda: at_first(lambda: error(500), times=3, ran=True),
    )
    assert paced.requests(job) == alone.requests(job)
    assert paced.repeats(job) <= alone.repeats(job)
    assert paced.totals("https://connect.stripe.com").retries == 0


def test_a_short_outage_loses_no_responses(rig: Rig) -> None:
    job = Job("responses", calls=200, at_once=32)
    twins = rig.twins(job, gate=lambda: outage(after_requests=50, seconds=0.8))
    twins.assert_both_work(job)
    sends = len(twins.paced.seen)
    assert sends > job.calls
    assert twins.paced.totals("https://api.openai.com") == (job.calls, sends - job.calls, 0)
