import functools
import os
import threading
import weakref
from collections.abc import AsyncGenerator, Callable, Coroutine, Iterator
from pathlib import Path
from typing import Any, Concatenate, ParamSpec, Self, TypeVar

from limner.client.asynchronous import AsyncClient
from limner_shared.config import Config, load_config
from limner_shared.loop import LoopThread

P = ParamSpec("P")
T = TypeVar("T")


def _blocking(
    method: Callable[Concatenate[AsyncClient, P], Coroutine[Any, Any, T]],
) -> Callable[Concatenate["Client", P], T]:
    @functools.wraps(method)
    def call(self: "Client", /, *args: P.args, **kwargs: P.kwargs) -> T:
        session = self._session()
        return session.thread.run(method(session.client, *args, **kwargs))

    return call


def _iterating(
    method: Callable[Concatenate[AsyncClient, P], AsyncGenerator[T]],
) -> Callable[Concatenate["Client", P], Iterator[T]]:
    @functools.wraps(method)
    def iterate(self: "Client", /, *args: P.args, **kwargs: P.kwargs) -> Iterator[T]:
        session = self._session()
        items = method(session.client, *args, **kwargs)

        async def step() -> T | None:
            return await anext(items, None)

        # If the caller stops early, the loop closes the abandoned generator.
        while (item := session.thread.run(step())) is not None:
            yield item

    return iterate


class _Session:
    def __init__(self, client: AsyncClient) -> None:
        self.client = client
        self.thread = LoopThread("limner-client")
        self.pid = os.getpid()

    def close(self) -> None:
        if self.pid != os.getpid():
            return
        if self.thread.is_current:
            # The garbage collector can drop a client on any thread, its own included.
            threading.Thread(target=self.close).start()
            return
        self.thread.run(self.client.close())
        self.thread.close()


class Client:
    """`AsyncClient` for code that blocks. Safe to share between threads, and to keep across a fork."""

    def __init__(
        self,
        config: Config | str | Path | None = None,
        *,
        tenant: str | None = None,
        url: str | None = None,
        api_key: str | None = None,
    ) -> None:
        if not (url or api_key or isinstance(config, Config)):
            config = load_config(config)
        self._connect = functools.partial(AsyncClient, config, tenant=tenant, url=url, api_key=api_key)
        self._lock = threading.Lock()
        self._open()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    submit = _blocking(AsyncClient.submit)
    submit_many = _blocking(AsyncClient.submit_many)
    estimate = _blocking(AsyncClient.estimate)
    get = _blocking(AsyncClient.get)
    wait = _blocking(AsyncClient.wait)
    run = _blocking(AsyncClient.run)
    watch = _iterating(AsyncClient.watch)
    cancel = _blocking(AsyncClient.cancel)
    events = _iterating(AsyncClient.events)
    acknowledge = _blocking(AsyncClient.acknowledge)
    tools = _blocking(AsyncClient.tools)
    upload = _blocking(AsyncClient.upload)
    find = _blocking(AsyncClient.find)
    download = _blocking(AsyncClient.download)
    delete = _blocking(AsyncClient.delete)

    def close(self) -> None:
        """Frees its connections and thread. A later call opens them again."""
        self._close()

    def _open(self) -> None:
        self._current = _Session(self._connect())
        self._close = weakref.finalize(self, self._current.close)

    def _session(self) -> _Session:
        with self._lock:
            if self._current.pid != os.getpid() or not self._close.alive:
                self._open()
            return self._current
