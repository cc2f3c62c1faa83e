"""Sends calls through two proxies and two gateways to a ledger, while all around them fails.

Exits 1 if a call is lost or runs twice, a process grows or ends, or some fault never happened.
"""

import argparse
import asyncio
import itertools
import random
import sys
import time
from collections import Counter, defaultdict
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from functools import partial
from pathlib import Path

import aiohttp

from api import serve
from cases import run_in_folder
from configured import Paceline, configured
from figures import Figure, Results, report
from fleet_servers import kill, redis
from proxy_servers import KIB
from servers import free_port
from soak_clients import CALLS_PER_SECOND, STORES, UNSAFE, Clients
from soak_ledger import BURST, FAULTS, Ledger

# Timeouts are short and bounds are low, so that each is reached during the warm-up.
COMMON = """
redis = "{fleet}"
workers = {workers}
[limits]
stall_timeout = "2s"
"""
UPSTREAM = """
[upstream.{name}]
url = "{url}"
prefix = "/{name}"
max_wait = "3s"
attempt_timeout = "4s"
base = "50ms"
max_keys = 500
"""
GATEWAY = """
[gateway.{name}]
url = "{url}"
prefix = "/{name}"
key = "header:Authorization"
rate = "15/s"
total_rate = "400/s"
timeout = "3s"
idempotency = "{store}"
key_ttl = "2m"
"""
DURABLE = ("--appendonly", "yes", "--appendfsync", "always")
# How long a Redis lives, and stays away: sometimes for longer than any lease.
REDIS_LIFE, REDIS_ABSENCE = (15, 35), (0.1, 6)

# aiohttp uses its idle connections in turn, so with a longer time it keeps all that a backlog made.
CLIENT_IDLE_SECONDS = 0.25
SAMPLE_SECONDS = 1
# After a warm-up of two fifths of the run, the least values of the third and last fifths are
# compared: a backlog comes and goes, but a leak raises the floor.
PARTS, EARLY, LATE = 5, 2, 4
# A level is flat within this factor plus this amount. At 200 calls a second for 10 minutes, a leak
# of 100 bytes a call, or of a descriptor in 1,000 calls, is past it.
FLAT = {"memory, MiB": (1.05, 1), "descriptors": (1.1, 15), "threads": (1, 1)}
# Enough for the proxies to close their idle connections.
SETTLE_SECONDS = 100
HELD = r"(gateway_)?(queued|sleeping|in_flight|turns_open)\b"
# Connections to Redis, and SQLite's files, may be opened after the first count.
OPENED_LATE = 4
# With fewer successes than this, too little was tested.
LEAST_SUCCESS_SHARE = 0.5
EXAMPLES = 10

Levels = dict[str, list[float]]


class Restarts:
    """A Redis that is killed again and again, and always comes back on its port."""

    def __init__(self, files: Path, *flags: str) -> None:
        self.kills = 0
        self._port, self._files, self._flags = free_port(), files, flags
        self.url = f"redis://127.0.0.1:{self._port}"

    @asynccontextmanager
    async def for_seconds(self, seconds: float) -> AsyncIterator[None]:
        """After `seconds` it is left alive."""
        async with AsyncExitStack() as lives:
            start = partial(redis, self._files, *self._flags, port=self._port)
            first, end = await lives.enter_async_context(start()), time.monotonic() + seconds

            async def restart() -> None:
                server = first
                while time.monotonic() + (life := random.uniform(*REDIS_LIFE)) < end:
                    await asyncio.sleep(life)
                    kill(server.server)
                    self.kills += 1
                    await asyncio.sleep(random.uniform(*REDIS_ABSENCE))
                    server = await lives.enter_async_context(start())

            restarting = asyncio.create_task(restart())
            try:
                yield
            finally:
                restarting.cancel()
                await asyncio.wait([restarting])
            if not restarting.cancelled():
                restarting.result()


async def start_all(
    stack: AsyncExitStack, ledger: str, fleet: str, keys: str, files: Path
) -> tuple[dict[str, Paceline], list[str]]:
    """Returns the processes, and the routes through each proxy and each gateway."""
    stores = {"redis": keys, "sqlite": files / "keys.sqlite"}
    tables = "".join(GATEWAY.format(name=name, url=ledger, store=stores[name]) for name in STORES)
    processes, upstreams, routes = {}, "", []
    names = {"a": 1, "b": 2}
    for name, workers in names.items():
        config = COMMON.format(fleet=fleet, workers=workers) + tables
        gateway = await stack.enter_async_context(configured("gateway", config, files))
        processes[f"gateway {name}"] = gateway
        upstreams += UPSTREAM.format(name=name, url=gateway.url)
    for name, workers in names.items():
        config = COMMON.format(fleet=fleet, workers=workers) + upstreams
        proxy = await stack.enter_async_context(configured("proxy", config, files))
        processes[f"proxy {name}"] = proxy
        routes += [f"{proxy.url}/{gateway_name}" for gateway_name in names]
    return processes, routes


async def watch(process: Paceline, seconds: float) -> Levels:
    levels: Levels = defaultdict(list)
    end = time.monotonic() + seconds
    while time.monotonic() < end and process.count("fd"):
        levels["memory, MiB"].append(process.server.memory_kib("VmRSS") / KIB)
        levels["descriptors"].append(process.count("fd"))
        levels["threads"].append(process.count("task"))
        levels["clients"].append(await process.metric("open_connections"))
        levels["connected"].append(await process.metric("fleet_connected"))
        await asyncio.sleep(SAMPLE_SECONDS)
    return levels


def floors(samples: list[float]) -> list[float]:
    cuts = [len(samples) * part // PARTS for part in range(PARTS + 1)]
    return [float(min(samples[start:end])) for start, end in itertools.pairwise(cuts)]


async def health(process: Paceline, levels: Levels, first_descriptors: int) -> list[Figure]:
    """How a process fared, once the load has ended."""
    panics = Figure("panics logged", process.log.read_text().count("panicked"), at_most=0)
    if not process.count("fd"):
        print(process.log.read_text().splitlines()[-EXAMPLES:], file=sys.stderr)
        return [Figure("exits", 1, at_most=0), panics]
    end, at_rest = time.monotonic() + SETTLE_SECONDS, first_descriptors + OPENED_LATE
    while time.monotonic() < end:
        held, joined = await process.metric(HELD), await process.metric("fleet_connected")
        descriptors = process.count("fd")
        if joined and not held and descriptors <= at_rest:
            break
        await asyncio.sleep(SAMPLE_SECONDS)
    figures = [Figure("exits", 0, at_most=0), panics]
    for name, (factor, slack) in FLAT.items():
        parts = floors(levels[name])
        course = " ".join(f"{part:.3g}" for part in parts)
        figures.append(Figure(f"{name} ({course})", parts[LATE], parts[EARLY] * factor + slack))
    return [
        *figures,
        Figure("client connections, least in the last fifth", int(floors(levels["clients"])[LATE])),
        Figure("peak memory, MiB", process.server.memory_kib("VmHWM") / KIB),
        Figure("calls and turns left after the load", int(held), at_most=0),
        Figure("descriptors after the load", descriptors, at_most=at_rest),
        Figure("samples without the fleet", levels["connected"].count(0), at_least=1),
        Figure("in the fleet at the end", int(joined), at_least=1),
    ]


def promises(clients: Clients, ledger: Ledger) -> list[Figure]:
    twice = [call for call, runs in ledger.runs.items() if runs > 1 and call.startswith(UNSAFE)]
    paid = clients.acknowledged
    unpaid = [call for calls in paid.values() for call in calls if ledger.runs[call] != 1]
    breaches = {
        "sends without an answer": clients.unanswered,
        "foreign or damaged answers": clients.wrong,
        "unsafe requests that ran twice": twice,
        "acknowledged payments that did not run once": unpaid,
    }
    for name, calls in breaches.items():
        for call in calls[:EXAMPLES]:
            print(f"{name}: {call}", file=sys.stderr)
    successes = clients.outcomes["200"] / clients.sends
    return [
        Figure(f"calls, at up to {CALLS_PER_SECOND} a second", clients.calls),
        Figure("sends", clients.sends),
        Figure("share that succeeded", successes, at_least=LEAST_SUCCESS_SHARE),
        Figure("unsafe requests that ran", sum(call.startswith(UNSAFE) for call in ledger.runs)),
        *(Figure(f"payments acknowledged, {it}", len(paid[it]), at_least=1) for it in STORES),
        *(Figure(name, len(calls), at_most=0) for name, calls in breaches.items()),
        Figure("foreign or damaged request bodies", ledger.wrong_bodies, at_most=0),
    ]


async def faults_seen_by(processes: dict[str, Paceline]) -> Counter[str]:
    patterns = {
        "proxy": {
            "retries": "retries_total",
            "readers cut off": "refusals_total.*stalled_reader",
            "calls ended by a breaker": "give_ups_total.*breaker_open",
        },
        "gateway": {
            "refusals over quota": "gateway_over_quota_total",
            "replays": "gateway_keyed_total.*replayed",
            "key store errors": "gateway_store_errors_total",
        },
    }
    seen: Counter[str] = Counter()
    for name, process in processes.items():
        if process.count("fd"):
            for fault, pattern in patterns[name.split()[0]].items():
                seen[fault] += int(await process.metric(pattern))
    return seen


async def soak(seconds: float, files: Path) -> Results:
    ledger = Ledger()
    fleet, keys = Restarts(files), Restarts(files, *DURABLE, "--dir", str(files))
    async with AsyncExitStack() as stack:
        origin = await stack.enter_async_context(serve(ledger.answer))
        for server in fleet, keys:
            await stack.enter_async_context(server.for_seconds(seconds))
        processes, routes = await start_all(stack, origin, fleet.url, keys.url, files)
        first = {name: it.count("fd") for name, it in processes.items()}
        pool = aiohttp.TCPConnector(limit=0, keepalive_timeout=CLIENT_IDLE_SECONDS)
        async with aiohttp.ClientSession(connector=pool) as session:
            clients = Clients(session, routes, ledger)
            watching = asyncio.gather(*(watch(it, seconds) for it in processes.values()))
            await clients.run(seconds)
        levels = dict(zip(processes, await watching, strict=True))
        fared = {
            name: await health(it, levels[name], first[name]) for name, it in processes.items()
        }
        faults = {
            **{fault: ledger.faults[fault] for fault in [*FAULTS, BURST]},
            **{outcome: clients.outcomes[outcome] for outcome in ("cancelled", "left unread")},
            "kills of the fleet's Redis": fleet.kills,
            "kills of the key store's Redis": keys.kills,
            **await faults_seen_by(processes),
        }
    return {
        "calls": promises(clients, ledger),
        "answers": [Figure(*outcome) for outcome in clients.outcomes.most_common()],
        "faults": [Figure(name, count, at_least=1) for name, count in faults.items()],
        **fared,
    }


def main() -> None:
    parser = argparse.ArgumentParser(prog="bench/run soak", description=__doc__)
    parser.add_argument("--minutes", type=float, default=10, help="default 10; at least 1")
    parser.add_argument("--json", action="store_true", help="print JSON instead of a table")
    flags = parser.parse_args()
    if not flags.minutes >= 1:
        parser.error("--minutes must be at least 1, so that every fault has time to happen")
    report(run_in_folder(partial(soak, flags.minutes * 60)), as_json=flags.json)


if __name__ == "__main__":
    main()
