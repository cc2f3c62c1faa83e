"""Anthropic's gzipped streams, and its quotas, which do not count cached input."""

import asyncio
from datetime import UTC, datetime, timedelta

from aiohttp import web

from gates import at_first
from mock_api import Seen
from replies import MESSAGE, anthropic_stream
from twins import Job, Outcome, Rig

ORIGIN = "https://api.anthropic.com"
# Each quota's limit for a minute, and what is left. Other work has spent over half, since paceline
# ignores a fuller quota. These calls take less than comes back, so the levels stay put.
QUOTAS = {
    "requests": (4000, 3990),
    "input-tokens": (450_000, 180_000),
    "output-tokens": (90_000, 36_000),
    "tokens": (540_000, 216_000),
}


def test_an_overload_at_the_start_of_a_gzipped_stream_is_retried(rig: Rig) -> None:
    overload = {"type": "error", "error": {"type": "overloaded_error", "message": "Overloaded"}}
    job = Job("anthropic_stream", calls=3)
    twins = rig.twins(job, gate=lambda: at_first(lambda: anthropic_stream([overload])))
    assert ["overloaded_error" in error for error in twins.alone.lost(job)] == [True] * 3
    twins.assert_no_worse(job)
    assert twins.paced.totals(ORIGIN) == (3, 3, 0)


async def cache_hit(seen: Seen) -> web.Response:
    seen.ran = True
    await asyncio.sleep(0.5)
    headers: dict[str, str] = {}
    for name, (limit, left) in QUOTAS.items():
        full = datetime.now(UTC) + timedelta(minutes=1 - left / limit)
        fields = {"limit": limit, "remaining": left, "reset": f"{full:%FT%TZ}"}
        headers |= {f"anthropic-ratelimit-{name}-{k}": str(v) for k, v in fields.items()}
    cached = {"cache_read_input_tokens": 50_000, "cache_creation_input_tokens": 0}
    return web.json_response(MESSAGE | {"usage": MESSAGE["usage"] | cached}, headers=headers)


def test_a_cached_prompt_is_not_held(rig: Rig) -> None:
    job = Job("anthropic_cached", calls=48, at_once=8)
    twins = rig.twins(job, gate=lambda: cache_hit)
    twins.assert_both_work(job)
    assert twins.paced.totals(ORIGIN) == (job.calls, 0, 0)

    def overlap(outcome: Outcome) -> int:
        return max(seen.in_flight for seen in outcome.seen[job.calls // 2 :])

    # If cached tokens were counted, the input quota would let only three calls overlap.
    assert overlap(twins.paced) == overlap(twins.alone) == job.at_once
