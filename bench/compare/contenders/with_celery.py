import celery

from bench.compare.contenders import by_hand

EVENTS = by_hand.EVENTS
app = celery.Celery(broker=by_hand.REDIS_URL)
retries = {"autoretry_for": (Exception,), "max_retries": 100, "retry_backoff": True, "retry_backoff_max": 10}
submit = app.task(acks_late=True, ignore_result=True, **retries)(by_hand.draw).delay


def worker(slots: int) -> list[str]:
    return [
        "celery",
        f"--app={__name__}",
        "worker",
        "--pool=threads",
        f"--concurrency={slots}",
        "--without-mingle",
        "--without-gossip",
    ]
