"""Runs one job against a real limiter, through paceline or with a rival."""

import asyncio
import itertools
import time
from collections.abc import Iterator
from contextlib import AsyncExitStack, suppress
from dataclasses import dataclass
from http import HTTPStatus
from pathlib import Path

import aiohttp

from drive import REQUEST
from real_cases import Case
from real_rivals import RIVALS, NoRetries, Policy
from servers import paceline

CUT_OFF_FACTOR = 5
REFUSALS = (HTTPStatus.TOO_MANY_REQUESTS, HTTPStatus.SERVICE_UNAVAILABLE)


@dataclass(frozen=True)
class Job:
    """One run of one row with one client. The case's limit is already scaled."""

    row: str
    client: str
    run: int
    case: Case
    calls: int
    callers: int
    ideal: float

    @property
    def name(self) -> str:
        """Also the first segment of the path on which its limiter stands."""
        return f"{self.row}_{self.client}_{self.run}"


@dataclass(frozen=True)
class Ending:
    """What the callers saw."""

    succeeded: int
    lost: int
    seconds: float


async def call(session: aiohttp.ClientSession, method: str, url: str, policy: Policy) -> bool:
    body = REQUEST if method == "POST" else None
    retries = itertools.count()
    while True:
        await policy.turn()
        try:
            async with session.request(method, url, json=body) as reply:
                await reply.read()
        except aiohttp.ClientError:
            return False
        policy.note(refused=reply.status in REFUSALS)
        if reply.status not in REFUSALS:
            return reply.status == HTTPStatus.OK
        delay = policy.delay(next(retries), reply.headers.get("Retry-After"))
        if delay is None:
            return False
        await asyncio.sleep(delay)


async def run_job(job: Job, origin: str, files: Path) -> Ending:
    results: list[bool] = []
    upstream, clients = f"{origin}/{job.name}", job.case.clients

    async def caller(base: str, policy: Policy, pile: Iterator[int]) -> None:
        for _ in pile:
            results.append(await call(session, job.case.method, f"{base}/items", policy))

    async with AsyncExitStack() as stack:
        callers = []
        for index in range(clients):
            policy: Policy
            if job.client in RIVALS:
                base, policy = upstream, RIVALS[job.client]()
            else:
                proxy = paceline(
                    ["proxy", *job.case.flags], upstream, files / f"{job.name}-{index}"
                )
                base, policy = await stack.enter_async_context(proxy), NoRetries()
            pile = iter(range(index, job.calls, clients))
            callers += [(base, policy, pile)] * len(range(index, job.callers, clients))
        connector, untimed = aiohttp.TCPConnector(limit=0), aiohttp.ClientTimeout()
        session = aiohttp.ClientSession(connector=connector, timeout=untimed)
        await stack.enter_async_context(session)
        began = time.monotonic()
        with suppress(TimeoutError):
            async with asyncio.timeout(CUT_OFF_FACTOR * job.ideal):
                await asyncio.gather(*itertools.starmap(caller, callers))
        return Ending(results.count(True), results.count(False), time.monotonic() - began)
