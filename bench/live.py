"""Runs a real SDK's bulk job against a rate-limited API: under paceline, and beside its rivals.

Cases: `limit` (bare 429s), `outage` (the same, with 503s in mid-job) and `quota` (no credit left;
one call a thread, without botocore, whose API has no such 429). The client `openai-retries` runs
in `limit` only. Exits 1 if a target is missed.
"""

import argparse
import asyncio
import json
import math
import os
import sys
from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass, replace

from api import Behaviour, Outage
from job import BOTOCORE_ATTEMPTS, OPENAI_RETRIES
from limiters import TokenBucket
from measure import CLIENTS, Job, JobError, Result, measure
from table import figure, table

CASES = ("limit", "outage", "quota")
# The clients that run in some cases only.
CASES_OF = {"botocore": ("limit", "outage"), "openai-retries": ("limit",)}

MAX_WASTE = 0.12
MAX_SHARE_OF_BOTOCORE_WASTE = 1 / 3
MAX_INTO_OUTAGE = 40
MAX_TIME_OVER_IDEAL = 1.15
# "At once": sooner than the SDK's own two retries, which sleep for at least 1.125 s.
MAX_SECONDS_TO_FAIL = 1.0


@dataclass(frozen=True)
class Target:
    """A figure of paceline's and its bound. A figure that could not be had is a miss."""

    name: str
    value: float | None
    at_most: float

    @property
    def met(self) -> bool:
        return self.value is not None and self.value <= self.at_most


@dataclass(frozen=True)
class Comparison:
    """Each client's result in one run of one case."""

    case: str
    run: int
    results: dict[str, Result]

    def targets(self) -> Iterator[Target]:
        ours = self.results.get("paceline")
        if ours is None:
            return
        if self.case == "quota":
            other_endings = ours.calls - ours.errors.get("RateLimitError", 0)
            yield Target("requests a call", ours.sent / ours.calls, 1)
            yield Target("calls without the SDK's RateLimitError", other_endings, 0)
            yield Target("slowest call, seconds", ours.slowest_call, MAX_SECONDS_TO_FAIL)
            return
        yield Target("lost", ours.lost, 0)
        if self.case == "outage":
            yield Target("requests into the outage", ours.into_outage, MAX_INTO_OUTAGE)
            over_ideal = ours.seconds / ours.ideal if ours.ideal else None
            yield Target("time over ideal", over_ideal, MAX_TIME_OVER_IDEAL)
            return
        yield Target("waste", ours.waste, MAX_WASTE)
        rival = self.results.get("botocore")
        if rival and rival.waste is not None:
            bound = rival.waste * MAX_SHARE_OF_BOTOCORE_WASTE
            yield Target("waste, against a third of botocore's", ours.waste, bound)


def set_up(case: str, args: argparse.Namespace) -> tuple[Job, Behaviour]:
    job = Job(args.calls, args.processes, args.threads)
    behaviour = Behaviour(lambda: TokenBucket(args.rate, args.burst), args.latency)
    if case == "outage":
        return job, replace(behaviour, outage=Outage(math.ceil(job.calls / 2), args.outage))
    if case == "quota":
        return replace(job, calls=min(job.calls, job.callers)), replace(behaviour, has_credit=False)
    return job, behaviour


async def compare(case: str, run: int, args: argparse.Namespace) -> Comparison:
    results = {}
    for client in args.clients:
        if case in CASES_OF.get(client, CASES):
            print(f"run {run} of {args.repeat}: {case}, {client}", file=sys.stderr)
            results[client] = await measure(client, *set_up(case, args))
    return Comparison(case, run, results)


def as_text(comparisons: list[Comparison], args: argparse.Namespace) -> str:
    counts = ("calls", "lost", "sent", "refused", "into_outage")
    results = [["case", "run", "client", *(c.replace("_", " ") for c in counts)]]
    results[0] += ["seconds", "ideal", "waste"]
    targets = [["case", "run", "paceline's target", "measured", "at most", ""]]
    for comparison in comparisons:
        label = [comparison.case, str(comparison.run)]
        for client, result in comparison.results.items():
            times = [figure(result.seconds, 1), figure(result.ideal, 1), figure(result.waste, 3)]
            results.append([*label, client, *(str(getattr(result, c)) for c in counts), *times])
        for target in comparison.targets():
            decimals = 0 if isinstance(target.value, int) else 3
            figures = [figure(target.value, decimals), figure(target.at_most, decimals)]
            targets.append([*label, target.name, *figures, "met" if target.met else "MISSED"])

    setting = (
        f"{args.processes} processes of {args.threads} threads; the API allows {args.rate:g}/s, "
        f"burst {args.burst}, and answers in {args.latency * 1000:g} ms."
    )
    legend = (
        "paceline: the openai package at its defaults, under `paceline run`. openai: it alone.\n"
        f"openai-retries: it alone, with {OPENAI_RETRIES} retries.\n"
        f"botocore: adaptive mode, with {BOTOCORE_ATTEMPTS} attempts since its default of 3 loses "
        "calls to the limit.\n"
        "waste = (seconds / ideal - 1) + refused / calls, for jobs that lose nothing."
    )
    tables = [table(rows, labels=3) for rows in (results, targets) if len(rows) > 1]
    return "\n\n".join([setting, *tables, legend])


def as_json(comparisons: list[Comparison], args: argparse.Namespace) -> str:
    runs = [
        asdict(comparison) | {"targets": [asdict(t) | {"met": t.met} for t in comparison.targets()]}
        for comparison in comparisons
    ]
    settings = vars(args) | {
        "botocore_attempts": BOTOCORE_ATTEMPTS,
        "openai_retries": OPENAI_RETRIES,
    }
    return json.dumps({"settings": settings, "runs": runs}, indent=2)


def positive(kind: Callable[[str], float]) -> Callable[[str], float]:
    def positive_number(text: str) -> float:
        value = kind(text)
        if not 0 < value < math.inf:
            raise ValueError(text)
        return value

    return positive_number


def parse_args() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        "bench/run live",
        description=__doc__,
        formatter_class=argparse.ArgumentDefaultsHelpFormatter,
    )
    add, whole, real = parser.add_argument, positive(int), positive(float)
    add("--cases", nargs="+", choices=CASES, default=CASES, help="cases to run")
    add("--clients", nargs="+", choices=CLIENTS, default=tuple(CLIENTS), help="clients to run")
    add("--repeat", type=whole, default=1, help="runs of each case")
    add("--calls", type=whole, default=600, help="calls in the job")
    add("--processes", type=whole, default=4, help="processes in the job")
    add("--threads", type=whole, default=16, help="threads in each process")
    add("--rate", type=real, default=40, help="requests that the API allows a second")
    add("--burst", type=whole, default=20, help="requests that the API allows at once")
    add("--latency", type=real, default=0.1, help="seconds that the API takes to answer")
    add("--outage", type=real, default=6, help="seconds that the outage lasts")
    add("--json", action="store_true", help="print JSON instead of tables")
    args = parser.parse_args()
    if "paceline" in args.clients and "PACELINE_BIN" not in os.environ:
        parser.error("PACELINE_BIN is not set; start this with `bench/run live`")
    return args


def main() -> None:
    args = parse_args()
    try:
        comparisons = [
            asyncio.run(compare(case, run, args))
            for case in args.cases
            for run in range(1, args.repeat + 1)
        ]
    except JobError as error:
        sys.exit(f"error: {error}")
    print((as_json if args.json else as_text)(comparisons, args))
    sys.exit(0 if all(target.met for c in comparisons for target in c.targets()) else 1)


if __name__ == "__main__":
    main()
