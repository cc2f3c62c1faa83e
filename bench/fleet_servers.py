"""Redis and a fleet's members on loopback, and callers that keep the members busy."""

import asyncio
import os
import signal
import tempfile
import time
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import aiohttp
from aiohttp import web

from measure import output_of
from proxy_servers import Server, find, listening
from servers import free_port

# Far more than a command takes; it only ends a hang.
COMMAND_SECONDS = 20
# Keeps a caller from spinning, and is the grain of the times that are measured.
CALLER_REST = 0.01


def kill(server: Server) -> None:
    os.kill(server.pid, signal.SIGKILL)


@dataclass(frozen=True)
class Redis:
    """A running `redis-server`."""

    server: Server

    @property
    def url(self) -> str:
        return f"redis://127.0.0.1:{self.server.port}"

    @property
    def flag(self) -> str:
        return f"--redis={self.url}"

    async def info(self) -> dict[str, str]:
        argv = [find("redis-cli"), "-u", self.url, "INFO", "everything"]
        lines = (await output_of(argv, dict(os.environ), COMMAND_SECONDS)).decode().splitlines()
        return dict(line.split(":", 1) for line in lines if ":" in line)


@asynccontextmanager
async def redis(files: Path, *flags: str, port: int | None = None) -> AsyncIterator[Redis]:
    prefix, port = Path(tempfile.mkdtemp(prefix="redis", dir=files)), port or free_port()
    argv = [find("redis-server"), "--bind", "127.0.0.1", "--port", str(port)]
    argv += ["--save", "", "--dir", str(prefix), *flags]
    async with listening(argv, port, prefix) as server:
        yield Redis(server)


@asynccontextmanager
async def member(upstream: str, files: Path, *flags: str) -> AsyncIterator[Server]:
    prefix, port = Path(tempfile.mkdtemp(prefix="member", dir=files)), free_port()
    argv = [os.environ["PACELINE_BIN"], "proxy", f"--listen=127.0.0.1:{port}"]
    async with listening([*argv, f"--upstream={upstream}", *flags], port, prefix) as server:
        yield server


class Watcher:
    """An API that notes when each request arrives, and can be told to refuse the next one."""

    def __init__(self) -> None:
        self.arrivals: list[float] = []
        self._refusal: tuple[int, asyncio.Future[float]] | None = None

    async def answer(self, _: web.BaseRequest) -> web.Response:
        self.arrivals.append(time.monotonic())
        if self._refusal is None:
            return web.Response()
        (seconds, refused), self._refusal = self._refusal, None
        refused.set_result(self.arrivals[-1])
        return web.Response(status=429, headers={"Retry-After": str(seconds)})

    async def refuse_next(self, wait_seconds: int) -> float:
        """Returns the time of the refusal."""
        refused: asyncio.Future[float] = asyncio.get_running_loop().create_future()
        self._refusal = wait_seconds, refused
        return await asyncio.wait_for(refused, COMMAND_SECONDS)

    def rate(self, start: float, seconds: float) -> float:
        return sum(start <= arrival < start + seconds for arrival in self.arrivals) / seconds


@asynccontextmanager
async def calling(members: Sequence[Server], credential: str) -> AsyncIterator[None]:
    """Runs a caller for each entry while the block lasts. One whose member dies stops."""

    async def caller(session: aiohttp.ClientSession, server: Server) -> None:
        with suppress(aiohttp.ClientError):
            while True:
                async with session.get(f"http://127.0.0.1:{server.port}/") as reply:
                    await reply.read()
                await asyncio.sleep(CALLER_REST)

    async with aiohttp.ClientSession(headers={"Authorization": f"Bearer {credential}"}) as session:
        callers = [asyncio.create_task(caller(session, server)) for server in members]
        try:
            yield
        finally:
            for task in callers:
                task.cancel()
            await asyncio.wait(callers)
