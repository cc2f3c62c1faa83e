"""Drives one job through real proxies with a light client, and works out its waste."""

import asyncio
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import AsyncExitStack, suppress
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

import aiohttp

from api import OPENAI_ANSWER, Api, Behaviour
from servers import proxy

# A job is cut off at this multiple of its ideal time, and its unfinished calls count as lost.
CUT_OFF_FACTOR = 4
REQUEST = {"model": "bench", "messages": [{"role": "user", "content": "ping"}]}


@dataclass(frozen=True)
class Case:
    """A quota and a job."""

    quota: str
    behaviour: Behaviour
    calls: int
    callers_per_proxy: int
    max_waste: float
    proxies: int = 1
    excuses_opening: bool = False
    runs_alone: bool = False


@dataclass(frozen=True)
class Outcome:
    """One run. `excused` is the part of `refused` that `waste` leaves out."""

    calls: int
    callers: int
    lost: int
    refused: int
    excused: int
    seconds: float
    ideal: float
    waste: float | None
    calls_by_proxy: list[int]
    fairness: float | None
    longest_call_by_cost: dict[int, float]


def jain_fairness(shares: list[int]) -> float | None:
    if len(shares) < 2 or not any(shares):
        return None
    return sum(shares) ** 2 / (len(shares) * sum(share**2 for share in shares))


async def run_job(
    case: Case, origins: list[str], limit: float
) -> tuple[list[int], float, dict[int, float]]:
    """Returns the calls that succeeded through each proxy, the seconds, and the longest calls.

    All callers draw from one pile, so each proxy competes for the quota until the end.
    """
    succeeded: Counter[str] = Counter()
    costs = case.behaviour.costs
    longest = dict.fromkeys(sorted(costs), 0.0)

    async def caller(session: aiohttp.ClientSession, origin: str, pile: Iterator[int]) -> None:
        for call in pile:
            body = REQUEST | {"max_tokens": costs[call]} if costs else REQUEST
            began = time.monotonic()
            with suppress(aiohttp.ClientError):
                async with session.post(f"{origin}/v1/chat/completions", json=body) as reply:
                    if await reply.json() == OPENAI_ANSWER:
                        succeeded[origin] += 1
            if costs:
                longest[costs[call]] = max(longest[costs[call]], time.monotonic() - began)

    pile = iter(range(case.calls))
    async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)) as session:
        started = time.monotonic()
        callers = [caller(session, origin, pile) for origin in origins * case.callers_per_proxy]
        with suppress(TimeoutError):
            await asyncio.wait_for(asyncio.gather(*callers), limit)
        return [succeeded[origin] for origin in origins], time.monotonic() - started, longest


async def drive(
    case: Case, flags: Sequence[str] = (), midway: Callable[[], None] = lambda: None
) -> Outcome:
    """Gives each proxy `flags`, and calls `midway` when half of the ideal time has passed."""
    callers = case.proxies * case.callers_per_proxy
    ideal = case.behaviour.ideal_seconds(case.calls, callers)
    api = Api(case.behaviour)
    async with AsyncExitStack() as stack:
        scratch = Path(stack.enter_context(TemporaryDirectory(prefix="paceline-bench-")))
        upstream = await stack.enter_async_context(api.serve())
        flags = [*flags, "--provider=openai"] if case.behaviour.costs else flags
        origins = [
            await stack.enter_async_context(proxy(upstream, scratch / f"proxy-{index}.log", *flags))
            for index in range(case.proxies)
        ]
        stack.callback(asyncio.get_running_loop().call_later(ideal / 2, midway).cancel)
        shares, seconds, longest = await run_job(case, origins, CUT_OFF_FACTOR * ideal)
        refused = api.tally.refused

    lost = case.calls - sum(shares)
    excused = api.tally.refused_before_first_reply if case.excuses_opening else 0
    return Outcome(
        calls=case.calls,
        callers=callers,
        lost=lost,
        refused=refused,
        excused=excused,
        seconds=seconds,
        ideal=ideal,
        waste=None if lost else seconds / ideal - 1 + (refused - excused) / case.calls,
        calls_by_proxy=shares,
        fairness=jain_fairness(shares),
        longest_call_by_cost=longest,
    )
