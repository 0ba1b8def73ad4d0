from datetime import UTC, datetime, timedelta

import pytest

from limner_shared.library import records
from limner_shared.upkeep import flush, orphans
from limner_shared.upkeep.restoring import restore
from tests.upkeep.kit import after_each, generate, keys, snapshot, stored_ids


def begin_epoch(stack, hours_ago=1):
    began = datetime.now(UTC) - timedelta(hours=hours_ago)
    stack.redis.hset("limner:upkeep", "epoch", f"{int(began.timestamp() * 1000)}-test")


@pytest.fixture
def sweep(stack, backend):
    begin_epoch(stack)
    return lambda days_later=15: orphans.sweep_orphans(backend, datetime.now(UTC) + timedelta(days_later))


async def test_only_an_old_generated_image_that_nothing_knows_is_deleted(stack, backend, sweep):
    orphan = await generate(backend, recorded=False)
    await generate(backend)
    await generate(backend, recorded=False, id=f"img_{'a' * 31}")
    unfinished = await generate(backend, recorded=False)
    stack.redis.hset(f"limner:job:{unfinished.job_id}", "state", "{}")
    await backend.bucket.put("images/blog/holiday.png", b"x", "image/png")
    before = await stored_ids(backend)

    assert await sweep(days_later=13) == 0
    assert await sweep() == 1
    assert await stored_ids(backend) == before - {orphan.id}
    assert await keys(backend, "journal/")


async def test_nothing_is_deleted_between_a_wipe_and_its_restore(stack, backend, sweep):
    kept = await generate(backend)
    await flush(backend)
    stack.redis.flushall()
    begin_epoch(stack, hours_ago=0.5)
    await generate(backend, recorded=False)

    assert await sweep() == 0
    await restore(backend)
    assert await sweep() == 1
    assert await stored_ids(backend) == {kept.id}


async def test_an_image_whose_record_went_with_the_last_seconds_is_kept_for_good(stack, backend, sweep):
    paid = await generate(backend)
    stack.redis.flushall()
    await restore(backend)

    assert await sweep(days_later=400) == 0
    assert await stored_ids(backend) == {paid.id}


async def test_what_only_the_journal_knows_is_kept(stack, backend, sweep):
    put_back = snapshot(stack)
    forgotten = await generate(backend)
    await flush(backend)
    put_back()

    assert await sweep() == 0
    assert await stored_ids(backend) == {forgotten.id}


@pytest.mark.parametrize("meanwhile", ["wiped", "recorded"])
async def test_a_change_during_the_sweep_spares_the_image(stack, backend, sweep, monkeypatch, meanwhile):
    await generate(backend)
    late = await generate(backend, recorded=False)

    async def change(_):
        stack.redis.flushall() if meanwhile == "wiped" else await records.add(backend.link, late)

    after_each(monkeypatch, backend.bucket, "get", change)

    assert await sweep() == 0
    assert late.id in await stored_ids(backend)


async def test_a_sweep_is_bounded_and_the_next_goes_on_from_there(backend, sweep, monkeypatch):
    monkeypatch.setattr(orphans, "MAX_LISTED", 2)
    for recorded in (True, True, False, False, False):
        await generate(backend, recorded=recorded)

    assert [await sweep() for _ in range(4)] == [0, 2, 1, 0]
