"""A paceline under a memory cap, an upstream that can be held, and plain sockets to call with."""

import asyncio
import time
from collections import Counter
from collections.abc import AsyncIterator, Iterable, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass
from pathlib import Path

from aiohttp import web

from api import serve
from configured import Paceline, configured
from measure import JobError
from proxy_servers import MIB, find
from servers import POLL_SECONDS

# Twice `max_body_memory`. RLIMIT_DATA needs no privileges, and is stricter than a cgroup: it counts
# writable memory whether or not it has been touched.
MEMORY_CAP = 512 * MIB
# Far more than any case takes; it only ends a hang.
CASE_SECONDS = 600
BLOCK = b"x" * (MIB // 16)


class Upstream:
    """Reads each body, and answers `/N` with N blocks once `open` is set."""

    def __init__(self) -> None:
        self.open = asyncio.Event()
        self.open.set()

    async def answer(self, request: web.BaseRequest) -> web.StreamResponse:
        size = 0
        async for piece in request.content.iter_any():
            size += len(piece)
        await self.open.wait()
        if size != (request.content_length or 0):
            return web.Response(status=400)
        if not (blocks := int(request.path[1:])):
            return web.Response(text="done")
        response = web.StreamResponse(headers={"Content-Length": str(blocks * len(BLOCK))})
        await response.prepare(request)
        for _ in range(blocks):
            await response.write(BLOCK)
        return response


def request(*headers: str, body: bytes = b"", reply_blocks: int = 0) -> list[bytes]:
    """A head and a body, which is not copied."""
    start = f"{'POST' if body else 'GET'} /{reply_blocks} HTTP/1.1"
    lines = [start, "Host: 127.0.0.1", f"Content-Length: {len(body)}", *headers, "", ""]
    return ["\r\n".join(lines).encode(), body]


@dataclass(frozen=True)
class Connection:
    """A client's connection. It costs a fraction of what an HTTP library's does."""

    reader: asyncio.StreamReader
    writer: asyncio.StreamWriter

    async def send(self, pieces: Iterable[bytes]) -> None:
        for piece in pieces:
            for start in range(0, len(piece), MIB):
                self.writer.write(memoryview(piece)[start : start + MIB])
                await self.writer.drain()

    async def answer(self) -> str:
        """Reads a whole response, and returns its status, with the reason for a failure."""
        head = (await self.reader.readuntil(b"\r\n\r\n")).decode().lower()
        start, *lines = head.strip().splitlines()
        status, headers = start.split()[1], dict(line.split(": ", 1) for line in lines)
        left = int(headers["content-length"])
        while left:
            left -= len(await self.reader.readexactly(min(left, len(BLOCK))))
        reason = None if status == "200" else headers.get("paceline-reason")
        return f"{status} {reason}" if reason else status

    def abort(self) -> None:
        self.writer.transport.abort()


@dataclass(frozen=True)
class Rig:
    """One process and its upstream."""

    process: Paceline
    upstream: Upstream
    stack: AsyncExitStack

    async def connect(self) -> Connection:
        """The connection stays open until the case ends."""
        connection = Connection(
            *await asyncio.open_connection("127.0.0.1", self.process.server.port)
        )
        self.stack.callback(connection.abort)
        return connection

    async def begin(self, requests: Iterable[list[bytes]]) -> list[Connection]:
        """Sends each request on a connection of its own."""
        connections = []
        for pieces in requests:
            connections.append(await self.connect())
            await connections[-1].send(pieces)
        return connections

    async def call(self, requests: Iterable[list[bytes]], at_once: int) -> Counter[str]:
        """Counts the answers."""
        answers: Counter[str] = Counter()
        remaining = iter(requests)

        async def caller() -> None:
            connection = await self.connect()
            for pieces in remaining:
                await connection.send(pieces)
                answer = await connection.answer()
                answers[answer] += 1

        await asyncio.gather(*(caller() for _ in range(at_once)))
        return answers

    async def until(self, metric: str, value: int) -> None:
        while True:
            if await self.process.metric(metric) >= value:
                return
            await asyncio.sleep(POLL_SECONDS)

    def cpu_seconds(self) -> float:
        """From Linux's CPU clock for the process, since /proc counts only whole ticks."""
        return time.clock_gettime(~self.process.server.pid << 3 | 2)


def expect(answers: Sequence[str] | Counter[str], wanted: dict[str, int]) -> None:
    if Counter(answers) != wanted:
        raise JobError(f"expected the answers {wanted}, and got {dict(Counter(answers))}")


@asynccontextmanager
async def rig(command: str, settings: str, files: Path) -> AsyncIterator[Rig]:
    """`settings` are those of the one upstream, and may go on to other tables."""
    upstream, cap = Upstream(), [find("prlimit"), f"--data={MEMORY_CAP}"]
    table = "upstream" if command == "proxy" else "gateway"
    async with serve(upstream.answer, cancels=True) as origin:
        config = f'[{table}.api]\nurl = "{origin}"\n{settings}'
        async with configured(command, config, files, cap) as process:
            try:
                async with asyncio.timeout(CASE_SECONDS), AsyncExitStack() as stack:
                    yield Rig(process, upstream, stack)
            except (OSError, asyncio.IncompleteReadError) as error:
                log = process.log.read_text().strip().splitlines()[-1]
                raise JobError(f"a call broke or hung: {error!r}; the log ends: {log}") from error
            finally:
                upstream.open.set()
