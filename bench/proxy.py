"""What the proxy costs in CPU time and memory, beside nginx and HAProxy in the same run."""

import json
import sys
from contextlib import AsyncExitStack
from dataclasses import asdict, dataclass, field, replace
from functools import partial
from pathlib import Path

from cases import choose, run_in_folder, verdicts
from measure import JobError
from proxy_load import Requests, Streams
from proxy_servers import KIB, LARGE_BYTES, Setup, Upstream, find, proxy, upstream
from table import figure, table

MAX_CPU_RATIO = 1.15
MAX_PEAK_MIB = 25
MAX_STREAM_KIB = 50
STREAMS = 2000

# nginx's defaults would pass large bodies on in 4 KiB pieces, or through a file.
LARGE_BUFFERS = "proxy_buffers 8 64k; proxy_buffer_size 64k; client_body_buffer_size 256k;"
LARGE = Setup(nginx_tuning=f"{LARGE_BUFFERS} proxy_request_buffering off;")


def chat_request(size: int) -> bytes:
    """A conversation of at least `size` bytes, with the escapes that real text has."""
    text = 'Summarise the "quarterly" report below, and list what changed since March.\n' * 13
    message = {"role": "user", "content": text}
    messages = [message] * (size // len(json.dumps(message)) + 1)
    return json.dumps({"messages": messages, "model": "gpt-4o", "max_tokens": 200}).encode()


@dataclass(frozen=True)
class Case:
    """Without `requests` it holds streams open."""

    requests: Requests | None
    setup: Setup = field(default_factory=Setup)
    proxies: tuple[str, ...] = ("paceline", "nginx")
    rounds: int = 3
    seconds: int = 1


CASES = {
    "small": Case(Requests(), proxies=("paceline", "nginx", "haproxy"), rounds=7),
    "connections": Case(Requests(connections=1000), rounds=2, seconds=2),
    "streams": Case(None, Setup(nginx_tuning="proxy_buffering off;")),
    "download": Case(Requests("/large", connections=4), LARGE),
    "upload": Case(Requests("/upload", connections=4, body=bytes(LARGE_BYTES)), LARGE),
    "tls": Case(Requests(), Setup(tls=True)),
    "workers": Case(Requests(), Setup(workers=2)),
    "openai": Case(
        Requests("/v1/chat/completions", body=chat_request(100 * KIB)),
        Setup(provider="openai", nginx_tuning="client_body_buffer_size 256k;"),
    ),
}


@dataclass(frozen=True)
class Cost:
    """One proxy in one case."""

    peak_mib: float
    requests: int
    cpu_us: float | None = None
    stream_kib: float | None = None


Costs = dict[str, Cost]


async def time_requests(case: Case, requests: Requests, to: Upstream) -> Costs:
    """The proxies take turns, so that a slow spell of the machine falls on all alike."""
    cpu, replies = dict.fromkeys(case.proxies, 0.0), dict.fromkeys(case.proxies, 0)
    async with AsyncExitStack() as stack:
        servers = {
            name: await stack.enter_async_context(proxy(name, case.setup, to))
            for name in case.proxies
        }
        for is_warm in [False] + [True] * case.rounds:
            for name, server in servers.items():
                before = server.cpu_seconds()
                try:
                    count = await requests.send(server, case.seconds if is_warm else 1, to.files)
                except JobError as error:
                    raise JobError(f"{name}: {error}") from error
                if is_warm:
                    cpu[name] += server.cpu_seconds() - before
                    replies[name] += count
        return {
            name: Cost(
                server.memory_kib("VmHWM") / KIB, replies[name], cpu[name] / replies[name] * 1e6
            )
            for name, server in servers.items()
        }


async def weigh_streams(case: Case, to: Upstream) -> Costs:
    costs = {}
    for name in case.proxies:
        streams = Streams()
        async with (
            streams.serve() as port,
            proxy(name, case.setup, replace(to, port=port)) as server,
        ):
            each = await streams.kib_each(server, STREAMS)
            costs[name] = Cost(server.memory_kib("VmHWM") / KIB, STREAMS, stream_kib=each)
    return costs


async def run(names: list[str], files: Path) -> dict[str, Costs]:
    peers = {peer for name in names for peer in CASES[name].proxies} - {"paceline"}
    for program in ["wrk", "openssl", *sorted(peers)]:
        find(program)
    results = {}
    async with upstream(files) as to:
        for name in names:
            print(f"running {name}", file=sys.stderr)
            case = CASES[name]
            if case.requests is None:
                results[name] = await weigh_streams(case, to)
            else:
                results[name] = await time_requests(case, case.requests, to)
    return results


def ratio(cost: Cost, nginx: Cost) -> float | None:
    return cost.cpu_us / nginx.cpu_us if cost.cpu_us and nginx.cpu_us else None


def targets(results: dict[str, Costs]) -> dict[str, bool]:
    """Each target of the cases that ran, and whether it was met."""
    met = {}
    if small := results.get("small"):
        cpu = ratio(small["paceline"], small["nginx"])
        met[f"small: CPU at most {MAX_CPU_RATIO}x nginx's"] = bool(cpu and cpu <= MAX_CPU_RATIO)
        met[f"small: under {MAX_PEAK_MIB} MiB"] = small["paceline"].peak_mib < MAX_PEAK_MIB
    if streams := results.get("streams"):
        each = streams["paceline"].stream_kib
        met[f"streams: at most {MAX_STREAM_KIB} KiB each"] = bool(each and each <= MAX_STREAM_KIB)
    return met


def as_text(results: dict[str, Costs]) -> str:
    rows = [["case", "proxy", "requests", "CPU µs", "x nginx", "peak MiB", "KiB a stream"]]
    for case, costs in results.items():
        for name, cost in costs.items():
            cpu = [figure(cost.cpu_us, 1), figure(ratio(cost, costs["nginx"]), 2)]
            memory = [figure(cost.peak_mib, 1), figure(cost.stream_kib, 1)]
            rows.append([case, name, str(cost.requests), *cpu, *memory])
    return "\n".join([table(rows, labels=2), "", *verdicts(targets(results))]).rstrip()


def as_json(results: dict[str, Costs]) -> str:
    cases = {
        case: {
            name: asdict(cost) | {"cpu_ratio": ratio(cost, costs["nginx"])}
            for name, cost in costs.items()
        }
        for case, costs in results.items()
    }
    return json.dumps({"cases": cases, "targets": targets(results)}, indent=2)


def main() -> None:
    choice = choose("proxy", __doc__, CASES)
    results = run_in_folder(partial(run, choice.names))
    print((as_json if choice.json else as_text)(results))
    sys.exit(0 if all(targets(results).values()) else 1)


if __name__ == "__main__":
    main()
