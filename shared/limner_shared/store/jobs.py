"""The producer's side of the store: submit, read, list and cancel jobs."""

import asyncio
import hashlib
import heapq
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any, Literal
from urllib.parse import urlsplit

import orjson

from limner_shared.config import Config
from limner_shared.errors import LimnerError
from limner_shared.jobs import FINAL, Job, Result
from limner_shared.store.link import Argument, Link, fields_of
from limner_shared.store.records import Route, Spec
from limner_shared.store.views import present
from limner_shared.values import to_json

Shelf = Literal["open", "succeeded", "failed", "cancelled"]
SHELVES: tuple[Shelf, ...] = ("open", *FINAL)


class SettingsChanged(Exception):
    """The jobs were planned under tool settings that no longer hold. None of them was accepted."""


@dataclass(slots=True)
class Submission:
    """A job ready to be stored. With a `result` it is born finished."""

    id: str
    tool: str
    priority: int
    deadline_ms: int
    spec: Spec
    metadata: dict[str, Any]
    routes: Sequence[Route] = ()
    idempotency_key: str | None = None
    fingerprint: str | None = None
    callback_url: str | None = None
    result: Result | None = None


def missing(job_id: str) -> LimnerError:
    return LimnerError("not_found", f"there is no job {job_id[:80]!r}; finished jobs are kept for a limited time")


async def submit(
    link: Link, config: Config, tenant: str, settings_version: str, submissions: Sequence[Submission]
) -> list[Job | LimnerError]:
    """One round trip, unless some of the jobs turn out to exist already."""
    states, texts = [], [_fixed_parts(tenant, submission) for submission in submissions]
    for submission in submissions:
        state: dict[str, Any] = {
            "id": submission.id,
            "tool": submission.tool,
            "priority": submission.priority,
            "deadline_ms": submission.deadline_ms,
            "routes": submission.routes,
        }
        if submission.idempotency_key:
            state["key"], state["fingerprint"] = _key(tenant, submission.idempotency_key), submission.fingerprint
        if submission.callback_url:
            state["receiver"] = _receiver(tenant, submission.callback_url)
        states.append(state)
    options = {
        "tenant": tenant,
        "settings": settings_version,
        "max_jobs": config.queue.max_jobs,
        "keep_ms": int(config.retention.jobs_days * 86_400_000),
        "jobs": states,
    }
    replies = await link.start("submit", options, *[text for parts in texts for text in parts])
    if replies is None:
        raise SettingsChanged
    known = [body.decode() for kind, body in replies if kind == b"same"]
    earlier = dict(zip(known, await get_many(link, known), strict=True))
    outcomes: list[Job | LimnerError] = []
    for (kind, body), (spec, _, echo, _, result) in zip(replies, texts, strict=True):
        if kind == b"new":
            outcomes.append(present(body, {b"spec": spec, b"echo": echo} | ({b"result": result} if result else {})))
        elif kind == b"same":
            outcomes.append(earlier[body.decode()] or missing(body.decode()))
        else:
            outcomes.append(LimnerError(**orjson.loads(body)))
    return outcomes


async def find_by_key(link: Link, tenant: str, idempotency_key: str, fingerprint: str) -> Job | None:
    """The job that this very request made before, if it did."""
    job_id, _, known = (await link.call("GET", _key(tenant, idempotency_key)) or b"").decode().partition(" ")
    return (await get_many(link, [job_id]))[0] if known == fingerprint else None


async def key_is_used(link: Link, tenant: str, idempotency_key: str) -> bool:
    return bool(await link.call("EXISTS", _key(tenant, idempotency_key)))


async def get_many(link: Link, job_ids: Sequence[str]) -> list[Job | None]:
    replies = await link.start("get", job_ids) if job_ids else []
    return [present(reply[0], fields_of(reply[1])) if reply else None for reply in replies]


async def get(link: Link, job_id: str, tenant: str | None) -> Job:
    """Another tenant's job is `not_found`. With no `tenant`, any job is visible."""
    possible = job_id.startswith("job_") and job_id.isascii() and len(job_id) < 64
    (job,) = await get_many(link, [job_id]) if possible else [None]
    if job is None or tenant not in (None, job.tenant):
        raise missing(job_id)
    return job


async def callback_url(link: Link, job_id: str) -> str | None:
    """Kept out of `Job`, since such URLs often carry a secret."""
    url: bytes | None = await link.call("HGET", f"limner:job:{job_id}", "callback")
    return url.decode() if url else None


async def cancel(link: Link, job: Job) -> None:
    await link.start("cancel", {"id": job.id, "tenant": job.tenant})


async def tenants(link: Link) -> list[str]:
    return sorted(name.decode() for name in await link.call("SMEMBERS", "limner:tenants"))


async def newest_ids(
    link: Link,
    tenant_names: Sequence[str],
    shelves: Sequence[Shelf],
    before: str | None,
    limit: int,
    index: Literal["jobs", "hooks"] = "jobs",
) -> list[str]:
    """Ids sort by time, so each shelf is in order already."""
    start: Argument = f"({before}" if before else "+"
    pages = await asyncio.gather(
        *(
            link.call("ZRANGE", f"limner:{index}:{tenant}:{shelf}", start, "-", "BYLEX", "REV", "LIMIT", 0, limit)
            for tenant in tenant_names
            for shelf in shelves
        )
    )
    return [job_id.decode() for job_id in islice(heapq.merge(*pages, reverse=True), limit)]


def _fixed_parts(tenant: str, submission: Submission) -> tuple[bytes, bytes, bytes, bytes, bytes]:
    """The event is put together in Lua, from the JSON fragments `envelope` and `echo`."""
    spec = submission.spec
    envelope = f'"traceparent":"{spec.traceparent}","tenant":"{tenant}"'.encode()
    echo = orjson.dumps({"owner": spec.owner, "trace_id": spec.trace_id, "metadata": submission.metadata})[1:-1]
    result = to_json(submission.result) if submission.result else b""
    return to_json(spec), envelope, echo, (submission.callback_url or "").encode(), result


def _key(tenant: str, idempotency_key: str) -> str:
    return f"limner:key:{tenant}:{hashlib.sha256(idempotency_key.encode()).hexdigest()[:32]}"


def _receiver(tenant: str, url: str) -> str:
    """Webhooks to one receiver share a lane and its limit."""
    return hashlib.sha256(f"{tenant} {urlsplit(url).netloc.lower()}".encode()).hexdigest()[:16]
