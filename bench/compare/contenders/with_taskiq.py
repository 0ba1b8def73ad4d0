"""Tuned: Redis streams, uvloop and aiohttp, with its backoff inside the task."""

import asyncio
import itertools
import random

import aiohttp
import taskiq
import taskiq_redis

from bench.compare.contenders import by_hand

EVENTS = by_hand.EVENTS
broker = taskiq_redis.RedisStreamBroker(by_hand.REDIS_URL, consumer_id="0", max_connection_pool_size=64)
_producer = asyncio.Runner()


@broker.on_event(taskiq.TaskiqEvents.WORKER_STARTUP)
async def connect(state: taskiq.TaskiqState) -> None:
    state.http = aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0))


@broker.task
async def draw(prompt: str) -> None:
    http: aiohttp.ClientSession = broker.state.http
    for refusals in itertools.count():
        async with http.post(by_hand.DRAW_URL, json=by_hand.order(prompt)) as reply:
            answer = await reply.json()
        if reply.ok:
            break
        await asyncio.sleep(min(2**refusals, 10) * random.uniform(0.5, 1))
    async with http.get(answer["data"][0]["url"]) as reply:
        image = await reply.read()
    await asyncio.to_thread(by_hand.store, prompt, image)


def submit(prompt: str) -> None:
    _producer.run(draw.kiq(prompt))


def worker(slots: int) -> list[str]:
    return [
        "taskiq",
        "worker",
        f"{__name__}:broker",
        "--workers=1",
        f"--max-async-tasks={slots}",
        "--log-level=WARNING",
    ]
