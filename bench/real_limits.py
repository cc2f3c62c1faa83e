"""What a real limiter is set to, and the time that a client which knew it would take."""

import math
from bisect import bisect
from dataclasses import dataclass, replace
from typing import Self

from api import Behaviour
from limiters import FixedWindow, Limiter, SlidingWindow, TokenBucket

LATENCY = 0.1
# Lets a job use all of a window that opens just as its time is up.
OVERRUN_SECONDS = 0.525


class OpenedWindow(FixedWindow):
    """Each window opens with the first request after the last one has ended."""

    def admit(self, now: float) -> bool:
        if now >= self._ends_at:
            self._ends_at = now + self._seconds
            self._left = self._limit
        return super().admit(now)


class WeightedWindow(Limiter):
    """HAProxy's rate: this period's count, plus the last one's in proportion to the time left."""

    def __init__(self, limit: int, seconds: int) -> None:
        self._limit = limit
        self._seconds = seconds
        self._ends_at = float(seconds)
        self._last = 0
        self._count = 0

    def admit(self, now: float) -> bool:
        admitted = self.next_admission(now) <= now
        while now >= self._ends_at:
            self._ends_at += self._seconds
            self._last, self._count = self._count, 0
        self._count += 1
        return admitted

    def next_admission(self, now: float) -> float:
        room = self._limit - self._count
        if room <= 0:
            return max(now, self._ends_at + self._seconds * (1 - self._limit / self._count))
        if not self._last:
            return now
        # The rate is rounded down, so any part of a place is enough.
        return max(now, self._ends_at - self._seconds * room / self._last)


class AllOf(Limiter):
    """Several quotas at once, for a client that is never refused."""

    def __init__(self, limiters: list[Limiter]) -> None:
        self._limiters = limiters

    def admit(self, now: float) -> bool:
        return self.next_admission(now) <= now and all(one.admit(now) for one in self._limiters)

    def next_admission(self, now: float) -> float:
        return max(one.next_admission(now) for one in self._limiters)


@dataclass(frozen=True)
class Limit:
    """One limiter's settings. Whatever is not named here stays at the limiter's default."""

    server: str
    # Each is a number of requests, and the seconds in which they may be made.
    quotas: tuple[tuple[int, int], ...] = ()
    at_once: int = 0
    burst: int = 0
    block_seconds: int = 0
    headers: str = "default"
    status: int | None = None

    def scaled(self, factor: float) -> Self:
        def scale(count: int) -> int:
            return max(1, round(count * factor)) if count else 0

        quotas = tuple((scale(count), seconds) for count, seconds in self.quotas)
        return replace(self, quotas=quotas, at_once=scale(self.at_once), burst=scale(self.burst))

    def model(self) -> Limiter:
        if self.at_once:
            return SlidingWindow(self.at_once, LATENCY)
        return AllOf([self._model_of(*quota) for quota in self.quotas])

    def _model_of(self, count: int, seconds: int) -> Limiter:
        match self.server:
            case "nginx" | "traefik":
                # nginx's `burst` counts the requests beyond the first.
                return TokenBucket(count / seconds, self.burst + 1)
            case "haproxy":
                return WeightedWindow(count, seconds)
            case "drf":
                return SlidingWindow(count, seconds)
            case _:
                return OpenedWindow(count, seconds)

    def ideal_seconds(self, calls: int, callers: int) -> float:
        return Behaviour(self.model, LATENCY).ideal_seconds(calls, callers)

    def calls_in(self, seconds: float, callers: int) -> int:
        """The most calls that could end in about this time."""
        deadline = seconds + OVERRUN_SECONDS
        too_many = callers * math.ceil(deadline / LATENCY) + 1
        return bisect(range(1, too_many), deadline, key=lambda n: self.ideal_seconds(n, callers))
