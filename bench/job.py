"""A bulk job of chat calls from several processes of several threads. Prints its outcome as JSON.

It knows nothing of paceline: each SDK finds the API through its usual environment variables.
"""

from __future__ import annotations

import argparse
import json
import multiprocessing
import time
import uuid
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from multiprocessing.sharedctypes import Synchronized
from multiprocessing.synchronize import Barrier

# botocore's default of 3 loses calls even without an outage, and waste compares only jobs that
# lose none.
BOTOCORE_ATTEMPTS = 10
# Likewise for the openai package, whose default is 2.
OPENAI_RETRIES = 10
# Importing an SDK takes seconds; a process that has not arrived by now never will.
START_TIMEOUT = 120.0

Call = Callable[[], object]


def openai_call(_threads: int, retries: int | None = None, *, distinct: bool = False) -> Call:
    """The `openai` package, at its defaults but for any `retries`."""
    import openai

    client = openai.OpenAI() if retries is None else openai.OpenAI(max_retries=retries)
    completions = client.chat.completions

    def call() -> object:
        text = f"ping {uuid.uuid4()}" if distinct else "ping"
        reply = completions.create(model="bench", messages=[{"role": "user", "content": text}])
        return reply.choices[0].message.content

    return call


def botocore_call(threads: int) -> Call:
    """A Bedrock client in botocore's adaptive retry mode."""
    import botocore.config
    import botocore.session

    config = botocore.config.Config(
        retries={"mode": "adaptive", "total_max_attempts": BOTOCORE_ATTEMPTS},
        max_pool_connections=threads,
    )
    client = botocore.session.get_session().create_client("bedrock-runtime", config=config)
    # botocore makes its operations at run time, out of the type checker's sight.
    converse = client.converse  # type: ignore[attr-defined]

    def call() -> object:
        reply = converse(
            modelId="bench", messages=[{"role": "user", "content": [{"text": "ping"}]}]
        )
        return reply["output"]["message"]["content"][0]["text"]

    return call


SDKS: dict[str, Callable[[int], Call]] = {
    "openai": openai_call,
    "openai-retries": partial(openai_call, retries=OPENAI_RETRIES),
    "openai-distinct": partial(openai_call, distinct=True),
    "botocore": botocore_call,
}


@dataclass(frozen=True)
class Shared:
    """What the processes have in common: a starting line and the calls left to draw."""

    start: Barrier
    calls_left: Synchronized[int]

    def draw(self) -> bool:
        with self.calls_left.get_lock():
            self.calls_left.value -= 1
            return self.calls_left.value >= 0


@dataclass(frozen=True)
class Ending:
    """How one call ended. `error` names what the SDK raised."""

    error: str | None
    seconds: float


shared: Shared


def join_job(state: Shared) -> None:
    # Locks can reach a process only as it starts, not with a task.
    global shared
    shared = state


def run_thread(call: Call) -> list[Ending]:
    shared.start.wait(START_TIMEOUT)
    endings = []
    while shared.draw():
        started = time.monotonic()
        try:
            error = None if call() == "pong" else "WrongAnswer"
        except Exception as raised:
            error = type(raised).__name__
        endings.append(Ending(error, time.monotonic() - started))
    return endings


def run_process(sdk: str, threads: int) -> list[Ending]:
    call = SDKS[sdk](threads)
    with ThreadPoolExecutor(threads) as pool:
        return [ending for part in pool.map(run_thread, [call] * threads) for ending in part]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sdk", choices=SDKS)
    for name in ("--calls", "--processes", "--threads"):
        parser.add_argument(name, type=int, required=True)
    args = parser.parse_args()

    context = multiprocessing.get_context("spawn")
    state = Shared(context.Barrier(args.processes * args.threads), context.Value("i", args.calls))
    with ProcessPoolExecutor(args.processes, context, join_job, (state,)) as pool:
        parts = [pool.submit(run_process, args.sdk, args.threads) for _ in range(args.processes)]
        endings = [ending for part in parts for ending in part.result()]

    errors = Counter(ending.error for ending in endings if ending.error)
    print(json.dumps({"errors": errors, "slowest_call": max(e.seconds for e in endings)}))


if __name__ == "__main__":
    main()
