"""Starts real programs, such as paceline, on loopback."""

import asyncio
import os
import re
import socket
from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, asynccontextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from measure import JobError, environment

# Most start in milliseconds; this allows for a very busy machine.
START_SECONDS = 20
POLL_SECONDS = 0.02

# Every path lies under the prefix.
NGINX_PATHS = """
    client_body_temp_path body;
    proxy_temp_path proxy;
    fastcgi_temp_path fastcgi;
    uwsgi_temp_path uwsgi;
    scgi_temp_path scgi;
"""


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return int(probe.getsockname()[1])


@asynccontextmanager
async def started(argv: list[str], upstream: str, log: Path) -> AsyncIterator["Program"]:
    """Runs a program, which never outlives the block."""
    try:
        with log.open("wb") as output:
            process = await asyncio.create_subprocess_exec(
                *argv,
                env=environment(upstream),
                stdin=asyncio.subprocess.DEVNULL,
                stdout=output,
                stderr=output,
            )
    except OSError as error:
        raise JobError(f"cannot start {argv[0]}: {error.strerror}") from error
    try:
        yield Program(argv[0], process, log)
    finally:
        with suppress(ProcessLookupError):
            process.kill()
        await process.wait()


@dataclass(frozen=True)
class Program:
    """A running program and the file that takes its output."""

    name: str
    process: asyncio.subprocess.Process
    log: Path

    async def wait_for(self, pattern: str, file: Path) -> str:
        """Waits until the program writes `pattern` to `file`, and returns its first group."""
        for _ in range(round(START_SECONDS / POLL_SECONDS)):
            if found := re.search(pattern, text_so_far(file)):
                return found[1]
            if self.process.returncode is not None:
                break
            await asyncio.sleep(POLL_SECONDS)
        raise JobError(f"{self.name} did not start: {text_so_far(self.log).strip()}")


def text_so_far(file: Path) -> str:
    return file.read_text() if file.exists() else ""


@asynccontextmanager
async def paceline(command: list[str], upstream: str, log: Path) -> AsyncIterator[str]:
    """Yields the origin on which the command listens."""
    argv = [os.environ["PACELINE_BIN"], *command, "--listen=127.0.0.1:0", f"--upstream={upstream}"]
    async with started(argv, upstream, log) as program:
        yield await program.wait_for(r"listening on (\S+) ", log)


def proxy(upstream: str, log: Path, *flags: str) -> AbstractAsyncContextManager[str]:
    """A `bulk` proxy that is told nothing of the quota."""
    return paceline(["proxy", "--profile=bulk", *flags], upstream, log)


def gateway(upstream: str, log: Path, flags: list[str]) -> AbstractAsyncContextManager[str]:
    return paceline(["gateway", *flags], upstream, log)
