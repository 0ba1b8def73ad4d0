import asyncio

from limner_workers.steps import convoy


async def travel(together, stored):
    async with together:
        await stored.wait()


async def test_jobs_leave_with_the_last_one_and_a_lone_job_at_once(monkeypatch):
    monkeypatch.setattr(convoy, "LINGER_S", 3600)
    together, early, late = convoy.Convoy(), asyncio.Event(), asyncio.Event()
    jobs = [asyncio.create_task(travel(together, stored)) for stored in (early, late)]
    await asyncio.sleep(0)
    early.set()
    await asyncio.sleep(0)
    assert not any(job.done() for job in jobs)

    late.set()

    await asyncio.gather(*jobs)
    await travel(together, early)


async def test_a_job_that_is_stuck_keeps_no_other():
    together, stored = convoy.Convoy(), asyncio.Event()
    stuck = asyncio.create_task(travel(together, asyncio.Event()))
    await asyncio.sleep(0)
    stored.set()

    for _ in range(2):
        await travel(together, stored)

    assert stuck.cancel()
