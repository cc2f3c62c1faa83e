"""The load on a proxy: wrk's requests, or many event streams held open."""

import asyncio
import os
import secrets
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from measure import JobError, output_of
from proxy_servers import Server, find

# Far more than any round takes; it only ends a hang.
LIMIT_SECONDS = 60

# wrk's own count of bad statuses leaves out redirects.
SCRIPT = """
local threads = {}
function setup(thread) table.insert(threads, thread) end
function init(args)
    others = 0
    if args[1] then
        wrk.method = "POST"
        wrk.body = io.open(args[1], "rb"):read("*a")
        wrk.headers["Content-Type"] = "application/json"
        wrk.headers["Authorization"] = "Bearer dummy"
    end
end
function response(status)
    if status < 200 or status > 299 then others = others + 1 end
end
function done(summary)
    local errors = summary.errors
    local broken = errors.connect + errors.read + errors.write + errors.timeout
    print(string.format("%d %d %d", summary.requests, threads[1]:get("others"), broken))
end
"""

# Gives each request a value of its own in one header.
DISTINCT = """
local count = 0
function request()
    count = count + 1
    wrk.headers["{header}"] = "{prefix}-" .. count
    return wrk.format()
end
"""

# Together the events are longer than a proxy's buffer, so that all of it has been used.
EVENTS = 20
EVENT = b'data: {"delta": "' + b"x" * 490 + b'"}\n\n'
STREAM_HEAD = (
    b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nTransfer-Encoding: chunked\r\n\r\n"
)
STREAM_REQUEST = b"GET /events HTTP/1.1\r\nHost: 127.0.0.1\r\n\r\n"


@dataclass(frozen=True)
class Requests:
    """What wrk asks for. With a body it posts."""

    path: str = "/small"
    connections: int = 64
    body: bytes | None = None
    distinct_header: str | None = None
    may_be_refused: bool = False

    async def send(self, server: Server, seconds: int, files: Path) -> int:
        """Returns how many replies came, all of which were 2xx unless they `may_be_refused`."""
        script, body = files / "load.lua", files / "request"
        distinct = DISTINCT.format(header=self.distinct_header, prefix=secrets.token_hex(8))
        script.write_text(SCRIPT + (distinct if self.distinct_header else ""))
        argv = [find("wrk"), "-t1", f"-c{self.connections}", f"-d{seconds}s", f"-s{script}"]
        argv += [f"--timeout={LIMIT_SECONDS}s", f"http://127.0.0.1:{server.port}{self.path}"]
        if self.body is not None:
            body.write_bytes(self.body)
            argv += ["--", str(body)]
        output = await output_of(argv, dict(os.environ), LIMIT_SECONDS)
        replies, others, broken = map(int, output.splitlines()[-1].split())
        if (others and not self.may_be_refused) or broken or not replies:
            raise JobError(f"{replies} replies, {others} not 2xx, {broken} broken connections")
        return replies


class Streams:
    """An upstream whose replies are event streams that never end, and its clients."""

    def __init__(self) -> None:
        self.senders: list[asyncio.StreamWriter] = []

    @asynccontextmanager
    async def serve(self) -> AsyncIterator[int]:
        """Yields its port."""
        async with await asyncio.start_server(self.answer, "127.0.0.1", 0) as server:
            try:
                yield server.sockets[0].getsockname()[1]
            finally:
                for sender in self.senders:
                    sender.close()

    async def answer(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self.senders.append(writer)
        with suppress(asyncio.IncompleteReadError, OSError):
            await reader.readuntil(b"\r\n\r\n")
            writer.write(STREAM_HEAD + chunk(EVENT))

    async def kib_each(self, server: Server, count: int) -> float:
        """How much the server's resident memory grows for each stream that it holds open."""
        before = server.memory_kib("VmRSS")
        try:
            async with asyncio.timeout(LIMIT_SECONDS), AsyncExitStack() as stack:
                readers = [await open_stream(server, stack) for _ in range(count)]
                for _ in range(EVENTS):
                    for reader in readers:
                        await reader.readuntil(b"\n\n")
                    for sender in self.senders:
                        sender.write(chunk(EVENT))
                return (server.memory_kib("VmRSS") - before) / count
        except (OSError, asyncio.IncompleteReadError) as error:
            raise JobError(f"a stream broke or stalled: {error!r}") from error


async def open_stream(server: Server, stack: AsyncExitStack) -> asyncio.StreamReader:
    reader, writer = await asyncio.open_connection("127.0.0.1", server.port)
    stack.callback(writer.close)
    writer.write(STREAM_REQUEST)
    head = await reader.readuntil(b"\r\n\r\n")
    if not head.startswith(b"HTTP/1.1 2"):
        raise JobError(f"a stream was answered with {head.splitlines()[0]!r}")
    return reader


def chunk(data: bytes) -> bytes:
    return b"%x\r\n%b\r\n" % (len(data), data)
