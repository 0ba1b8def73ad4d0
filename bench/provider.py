"""A simulated Ark that costs next to nothing, so that a benchmark measures its callers. It keeps count of its work.

python -m bench.provider PORT '{"latency_s": 0, "per_second": 0, "side": 256, "inline": false}'
"""

import asyncio
import base64
import io
import json
import random
import sys
import time
from functools import cached_property
from typing import Any

import uvloop
from aiohttp import web
from PIL import Image


class Provider:
    def __init__(self, latency_s: float = 0, per_second: float = 0, side: int = 256, inline: bool = False) -> None:
        self.latency_s, self.per_second, self.inline = latency_s, per_second, inline
        self.counts = {"billed": 0, "refused": 0}
        self.free_at = 0.0
        # Enlarged noise compresses about as a photograph does.
        grain = side // 6
        noise = Image.frombytes("RGB", (grain, grain), random.Random(7).randbytes(3 * grain**2))
        noise.resize((side, side)).save(encoded := io.BytesIO(), "JPEG", quality=60)
        self.jpeg = encoded.getvalue()

    @cached_property
    def inline_answer(self) -> bytes:
        return self.answer({"b64_json": base64.b64encode(self.jpeg).decode()})

    def answer(self, image: dict[str, str]) -> bytes:
        return json.dumps({"data": [image], "usage": {"generated_images": 1}}).encode()

    def over_quota(self) -> bool:
        """Allows a burst of one second's worth."""
        if not self.per_second:
            return False
        now = time.monotonic()
        free_at = max(self.free_at, now) + 1 / self.per_second
        if free_at > now + 1:
            return True
        self.free_at = free_at
        return False

    async def draw(self, request: web.Request) -> web.StreamResponse:
        await request.read()
        if self.over_quota():
            self.counts["refused"] += 1
            return web.json_response({"error": {"code": "ModelAccountIpmRateLimitExceeded", "message": ""}}, status=429)
        self.counts["billed"] += 1
        await asyncio.sleep(self.latency_s)
        if not self.inline:
            return web.Response(
                body=self.answer({"url": f"http://{request.host}/image"}), content_type="application/json"
            )
        return web.Response(body=io.BytesIO(self.inline_answer), content_type="application/json")

    async def image(self, _: web.Request) -> web.Response:
        return web.Response(body=self.jpeg, content_type="image/jpeg")

    async def hook(self, _: web.Request) -> web.Response:
        return web.Response()

    async def report(self, _: web.Request) -> web.Response:
        return web.json_response(self.counts)


def serve(port: int, behaviour: dict[str, Any]) -> None:
    provider, app = Provider(**behaviour), web.Application()
    app.router.add_post("/images/generations", provider.draw)
    app.router.add_get("/image", provider.image)
    app.router.add_post("/hook", provider.hook)
    app.router.add_get("/counts", provider.report)
    web.run_app(app, host="127.0.0.1", port=port, backlog=8192, access_log=None, loop=uvloop.new_event_loop())


if __name__ == "__main__":
    serve(int(sys.argv[1]), json.loads(sys.argv[2]))
