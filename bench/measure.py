"""Runs one job with one client against a fresh API."""

import asyncio
import json
import os
import signal
import sys
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager, nullcontext, suppress
from dataclasses import dataclass
from pathlib import Path

from api import Api, Behaviour

# The SDK of each client that `live` compares. Only `paceline` runs under `paceline run`.
CLIENTS = {
    "paceline": "openai",
    "openai": "openai",
    "openai-retries": "openai-retries",
    "botocore": "botocore",
}
# A job is stuck once it has taken this multiple of its ideal time, plus the allowance in seconds.
STUCK_FACTOR = 10
STUCK_ALLOWANCE = 120


class JobError(Exception):
    """The job crashed or hung, so there is nothing to report."""


@dataclass(frozen=True)
class Job:
    """The size of a job."""

    calls: int
    processes: int
    threads: int

    @property
    def callers(self) -> int:
        return self.processes * self.threads


@dataclass(frozen=True)
class Result:
    """One run. `ideal` and `waste` are None where no client could finish or this one did not."""

    calls: int
    lost: int
    sent: int
    refused: int
    into_outage: int
    seconds: float
    ideal: float | None
    waste: float | None
    slowest_call: float
    errors: dict[str, int]


def environment(origin: str) -> dict[str, str]:
    """Points every SDK at the API with dummy keys, whatever the user's shell has set."""
    inherited = {
        name: value
        for name, value in os.environ.items()
        if not name.upper().startswith(("AWS_", "OPENAI_", "ANTHROPIC_"))
        and not name.upper().endswith("_PROXY")
        and name != "PACELINE_REDIS"
    }
    return inherited | {
        "NO_PROXY": "127.0.0.1",
        "OPENAI_BASE_URL": f"{origin}/v1",
        "OPENAI_API_KEY": "dummy",
        "ANTHROPIC_BASE_URL": origin,
        "GOOGLE_GEMINI_BASE_URL": origin,
        "AWS_ENDPOINT_URL": origin,
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_ACCESS_KEY_ID": "dummy",
        "AWS_SECRET_ACCESS_KEY": "dummy",
        "AWS_CONFIG_FILE": os.devnull,
        "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
        "AWS_EC2_METADATA_DISABLED": "true",
    }


def command(client: str, job: Job) -> list[str]:
    wrapper = [os.environ["PACELINE_BIN"], "run", "--"] if client == "paceline" else []
    script = str(Path(__file__).with_name("job.py"))
    size = [f"--calls={job.calls}", f"--processes={job.processes}", f"--threads={job.threads}"]
    return [*wrapper, sys.executable, script, CLIENTS.get(client, client), *size]


async def output_of(argv: list[str], env: dict[str, str], limit: float) -> bytes:
    """Runs a command in a process group of its own, which never outlives this call."""
    try:
        process = await asyncio.create_subprocess_exec(
            *argv,
            env=env,
            stdin=asyncio.subprocess.DEVNULL,
            stdout=asyncio.subprocess.PIPE,
            start_new_session=True,
        )
    except OSError as error:
        raise JobError(f"cannot start {argv[0]}: {error.strerror}") from error
    try:
        output, _ = await asyncio.wait_for(process.communicate(), limit)
    except TimeoutError as error:
        raise JobError(f"the job was still running after {limit:.0f} s") from error
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        await process.wait()
    if process.returncode != 0:
        raise JobError(f"the job ended with status {process.returncode}")
    return output


async def measure(
    client: str,
    job: Job,
    behaviour: Behaviour,
    front: Callable[[str], AbstractAsyncContextManager[str]] = nullcontext,
) -> Result:
    """`front` puts a server before the API's origin, and yields its own."""
    ideal = behaviour.ideal_seconds(job.calls, job.callers)
    api = Api(behaviour)
    async with api.serve() as behind, front(behind) as origin:
        limit = STUCK_FACTOR * ideal + STUCK_ALLOWANCE
        outcome = json.loads(await output_of(command(client, job), environment(origin), limit))

    tally = api.tally
    lost = sum(outcome["errors"].values())
    return Result(
        calls=job.calls,
        lost=lost,
        sent=tally.sent,
        refused=tally.refused,
        into_outage=tally.into_outage,
        seconds=tally.seconds,
        ideal=ideal if behaviour.has_credit else None,
        waste=None if lost else tally.seconds / ideal - 1 + tally.refused / job.calls,
        slowest_call=outcome["slowest_call"],
        errors=outcome["errors"],
    )
