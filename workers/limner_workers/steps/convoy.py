"""Lets jobs that are stored at about the same time go on together.

They then finish in one Redis command and free their slots for one claim, and each step of the next jobs runs several
times in a row, on a warm processor cache. A job that is alone never waits.
"""

import asyncio

LINGER_S = 0.02


class Convoy:
    """Leaving the block waits for the others that are in it, for `LINGER_S` at most."""

    def __init__(self) -> None:
        self._inside = 0
        self._gate = asyncio.Event()
        self._alarm: asyncio.TimerHandle | None = None

    async def __aenter__(self) -> None:
        self._inside += 1

    async def __aexit__(self, *_: object) -> None:
        self._inside -= 1
        if self._inside:
            self._alarm = self._alarm or asyncio.get_running_loop().call_later(LINGER_S, self._go)
            await self._gate.wait()
        else:
            self._go()

    def _go(self) -> None:
        if self._alarm:
            self._alarm.cancel()
            self._alarm = None
            self._gate.set()
            self._gate.clear()
