"""Proxies that share a quota through Redis: their waste, how fast news travels, and the cost."""

import asyncio
import os
import re
import sys
import time
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack
from functools import partial
from pathlib import Path

from api import Behaviour, serve
from cases import choose, run_in_folder
from drive import Case, drive
from figures import Figure, Results, report
from fleet_servers import Watcher, calling, kill, member, redis
from limiters import TokenBucket
from measure import JobError
from proxy_load import Requests
from proxy_servers import Setup, proxy, upstream
from servers import started

PROXIES = 8
JOB = Case(
    "bucket of 50/s, burst 25",
    Behaviour(lambda: TokenBucket(50, 25), latency=0.1),
    calls=1500,
    callers_per_proxy=8,
    max_waste=0.08,
    proxies=PROXIES,
)
MAX_WASTE_WITH_REDIS_KILLED = 0.3

MAX_WAIT_SPREAD_MS = 500
WAIT_ROUNDS = 5
# A member that never hears of the wait is still sending when the watch ends.
WAIT_WATCH_SECONDS = 1.2

MAX_TAKEOVER_SECONDS = 5
TAKEOVER_RATE = 100
TAKEOVER_WATCH_SECONDS = 8
# The share of the rate that counts as all of it, and the grain at which that is looked for.
IN_USE = 0.9
STEP_SECONDS = 0.25

MAX_CPU_RATIO = 1.1
CPU_ROUNDS = 7

# Members, and the calls a second of each. The first is the base for the others.
CROWDS = ((10, 1), (10, 2000), (1000, 1))
CROWD_SECONDS = 4
# "Does not grow", with room for noise. Ten members use only some 40 ms of CPU in all.
MAX_GROWTH = {"syncs": 1.1, "commands": 1.1, "CPU µs": 1.5}
SETTLE_SECONDS = 2


async def job(files: Path, *, shares: bool, kills: bool = False) -> list[Figure]:
    async with redis(files) as store:
        midway = partial(kill, store.server) if kills else lambda: None
        outcome = await drive(JOB, [store.flag] if shares else [], midway)
    bound = MAX_WASTE_WITH_REDIS_KILLED if kills else JOB.max_waste
    return [
        Figure("lost", outcome.lost, 0),
        Figure("refused", outcome.refused),
        Figure(f"seconds (ideal: {outcome.ideal:.1f})", outcome.seconds),
        Figure("fairness", outcome.fairness),
        Figure("waste", outcome.waste, bound if shares else None),
    ]


async def wait(files: Path) -> list[Figure]:
    """From a refusal that names a wait until the last request that any member sends."""
    api, spreads = Watcher(), []
    async with redis(files) as store, serve(api.answer) as origin, AsyncExitStack() as stack:
        members = [
            await stack.enter_async_context(member(origin, files, store.flag))
            for _ in range(PROXIES)
        ]
        # Each round has its own credential, so that no earlier wait holds it.
        for number in range(WAIT_ROUNDS):
            async with calling(members, f"round-{number}"):
                await asyncio.sleep(0.5)
                refused = await api.refuse_next(wait_seconds=30)
                await asyncio.sleep(WAIT_WATCH_SECONDS)
            spreads.append((api.arrivals[-1] - refused) * 1000)
    return [
        Figure("ms to reach every member, median", sorted(spreads)[WAIT_ROUNDS // 2]),
        Figure("ms to reach every member, worst", max(spreads), MAX_WAIT_SPREAD_MS),
    ]


async def takeover(files: Path) -> list[Figure]:
    """From the kill of one of two members until the other sends the whole rate, for good."""
    api = Watcher()
    async with redis(files) as store, serve(api.answer) as origin:
        join = partial(member, origin, files, store.flag, f"--rate={TAKEOVER_RATE}/s")
        async with join() as stays, join() as dies, calling([stays, dies] * 8, "one"):
            await asyncio.sleep(SETTLE_SECONDS + 1)
            kill(dies)
            killed = time.monotonic()
            await asyncio.sleep(TAKEOVER_WATCH_SECONDS)
    starts = [n * STEP_SECONDS for n in range(int((TAKEOVER_WATCH_SECONDS - 1) / STEP_SECONDS))]
    short = [at for at in starts if api.rate(killed + at, 1) < IN_USE * TAKEOVER_RATE]
    # A second passes the mark while up to a step of it is still at half the rate.
    seconds = None if starts[-1] in short else max(short, default=0) + 2 * STEP_SECONDS
    return [
        Figure("sends a second before the kill", api.rate(killed - 1, 1), TAKEOVER_RATE / IN_USE),
        Figure("seconds until its share is in use", seconds, MAX_TAKEOVER_SECONDS),
    ]


async def cpu(files: Path) -> list[Figure]:
    """The two proxies take turns, so that a slow spell of the machine falls on both."""
    seconds, replies = [0.0, 0.0], [0, 0]
    async with (
        redis(files) as store,
        upstream(files) as to,
        proxy("paceline", Setup(), to) as alone,
        proxy("paceline", Setup(command=("proxy", store.flag)), to) as joined,
    ):
        for is_warm in [False] + [True] * CPU_ROUNDS:
            for index, server in enumerate([alone, joined]):
                before = server.cpu_seconds()
                count = await Requests().send(server, 1, files)
                if is_warm:
                    seconds[index] += server.cpu_seconds() - before
                    replies[index] += count
    without, within = (spent / count * 1e6 for spent, count in zip(seconds, replies, strict=True))
    return [
        Figure("CPU µs a request, alone", without),
        Figure("CPU µs a request, with --redis", within),
        Figure("ratio", within / without, MAX_CPU_RATIO),
    ]


async def crowd(files: Path, members: int, calls: int) -> dict[str, float]:
    """What each member does, and costs Redis, in a second."""
    program = Path(os.environ["PACELINE_BIN"]).parent / "examples" / "fleet_crowd"
    if not program.exists():
        raise JobError(f"{program} is missing: build it with `cargo build --example fleet_crowd`")
    async with redis(files) as store:
        argv = [str(program), store.url, str(members), str(calls)]
        async with started(argv, "http://127.0.0.1:9", files / "crowd.log") as running:

            async def totals() -> tuple[float, dict[str, float]]:
                info = await store.info()
                return time.monotonic(), {
                    "calls": float(re.findall(r"calls (\d+)\n", running.log.read_text())[-1]),
                    "syncs": float(re.findall(r"calls=(\d+)", info["cmdstat_evalsha"])[0]),
                    "commands": float(info["total_commands_processed"]),
                    "CPU µs": (float(info["used_cpu_sys"]) + float(info["used_cpu_user"])) * 1e6,
                }

            await running.wait_for(r"calls (\d+)\n", running.log)
            await asyncio.sleep(SETTLE_SECONDS)
            began, before = await totals()
            await asyncio.sleep(CROWD_SECONDS)
            ended, after = await totals()
    return {name: (after[name] - before[name]) / (ended - began) / members for name in after}


async def redis_work(files: Path) -> list[Figure]:
    """Commands include those inside scripts, and CPU is Redis's own."""
    figures, base = [], dict[str, float]()
    for members, calls in CROWDS:
        each = await crowd(files, members, calls)
        for name, value in each.items():
            bound = base[name] * MAX_GROWTH[name] if base and name in MAX_GROWTH else None
            figures.append(Figure(f"{members} at {calls}/s: {name} a member-second", value, bound))
        base = base or each
    return figures


CASES: dict[str, Callable[[Path], Awaitable[list[Figure]]]] = {
    "shared": partial(job, shares=True),
    "unshared": partial(job, shares=False),
    "redis-killed": partial(job, shares=True, kills=True),
    "wait": wait,
    "takeover": takeover,
    "cpu": cpu,
    "redis-work": redis_work,
}


async def run(names: list[str], files: Path) -> Results:
    results = {}
    for name in names:
        print(f"running {name}", file=sys.stderr)
        results[name] = await CASES[name](files)
    return results


def main() -> None:
    choice = choose("fleet", __doc__, CASES)
    report(run_in_folder(partial(run, choice.names)), as_json=choice.json)


if __name__ == "__main__":
    main()
