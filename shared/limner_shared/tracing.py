"""W3C trace context. Limner records no spans; it keeps the caller's trace going to providers and webhooks."""

import os
import re

_TRACEPARENT = re.compile(r"00-(?!0{32})[0-9a-f]{32}-(?!0{16})[0-9a-f]{16}-[0-9a-f]{2}")


def start_trace(traceparent: str | None, trace_id: str | None) -> tuple[str, str]:
    """The job's traceparent and trace id. A malformed traceparent starts a new trace, as the standard says."""
    if not (traceparent and _TRACEPARENT.fullmatch(traceparent)):
        random = os.urandom(24).hex()
        own = f"00-{trace_id}-{random[32:]}-01"
        traceparent = own if _TRACEPARENT.fullmatch(own) else f"00-{random[:32]}-{random[32:]}-01"
    return traceparent, trace_id or traceparent[3:35]


def child_of(traceparent: str) -> str:
    return f"{traceparent[:36]}{os.urandom(8).hex()}{traceparent[52:]}"
