"""Pools as an operator sees and steers them. All of it is read from Redis, so it holds at zero workers too."""

from datetime import datetime
from typing import Literal

from limner_shared.config import Config
from limner_shared.config.schema import per_second
from limner_shared.errors import Code, invalid
from limner_shared.store.link import Link
from limner_shared.validation import nearest
from limner_shared.values import Value

PoolState = Literal["ready", "throttled", "no_workers", "paused", "outage", "held"]


class Hold(Value):
    """A missing or bad key, an empty balance, or (`outage`) an open breaker."""

    code: Code
    message: str
    outage: bool
    since: datetime


class Limit(Value):
    """Rates are in the provider's unit, a second. `rate` is the one in force; `units_sent` and `throttles` grow."""

    declared_rate: float | None = None
    learnt_rate: float | None = None
    rate: float | None = None
    concurrency: int | None = None
    overridden: bool = False
    in_flight: int = 0
    units_sent: int = 0
    # Counted on models only.
    throttles: int = 0
    ready: int = 0
    throttled: bool = False
    hold: Hold | None = None


class Pool(Value):
    """`ready` jobs could start now, `delayed` ones wait for a retry, and `remote` ones are between two polls."""

    name: str
    paused: bool = False
    workers: int
    running: int
    remote: int
    polls_due: int
    ready: int
    delayed: int
    oldest_wait_s: float
    account: Limit
    models: dict[str, Limit]

    @property
    def hold(self) -> Hold | None:
        return next((limit.hold for limit in (self.account, *self.models.values()) if limit.hold), None)

    @property
    def state(self) -> PoolState:
        if self.paused:
            return "paused"
        if hold := self.hold:
            return "outage" if hold.outage else "held"
        if not self.workers:
            return "no_workers"
        throttled = self.ready and any(limit.throttled for limit in (self.account, *self.models.values()))
        return "throttled" if throttled else "ready"


async def pool_states(link: Link, config: Config) -> list[Pool]:
    views = await link.run("pools", {pool: _models(config, pool) for pool in config.pools})
    return [Pool.model_validate(views[pool]) for pool in config.pools]


async def set_paused(link: Link, config: Config, pool: str, paused: bool) -> None:
    """A paused pool makes no new calls; what it has bought is still stored. Resuming also probes any hold at once."""
    await _steer(link, config, pool, None, {"paused": paused})


async def set_limits(
    link: Link, config: Config, pool: str, model: str | None, *, rate: str | None = None, concurrency: int | None = None
) -> None:
    """Overrides the file's limits for the whole fleet. With neither given, the file's apply again."""
    changes: dict[str, float] = {}
    if rate is not None:
        try:
            changes["set_rate"] = per_second(rate)
        except ValueError as error:
            raise invalid(str(error)) from None
    if concurrency is not None:
        if concurrency < 1:
            raise invalid("concurrency must be at least 1; pause the pool to stop it")
        changes["set_concurrency"] = concurrency
    await _steer(link, config, pool, model, changes or {"set_rate": False, "set_concurrency": False})


async def _steer(link: Link, config: Config, pool: str, model: str | None, changes: dict[str, float]) -> None:
    if pool not in config.pools:
        raise invalid(f"there is no pool {pool!r} ({nearest(pool, config.pools)})")
    if model and model not in _models(config, pool):
        raise invalid(f"pool {pool} has no model {model!r} ({nearest(model, _models(config, pool))})")
    await link.start("steer", {"pool": pool, "set": changes} | ({"model": model} if model else {}))


def _models(config: Config, pool: str) -> list[str]:
    return [name for name, model in config.models.items() if model.provider == pool]
