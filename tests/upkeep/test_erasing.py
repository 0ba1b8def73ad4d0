import asyncio
import itertools
from datetime import UTC, datetime, timedelta

import pytest

from limner_shared.library import expire_assets
from limner_shared.loop import cancel
from limner_shared.upkeep import erasing, flush, keep_up
from limner_shared.upkeep.erasing import erase_deleted
from limner_shared.upkeep.restoring import restore
from tests.support import eventually, picture
from tests.upkeep.kit import after_each, book, generate, keys, snapshot, totals

LAST_YEAR = datetime.now(UTC) - timedelta(365)


@pytest.fixture
def library(backend):
    return backend.library("blog")


@pytest.fixture
def no_wait(monkeypatch):
    monkeypatch.setattr(erasing, "AGAIN_MS", 0)


async def secrets(backend):
    """How often the journal says "secret"."""
    await flush(backend)
    return sum([(await backend.bucket.get(key)).count(b"secret") for key in await keys(backend, "journal/")])


async def lose_and_restore(stack, backend):
    await flush(backend)
    stack.redis.flushall()
    assert not (await restore(backend)).damaged_batches


async def test_every_version_of_a_deleted_asset_goes_and_all_else_stays(stack, backend, library):
    book(stack)
    kept = await generate(backend, prompt="kite\u2028\r", created_at=LAST_YEAR)
    doomed = await generate(backend, id="a b", prompt="secret", tags=["secret"], token="secret", created_at=LAST_YEAR)
    await lose_and_restore(stack, backend)
    await library.revoke_permalink(doomed.id)
    await library.delete(doomed.id)
    spent = totals(stack)

    async def erased():
        return not await secrets(backend)

    chores = asyncio.create_task(keep_up(backend))
    await eventually(erased)
    await cancel(chores)

    await lose_and_restore(stack, backend)
    assert (await library.find(), totals(stack)) == ([kept], spent)
    assert not stack.redis.exists(erasing.QUEUE)


async def test_expired_assets_are_erased_a_few_at_a_turn(stack, backend, monkeypatch):
    monkeypatch.setattr(erasing, "AT_ONCE", 2)
    for minutes in range(3):
        await generate(backend, prompt="secret", created_at=LAST_YEAR + timedelta(minutes=minutes))
    await expire_assets(backend.link, backend.bucket, datetime.now(UTC), 10)

    for left in (1, 0):
        await erase_deleted(backend)
        assert await secrets(backend) == left


async def test_an_upload_that_came_back_under_its_id_is_kept(stack, backend, library):
    await library.delete((await library.upload(picture(), name="a", title="secret")).id)
    again = await library.upload(picture(), name="a", title="harbour")
    await erase_deleted(backend)

    await lose_and_restore(stack, backend)
    assert (await secrets(backend), await library.find()) == (0, [again])


async def test_an_upload_repeated_between_a_loss_and_its_restore_loses_its_old_labels(stack, backend, library):
    await library.upload(picture(), name="a", title="secret")
    await flush(backend)
    stack.redis.flushall()
    again = await library.upload(picture(), name="a", title="harbour")
    await restore(backend)
    await erase_deleted(backend)

    await lose_and_restore(stack, backend)
    assert (await secrets(backend), await library.find()) == (0, [again])


async def test_what_redis_has_is_never_erased(backend):
    await erasing.request_erasure(backend.link, [await generate(backend, prompt="secret")])
    await erase_deleted(backend)

    assert await secrets(backend) == 1


async def test_an_older_copy_written_late_is_erased_again(stack, backend, library, no_wait):
    doomed = await generate(backend, prompt="secret")
    await flush(backend)
    (key,) = await keys(backend, "journal/")
    older = await backend.bucket.get(key)
    await library.delete(doomed.id)
    await erase_deleted(backend)
    await backend.bucket.put(key, b"damaged\n" + older, "text/plain")

    await erase_deleted(backend)
    assert await secrets(backend) == 0
    await erase_deleted(backend)
    assert not stack.redis.exists(erasing.QUEUE)


@pytest.mark.parametrize("redis_lost", [False, True])
async def test_an_erasure_cut_short_at_any_write_is_finished(stack, backend, library, monkeypatch, no_wait, redis_lost):
    kept = await generate(backend)
    for last_step in range(3):
        doomed = await generate(backend, prompt="secret")
        await flush(backend)
        await library.revoke_permalink(doomed.id)
        await library.delete(doomed.id)
        await flush(backend)
        steps = itertools.count()

        async def interrupt(*_, steps=steps, last_step=last_step):
            if next(steps) == last_step:
                raise InterruptedError

        with monkeypatch.context() as patch, pytest.raises(InterruptedError):
            after_each(patch, backend.bucket, "put", interrupt)
            after_each(patch, erasing.journal, "flush", interrupt)
            await erase_deleted(backend)
        if redis_lost:
            await lose_and_restore(stack, backend)
        await erase_deleted(backend)

        assert (await secrets(backend), await library.find()) == (0, [kept])


@pytest.mark.parametrize("flushed", [False, True])
async def test_an_erased_asset_that_a_snapshot_brings_back_goes_again(stack, backend, library, flushed):
    await flush(backend)
    doomed = await generate(backend, prompt="secret")
    if flushed:
        await flush(backend)
    put_back = snapshot(stack)
    await library.delete(doomed.id)
    await erase_deleted(backend)

    put_back()
    await restore(backend)
    await erase_deleted(backend)

    assert (await secrets(backend), await library.find()) == (0, [])


@pytest.mark.parametrize("after", ["check", "get"])
async def test_an_asset_erased_during_a_restore_stays_deleted(stack, backend, library, monkeypatch, after):
    kept = await generate(backend)
    pending = [await generate(backend, prompt="secret")]

    async def delete_and_erase(*_):
        if pending:
            await library.delete(pending.pop().id)
            await erase_deleted(backend)

    after_each(monkeypatch, backend.bucket, after, delete_and_erase)
    await restore(backend)

    assert (await secrets(backend), await library.find()) == (0, [kept])
