"""Deletes images that a worker stored and nobody recorded. Whenever there is doubt, the object stays.

Only generated images are swept. An upload's key comes from its bytes, so it could be stored again, for good, between
the last check and the deletion.
"""

import asyncio
import re
from datetime import datetime, timedelta
from typing import NamedTuple

import structlog

from limner_shared.backend import Backend
from limner_shared.upkeep import journal

log = structlog.get_logger()

# Twice the longest deadline.
MIN_AGE = timedelta(days=14)
MAX_LISTED = 2_000_000
MAX_DELETED = 1000

_PAGE = 1000
_PAGE_PAUSE_S = 0.5
_BATCH_PAUSE_S = 0.005
# The bucket's clock dates an object, and Redis's its journal entry.
_CLOCK_SKEW = timedelta(days=1)
_GENERATED = r"img_([0-9a-f]+)_\d+_\d+"
_KEY = re.compile(rf"images/([^/]+)/({_GENERATED})")
_MENTION = re.compile(rf'"id":"({_GENERATED})"'.encode())


class _Suspect(NamedTuple):
    key: str
    tenant: str
    asset_id: str
    job_id: str
    stored_at: datetime


async def sweep_orphans(backend: Backend, now: datetime) -> int:
    """Goes on from where the last sweep stopped, and counts what it deleted."""
    # On a new installation this can come before any worker has made the bucket.
    await backend.bucket.ensure()
    epoch = await journal.flush(backend)
    if not await _is_whole(backend, epoch):
        log.warning("journal_not_restored", fix="run `limner restore`; no orphans are swept until then")
        return 0
    # An older object may be a paid image whose record was lost with the journal's last seconds.
    since, until = journal.time_of(epoch), now - MIN_AGE
    if since >= until:
        return 0
    suspects, stopped_at = await _find_suspects(backend, since, until)
    orphans = await _never_journalled(backend, suspects)
    deleted = 0
    for orphan in orphans:
        if await _is_unknown(backend, orphan):
            if await backend.link.call("HGET", journal.STATE_KEY, "epoch") != epoch.encode():
                return deleted
            await backend.bucket.delete(orphan.key)
            log.info("orphan_deleted", key=orphan.key)
            deleted += 1
    await backend.link.call("HSET", journal.STATE_KEY, "swept", stopped_at)
    return deleted


async def _is_whole(backend: Backend, epoch: str) -> bool:
    """Whether every other epoch in the bucket has been restored into this one."""
    for other in await journal.epochs(backend.bucket):
        if other != epoch and await backend.link.call("HGET", journal.STATE_KEY, f"restored:{other}") != epoch.encode():
            return False
    return True


async def _find_suspects(backend: Backend, since: datetime, until: datetime) -> tuple[list[_Suspect], str]:
    """Also returns the key to go on from, which is empty at the end of the bucket."""
    after = await backend.link.call("HGET", journal.STATE_KEY, "swept") or b""
    suspects: list[_Suspect] = []
    listed = 0
    async for stored in backend.bucket.list("images/", after.decode()):
        if since < stored.modified < until and (parts := _KEY.fullmatch(stored.key)):
            suspect = _Suspect(stored.key, parts[1], parts[2], f"job_{parts[3]}", stored.modified)
            if await _is_unknown(backend, suspect):
                suspects.append(suspect)
        listed += 1
        if listed == MAX_LISTED or len(suspects) == MAX_DELETED:
            return suspects, stored.key
        if listed % _PAGE == 0:
            await asyncio.sleep(_PAGE_PAUSE_S)
    return suspects, ""


async def _is_unknown(backend: Backend, suspect: _Suspect) -> bool:
    # The job is asked for first, since it records its assets before it goes.
    job = backend.link.call("EXISTS", f"limner:job:{suspect.job_id}")
    asset = backend.link.call("HEXISTS", f"limner:assets:{suspect.tenant}", suspect.asset_id)
    return not any(await asyncio.gather(job, asset))


async def _never_journalled(backend: Backend, suspects: list[_Suspect]) -> list[_Suspect]:
    """Redis alone cannot be believed: it may have been put back to a snapshot, or have lost a key."""
    left = {suspect.asset_id.encode(): suspect for suspect in suspects}
    if not left:
        return []
    since = (min(suspect.stored_at for suspect in suspects) - _CLOCK_SKEW).date()
    await journal.flush(backend)
    for epoch in await journal.epochs(backend.bucket):
        async for key in journal.batches(backend.bucket, epoch, since):
            for asset_id, _ in _MENTION.findall(await backend.bucket.get(key)):
                left.pop(asset_id, None)
            await asyncio.sleep(_BATCH_PAUSE_S)
    if len(left) < len(suspects):
        log.warning("assets_missing", count=len(suspects) - len(left), fix="run `limner restore`")
    return list(left.values())
