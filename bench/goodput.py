"""An upstream of fixed capacity, and clients that keep coming however it fares."""

import asyncio
import heapq
import time
from collections import Counter
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import aiohttp
from aiohttp import web

from api import serve

WORKERS = 10
WORK_SECONDS = 0.05
CAPACITY = WORKERS / WORK_SECONDS
# A later answer is of no use to its client.
DEADLINE_SECONDS = 1.0


@asynccontextmanager
async def queueing_upstream() -> AsyncIterator[str]:
    """Serves in order from an endless queue, and spends time even on a client that has left."""
    free_at = [0.0] * WORKERS

    async def answer(_: web.BaseRequest) -> web.Response:
        now = time.monotonic()
        done_at = max(now, free_at[0]) + WORK_SECONDS
        heapq.heapreplace(free_at, done_at)
        await asyncio.sleep(done_at - now)
        return web.Response(text="ok")

    async with serve(answer, cancels=True) as origin:
        yield origin


async def offer(origin: str, rate: float, seconds: float) -> Counter[str]:
    """Counts the calls that were `good`, `shed` and `late`. Nobody retries."""
    timeout = aiohttp.ClientTimeout(total=DEADLINE_SECONDS)
    connector = aiohttp.TCPConnector(limit=0)
    async with aiohttp.ClientSession(connector=connector, timeout=timeout) as session:

        async def call() -> str:
            try:
                async with session.get(origin) as response:
                    await response.read()
                    return "good" if response.ok else "shed"
            except TimeoutError:
                return "late"

        began, calls = time.monotonic(), []
        for index in range(round(rate * seconds)):
            await asyncio.sleep(began + index / rate - time.monotonic())
            calls.append(asyncio.create_task(call()))
        return Counter(await asyncio.gather(*calls))
