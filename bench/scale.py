"""Each kind of load at its usual size and at ten times that, and past each limit, in 512 MiB.

Exits 1 if cost grows faster than the load, or a refusal is slow or not the stated one.
"""

import sys
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from functools import partial
from itertools import repeat
from pathlib import Path

from cases import choose, run_in_folder
from figures import Figure, Results, report
from measure import JobError
from proxy_servers import KIB, MIB
from scale_limits import LIMITS, MAX_CONNECTIONS
from scale_rig import BLOCK, Rig, expect, request, rig

FACTOR = 10
# Linear cost gives 1 and quadratic 10. The room is for noise, caches and tables that double.
MAX_RATIO = 1.5
CALLERS = 32
# Large bodies go this many at a time, and this many in all.
BODIES_AT_ONCE, BODIES = 8, 32
DESCRIPTORS = MAX_CONNECTIONS + 1000


async def queue(on: Rig, calls: int) -> None:
    on.upstream.open.clear()
    waiting = await on.begin(repeat(request(), calls))
    await on.until("queued|in_flight", calls)
    on.upstream.open.set()
    expect([await it.answer() for it in waiting], {"200": calls})


async def credentials(on: Rig, count: int) -> None:
    requests = (request(f"Authorization: Bearer {key}") for key in range(count))
    expect(await on.call(requests, CALLERS), {"200": count})


async def request_bodies(on: Rig, mib: int) -> None:
    requests = repeat(request(body=b"x" * mib * MIB), BODIES)
    expect(await on.call(requests, BODIES_AT_ONCE), {"200": BODIES})


async def reply_bodies(on: Rig, mib: int) -> None:
    requests = repeat(request(reply_blocks=mib * MIB // len(BLOCK)), BODIES)
    expect(await on.call(requests, BODIES_AT_ONCE), {"200": BODIES})


async def clients(on: Rig, count: int) -> None:
    await credentials(on, count)
    await holds(on, "gateway_clients", count)


async def turns(on: Rig, count: int) -> None:
    """Each client spends its one token, and is then given a turn."""
    await credentials(on, count)
    requests = (request(f"Authorization: Bearer {key}") for key in range(count))
    expect(await on.call(requests, CALLERS), {"429 quota": count})
    await holds(on, "gateway_turns_open", count)


async def holds(on: Rig, metric: str, count: int) -> None:
    if (held := await on.process.metric(metric)) != count:
        raise JobError(f"{metric} is {held:.0f}, not {count}")


async def keys(on: Rig, count: int) -> None:
    requests = (request(f"Idempotency-Key: {key}", body=b"{}") for key in range(count))
    expect(await on.call(requests, CALLERS), {"200": count})


async def keyed_bodies(on: Rig, kib: int) -> None:
    body = b"x" * kib * KIB
    requests = (request(f"Idempotency-Key: {key}", body=body) for key in range(BODIES))
    expect(await on.call(requests, BODIES_AT_ONCE), {"200": BODIES})


@dataclass(frozen=True)
class Growth:
    """A load that is run at `usual` units and at ten times that, each on a fresh process."""

    command: str
    settings: str
    load: Callable[[Rig, int], Awaitable[None]]
    usual: int
    unit: str

    async def cost(self, size: int, files: Path) -> tuple[float, float, int]:
        """CPU µs and KiB of peak memory for each unit, beyond the idle process; and peak MiB."""
        store = files / f"{self.load.__name__}-{size}.sqlite"
        async with rig(self.command, self.settings.format(store=store), files) as on:
            memory = on.process.server.memory_kib
            cpu, idle = on.cpu_seconds(), memory("VmRSS")
            await self.load(on, size)
            peak = memory("VmHWM")
            return (on.cpu_seconds() - cpu) * 1e6 / size, (peak - idle) / size, peak // KIB

    async def __call__(self, files: Path) -> list[Figure]:
        small, large = self.usual, self.usual * FACTOR
        *usual, _ = await self.cost(small, files)
        *tenfold, peak = await self.cost(large, files)
        figures = []
        for name, before, after in zip(("CPU µs", "KiB"), usual, tenfold, strict=True):
            figures += [
                Figure(f"{name} per {self.unit}, at {small}", before),
                Figure(f"{name} per {self.unit}, at {large}", after),
                Figure("ratio", after / before, MAX_RATIO),
            ]
        return [*figures, Figure(f"peak MiB, at {large}", peak)]


QUEUE = "max_concurrency = 8\nmax_queue = 10000\n[limits]\nmax_connections = 20000"
# No bucket refills, and no turn comes, while a case runs.
QUOTA = 'key = "header:Authorization"\nrate = "1/h"'
STORE = 'idempotency = "{store}"'

CASES: dict[str, Callable[[Path], Awaitable[list[Figure]]]] = {
    "queue": Growth("proxy", QUEUE, queue, 1000, "queued call"),
    "credentials": Growth("proxy", "max_keys = 100000", credentials, 10_000, "credential"),
    "request-size": Growth("proxy", "", request_bodies, 3, "MiB of body size"),
    "reply-size": Growth("proxy", "", reply_bodies, 10, "MiB of body size"),
    "turns": Growth("gateway", QUOTA, turns, 3000, "turn"),
    "clients": Growth("gateway", QUOTA, clients, 10_000, "client"),
    "keys": Growth("gateway", STORE, keys, 2000, "key"),
    "keyed-size": Growth("gateway", STORE, keyed_bodies, 800, "KiB of body size"),
    **LIMITS,
}


async def run(names: list[str], files: Path) -> Results:
    results = {}
    for name in names:
        print(f"running {name}", file=sys.stderr)
        try:
            results[name] = await CASES[name](files)
        except JobError as error:
            print(f"error: {error}", file=sys.stderr)
            results[name] = [Figure("failures", 1, at_most=0)]
    return results


def main() -> None:
    choice = choose("scale", __doc__, CASES)
    report(run_in_folder(partial(run, choice.names), DESCRIPTORS), as_json=choice.json)


if __name__ == "__main__":
    main()
