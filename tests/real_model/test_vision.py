"""A real model behind `transformers serve`, set up as in docs/local-model.md. run.sh installs both and runs this."""

import io
import os
import re
import tomllib
from contextlib import suppress
from pathlib import Path

import httpx
import pytest
from PIL import Image, ImageDraw, ImageFont

from limner.dev.services import LOOPBACK, Service, free_port

PROGRAM = os.environ.get("LIMNER_TEST_TRANSFORMERS")
PAGE = Path(__file__).parents[2] / "docs" / "local-model.md"
RECIPE = tomllib.loads(re.search(r"```toml\n(.*?)```", PAGE.read_text(), re.DOTALL)[1])

pytestmark = [
    pytest.mark.real_model,
    pytest.mark.skipif(not PROGRAM, reason="run tests/real_model/run.sh"),
    pytest.mark.timeout(900),
]


@pytest.fixture(scope="module")
def model_url(tmp_path_factory):
    port = free_port()
    url = f"http://{LOOPBACK}:{port}"

    def ready():
        with suppress(httpx.TransportError):
            return httpx.get(f"{url}/health", trust_env=False).is_success

    command = [PROGRAM, "serve", RECIPE["models"]["smolvlm"]["id"], "--host", LOOPBACK, "--port", str(port)]
    command += ["--device", "cpu", "--dtype", "float32"]
    quiet = {"HF_HUB_DISABLE_TELEMETRY": "1", "HF_HUB_DISABLE_UPDATE_CHECK": "1"}
    with Service(command, tmp_path_factory.mktemp("model") / "server.log", quiet, ready).start(timeout_s=300):
        yield f"{url}/v1"


def card(draw):
    image, file = Image.new("RGB", (512, 256), "white"), io.BytesIO()
    draw(ImageDraw.Draw(image))
    image.save(file, "PNG")
    return file.getvalue()


DISC = card(lambda pen: pen.ellipse((156, 28, 356, 228), "green"))
SIGN = card(lambda pen: pen.text((256, 128), "HARBOUR", "black", ImageFont.load_default(80), "mm"))


@pytest.mark.parametrize(
    ("image", "question", "answer"),
    [(DISC, "What colour is the circle?", "green"), (SIGN, "What word is written here?", "harbour")],
    ids=["colour", "word"],
)
def test_describe_gives_the_right_answer(stack, model_url, image, question, answer):
    stack.configure(providers=None, models=None, tools=None)
    stack.configure(**RECIPE)
    stack.configure(providers={"local-vision": {"base_url": model_url}})
    stack.work()

    job = stack.client().run("describe", {"image": image, "question": question}, timeout=600)

    assert job.status == "succeeded", job.error
    print(f"\n{question} {job.result.text}")
    assert answer in job.result.text.lower()
    assert not job.cost.unpriced_calls and not stack.sim.books().calls
