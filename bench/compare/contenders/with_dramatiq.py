import dramatiq
import redis
from dramatiq.brokers.redis import RedisBroker

from bench.compare.contenders import by_hand

EVENTS = by_hand.EVENTS
dramatiq.set_broker(RedisBroker(client=redis.Redis.from_url(by_hand.REDIS_URL, max_connections=20_000)))
submit = dramatiq.actor(max_retries=100, min_backoff=1000, max_backoff=10_000)(by_hand.draw).send


def worker(slots: int) -> list[str]:
    return ["dramatiq", __name__, "--processes=1", f"--threads={slots}"]
