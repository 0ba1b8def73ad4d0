"""The time from a job's finish to its webhook's arrival: `python -m bench.webhooks [JOBS]`.

Starts its own Redis, bucket, simulated provider, worker process and receiver, all on loopback, and runs the jobs one
after another. The finish is the event's `time`, which Redis rounds down to a millisecond.
"""

import asyncio
import statistics
import sys
import time
from datetime import datetime

from aiohttp import web

from bench.rig import Rig
from limner import AsyncClient
from limner.dev.services import free_port

WARM_UP = 10


async def measure(jobs: int) -> list[float]:
    arrivals: asyncio.Queue[float] = asyncio.Queue()

    async def receive(request: web.Request) -> web.Response:
        event = await request.json()
        arrivals.put_nowait(1000 * (time.time() - datetime.fromisoformat(event["time"]).timestamp()))
        return web.Response(status=204)

    app, port = web.Application(), free_port()
    app.router.add_post("/", receive)
    receiver = web.AppRunner(app, access_log=None)
    await receiver.setup()
    await web.TCPSite(receiver, "127.0.0.1", port).start()
    delays_ms = []
    try:
        async with AsyncClient() as client:
            for _ in range(WARM_UP + jobs):
                await client.submit("text_to_image", {"prompt": "a red kite"}, callback_url=f"http://127.0.0.1:{port}/")
                delays_ms.append(await asyncio.wait_for(arrivals.get(), 60))
    finally:
        await receiver.cleanup()
    return delays_ms[WARM_UP:]


def main() -> None:
    jobs = int(sys.argv[1]) if sys.argv[1:] else 200
    with Rig() as rig:
        rig.configure(network={"allow_hosts": ["127.0.0.1"]})
        rig.worker()
        delays_ms = asyncio.run(measure(jobs))
    median, p95 = statistics.median(delays_ms), statistics.quantiles(delays_ms, n=20)[-1]
    print(f"finish to webhook, {jobs} jobs, simulated provider: median {median:.1f} ms, p95 {p95:.1f} ms")


if __name__ == "__main__":
    main()
