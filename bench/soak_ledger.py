"""An upstream that misbehaves at random, and records each call that it acts on."""

import asyncio
import random
import socket
import struct
import time
from collections import Counter
from contextlib import suppress

from aiohttp import web

# The chance of each fault, for each request.
FAULTS = {
    "reset before acting": 0.01,
    "reset after acting": 0.01,
    "500 after acting": 0.01,
    "stall": 0.004,
    "cut reply": 0.01,
    "429 with a wait": 0.004,
}
BURST = "503 in a burst"
# A burst is long enough to open breakers, and rare enough for them to close again.
BURST_PERIOD, BURST_SECONDS = 25, 1
# Some stalls end before the timeouts of the proxies and gateways, and some after.
LONGEST_STALL = 6
EVENTS, EVENT_GAP = 5, 0.02
# A download never ends before its client leaves; this is far more than the sockets can hold.
DOWNLOAD_BLOCK, DOWNLOAD_BLOCKS = b"x" * 65536, 4096


def event(call: str) -> bytes:
    return f"data: {call}\n\n".encode()


def whole_reply(call: str) -> bytes:
    return event(call) * EVENTS


def reset(request: web.BaseRequest) -> web.Response:
    if (transport := request.transport) and not transport.is_closing():
        no_linger = struct.pack("ii", 1, 0)
        transport.get_extra_info("socket").setsockopt(
            socket.SOL_SOCKET, socket.SO_LINGER, no_linger
        )
        transport.abort()
    return web.Response()


class Ledger:
    """Knows a call by the last segment of its path. It ignores idempotency keys."""

    def __init__(self) -> None:
        self.runs: Counter[str] = Counter()
        self.faults: Counter[str] = Counter()
        self.cut: set[str] = set()
        self.wrong_bodies = 0
        self._start = time.monotonic()

    def _draw_fault(self) -> str | None:
        if (time.monotonic() - self._start) % BURST_PERIOD > BURST_PERIOD - BURST_SECONDS:
            return BURST
        chances = list(FAULTS.values())
        return random.choices([*FAULTS, None], [*chances, 1 - sum(chances)])[0]

    async def answer(self, request: web.BaseRequest) -> web.StreamResponse:
        with suppress(ConnectionError):
            return await self._answer(request)
        return reset(request)

    async def _answer(self, request: web.BaseRequest) -> web.StreamResponse:
        _, kind, call = request.path.split("/")
        body = await request.read()
        self.wrong_bodies += bool(body.replace(event(call), b""))
        own = {"Call": call}
        if fault := self._draw_fault():
            self.faults[fault] += 1
        if fault == BURST:
            return web.Response(status=503, headers=own)
        if fault == "429 with a wait":
            return web.Response(status=429, headers=own | {"Retry-After": "1"})
        if fault == "reset before acting":
            return reset(request)

        self.runs[call] += 1
        if fault == "reset after acting":
            return reset(request)
        if fault == "500 after acting":
            return web.Response(status=500, headers=own)
        if fault == "stall":
            await asyncio.sleep(random.uniform(0, LONGEST_STALL))
        if fault != "cut reply" and kind not in ("stream", "download"):
            return web.Response(body=whole_reply(call), headers=own)

        response = web.StreamResponse(headers=own)
        if kind == "stream":
            response.content_type = "text/event-stream"
        await response.prepare(request)
        if fault == "cut reply":
            self.cut.add(call)
            await response.write(event(call))
            await asyncio.sleep(random.choice([0, EVENT_GAP]))
            reset(request)
        elif kind == "stream":
            for _ in range(EVENTS):
                await response.write(event(call))
                await asyncio.sleep(EVENT_GAP)
        else:
            for _ in range(DOWNLOAD_BLOCKS):
                await response.write(DOWNLOAD_BLOCK)
        return response
