"""Enforces one quota: a token bucket, a fixed window or a cap on calls at once."""

import math

from .behaviour import Quota
from .faults import Rejection


class Limiter:
    def __init__(self, quota: Quota, now: float) -> None:
        self.quota = quota
        self._depth = quota.burst if quota.burst and quota.shape == "bucket" else quota.limit
        self._left = self._depth
        self._since = now

    def check(self, units: int, now: float) -> None:
        """Raise the 429 if `units` do not fit now. More than the whole quota passes when it is all unused."""
        quota = self.quota
        self._refill(now)
        needed = min(self._cost(units), self._depth)
        if self._left >= needed:
            return
        wait_s = self._time_until(needed, now)
        headers = self.headers(now)
        if quota.headers:
            headers["Retry-After"] = str(math.ceil(wait_s or 1))
        kind = "concurrency" if quota.shape == "concurrency" and quota.labelled else "rate_limit"
        raise Rejection(kind, wait_s=wait_s, headers=headers)

    def take(self, units: int) -> None:
        self._left -= self._cost(units)

    def release(self) -> None:
        if self.quota.shape == "concurrency":
            self._left += 1

    def headers(self, now: float) -> dict[str, str]:
        reset_s = self._time_until(self._depth, now)
        if not self.quota.headers or reset_s is None:
            return {}
        return {
            "x-ratelimit-limit-requests": str(math.ceil(self.quota.limit)),
            "x-ratelimit-remaining-requests": str(max(0, math.floor(self._left))),
            "x-ratelimit-reset-requests": _duration(reset_s),
        }

    def _cost(self, units: int) -> int:
        return 1 if self.quota.shape == "concurrency" else units

    def _refill(self, now: float) -> None:
        quota, elapsed = self.quota, now - self._since
        if quota.shape == "bucket":
            self._left = min(self._depth, self._left + elapsed * quota.limit / quota.per_s)
            self._since = now
        elif quota.shape == "window" and elapsed >= quota.per_s:
            self._left = self._depth
            self._since = now - elapsed % quota.per_s

    def _time_until(self, level: float, now: float) -> float | None:
        quota = self.quota
        if quota.shape == "bucket":
            return (level - self._left) * quota.per_s / quota.limit
        if quota.shape == "window":
            return self._since + quota.per_s - now
        return None


def _duration(seconds: float) -> str:
    """As Go prints one, which is what OpenAI sends: 20ms, 1.5s, 6m0s."""
    milliseconds = math.ceil(seconds * 1000)
    if milliseconds < 1000:
        return f"{milliseconds}ms"
    minutes, rest = divmod(milliseconds, 60_000)
    return f"{minutes}m{rest / 1000:g}s" if minutes else f"{rest / 1000:g}s"
