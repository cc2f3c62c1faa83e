"""What `paceline run` costs a request and a start, beside `proxy` and no paceline at all."""

import asyncio
import json
import os
import re
import statistics
import sys
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from cases import choose, run_in_folder, verdicts
from measure import JobError, output_of
from proxy_servers import KIB, Server, Setup, Upstream, find, proxy, upstream
from servers import POLL_SECONDS, START_SECONDS, started
from table import figure, table

MAX_CPU_RATIO = 1.5
MAX_START_MS = 50
ROUNDS = 5
STARTS = 30
LIMIT_SECONDS = 60


@dataclass(frozen=True)
class Load:
    """hey's flags. Unlike wrk, it can use a proxy."""

    flags: tuple[str, ...] = ()
    body_kib: int = 0
    has_target: bool = True


LOADS = {
    "small": Load(),
    "post": Load(body_kib=2),
    "large-post": Load(body_kib=300, has_target=False),
    "new-connections": Load(("-disable-keepalive",), has_target=False),
}
PROGRAMS = {
    "start-true": ["true"],
    "start-python": [sys.executable, "-c", "pass"],
    "start-node": ["node", "-e", "0"],
}


@asynccontextmanager
async def running(to: Upstream) -> AsyncIterator[tuple[Server, str]]:
    """A run whose program does nothing, and the URL of its proxy."""
    told, log = to.files / "proxy-url", to.files / "run.log"
    told.write_text("")
    argv = ["env", f"SSL_CERT_FILE={to.files}/certificate.pem", os.environ["PACELINE_BIN"], "run"]
    argv += [
        f"--host=127.0.0.1:{to.tls_port}",
        "sh",
        "-c",
        'echo $HTTPS_PROXY >"$0"; exec sleep 600',
    ]
    async with started([*argv, str(told)], f"http://127.0.0.1:{to.port}", log) as program:
        try:
            for _ in range(round(START_SECONDS / POLL_SECONDS)):
                await asyncio.sleep(POLL_SECONDS)
                if url := told.read_text().strip():
                    break
            yield Server(to.tls_port, program.process.pid), url
        finally:
            program.process.terminate()
            await program.process.wait()
    if "learned rate" not in log.read_text():
        raise JobError(f"the run paced nothing: {log.read_text()}")


async def send(load: Load, target: list[str], files: Path) -> int:
    """Returns how many replies came, all of which were 200."""
    argv = [find("hey"), "-z=1s", "-c=64", *load.flags]
    if load.body_kib:
        (files / "request").write_bytes(b"x" * load.body_kib * KIB)
        argv += ["-m=POST", f"-D={files}/request"]
    output = (await output_of(argv + target, {}, LIMIT_SECONDS)).decode()
    counts = dict(re.findall(r"\[(\d+)\]\s+(\d+) responses", output))
    if list(counts) != ["200"] or "Error distribution" in output:
        raise JobError(f"not every request succeeded: {output}")
    return int(counts["200"])


async def time_requests(load: Load, to: Upstream) -> tuple[float, float]:
    """The µs of CPU that a request costs `proxy`, and `run`. They take turns."""
    path = "/upload" if load.body_kib else "/small"
    async with proxy("paceline", Setup(tls=True), to) as plain, running(to) as (run, url):
        targets = {
            plain: [f"http://127.0.0.1:{plain.port}{path}"],
            run: [f"-x={url}", "-host=localhost", f"https://127.0.0.1:{to.tls_port}{path}"],
        }
        cpu, replies = dict.fromkeys(targets, 0.0), dict.fromkeys(targets, 0)
        for is_warm in [False] + [True] * ROUNDS:
            for server, target in targets.items():
                before = server.cpu_seconds()
                count = await send(load, target, to.files)
                cpu[server] += is_warm * (server.cpu_seconds() - before)
                replies[server] += is_warm * count
        return cpu[plain] / replies[plain] * 1e6, cpu[run] / replies[run] * 1e6


async def time_start(program: list[str]) -> tuple[float, float]:
    """The median ms from start to exit, alone and under `run`, with the platform's own roots."""

    async def once(argv: list[str]) -> float:
        began = time.perf_counter()
        await output_of(["sh", "-c", 'exec "$@" 2>&1', "sh", *argv], path, LIMIT_SECONDS)
        return (time.perf_counter() - began) * 1e3

    path, under = {"PATH": os.environ["PATH"]}, [os.environ["PACELINE_BIN"], "run", "--", *program]
    pairs = [(await once(program), await once(under)) for _ in range(STARTS)]
    alone, paced = map(statistics.median, zip(*pairs, strict=True))
    return alone, paced


async def measure(names: list[str], files: Path) -> dict[str, tuple[float, float]]:
    async with upstream(files) as to:
        return {
            name: await (
                time_requests(LOADS[name], to) if name in LOADS else time_start(PROGRAMS[name])
            )
            for name in names
        }


def main() -> None:
    choice = choose("by_host", __doc__, [*LOADS, *PROGRAMS])
    results = run_in_folder(partial(measure, choice.names))
    rows, targets = [["case", "unit", "proxy, or alone", "run", "ratio", "added"]], {}
    for name, (other, run) in results.items():
        figures = [figure(other, 1), figure(run, 1), figure(run / other, 2), figure(run - other, 1)]
        rows.append([name, "CPU µs" if name in LOADS else "ms", *figures])
        if name in PROGRAMS:
            targets[f"{name}: under {MAX_START_MS} ms added"] = run - other < MAX_START_MS
        elif LOADS[name].has_target:
            targets[f"{name}: at most {MAX_CPU_RATIO}x the proxy's"] = run <= MAX_CPU_RATIO * other
    if choice.json:
        print(json.dumps({"cases": results, "targets": targets}, indent=2))
    else:
        print(table(rows, labels=2), "", *verdicts(targets), sep="\n")
    sys.exit(0 if all(targets.values()) else 1)


if __name__ == "__main__":
    main()
