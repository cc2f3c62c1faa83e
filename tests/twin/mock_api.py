"""One server for every host. It records each request, and lets a gate answer before the API."""

import asyncio
import re
import ssl
import threading
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Self

from aiohttp import web

from replies import reply

CREDENTIALS = ("authorization", "proxy-authorization", "api-key", "x-api-key", "x-goog-api-key")


@dataclass
class Seen:
    """A request. Its key names the job that sent it, and its URL or body names the call."""

    job: str
    call: str
    method: str
    url: str
    credentials: str
    body: bytes
    peer: str | None
    sdk_retries: str | None
    in_flight: int
    ran: bool = False


Gate = Callable[[Seen], Awaitable[web.Response | None]]


def first(pattern: str, text: str) -> str:
    return match[1] if (match := re.search(pattern, text)) else ""


class MockApi:
    def __init__(self) -> None:
        self.seen: list[Seen] = []
        self.gate: Gate | None = None
        self.in_flight = 0

    async def handle(self, request: web.Request) -> web.StreamResponse:
        body = await request.read()
        headers = request.headers
        credentials = str({name: headers[name] for name in CREDENTIALS if name in headers})
        self.in_flight += 1
        seen = Seen(
            job=first(r"key-(\w+)", credentials),
            call=first(r"(call-\d+)", request.raw_path + body.decode()),
            method=request.method,
            url=f"{request.scheme}://{headers['host']}{request.raw_path}",
            # Signatures and multipart boundaries differ from run to run.
            credentials=re.sub(r"/\d{8}/|Signature=\w+", "", credentials),
            body=re.sub(rb"--[0-9a-f]{32}", b"--", body),
            peer=request.remote,
            sdk_retries=headers.get("x-stainless-retry-count"),
            in_flight=self.in_flight,
        )
        self.seen.append(seen)
        try:
            if self.gate and (answer := await self.gate(seen)) is not None:
                return answer
            seen.ran = True
            return await reply(request, body)
        finally:
            self.in_flight -= 1

    @contextmanager
    def serving(self, *sites: tuple[str, int, ssl.SSLContext | None]) -> Iterator[Self]:
        app = web.Application()
        app.router.add_route("*", "/{path:.*}", self.handle)
        runner = web.AppRunner(app, access_log=None, shutdown_timeout=1)
        loop = asyncio.new_event_loop()
        loop.run_until_complete(runner.setup())
        for address, port, tls in sites:
            site = web.TCPSite(runner, address, port, ssl_context=tls, backlog=1024)
            loop.run_until_complete(site.start())
        thread = threading.Thread(target=loop.run_forever)
        thread.start()
        try:
            yield self
        finally:
            loop.call_soon_threadsafe(loop.stop)
            thread.join()
            loop.run_until_complete(runner.cleanup())
            loop.close()
