"""Work on the whole library: deleting, expiring and restoring."""

import asyncio
from collections import defaultdict
from collections.abc import Iterable
from datetime import datetime

from limner_shared.assets import Asset, object_key
from limner_shared.bucket import Bucket
from limner_shared.library import records
from limner_shared.library.thumbnails import thumbnail_keys
from limner_shared.store.link import Link

# Small, since other clients of Redis wait while a batch is indexed.
BATCH = 16


async def erase(link: Link, bucket: Bucket, asset: Asset) -> None:
    """The record goes last, so that a deletion that failed midway can be repeated."""
    stored = [] if asset.url else [object_key(asset.tenant, asset.id)]
    await asyncio.gather(*map(bucket.delete, [*stored, *thumbnail_keys(asset)]))
    await records.change(link, asset.tenant, asset.id, lambda _: None)


async def expire_assets(link: Link, bucket: Bucket, before: datetime, limit: int) -> int:
    """Deletes up to `limit` assets made before `before`, oldest first, and counts them. Catalogues are kept."""
    edge = f"({int(before.timestamp() * 1000)}"
    due = await link.call("ZRANGE", "limner:assets-ages", "-inf", edge, "BYSCORE", "LIMIT", 0, limit)
    expired = 0
    for start in range(0, len(due), BATCH):
        found = await asyncio.gather(
            *(records.load(link, *name.decode().split("/", 1)) for name in due[start : start + BATCH])
        )
        expired += len(await asyncio.gather(*(erase(link, bucket, asset) for asset in found if asset)))
    return expired


async def restore(link: Link, assets: Iterable[Asset]) -> None:
    """Adds the assets that Redis lacks, unjournalled, and in time order among those that it has.

    Give them all at once or oldest first: the newer assets that Redis has are moved at every call.
    """
    by_tenant = defaultdict(list)
    for asset in assets:
        by_tenant[asset.tenant].append(asset)
    for tenant, own in by_tenant.items():
        ids = [asset.id for asset in own]
        present = []
        for start in range(0, len(ids), 1000):
            present += await link.call("ZMSCORE", f"limner:assets-order:{tenant}", *ids[start : start + 1000])
        lost = [asset for asset, position in zip(own, present, strict=True) if position is None]
        if not lost:
            continue
        newer = await _newer_than(link, tenant, min(asset.created_at for asset in lost))
        steps = [(asset, False) for asset in lost] + [(asset, True) for asset in newer]
        steps.sort(key=lambda step: step[0].created_at)
        for start in range(0, len(steps), BATCH):
            await asyncio.gather(
                *(
                    link.start("library/restore", {"move": move}, records.pack(asset))
                    for asset, move in steps[start : start + BATCH]
                )
            )


async def _newer_than(link: Link, tenant: str, moment: datetime) -> list[Asset]:
    newer: list[Asset] = []
    below = "+inf"
    order = f"limner:assets-order:{tenant}"
    while entries := await link.call("ZRANGE", order, below, "-inf", "BYSCORE", "REV", "LIMIT", 0, 100, "WITHSCORES"):
        positions = [int(float(score)) for score in entries[1::2]]
        found = [asset for asset in await records.load_at(link, tenant, positions) if asset]
        newer += [asset for asset in found if asset.created_at > moment]
        if found and found[-1].created_at <= moment:
            break
        below = f"({positions[-1]}"
    return newer[::-1]
