"""A rate-limited chat API on loopback that counts what it sees. It shares no code with paceline.

It answers in OpenAI's form, or in Bedrock's under /model/, with any hints that its limiter gives.
"""

import asyncio
import heapq
import math
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from dataclasses import dataclass

from aiohttp import web

from limiters import Limiter

# Room for every caller to connect at once; a dropped SYN would cost its call a second.
BACKLOG = 1024

OPENAI_ANSWER = {
    "id": "chatcmpl-bench",
    "object": "chat.completion",
    "created": 0,
    "model": "bench",
    "choices": [
        {"index": 0, "finish_reason": "stop", "message": {"role": "assistant", "content": "pong"}}
    ],
}
BEDROCK_ANSWER = {
    "output": {"message": {"role": "assistant", "content": [{"text": "pong"}]}},
    "stopReason": "end_turn",
}


@dataclass(frozen=True)
class Failure:
    """One error, as each provider names it."""

    status: int
    message: str
    openai_code: str
    bedrock_code: str

    def response(self, *, bedrock: bool) -> web.Response:
        if bedrock:
            headers = {"x-amzn-errortype": self.bedrock_code}
            return web.json_response({"message": self.message}, status=self.status, headers=headers)
        error = {"message": self.message, "type": self.openai_code, "code": self.openai_code}
        return web.json_response({"error": error}, status=self.status)


TOO_FAST = Failure(429, "Too many requests.", "rate_limit_exceeded", "ThrottlingException")
DOWN = Failure(503, "Service unavailable.", "server_error", "ServiceUnavailableException")
NO_CREDIT = Failure(429, "No credit left.", "insufficient_quota", "ServiceQuotaExceededException")


@dataclass(frozen=True)
class Outage:
    """503 for everyone. It starts by progress, so slow and fast clients meet it alike."""

    after_calls: int
    seconds: float


@dataclass(frozen=True)
class Behaviour:
    """How the API treats a job."""

    new_limiter: Callable[[], Limiter]
    latency: float
    outage: Outage | None = None
    has_credit: bool = True
    # Refusals take `latency` too, so a job's opening requests all arrive before any reply.
    slow_refusals: bool = False
    # Each call's `max_tokens`, in the order in which the job makes them.
    costs: tuple[int, ...] = ()

    def ideal_seconds(self, calls: int, callers: int) -> float:
        """The time that a client would take if it knew the quota and the outage."""
        limiter = self.new_limiter()
        free_at = [0.0] * callers
        now = 0.0
        for accepted in range(calls):
            if self.outage and accepted == self.outage.after_calls:
                now += self.outage.seconds
            if self.costs:
                limiter.expect(self.costs[accepted])
            now = limiter.next_admission(max(now, free_at[0]))
            limiter.admit(now)
            heapq.heapreplace(free_at, now + self.latency)
        return now + self.latency


@dataclass
class Tally:
    """What the API saw. `seconds` runs from its first request to its last answer."""

    sent: int = 0
    accepted: int = 0
    refused: int = 0
    refused_before_first_reply: int = 0
    into_outage: int = 0
    seconds: float = 0.0


@asynccontextmanager
async def serve(
    answer: Callable[[web.BaseRequest], Awaitable[web.StreamResponse]], *, cancels: bool = False
) -> AsyncIterator[str]:
    """Listens on a free loopback port, and yields the origin.

    With `cancels`, an answer is dropped when its client leaves.
    """
    runner = web.ServerRunner(web.Server(answer, access_log=None, handler_cancellation=cancels))
    await runner.setup()
    try:
        await web.TCPSite(runner, "127.0.0.1", 0, backlog=BACKLOG).start()
        yield f"http://127.0.0.1:{runner.addresses[0][1]}"
    finally:
        await runner.cleanup()


class Api:
    """The server for one run."""

    def __init__(self, behaviour: Behaviour) -> None:
        self.tally = Tally()
        self._behaviour = behaviour
        self._limiter = behaviour.new_limiter()
        self._started: float | None = None
        self._down_until = -math.inf
        self._has_replied = False

    def serve(self) -> AbstractAsyncContextManager[str]:
        return serve(self._answer)

    async def _answer(self, request: web.BaseRequest) -> web.Response:
        await request.read()
        if self._behaviour.costs:
            self._limiter.expect((await request.json())["max_tokens"])
        bedrock = request.path.startswith("/model/")
        now = self._clock()
        failure = self._judge(now)
        hints = self._limiter.hints(now, refused=failure is TOO_FAST)
        if not failure or self._behaviour.slow_refusals:
            await asyncio.sleep(self._behaviour.latency)
        if failure:
            response = failure.response(bedrock=bedrock)
        else:
            response = web.json_response(BEDROCK_ANSWER if bedrock else OPENAI_ANSWER)
        response.headers.update(hints)
        self._has_replied = True
        self.tally.seconds = self._clock()
        return response

    def _judge(self, now: float) -> Failure | None:
        self.tally.sent += 1
        if not self._behaviour.has_credit:
            return NO_CREDIT
        if now < self._down_until:
            self.tally.into_outage += 1
            return DOWN
        if not self._limiter.admit(now):
            self.tally.refused += 1
            if not self._has_replied:
                self.tally.refused_before_first_reply += 1
            return TOO_FAST
        self.tally.accepted += 1
        outage = self._behaviour.outage
        if outage and self.tally.accepted == outage.after_calls:
            self._down_until = now + outage.seconds
        return None

    def _clock(self) -> float:
        if self._started is None:
            self._started = time.monotonic()
        return time.monotonic() - self._started
