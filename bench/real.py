"""Measures the waste of `paceline proxy` and two rivals against real rate limiters.

Each job has a fresh limiter on loopback, and is not told its quota. Exits 1 if a target is missed.
"""

import argparse
import asyncio
import math
import os
import random
import sys
from collections import defaultdict
from dataclasses import replace
from functools import partial
from http import HTTPStatus
from pathlib import Path

from cases import run_in_folder
from measure import JobError
from real_cases import CASES
from real_job import REFUSALS, Ending, Job, run_job
from real_log import Request, requests_by_job, trace
from real_report import Row, Run, all_met, as_json, as_text
from real_rig import log_of, serve_all
from real_rivals import RIVALS

# Random, so that jobs also meet the limiters' whole-second rounding at any phase.
STAGGER_SECONDS = (0.1, 0.3)
# Some limiters log a request only after they have answered it.
LOG_SECONDS = 0.5


def arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser("bench/run real", description=__doc__)
    add = parser.add_argument
    listing = f"cases to run (default: all): {', '.join(CASES)}"
    add("--case", action="extend", nargs="+", choices=CASES, metavar="NAME", help=listing)
    add("--runs", type=int, default=5, help="runs of each job (default: 5)")
    add("--seconds", type=float, default=30, help="about a job's ideal time (default: 30)")
    add("--callers", type=int, default=24, help="callers in each job (default: 24)")
    add("--scale", type=float, default=1, help="multiplies every quota and burst (default: 1)")
    add("--parallel", type=int, default=40, help="jobs at once (default: 40)")
    add("--no-rivals", action="store_true", help="run paceline only")
    add("--trace", type=Path, metavar="DIR", help="list there each paceline job's requests")
    add("--json", action="store_true", help="print JSON instead of a table")
    args = parser.parse_args()
    args.case = [name for name in CASES if name in (args.case or CASES)]
    for name in ("runs", "seconds", "callers", "scale", "parallel"):
        if not 0 < getattr(args, name) < math.inf:
            parser.error(f"--{name} must be above 0")
    for name in args.case:
        if args.callers < CASES[name].clients:
            parser.error(f"{name} needs at least {CASES[name].clients} callers")
    if "PACELINE_BIN" not in os.environ:
        parser.error("PACELINE_BIN is not set; start this with `bench/run real`")
    if args.trace:
        try:
            args.trace.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            parser.error(f"cannot make {args.trace}: {error.strerror}")
    return args


def plan(args: argparse.Namespace) -> list[Job]:
    jobs = []
    for row in args.case:
        case = replace(CASES[row], limit=CASES[row].limit.scaled(args.scale))
        calls = case.limit.calls_in(args.seconds, args.callers)
        calls = max(1, calls // case.clients) * case.clients
        ideal = case.limit.ideal_seconds(calls, args.callers)
        rivals = [] if args.no_rivals or case.max_waste is None else list(RIVALS)
        for client in ["paceline", *rivals]:
            for run in range(1, args.runs + 1):
                jobs.append(Job(row, client, run, case, calls, args.callers, ideal))
    return jobs


def judge(job: Job, ending: Ending, requests: list[Request]) -> Run:
    accepted = sum(request.status == HTTPStatus.OK for request in requests)
    if accepted < ending.succeeded:
        raise JobError(f"{job.name}: {ending.succeeded} calls succeeded, but {accepted} are logged")
    refused = sum(request.status in REFUSALS for request in requests)
    waste = ending.seconds / job.ideal - 1 + refused / job.calls
    return Run(
        seconds=ending.seconds,
        refused=refused,
        lost=ending.lost,
        finished=ending.succeeded + ending.lost == job.calls,
        waste=waste if ending.succeeded == job.calls else math.inf,
    )


async def run_all(jobs: list[Job], parallel: int, files: Path) -> dict[Job, Ending]:
    endings: dict[Job, Ending] = {}
    gate = asyncio.Lock()
    # The jobs that may run longest go first, so that no run ends on one of them alone.
    pile = iter(sorted(jobs, key=lambda job: (job.run, -(job.case.max_waste or 0))))

    async def worker() -> None:
        for job in pile:
            async with gate:
                await asyncio.sleep(random.uniform(*STAGGER_SECONDS))
            endings[job] = await run_job(job, origins[job.case.limit.server], files)
            if len(endings) % parallel == 0:
                print(f"{len(endings)} of {len(jobs)} jobs done", file=sys.stderr)

    async with serve_all({job.name: job.case.limit for job in jobs}, files) as origins:
        print(f"running {len(jobs)} jobs, up to {parallel} at once", file=sys.stderr)
        try:
            async with asyncio.TaskGroup() as group:
                for _ in range(parallel):
                    group.create_task(worker())
        except ExceptionGroup as errors:
            raise errors.exceptions[0] from None
        await asyncio.sleep(LOG_SECONDS)
    return endings


async def measure(args: argparse.Namespace, files: Path) -> list[Row]:
    jobs = plan(args)
    endings = await run_all(jobs, args.parallel, files)
    requests = requests_by_job({log_of(job.case.limit.server, files) for job in jobs})
    rows: dict[str, Row] = {}
    for job in jobs:
        row = rows.setdefault(job.row, Row(job, [], defaultdict(list)))
        runs = row.rivals[job.client] if job.client in RIVALS else row.own
        runs.append(judge(job, endings[job], requests[job.name]))
        if args.trace and job.client not in RIVALS:
            (args.trace / f"{job.row}-{job.run}.txt").write_text(trace(requests[job.name]))
    return list(rows.values())


def main() -> None:
    args = arguments()
    rows = run_in_folder(partial(measure, args))
    print((as_json if args.json else as_text)(rows))
    sys.exit(0 if all_met(rows) else 1)


if __name__ == "__main__":
    main()
