from decimal import Decimal

from tests.support import KITE, picture


def test_smoke(stack, client):
    job = client.run("text_to_image", {**KITE, "n": 3}, timeout=10)
    print(job.model_dump_json(indent=1), stack.events())
    assert job.cost.billed == {"CNY": Decimal("0.60")}
    job = client.run("describe", {"image": picture()}, timeout=10)
    print(job.result, job.cost)
    assert job.status == "succeeded"
    job = client.run("stitch", {"images": [picture(), picture("blue")]}, timeout=10)
    print(job)
    assert job.status == "succeeded"
    print(client.run("find_images", {"query": "kite"}))
    assert not stack.leaks()
