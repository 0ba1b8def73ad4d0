"""What commands share. Each imports what it needs when it runs, so that the command line starts quickly."""

import sys
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, Annotated, TypeVar

import typer

if TYPE_CHECKING:
    from limner.producer import Producer
    from limner_shared.backend import Backend

T = TypeVar("T")

Tenant = Annotated[str, typer.Option(help="The tenant to act as.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]


def run_with_backend(work: Callable[["Backend"], Awaitable[T]]) -> T:
    import asyncio

    from limner_shared.backend import Backend
    from limner_shared.config import load_config

    async def run() -> T:
        backend = Backend(load_config(), patience_s=1)
        try:
            return await work(backend)
        finally:
            await backend.close()

    return asyncio.run(run())


def run_with_producer(work: Callable[["Producer"], Awaitable[T]]) -> T:
    from limner.producer import Producer

    async def run(backend: "Backend") -> T:
        producer = Producer(backend)
        try:
            return await work(producer)
        finally:
            await producer.close()

    return run_with_backend(run)


def print_json(value: object) -> None:
    from pydantic_core import to_json

    sys.stdout.buffer.write(to_json(value, indent=2) + b"\n")
    sys.stdout.flush()
