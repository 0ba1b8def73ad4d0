"""Moves the journal from Redis to the bucket, and finds it there. docs/recovery.md describes the format."""

import os
import re
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import aclosing
from datetime import date, datetime
from typing import Any, cast

from limner_shared.backend import Backend
from limner_shared.bucket import Bucket, StoredObject
from limner_shared.errors import LimnerError
from limner_shared.store import link
from limner_shared.values import moment

FORMAT = 1
BATCH = 1000
STATE_KEY = "limner:upkeep"

_ROOT = "journal/"
_FOLDER = re.compile(rf"{_ROOT}v(\d+)/(?:(\d{{13}}-\w+)/)?")


async def flush(backend: Backend) -> str:
    """Returns the epoch, once the bucket has every entry written before the call.

    Entries leave Redis only after that, so flushers that race or die at worst store some twice.
    """
    while True:
        options = {"count": BATCH, "nonce": os.urandom(4).hex(), "format": link.FORMAT}
        found, entries = await backend.link.start("upkeep/unflushed", options)
        epoch: str = found.decode()
        if entries:
            ids = [entry[0] for entry in entries]
            await backend.bucket.put(_batch_key(epoch, ids), _lines(entries), "application/x-ndjson")
            await backend.link.start("upkeep/flushed", None, epoch, *ids)
        if len(entries) < BATCH:
            return epoch


async def epochs(bucket: Bucket) -> list[str]:
    """Those that have batches, oldest first. Refuses a journal of a newer format."""
    found: list[str] = []
    after = None
    while key := await _next_key(bucket, after):
        after = key
        if folder := _FOLDER.match(key):
            if int(folder[1]) > FORMAT:
                raise LimnerError(
                    "not_configured",
                    f"the bucket's journal has format {folder[1]} and this Limner reads up to {FORMAT}: upgrade Limner",
                )
            if folder[2]:
                found.append(folder[2])
                after = f"{folder[0]}~"
    return found


async def batches(bucket: Bucket, epoch: str, since: date | None = None) -> AsyncIterator[str]:
    """The keys of an epoch's batches, less those that ended before the day `since`."""
    # Without the slash, SeaweedFS skips the day itself.
    async for stored in bucket.list(_folder(epoch), f"{_folder(epoch)}{since}/" if since else None):
        yield stored.key


def time_of(name: str) -> datetime:
    """The time of an entry's id, or the start of an epoch."""
    return moment(int(name.partition("-")[0]))


def sortable(entry_id: str) -> str:
    milliseconds, _, sequence = entry_id.partition("-")
    return f"{milliseconds:0>13}-{sequence:0>6}"


def _folder(epoch: str) -> str:
    return f"{_ROOT}v{FORMAT}/{epoch}/"


def _batch_key(epoch: str, ids: list[bytes]) -> str:
    first, last = ids[0].decode(), ids[-1].decode()
    return f"{_folder(epoch)}{time_of(last).date()}/{sortable(first)}_{sortable(last)}.jsonl"


def _lines(entries: list[Any]) -> bytes:
    """Every value is one line of JSON already."""
    return b"".join(
        [(b'{"id":"%b"' + b',"%b":%b' * (len(fields) // 2) + b"}\n") % (name, *fields) for name, fields in entries]
    )


async def _next_key(bucket: Bucket, after: str | None) -> str | None:
    async with aclosing(cast(AsyncGenerator[StoredObject], bucket.list(_ROOT, after))) as listing:
        stored = await anext(listing, None)
    return stored.key if stored else None
