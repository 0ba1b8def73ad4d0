"""Puts the gateway together."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from fastapi import FastAPI

from limner.console import routes as console
from limner.gateway import webhooks
from limner.mcp import http as mcp
from limner.operations import routes as operations
from limner.producer import Producer
from limner_shared.backend import Backend
from limner_shared.config import Config
from limner_shared.loop import cancel
from limner_shared.store.sweep import keep_sweeping


def create_app(config: Config) -> FastAPI:
    backend = Backend(config, patience_s=2)
    producer = Producer(backend)

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        sweeping = asyncio.create_task(keep_sweeping(backend.link, config))
        try:
            yield
        finally:
            await cancel(sweeping)
            await producer.close()
            await backend.close()

    app = FastAPI(title="Limner", lifespan=lifespan, docs_url=None, redoc_url=None)
    app.state.producer = producer
    for door in (webhooks, operations, mcp, console):
        door.install(app)
    return app
