"""Quotas that the benchmark's API can enforce. Times are seconds since its first request."""

from typing import Protocol


class Limiter(Protocol):
    """Decides which requests are within quota."""

    def admit(self, now: float) -> bool:
        """Charges a request that arrives now, and says whether it may run."""

    def next_admission(self, now: float) -> float:
        """The first moment, now or later, at which `admit` would say yes."""


class TokenBucket:
    """Starts with `burst` tokens and earns `rate` a second. Refusals are free."""

    def __init__(self, rate: float, burst: int) -> None:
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
