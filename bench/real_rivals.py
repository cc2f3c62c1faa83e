"""The clients that paceline is compared with, as in `paceline-sim`, with unlimited attempts."""

import asyncio
import random
from contextlib import suppress
from typing import Protocol

from botocore.exceptions import CapacityNotAvailableError
from botocore.retries import adaptive, bucket, standard, throttling

SDK_BASE_SECONDS = 0.5
SDK_CAP_SECONDS = 8
AWS_CAP_SECONDS = 20


class Policy(Protocol):
    """What the callers of one client share."""

    async def turn(self) -> None:
        """Waits until an attempt may be sent."""
        return

    def note(self, *, refused: bool) -> None:
        """Learns of a reply."""
        return

    def delay(self, retries: int, retry_after: str | None) -> float | None:
        """The seconds until a refused call is tried again, or None to give it up."""


class NoRetries(Policy):
    """For callers behind paceline."""

    def delay(self, retries: int, retry_after: str | None) -> None:
        return None


class Backoff(Policy):
    """Obeys Retry-After. Like the OpenAI SDK, it takes 0 as no hint, so it never spins."""

    def delay(self, retries: int, retry_after: str | None) -> float:
        own = min(SDK_BASE_SECONDS * 2.0**retries, SDK_CAP_SECONDS) * random.uniform(0.75, 1)
        return float(retry_after or 0) or own


class NonBlockingBucket(bucket.TokenBucket):
    """Raises where botocore's would block the event loop."""

    def acquire(self, amount: int = 1, block: bool = False) -> bool:
        return super().acquire(amount, block)


class StatusDetector(standard.ThrottlingErrorDetector):
    """Is told what counts as a throttle, since these servers send no AWS error codes."""

    def is_throttling_error(self, **kwargs: object) -> bool:
        return bool(kwargs["refused"])


class AwsAdaptive(Policy):
    """botocore's own rate limiter, put together as its adaptive mode does."""

    def __init__(self) -> None:
        clock = bucket.Clock()
        self._bucket = NonBlockingBucket(max_rate=1, clock=clock)
        self._limiter = adaptive.ClientRateLimiter(
            rate_adjustor=throttling.CubicCalculator(0, clock.current_time()),
            rate_clocker=adaptive.RateClocker(clock),
            token_bucket=self._bucket,
            throttling_detector=StatusDetector(standard.RetryEventAdapter()),
            clock=clock,
        )
        self._line = asyncio.Lock()
        self._rate_changed = asyncio.Event()

    async def turn(self) -> None:
        async with self._line:
            while True:
                with suppress(CapacityNotAvailableError):
                    self._limiter.on_sending_request(None)
                    return
                self._rate_changed.clear()
                seconds = (1 - self._bucket.available_capacity) / self._bucket.max_rate
                with suppress(TimeoutError):
                    async with asyncio.timeout(seconds):
                        await self._rate_changed.wait()

    def note(self, *, refused: bool) -> None:
        self._limiter.on_receiving_response(refused=refused)
        self._rate_changed.set()

    def delay(self, retries: int, retry_after: str | None) -> float:
        return min(2.0**retries, AWS_CAP_SECONDS) * random.random()


RIVALS: dict[str, type[Backoff | AwsAdaptive]] = {"backoff": Backoff, "aws": AwsAdaptive}
