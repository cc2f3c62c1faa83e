"""Measures the waste of `paceline proxy --profile bulk` against quotas that it is not told.

Each job would ideally take about 30 s. All run at once, but for the high rate, which runs alone
afterwards. Exits 1 if a call is lost or a target is missed.
"""

import asyncio
import json
import random
import sys
from dataclasses import asdict

from api import Behaviour
from cases import choose
from drive import Case, Outcome, drive
from limiters import (
    ChargingBucket,
    CostBucket,
    FixedWindow,
    OpenAiBucket,
    OpenAiCostBucket,
    RateLimitWindow,
    RetryAfterBucket,
    SlidingWindow,
    TokenBucket,
)
from measure import JobError
from table import figure, table

MAX_WASTE = 0.25
MAX_WASTE_WITH_QUOTA_HEADERS = 0.05
MAX_WASTE_WITH_TOKENS = 0.10
# A call is starved if it takes this share of the whole job.
STARVED_SHARE = 0.15

LATENCY = 0.1
SLOW_LATENCY = 0.5
# One call in ten costs forty times as much as the rest, in an order that is the same each run.
COSTS = tuple(random.Random(0).sample([100] * 540 + [4000] * 60, 600))

# Each case has four to eight times the callers that its quota can keep busy.
CASES = {
    "low-rate": Case(
        "bucket of 3/s, burst 3",
        Behaviour(lambda: TokenBucket(3, 3), SLOW_LATENCY),
        calls=90,
        callers_per_proxy=8,
        max_waste=MAX_WASTE,
    ),
    "fixed-window": Case(
        "60 in each fixed 3 s",
        Behaviour(lambda: FixedWindow(60, 3), LATENCY),
        calls=660,
        callers_per_proxy=16,
        max_waste=MAX_WASTE,
    ),
    "sliding-window": Case(
        "60 in any 3 s",
        Behaviour(lambda: SlidingWindow(60, 3), LATENCY),
        calls=660,
        callers_per_proxy=16,
        max_waste=MAX_WASTE,
    ),
    "charged": Case(
        "bucket of 20/s, burst 10; a refusal costs a token, down to a debt of 10",
        Behaviour(lambda: ChargingBucket(20, 10), LATENCY),
        calls=600,
        callers_per_proxy=16,
        max_waste=MAX_WASTE,
    ),
    "concurrency": Case(
        "8 requests at a time",
        # A request holds its place for just as long as its answer takes.
        Behaviour(lambda: SlidingWindow(8, SLOW_LATENCY), SLOW_LATENCY),
        calls=480,
        callers_per_proxy=32,
        max_waste=MAX_WASTE,
    ),
    "openai-headers": Case(
        "bucket of 20/s, burst 10, with x-ratelimit-*-requests",
        Behaviour(lambda: OpenAiBucket(20, 10), LATENCY, slow_refusals=True),
        calls=600,
        callers_per_proxy=16,
        max_waste=MAX_WASTE_WITH_QUOTA_HEADERS,
        excuses_opening=True,
    ),
    "ratelimit-headers": Case(
        "60 in each fixed 3 s, with RateLimit and RateLimit-Policy",
        Behaviour(lambda: RateLimitWindow(60, 3), LATENCY, slow_refusals=True),
        calls=660,
        callers_per_proxy=16,
        max_waste=MAX_WASTE_WITH_QUOTA_HEADERS,
        excuses_opening=True,
    ),
    "retry-after": Case(
        "bucket of 20/s, burst 10, with Retry-After: 1",
        Behaviour(lambda: RetryAfterBucket(20, 10), LATENCY),
        calls=600,
        callers_per_proxy=16,
        max_waste=MAX_WASTE,
    ),
    "token-headers": Case(
        "bucket of 10,000 tokens/s and as many at once, with x-ratelimit-*-tokens",
        Behaviour(
            lambda: OpenAiCostBucket(10_000, 10_000), LATENCY, slow_refusals=True, costs=COSTS
        ),
        calls=len(COSTS),
        callers_per_proxy=16,
        max_waste=MAX_WASTE_WITH_TOKENS,
    ),
    "token-refusals": Case(
        "bucket of 10,000 tokens/s and as many at once",
        Behaviour(lambda: CostBucket(10_000, 10_000), LATENCY, costs=COSTS),
        calls=len(COSTS),
        callers_per_proxy=16,
        max_waste=MAX_WASTE_WITH_TOKENS,
    ),
    "high-rate": Case(
        "bucket of 1,000/s, burst 100",
        Behaviour(lambda: TokenBucket(1000, 100), LATENCY / 2),
        calls=30_000,
        callers_per_proxy=200,
        max_waste=MAX_WASTE,
        runs_alone=True,
    ),
}

LEGEND = (
    "waste = (seconds / ideal - 1) + (refused - excused) / calls, for jobs that lose nothing.\n"
    "excused: with quota headers only, refusals of requests that came before the first reply.\n"
    "There a refusal takes as long as an answer; elsewhere it comes at once."
)


def met(name: str, outcome: Outcome) -> bool:
    if max(outcome.longest_call_by_cost.values(), default=0) > STARVED_SHARE * outcome.ideal:
        return False
    return outcome.waste is not None and outcome.waste <= CASES[name].max_waste


async def run(names: list[str]) -> dict[str, Outcome]:
    together = [name for name in names if not CASES[name].runs_alone]
    alone = [[name] for name in names if CASES[name].runs_alone]
    outcomes: dict[str, Outcome] = {}
    for batch in filter(None, [together, *alone]):
        print(f"running {', '.join(batch)}", file=sys.stderr)
        async with asyncio.TaskGroup() as group:
            tasks = {name: group.create_task(drive(CASES[name])) for name in batch}
        outcomes |= {name: task.result() for name, task in tasks.items()}
    return outcomes


def as_text(outcomes: dict[str, Outcome]) -> str:
    counts = ("callers", "calls", "lost", "refused", "excused")
    quotas = [["case", "quota", "latency, ms"]]
    results = [["case", *counts, "seconds", "ideal", "waste", "at most", ""]]
    notes = []
    for name, outcome in outcomes.items():
        case = CASES[name]
        quotas.append([name, case.quota, figure(case.behaviour.latency * 1000, 0)])
        row = [name, *(str(getattr(outcome, count)) for count in counts)]
        row += [figure(outcome.seconds, 1), figure(outcome.ideal, 1), figure(outcome.waste, 3)]
        results.append([*row, figure(case.max_waste, 2), "met" if met(name, outcome) else "MISSED"])
        for cost, seconds in outcome.longest_call_by_cost.items():
            notes.append(f"{name}: the longest call of {cost:,} tokens took {seconds:.1f} s.")
    return "\n\n".join([table(quotas, labels=2), table(results, labels=1), *notes, LEGEND])


def as_json(outcomes: dict[str, Outcome]) -> str:
    cases = [
        {"case": name, "quota": CASES[name].quota, "latency": CASES[name].behaviour.latency}
        | asdict(outcome)
        | {"max_waste": CASES[name].max_waste, "met": met(name, outcome)}
        for name, outcome in outcomes.items()
    ]
    return json.dumps({"cases": cases}, indent=2)


def main() -> None:
    choice = choose("pacing", __doc__, CASES)
    try:
        outcomes = asyncio.run(run(choice.names))
    except* JobError as errors:
        sys.exit(f"error: {errors.exceptions[0]}")
    print((as_json if choice.json else as_text)(outcomes))
    sys.exit(0 if all(met(name, outcome) for name, outcome in outcomes.items()) else 1)


if __name__ == "__main__":
    main()
