"""Ways for an API to be difficult. Each twin gets a new gate."""

import asyncio
import time
from collections import Counter
from collections.abc import Callable

from aiohttp import web

from mock_api import Gate, Seen


def error(status: int, headers: dict[str, str] | None = None) -> web.Response:
    body = {"error": {"type": "api_error", "message": "Not now"}}
    return web.json_response(body, status=status, headers=headers)


def rate_limit(per_second: float, burst: int, work: float = 0) -> Gate:
    """A bucket for each key, which no header reveals. A call that gets in takes `work` seconds."""
    buckets: dict[str, tuple[float, float]] = {}

    async def gate(seen: Seen) -> web.Response | None:
        now = time.monotonic()
        tokens, then = buckets.get(seen.job, (burst, now))
        tokens = min(burst, tokens + (now - then) * per_second)
        if tokens < 1:
            return error(429)
        buckets[seen.job] = (tokens - 1, now)
        seen.ran = True
        await asyncio.sleep(work)
        return None

    return gate


def outage(after_requests: int, seconds: float) -> Gate:
    arrivals: list[float] = []

    async def gate(_: Seen) -> web.Response | None:
        arrivals.append(time.monotonic())
        since = arrivals[after_requests:]
        return error(503) if since and since[-1] - since[0] < seconds else None

    return gate


def at_first(answer: Callable[[], web.Response], times: int = 1, ran: bool = False) -> Gate:
    """Gives `answer` to the first sends of each call."""
    sends: Counter[tuple[str, str]] = Counter()

    async def gate(seen: Seen) -> web.Response | None:
        sends[seen.job, seen.call] += 1
        if sends[seen.job, seen.call] > times:
            return None
        seen.ran = ran
        return answer()

    return gate
