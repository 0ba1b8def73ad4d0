"""Large data: URLs take a quicker way through the gateway, to the same end."""

import base64
import io
import json
import random

import pytest
from PIL import Image

from limner.gateway import inline
from limner_shared.library import uploads


def noise(seed):
    out = io.BytesIO()
    Image.frombytes("RGB", (600, 600), random.Random(seed).randbytes(600 * 600 * 3)).save(out, "PNG")
    return out.getvalue()


FIRST, SECOND = noise(1), noise(2)


def data_url(data):
    return f"data:image/png;base64,{base64.b64encode(data).decode()}"


def test_they_reach_the_owners_library_without_becoming_strings(http, monkeypatch):
    monkeypatch.delattr(uploads, "decode_data_url")
    params = {"imageUrls": [data_url(FIRST), data_url(SECOND), data_url(FIRST)]}
    request = {"tool": "stitch", "params": params, "owner": "ann", "idempotency_key": "once"}

    job, again = (http.post("/v1/jobs", json=request).json() for _ in range(2))

    assert job["id"] == again["id"]
    stored = [http.get(f"/v1/assets/{id}/content?owner=ann").content for id in job["params"]["images"]]
    assert stored == [FIRST, SECOND, FIRST]
    assert http.get("/v1/assets").json()["items"] == []


@pytest.mark.parametrize("spell", [lambda text: text, lambda text: text.replace("/", "\\/")])
@pytest.mark.parametrize(("tool", "labels"), [("describe", {}), ("upload_image", {"title": "Noise"})])
def test_any_spelling_and_tool_gives_the_same_image(http, spell, tool, labels):
    body = spell(json.dumps({"tool": tool, "params": {"image": data_url(FIRST), **labels}}))
    asset = f"/v1/assets/{http.post('/v1/jobs', content=body).json()['params']['image']}"
    assert http.get(f"{asset}/content").content == FIRST
    assert http.get(asset).json()["title"] == labels.get("title")


@pytest.mark.parametrize("mistake", [{"question": data_url(SECOND)}, {"colour": "red"}])
def test_a_hopeless_request_stores_nothing(http, mistake):
    answer = http.post("/v1/jobs", json={"tool": "describe", "params": {"image": data_url(FIRST), **mistake}})
    assert (answer.status_code, next(iter(mistake)) in answer.json()["detail"]) == (422, True)
    assert http.get("/v1/assets").json()["items"] == []


def test_a_url_quoted_inside_other_text_is_left_alone():
    text = json.dumps({"article": f'<img src="{data_url(FIRST)}'}).encode()
    assert inline.lift(text) == (text, {})
