"""The soak's callers, which check every answer that they get."""

import asyncio
import random
import time
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

import aiohttp

from soak_ledger import Ledger, event, whole_reply

CALLS_PER_SECOND = 200
MOST_OPEN_CALLS = 2000
# Each kind's share of the calls. An order is a POST without a key, and a payment has one.
KINDS = {"read": 0.35, "stream": 0.1, "order": 0.25, "payment": 0.298, "download": 0.002}
UNSAFE = ("order", "payment")
STORES = ("redis", "sqlite")
TENANTS = 40
# The shares of calls with a credential never seen before, and from a tenant that is over its quota.
NEW_CREDENTIALS, GREEDY = 0.2, 0.15
CANCELLED = 0.05
# Cancellations fall evenly over the powers of ten from 0.1 ms to 1 s.
CANCEL_EXPONENTS = (-4, 0)
# From one event to some 60 KiB, so that some bodies come in several pieces.
BODY_EVENTS = (1, 1, 1, 100, 3000)
# A payment is sent again after any failure, and sometimes after a success or beside itself.
PAYMENT_SENDS, REPEATED, RACED, RESEND_GAP = 3, 0.2, 0.1, 0.5
# Longer than the `stall_timeout` of the servers.
UNREAD_SECONDS = 5
# Far beyond every wait and timeout of the servers.
ANSWER_SECONDS = 60


@dataclass(frozen=True)
class Call:
    """What stays the same when a call is sent again."""

    kind: str
    name: str
    store: str
    credential: str
    body_events: int


def draw_call(number: int) -> Call:
    kind = random.choices(list(KINDS), list(KINDS.values()))[0]
    credential = random.choices(
        [f"new-{number}", "greedy", f"tenant-{random.randrange(TENANTS)}"],
        [NEW_CREDENTIALS, GREEDY, 1 - NEW_CREDENTIALS - GREEDY],
    )[0]
    body_events = random.choice(BODY_EVENTS) if kind in UNSAFE else 0
    return Call(kind, f"{kind}-{number}", random.choice(STORES), credential, body_events)


class Clients:
    """Each send takes any one of `routes`, the base URLs that lead to the ledger."""

    def __init__(
        self, session: aiohttp.ClientSession, routes: Sequence[str], ledger: Ledger
    ) -> None:
        self.calls = 0
        self.sends = 0
        self.outcomes: Counter[str] = Counter()
        self.acknowledged: dict[str, set[str]] = {store: set() for store in STORES}
        self.unanswered: list[str] = []
        self.wrong: list[str] = []
        self._session, self._routes, self._ledger = session, routes, ledger

    async def run(self, seconds: float) -> None:
        """Starts calls at a steady rate, whatever becomes of them, and waits for the last."""
        start, room = time.monotonic(), asyncio.Semaphore(MOST_OPEN_CALLS)
        async with asyncio.TaskGroup() as calls:
            while (elapsed := time.monotonic() - start) < seconds:
                await asyncio.sleep(self.calls / CALLS_PER_SECOND - elapsed)
                await room.acquire()
                self.calls += 1
                call = draw_call(self.calls)
                work = self._pay(call) if call.kind == "payment" else self._send(call)
                calls.create_task(work).add_done_callback(lambda _: room.release())

    async def _pay(self, call: Call) -> None:
        for _ in range(PAYMENT_SENDS):
            copies = 2 if random.random() < RACED else 1
            if any(await asyncio.gather(*(self._send(call) for _ in range(copies)))):
                self.acknowledged[call.store].add(call.name)
                if random.random() > REPEATED:
                    return
            await asyncio.sleep(random.uniform(0, RESEND_GAP))

    async def _send(self, call: Call) -> bool:
        """Whether it succeeded."""
        self.sends += 1
        cancels = random.random() < CANCELLED
        patience = 10 ** random.uniform(*CANCEL_EXPONENTS) if cancels else ANSWER_SECONDS
        try:
            async with asyncio.timeout(patience):
                outcome = await self._exchange(call)
        except (TimeoutError, aiohttp.ClientError) as error:
            if cancels and isinstance(error, TimeoutError):
                outcome = "cancelled"
            elif call.name in self._ledger.cut and isinstance(error, aiohttp.ClientPayloadError):
                outcome = "cut, as by the upstream"
            else:
                outcome = "no answer"
                cut = " (cut by the upstream)" if call.name in self._ledger.cut else ""
                self.unanswered.append(f"{call.name}{cut}: {error!r}")
        self.outcomes[outcome] += 1
        return outcome == "200"

    async def _exchange(self, call: Call) -> str:
        headers = {"Authorization": f"Bearer {call.credential}"}
        if call.kind == "payment":
            headers["Idempotency-Key"] = call.name
        async with self._session.request(
            "POST" if call.kind in UNSAFE else "GET",
            f"{random.choice(self._routes)}/{call.store}/{call.kind}/{call.name}",
            headers=headers,
            data=event(call.name) * call.body_events or None,
        ) as reply:
            if call.kind == "download" and reply.ok:
                await asyncio.sleep(UNREAD_SECONDS)
                return "left unread"
            body = await reply.read()
        # Connections are reused, so a second answer would reach the next call as a foreign one.
        if reply.content_type == "application/problem+json":
            with suppress(ValueError):
                if (await reply.json(content_type=None))["status"] == reply.status >= 400:
                    return f"{reply.status} {reply.headers.get('paceline-reason')}"
        elif reply.headers.get("Call") == call.name and body == (
            whole_reply(call.name) if reply.ok else b""
        ):
            return "200" if reply.ok else f"{reply.status} from the upstream"
        self.wrong.append(f"{call.name}: {reply.status} {body[:200]!r}")
        return "wrong answer"
