"""Opens Redis connections as the config says: plain, TLS, or through Sentinel."""

from typing import Any

from redis.asyncio import ConnectionPool
from redis.asyncio.connection import parse_url
from redis.asyncio.sentinel import Sentinel, SentinelConnectionPool

from limner_shared.config import Config


def connection_pool(config: Config) -> ConnectionPool:
    """Connections have no read timeout of their own: whoever uses one bounds the wait."""
    settings = config.redis
    options: dict[str, Any] = {"protocol": 2, "socket_timeout": None, "socket_connect_timeout": 3}
    options |= parse_url(settings.url)
    if settings.password_env:
        options["password"] = config.require_secret(settings.password_env, "redis.password_env")
    if not settings.sentinels:
        return ConnectionPool(**options)

    primary = settings.url.rpartition("@")[2].removeprefix("rediss://").removeprefix("redis://")
    tls = {name: value for name, value in options.items() if name.startswith("ssl_")}
    if options.pop("connection_class", None):
        tls["ssl"] = True
    watchers = Sentinel(
        [(host, int(port)) for host, _, port in (address.rpartition(":") for address in settings.sentinels)],
        sentinel_kwargs={"password": config.secret(settings.sentinel_password_env), "socket_timeout": 2, **tls},
    )
    options = {name: value for name, value in options.items() if name not in ("host", "port")} | tls
    pool: ConnectionPool = SentinelConnectionPool(  # type: ignore[no-untyped-call]
        primary.partition("/")[0].partition("?")[0], watchers, **options
    )
    return pool
