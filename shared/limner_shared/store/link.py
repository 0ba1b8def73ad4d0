"""One connection that carries every task's commands, pipelined, and repeats them across a reconnect."""

import asyncio
import math
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import hiredis
import orjson
from redis import exceptions
from redis.asyncio.connection import AbstractConnection

from limner_shared.config import Config
from limner_shared.errors import LimnerError
from limner_shared.store.connections import connection_pool
from limner_shared.store.scripts import Script, script

FORMAT = 1
FORMAT_KEY = "limner:format"

Argument = bytes | str | int | float
BROKEN = (exceptions.ConnectionError, exceptions.TimeoutError, exceptions.ReadOnlyError, OSError)
pack_command: Callable[[tuple[Argument, ...]], bytes] = hiredis.pack_command  # type: ignore[assignment]
_BATCH = 512
_REPLY_TIMEOUT_S = 10
_WARN_EVERY_S = 30


class _Command(NamedTuple):
    packed: bytes
    script: Script | None
    reply: "asyncio.Future[Any]"


class Link:
    """A command whose reply was lost may have run, and is sent again: send only what is safe to repeat.

    After `patience_s` without Redis, commands fail as `unavailable`. Workers wait for ever instead, and log why.
    """

    def __init__(self, config: Config, *, patience_s: float = 5) -> None:
        self.pool = connection_pool(config)
        self._patience_s = patience_s
        self._connection: AbstractConnection | None = None
        self._loaded: set[str] = set()
        self._pending: list[_Command] = []
        self._pump: asyncio.Task[None] | None = None
        self._has_connected = False

    def call(self, *arguments: Argument) -> "asyncio.Future[Any]":
        """Sends a plain command, in the order of these calls. Replies are RESP2, with strings as bytes."""
        return self._send(arguments, None)

    def start(self, name: str, options: object = None, *texts: Argument) -> "asyncio.Future[Any]":
        """Runs lua/NAME.lua with `options` as JSON in ARGV[1]. Long texts follow, so that Lua need not parse them."""
        lua = script(name)
        return self._send(("EVALSHA", lua.sha, 0, orjson.dumps(options), *texts), lua)

    async def run(self, name: str, options: object = None, *texts: Argument) -> Any:
        """The same, for a script that answers in JSON."""
        return orjson.loads(await self.start(name, options, *texts))

    async def close(self) -> None:
        if self._pump:
            self._pump.cancel()
            await asyncio.wait([self._pump])
        self._fail(LimnerError("unavailable", "the connection to Redis was closed"))
        await self._drop()
        await self.pool.disconnect()

    def _send(self, arguments: tuple[Argument, ...], lua: Script | None) -> "asyncio.Future[Any]":
        loop = asyncio.get_running_loop()
        reply = loop.create_future()
        self._pending.append(_Command(pack_command(arguments), lua, reply))
        if self._pump is None:
            self._pump = loop.create_task(self._drain())
        return reply

    async def _drain(self) -> None:
        broken_at: float | None = None
        warn_at = 0.0
        try:
            while self._pending:
                try:
                    async with asyncio.timeout(_REPLY_TIMEOUT_S):
                        await self._exchange(self._pending[:_BATCH])
                    broken_at = None
                except (*BROKEN, exceptions.NoScriptError) as error:
                    await self._drop()
                    now, failure = time.monotonic(), _unreachable(error)
                    if broken_at is None:
                        broken_at, warn_at = now, now + 1
                    elif now - broken_at >= self._patience_s or not (failure.retryable or self._has_connected):
                        self._fail(failure)
                    else:
                        if self._patience_s == math.inf and now >= warn_at:
                            warn_at = now + _WARN_EVERY_S
                            _warn(failure)
                        await asyncio.sleep(0.1)
                    # What its caller has given up must not take effect long after.
                    self._pending = [command for command in self._pending if not command.reply.done()]
                except exceptions.RedisError as error:
                    await self._drop()
                    self._fail(_refusal(error))
                except Exception as error:
                    await self._drop()
                    self._fail(error)
        finally:
            self._pump = None

    async def _exchange(self, batch: list[_Command]) -> None:
        connection = self._connection or await self._connect()
        for lua in {command.script for command in batch if command.script and command.script.sha not in self._loaded}:
            await _ask(connection, "SCRIPT", "LOAD", lua.source)
            self._loaded.add(lua.sha)
        await connection.send_packed_command(b"".join([command.packed for command in batch]), check_health=False)
        answered = 0
        try:
            for command in batch:
                try:
                    reply = await connection.read_response()
                except (exceptions.ReadOnlyError, exceptions.NoScriptError):
                    raise
                except exceptions.ResponseError as error:
                    if not command.reply.done():
                        command.reply.set_exception(_refusal(error))
                else:
                    if not command.reply.done():
                        command.reply.set_result(reply)
                answered += 1
        finally:
            del self._pending[:answered]

    async def _connect(self) -> AbstractConnection:
        connection: AbstractConnection = self.pool.make_connection()  # type: ignore[no-untyped-call]
        self._connection = connection
        self._loaded.clear()
        await connection.connect()  # type: ignore[no-untyped-call]
        found = await _ask(connection, "GET", FORMAT_KEY)
        if found is None:
            await _ask(connection, "SET", FORMAT_KEY, FORMAT, "NX")
        elif int(found) > FORMAT:
            raise LimnerError(
                "not_configured",
                f"Redis holds format {int(found)} and this Limner reads up to {FORMAT}: upgrade Limner",
            )
        self._has_connected = True
        return connection

    async def _drop(self) -> None:
        connection, self._connection = self._connection, None
        if connection:
            await connection.disconnect(nowait=True)

    def _fail(self, error: Exception) -> None:
        failed, self._pending = self._pending, []
        for command in failed:
            if not command.reply.done():
                command.reply.set_exception(error)


def _unreachable(error: Exception) -> LimnerError:
    if isinstance(error, exceptions.AuthenticationError):
        return LimnerError("not_configured", "Redis refused the password: check [redis] url and password_env")
    return LimnerError("unavailable", f"cannot reach Redis at [redis] url: {str(error) or 'no reply'}")


def _warn(failure: LimnerError) -> None:
    import structlog  # Clients never log, and should not pay for the import.

    structlog.get_logger().warning("redis_unreachable", reason=failure.message)


def _refusal(error: exceptions.RedisError) -> LimnerError:
    passing = isinstance(error, exceptions.OutOfMemoryError | exceptions.MasterDownError) or str(error).startswith(
        ("OOM", "BUSY ", "MISCONF", "NOREPLICAS")
    )
    return LimnerError("unavailable", f"Redis refused: {error}", retryable=passing)


async def _ask(connection: AbstractConnection, *arguments: Argument) -> Any:
    await connection.send_command(*arguments)
    return await connection.read_response()


def pairs(flat: list[bytes]) -> dict[str, str]:
    """A hash or stream entry, as RESP2 lists it."""
    return {flat[index].decode(): flat[index + 1].decode() for index in range(0, len(flat), 2)}


def fields_of(flat: list[bytes]) -> dict[bytes, bytes]:
    """The same, left as bytes."""
    return dict(zip(flat[::2], flat[1::2], strict=True))
