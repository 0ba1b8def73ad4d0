"""The time from a job's finish to its webhook's arrival: `python -m bench.webhooks [JOBS]`.

Starts its own Redis, bucket, simulated provider, worker process and receiver, all on loopback, and runs the jobs one
after another. The finish is the event's `time`, which Redis rounds down to a millisecond.
"""

import asyncio
import os
import statistics
import sys
import tempfile
import time
from contextlib import ExitStack
from datetime import datetime
from pathlib import Path

import tomli_w
from aiohttp import web

from limner import AsyncClient
from limner.dev.services import MinioServer, RedisServer, Service, free_port
from limner_shared.config import Config, parse_config
from limner_workers.simulator import Simulator

WARM_UP = 10


def start_limner(running: ExitStack) -> Config:
    folder = Path(running.enter_context(tempfile.TemporaryDirectory()))
    redis = running.enter_context(RedisServer(folder / "redis"))
    s3 = running.enter_context(MinioServer(folder / "s3", access_key="limner-bench", secret_key=os.urandom(12).hex()))
    simulator = running.enter_context(Simulator())
    simulator.configure(image_side=64)
    secrets = {"S3_KEY": s3.access_key, "S3_SECRET": s3.secret_key, "SIM_KEY": simulator.key}
    tables = {
        "redis": {"url": redis.url},
        "storage": {"endpoint": s3.endpoint, "access_key_env": "S3_KEY", "secret_key_env": "S3_SECRET"},
        "providers": {"ark": {"kind": "ark", "base_url": simulator.base_url("ark"), "api_key_env": "SIM_KEY"}},
        "models": {"seedream": {"provider": "ark", "id": "doubao-seedream-4-0-250828"}},
        "tools": {"text_to_image": {"models": ["seedream"]}},
        "network": {"allow_hosts": ["127.0.0.1"]},
    }
    file = folder / "limner.toml"
    file.write_text(tomli_w.dumps(tables))
    environment = {"LIMNER_CONFIG": str(file), **secrets}
    worker = [sys.executable, "-m", "limner", "worker"]
    running.enter_context(Service(worker, folder / "worker.log", environment, lambda: True))
    return parse_config(tables, secrets=secrets)


async def measure(config: Config, jobs: int) -> list[float]:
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
        async with AsyncClient(config) as client:
            for _ in range(WARM_UP + jobs):
                await client.submit("text_to_image", {"prompt": "a red kite"}, callback_url=f"http://127.0.0.1:{port}/")
                delays_ms.append(await asyncio.wait_for(arrivals.get(), 60))
    finally:
        await receiver.cleanup()
    return delays_ms[WARM_UP:]


def main() -> None:
    jobs = int(sys.argv[1]) if sys.argv[1:] else 200
    with ExitStack() as running:
        delays_ms = asyncio.run(measure(start_limner(running), jobs))
    median, p95 = statistics.median(delays_ms), statistics.quantiles(delays_ms, n=20)[-1]
    print(f"finish to webhook, {jobs} jobs, simulated provider: median {median:.1f} ms, p95 {p95:.1f} ms")


if __name__ == "__main__":
    main()
