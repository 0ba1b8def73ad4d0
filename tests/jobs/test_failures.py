from decimal import Decimal

import pytest

from limner import StillWaiting
from tests.support import KITE, until

PRICE = Decimal("0.20")
WITH_FALLBACK = {"text_to_image": {"models": ["seedream", "image-01"]}}


def test_a_passing_failure_is_retried(stack, client):
    stack.sim.fail("server_error", times=2)

    job = client.run("text_to_image", KITE)

    assert [attempt.billing for attempt in job.attempts] == ["unbilled", "unbilled", "billed"]
    assert job.cost.billed == {"CNY": PRICE}


def test_retries_end_with_the_providers_reason(stack, client):
    stack.sim.fail("server_error", times=None)

    job = client.run("text_to_image", KITE)

    assert (job.status, job.error.code, job.error.retryable, len(job.attempts)) == ("failed", "unavailable", True, 4)
    assert "InternalServiceError" in job.error.message
    assert [event["type"] for event in stack.events()] == ["job.failed"]
    assert not stack.leaks()


def test_the_providers_delay_is_honoured(stack, client):
    stack.sim.fail("overloaded", retry_after_s=600)
    job = client.submit("text_to_image", KITE)

    reason = until(lambda: (reason := client.get(job.id).waiting_reason or "").startswith("trying again") and reason)

    assert float(reason.split()[3]) > 500


@pytest.mark.parametrize(("fault", "code"), [("safety", "content_safety"), ("invalid", "invalid_params")])
def test_a_refusal_is_final_and_never_taken_to_another_model(stack, fault, code):
    stack.configure(tools=WITH_FALLBACK)
    stack.work()
    stack.sim.fail(fault)

    job = stack.client().run("text_to_image", KITE)

    assert (job.error.code, job.error.retryable, job.error.possibly_billed) == (code, False, False)
    assert stack.sim.books().calls == 1


def test_an_unknown_outcome_is_repeated_once_and_shows_in_the_cost(stack, client):
    stack.sim.fail("reset", times=None)

    job = client.run("text_to_image", KITE)

    assert (job.error.code, job.error.possibly_billed) == ("network", True)
    assert job.cost.possibly_billed == {"CNY": 2 * PRICE}
    assert stack.sim.books().billed == 2


def test_an_unknown_outcome_is_never_repeated_when_the_operator_says_so(stack):
    stack.configure(providers={"ark": {"on_unknown": "fail", "timeout_s": 0.2}}, tools=WITH_FALLBACK)
    stack.work()
    stack.sim.fail("hang")

    job = stack.client().run("text_to_image", KITE)

    assert (job.error.code, job.cost.possibly_billed, stack.sim.books().billed) == ("timeout", {"CNY": PRICE}, 1)


def test_throttling_spends_no_attempt(stack, client):
    stack.sim.fail("rate_limit", times=5)

    job = client.run("text_to_image", KITE)

    assert (job.status, job.throttles, len(job.attempts)) == ("succeeded", 5, 1)


@pytest.mark.parametrize(("model", "fault"), [("seedream", "safety"), ("image-01", "partial")])
def test_a_partly_delivered_batch_keeps_its_images(stack, client, model, fault):
    stack.sim.fail(fault)

    job = client.run("text_to_image", KITE | {"n": 3}, model=model)

    assert (job.status, len(job.result.images), job.result.data["missing"]) == ("succeeded", 2, 1)
    assert "content_safety" in job.result.text


def test_only_the_missing_image_is_drawn_again(stack, client):
    stack.sim.fail("server_error")

    job = client.run("text_to_image", KITE | {"n": 4})

    assert (len(job.result.images), stack.sim.books().billed) == (4, 4)


@pytest.mark.parametrize("model", ["seedream", "image-01"])
def test_no_image_is_never_a_success(stack, client, model):
    stack.sim.fail("empty", times=None)

    assert client.run("text_to_image", KITE, model=model).status == "failed"


def test_a_failed_download_is_retried_alone(stack, client):
    stack.sim.fail("download_error", times=6)

    job = client.run("text_to_image", KITE | {"n": 2}, model="image-01")

    assert (len(job.result.images), stack.sim.books().billed) == (2, 1)


@pytest.mark.parametrize("fault", ["download_gone", "truncated_image", "not_image"])
def test_a_paid_image_that_cannot_be_had_fails_with_its_charge(stack, client, fault):
    stack.sim.fail(fault)

    job = client.run("text_to_image", KITE)

    assert (job.status, job.cost.billed, stack.sim.books().billed) == ("failed", {"CNY": PRICE}, 1)
    assert "0.20 CNY was charged" in job.error.message


@pytest.mark.parametrize(("fault", "code"), [("auth", "auth"), ("balance", "insufficient_balance")])
def test_a_bad_key_or_empty_balance_holds_the_pool_until_it_clears(stack, client, fault, code):
    stack.sim.fail(fault, times=None, vendor="ark")

    with pytest.raises(StillWaiting) as waiting:
        client.run("text_to_image", KITE)
    assert (waiting.value.code, waiting.value.job.status) == (code, "queued")
    assert client.run("text_to_image", KITE, model="image-01").status == "succeeded"
    stack.sim.heal()

    job = until(lambda: (job := client.get(waiting.value.job.id)).finished and job)
    assert (job.status, len(job.attempts)) == ("succeeded", 1)
    assert not stack.redis.smembers("limner:holds")


def test_queued_jobs_move_to_the_next_model_unless_pinned(stack):
    stack.configure(tools=WITH_FALLBACK, providers={"ark": {"concurrency": 1}})
    client = stack.client()
    stack.sim.fail("balance", times=None, vendor="ark")
    jobs = client.submit_many([{"tool": "text_to_image", "params": KITE}] * 5)
    pinned = client.submit("text_to_image", KITE, model="seedream", priority="batch")
    stack.work()

    for job in [client.wait(job.id) for job in jobs]:
        assert (job.status, job.model) == ("succeeded", "image-01")
        assert (job.adjustments[0].requested, job.adjustments[0].used) == ("seedream", "image-01")
    with pytest.raises(StillWaiting, match="insufficient_balance"):
        client.wait(pinned.id)


def test_a_job_whose_attempts_ran_out_tries_the_next_model(stack):
    stack.configure(tools=WITH_FALLBACK)
    stack.work()
    stack.sim.fail("server_error", times=None, vendor="ark")

    job = stack.client().run("text_to_image", KITE)

    assert (job.status, job.model, len(job.attempts)) == ("succeeded", "image-01", 5)


def test_an_outage_opens_the_breaker_and_loses_no_job(stack, client):
    stack.sim.fail("server_error", times=None)
    jobs = client.submit_many([{"tool": "text_to_image", "params": KITE}] * 40)

    until(lambda: "is held (unavailable)" in (client.get(jobs[-1].id).waiting_reason or ""))
    assert stack.sim.books().calls < 40
    stack.sim.heal()

    assert {client.wait(job.id).status for job in jobs} == {"succeeded"}


def test_jobs_that_always_fail_do_not_keep_the_breaker_open(stack, client):
    stack.sim.fail("server_error", times=None, match="cursed")
    client.submit_many([{"tool": "text_to_image", "params": {"prompt": "cursed"}}] * 2, priority="interactive")
    until(lambda: stack.redis.smembers("limner:holds"))

    assert client.run("text_to_image", KITE).status == "succeeded"


def test_the_providers_delay_is_honoured_while_another_call_is_under_way(stack, client):
    stack.sim.fail("overloaded", retry_after_s=600)
    stack.sim.fail("download_error", times=2)
    job = client.submit("text_to_image", KITE | {"n": 2})

    job = until(lambda: (seen := client.get(job.id)).result and seen)

    assert (job.status, len(job.attempts), len(job.result.images)) == ("queued", 2, 1)
    assert float(job.waiting_reason.split()[3]) > 500
