import csv
import io

from tests.support import KITE, until


def test_a_waiting_job_says_why_and_its_text_stays_text(stack, limner):
    job = stack.client().submit("text_to_image", KITE, owner="[red]\x1b[2J")
    assert "waiting for a worker" in limner("jobs").out
    shown = limner("jobs", "show", job.id).out
    assert "waiting for a worker" in shown and r"[red]\x1b[2J" in shown and "\x1b" not in shown


def test_cancelling_says_what_was_charged(stack, limner):
    client = stack.client()
    queued = client.submit("text_to_image", KITE)
    assert limner("jobs", "cancel", queued.id, "job_mistyped").code == 1
    assert client.get(queued.id).status == "queued"
    assert "nothing was charged" in limner("jobs", "cancel", queued.id).out

    stack.work()
    stack.sim.hold()
    running = client.submit("text_to_image", KITE)
    until(lambda: stack.sim.books().in_flight)
    assert "up to 0.20 CNY may be charged" in limner("jobs", "cancel", running.id).out
    assert "up to 0.20 CNY" in limner("jobs", "show", running.id).out


def test_replay_prices_by_currency_and_runs_each_matching_job_once(stack, limner, client):
    stack.sim.fail("safety", times=2)
    failed = [client.run("text_to_image", KITE, model=model) for model in ("seedream", "image-01")]
    stack.sim.fail("invalid")
    stack.client(tenant="blog").run("text_to_image", KITE)

    def listed(*filters):
        return [job["id"] for job in limner("jobs", "list", "--json", *filters).json]

    assert listed("--tenant", "default", "--since", "1h") == [failed[1].id, failed[0].id]
    assert listed("--model", "image-01", "--status", "failed") == [failed[1].id]
    assert listed("--since", "2999-01-01") == listed("--tool", "describe") == []
    assert "did you mean 'content_safety'" in limner("jobs", "replay", "--code", "content_safty").err

    replay = ("jobs", "replay", "--code", "content_safety", "--json")
    quote = limner(*replay, "--dry-run").json
    assert (quote["count"], quote["estimate"]["amount"]["CNY"], len(listed())) == (2, "0.20", 3)
    assert [client.wait(id).status for id in limner(*replay).json["replayed"].values()] == ["succeeded"] * 2
    assert (limner(*replay).json["replayed_before"], len(listed())) == (2, 5)


def test_spend_keeps_currencies_apart_and_never_shows_unknown_as_zero(stack, limner):
    stack.configure(
        models={"image-01": {"currency": "USD", "price_per_image": "0.01"}, "seedream": {"currency": "EUR"}},
        tenants={"blog": {"daily_budget": {"USD": "1"}}},
    )
    stack.work()
    assert limner("spend").out.startswith("Nothing was spent")
    stack.client().run("text_to_image", KITE)
    stack.client(tenant="blog").run("text_to_image", KITE, model="image-01")

    rows = csv.DictReader(io.StringIO(limner("spend", "--by", "day", "--csv").out))
    assert [(row["currency"], row["billed"], row["unpriced_calls"]) for row in rows] == [
        ("EUR", "", "1"),
        ("USD", "0.01", "0"),
    ]
    assert "unknown for 1 call(s)" in limner("spend").out
    report = limner("spend", "--tenant", "blog", "--since", "1d", "--json").json
    assert ([row["model"] for row in report["spend"]], report["budgets"][0]["left"]) == (["image-01"], "0.99")
    assert limner("spend", "--until", "2020-01-01", "--json").json["spend"] == []
    assert "did you mean 'model'" in limner("spend", "--by", "models").err
