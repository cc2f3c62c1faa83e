"""The gateway's turns, CPU time, keyed throughput, memory and goodput. Exits 1 on a missed target.

The keyed case writes to the temporary folder; set TMPDIR to measure another disk.
"""

import json
import os
import sys
import time
from collections.abc import Awaitable, Callable
from contextlib import nullcontext
from dataclasses import asdict, dataclass, field
from functools import partial
from pathlib import Path

import goodput
from api import Behaviour
from cases import choose, run_in_folder, verdicts
from limiters import RetryAfterBucket, TokenBucket
from measure import Job, measure
from proxy import MAX_CPU_RATIO, Case, ratio, time_requests
from proxy_load import Requests
from proxy_servers import KIB, Setup, Upstream, find, listening, proxy, upstream
from servers import free_port, gateway
from table import figure, table

JOB = Job(calls=600, processes=4, threads=16)
RATE, BURST, LATENCY = 40, 20, 0.1
MAX_LOST_SHARE = 0.01
MAX_TIME_OVER_IDEAL = 1.1
# Both sides meter every request, and refuse none.
AMPLE = 1_000_000
MIN_KEYED_RATE = 5000
KEYED_SECONDS = 5
CLIENTS = 1_000_000
MAX_CLIENTS_SECONDS = 60
MAX_CLIENTS_MIB = 100
OVERLOAD_FACTOR, OVERLOAD_SECONDS = 3, 12
MIN_GOODPUT = 0.9


@dataclass
class Report:
    """One case: the figures of each row, and whether each target was met."""

    rows: dict[str, dict[str, float | None]] = field(default_factory=dict)
    targets: dict[str, bool] = field(default_factory=dict)


class Meter(TokenBucket):
    """Serves everything, and counts what the quota would have refused."""

    excess = 0

    def admit(self, now: float) -> bool:
        self.excess += not super().admit(now)
        return True


async def turns(to: Upstream) -> Report:
    report = Report()
    ideal = Behaviour(partial(TokenBucket, RATE, BURST), LATENCY).ideal_seconds(
        JOB.calls, JOB.callers
    )
    front = partial(
        gateway, log=to.files / "turns.log", flags=[f"--rate={RATE}/s", f"--burst={BURST}"]
    )
    meters: list[Meter] = []

    def new_meter() -> Meter:
        meters.append(Meter(RATE, BURST))
        return meters[-1]

    for row, client in [
        ("gateway, distinct bodies", "openai-distinct"),
        ("gateway, identical bodies", "openai"),
        ("gateway, under paceline run", "paceline"),
    ]:
        result = await measure(client, JOB, Behaviour(new_meter, LATENCY), front)
        slowness, excess = result.seconds / ideal, meters[-1].excess
        report.rows[row] = {"lost": result.lost, "seconds": result.seconds, "x ideal": slowness}
        report.rows[row]["over quota upstream"] = excess
        report.targets |= {
            f"{row}: loses at most 1%": result.lost <= JOB.calls * MAX_LOST_SHARE,
            f"{row}: within {MAX_TIME_OVER_IDEAL}x ideal": slowness <= MAX_TIME_OVER_IDEAL,
            f"{row}: the upstream stays within its quota": excess == 0,
        }
    plain = await measure("openai", JOB, Behaviour(partial(RetryAfterBucket, RATE, BURST), LATENCY))
    report.rows["plain Retry-After: 1"] = {"lost": plain.lost, "seconds": plain.seconds}
    return report


async def cpu(to: Upstream) -> Report:
    setup = Setup(
        command=("gateway", f"--rate={AMPLE}/s"),
        nginx_http=f"limit_req_zone $binary_remote_addr zone=clients:1m rate={AMPLE}r/s;",
        nginx_tuning=f"""limit_req zone=clients burst={AMPLE} nodelay;
            proxy_set_header Connection "";
            proxy_set_header X-Forwarded-For $remote_addr;""",
    )
    requests = Requests()
    costs = await time_requests(Case(requests, setup, rounds=7), requests, to)
    ratios = {name: ratio(cost, costs["nginx"]) for name, cost in costs.items()}
    rows = {
        name: {"CPU µs": cost.cpu_us, "x nginx": ratios[name], "peak MiB": cost.peak_mib}
        for name, cost in costs.items()
    }
    ours = ratios["paceline"]
    return Report(rows, {f"at most {MAX_CPU_RATIO}x nginx's": bool(ours and ours <= MAX_CPU_RATIO)})


def fsyncs_a_second(path: Path) -> float:
    """Appends a page and syncs it, for a second."""
    began, count = time.monotonic(), 0
    with path.open("wb", buffering=0) as file:
        while (elapsed := time.monotonic() - began) < 1:
            file.write(bytes(4 * KIB))
            os.fsync(file.fileno())
            count += 1
    return count / elapsed


async def keyed(to: Upstream) -> Report:
    requests = Requests(body=b'{"amount": 2000}', distinct_header="Idempotency-Key")

    async def rate(store: str) -> float:
        async with proxy(
            "paceline", Setup(command=("gateway", f"--idempotency={store}")), to
        ) as it:
            return await requests.send(it, KEYED_SECONDS, to.files) / KEYED_SECONDS

    disk, sqlite = fsyncs_a_second(to.files / "synced"), await rate(str(to.files / "keys"))
    port, folder = free_port(), to.files / "redis"
    folder.mkdir()
    argv = [find("redis-server"), "--bind", "127.0.0.1", "--port", str(port), "--dir", str(folder)]
    argv += ["--save", "", "--appendonly", "yes", "--appendfsync", "always"]
    async with listening(argv, port, folder):
        redis = await rate(f"redis://127.0.0.1:{port}")
    rates = {"SQLite": sqlite, "Redis": redis, "the disk's fsyncs": disk}
    # Each connection waits for two syncs a request: its claim and its reply.
    floor = min(MIN_KEYED_RATE, disk * requests.connections / 2)
    target = {f"at least {floor:.0f} a second on SQLite": sqlite >= floor}
    return Report({name: {"a second": rate} for name, rate in rates.items()}, target)


async def clients(to: Upstream) -> Report:
    requests = Requests(distinct_header="X-Client", may_be_refused=True)
    setup = Setup(command=("gateway", "--rate=1/h", "--key=header:x-client"))
    async with proxy("paceline", setup, to) as server:
        count, seconds = 0, 2
        for _ in range(MAX_CLIENTS_SECONDS // seconds):
            count += await requests.send(server, seconds, to.files)
            if count >= CLIENTS:
                break
        peak = server.memory_kib("VmHWM") / KIB
    met = count >= CLIENTS and peak < MAX_CLIENTS_MIB
    target = {f"under {MAX_CLIENTS_MIB} MiB with a million": met}
    return Report({"gateway": {"clients": count, "peak MiB": peak}}, target)


async def overload(to: Upstream) -> Report:
    report = Report()
    front = partial(gateway, log=to.files / "overload.log", flags=[])
    for row in ("gateway", "no gateway"):
        async with (
            goodput.queueing_upstream() as behind,
            front(behind) if row == "gateway" else nullcontext(behind) as origin,
        ):
            ends = await goodput.offer(origin, OVERLOAD_FACTOR * goodput.CAPACITY, OVERLOAD_SECONDS)
        share = ends["good"] / (goodput.CAPACITY * OVERLOAD_SECONDS)
        report.rows[row] = {end: ends[end] for end in ("good", "shed", "late")}
        report.rows[row]["x capacity"] = share
        if row == "gateway":
            report.targets[f"goodput at least {MIN_GOODPUT}x capacity"] = share >= MIN_GOODPUT
    return report


CASES: dict[str, Callable[[Upstream], Awaitable[Report]]] = {
    case.__name__: case for case in (turns, cpu, keyed, clients, overload)
}


async def run(names: list[str], files: Path) -> dict[str, Report]:
    reports = {}
    async with upstream(files) as to:
        for name in names:
            print(f"running {name}", file=sys.stderr)
            reports[name] = await CASES[name](to)
    return reports


def as_text(case: str, report: Report) -> str:
    columns = list(next(iter(report.rows.values())))
    rows = [[case, *columns]]
    for name, figures in report.rows.items():
        values = map(figures.get, columns)
        rows.append([name, *(figure(it, 0 if isinstance(it, int) else 2) for it in values)])
    return "\n".join([table(rows, labels=1), *verdicts(report.targets)])


def main() -> None:
    choice = choose("gateway", __doc__, CASES)
    reports = run_in_folder(partial(run, choice.names))
    if choice.json:
        print(json.dumps({case: asdict(report) for case, report in reports.items()}, indent=2))
    else:
        print("\n\n".join(as_text(case, report) for case, report in reports.items()))
    sys.exit(0 if all(all(report.targets.values()) for report in reports.values()) else 1)


if __name__ == "__main__":
    main()
