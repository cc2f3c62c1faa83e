"""Quotas that the benchmark's API can enforce. Times are seconds since its first request."""

import math
from collections import deque
from typing import Protocol


class Limiter(Protocol):
    """Decides which requests are within quota."""

    def expect(self, cost: int) -> None:
        """Gives the next request's cost, which only a quota on cost minds."""
        return

    def admit(self, now: float) -> bool:
        """Charges a request that arrives now, and says whether it may run."""

    def next_admission(self, now: float) -> float:
        """The first moment, now or later, at which `admit` would say yes."""

    def hints(self, now: float, *, refused: bool) -> dict[str, str]:
        """Headers for the request that `admit` has just judged."""
        return {}


class TokenBucket(Limiter):
    """Starts with `burst` tokens and earns `rate` a second. Refusals are free."""

    def __init__(self, rate: float, burst: int) -> None:
        self._burst = burst
        self._interval = 1 / rate
        self._head_start = (burst - 1) / rate
        self._full_at = 0.0

    def admit(self, now: float) -> bool:
        if self.next_admission(now) > now:
            return False
        self._full_at = max(self._full_at, now) + self._interval
        return True

    def next_admission(self, now: float) -> float:
        return max(now, self._full_at - self._head_start)


class ChargingBucket(TokenBucket):
    """A refusal costs a token too, down to a debt of one burst."""

    def admit(self, now: float) -> bool:
        if super().admit(now):
            return True
        deepest = now + 2 * self._burst * self._interval
        self._full_at = min(self._full_at + self._interval, deepest)
        return False


class RetryAfterBucket(TokenBucket):
    """Asks for a whole second on each refusal, however soon the next token comes."""

    def hints(self, now: float, *, refused: bool) -> dict[str, str]:
        return {"Retry-After": "1"} if refused else {}


class OpenAiBucket(TokenBucket):
    """Reports its size, its whole tokens and the time until it is full, as OpenAI does."""

    def hints(self, now: float, *, refused: bool) -> dict[str, str]:
        until_full = self._full_at - now
        # Rounded first, so that float error cannot hide a token.
        missing = math.ceil(round(until_full / self._interval, 6))
        return {
            "x-ratelimit-limit-requests": str(self._burst),
            "x-ratelimit-remaining-requests": str(self._burst - missing),
            "x-ratelimit-reset-requests": f"{math.ceil(until_full * 1000)}ms",
        }


class CostBucket(Limiter):
    """Holds up to `size` model tokens and earns `rate` a second. Each request takes its cost."""

    def __init__(self, rate: int, size: int) -> None:
        self._rate = rate
        self._size = size
        self._cost = 0
        self._full_at = 0.0

    def expect(self, cost: int) -> None:
        self._cost = cost

    def admit(self, now: float) -> bool:
        if self.next_admission(now) > now:
            return False
        self._full_at = max(self._full_at, now) + self._cost / self._rate
        return True

    def next_admission(self, now: float) -> float:
        return max(now, self._full_at - (self._size - self._cost) / self._rate)


class OpenAiCostBucket(CostBucket):
    """Reports its state in OpenAI's token headers."""

    def hints(self, now: float, *, refused: bool) -> dict[str, str]:
        until_full = self._full_at - now
        return {
            "x-ratelimit-limit-tokens": str(self._size),
            "x-ratelimit-remaining-tokens": str(int(self._size - until_full * self._rate)),
            "x-ratelimit-reset-tokens": f"{math.ceil(until_full * 1000)}ms",
        }


class FixedWindow(Limiter):
    """Admits `limit` requests in each window. The first window opens with the first request."""

    def __init__(self, limit: int, seconds: int) -> None:
        self._limit = limit
        self._seconds = seconds
        self._ends_at = 0.0
        self._left = 0

    def admit(self, now: float) -> bool:
        if now >= self._ends_at:
            self._ends_at = (now // self._seconds + 1) * self._seconds
            self._left = self._limit
        if not self._left:
            return False
        self._left -= 1
        return True

    def next_admission(self, now: float) -> float:
        return now if self._left else max(now, self._ends_at)


class RateLimitWindow(FixedWindow):
    """Reports its quota in the IETF draft's fields, which count whole seconds."""

    def hints(self, now: float, *, refused: bool) -> dict[str, str]:
        return {
            "RateLimit-Policy": f'"default";q={self._limit};w={self._seconds}',
            "RateLimit": f'"default";r={self._left};t={math.ceil(self._ends_at - now)}',
        }


class SlidingWindow(Limiter):
    """Has `limit` places, and each admitted request holds one for `seconds`."""

    def __init__(self, limit: int, seconds: float) -> None:
        self._seconds = seconds
        self._free_at = deque([0.0] * limit, maxlen=limit)

    def admit(self, now: float) -> bool:
        if self.next_admission(now) > now:
            return False
        self._free_at.append(now + self._seconds)
        return True

    def next_admission(self, now: float) -> float:
        return max(now, self._free_at[0])
