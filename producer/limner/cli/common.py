"""What commands share. Each imports what it needs when it runs, so that the command line starts quickly."""

import os
import re
import sys
from collections.abc import Awaitable, Callable
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, TypeVar

import typer

from limner.cli.terminal import note
from limner_shared.errors import LimnerError, invalid

if TYPE_CHECKING:
    from limner import AsyncClient
    from limner.producer import Producer
    from limner_shared.backend import Backend

T = TypeVar("T")


def _well_named(tenant: str) -> str:
    from limner_shared.validation import check_tenant

    return check_tenant(tenant)


Tenant = Annotated[str, typer.Option(help="The tenant to act as.", callback=_well_named)]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]
ClientTenant = Annotated[
    str | None, typer.Option(help="The tenant to act as. Over HTTP, the key names it.", show_default="default")
]
Yes = Annotated[bool, typer.Option("--yes", "-y", help="Do not ask before spending.")]
OnlyTenant = Annotated[str | None, typer.Option(help="Only this tenant's.")]
Model = Annotated[str | None, typer.Option(help="Use this configured model, and no fallback.")]
Owner = Annotated[str | None, typer.Option(help="The end user whose library is read and added to.")]
OutputRoot = Annotated[Path, typer.Option("--output", "-o", help="The folder under which outputs are saved.")]

OUTPUT_ROOT = Path("limner-output")
_UNITS = {"s": "seconds", "m": "minutes", "h": "hours", "d": "days", "w": "weeks"}


def run_with_backend(work: Callable[["Backend"], Awaitable[T]]) -> T:
    import asyncio

    from limner_shared.backend import Backend
    from limner_shared.config import load_config

    if os.environ.get("LIMNER_URL", "").strip():
        note("limner: this command goes straight to the configured Redis, and not to the gateway at LIMNER_URL.")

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


def run_with_client(work: Callable[["AsyncClient"], Awaitable[T]], tenant: str | None = None) -> T:
    """Over HTTP if LIMNER_URL is set. SIGTERM interrupts the work as Ctrl-C does."""
    import asyncio
    import signal

    from limner import AsyncClient

    url = os.environ.get("LIMNER_URL", "").strip() or None
    api_key = os.environ.get("LIMNER_API_KEY", "").strip() if url else None
    if url and not api_key:
        raise LimnerError("not_configured", "LIMNER_URL is set, so set LIMNER_API_KEY to a key of that gateway")

    async def run() -> T:
        task = asyncio.current_task()
        assert task
        asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, task.cancel)
        async with AsyncClient(tenant=tenant, url=url, api_key=api_key) as client:
            return await work(client)

    try:
        return asyncio.run(run())
    except asyncio.CancelledError:
        raise KeyboardInterrupt from None


def confirm_spending(yes: bool) -> None:
    """Asks only where there is someone to answer."""
    if not yes and sys.stdin.isatty() and sys.stderr.isatty():
        typer.confirm("Run them?", abort=True, err=True)


def parse_time(text: str, option: str) -> datetime:
    """A date or time, in UTC unless it names its zone, or an age such as 90m or 7d."""
    text = text.strip()
    try:
        if age := re.fullmatch(r"(\d+) ?([smhdw])", text):
            return datetime.now(UTC) - timedelta(**{_UNITS[age[2]]: int(age[1])})
        time = datetime.fromisoformat(text)
        return time.astimezone(UTC) if time.tzinfo else time.replace(tzinfo=UTC)
    except (ValueError, OverflowError):
        raise invalid(f"{option} takes a date (2026-03-31), a time (2026-03-31T14:00) or an age (90m, 7d)") from None


def print_json(value: object) -> None:
    from pydantic_core import to_json

    # JSON lets the C1 controls through, and terminals obey them.
    text = re.sub(rb"\xc2([\x80-\x9f])", lambda found: rb"\u%04x" % ord(found[1]), to_json(value, indent=2))
    sys.stdout.buffer.write(text + b"\n")
    sys.stdout.flush()
