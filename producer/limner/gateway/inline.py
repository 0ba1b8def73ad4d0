"""Takes large data: URLs out of a job's JSON before it is parsed.

As a string, each would be copied many times on its way to the library, and no other request is served during a copy.
"""

import re
from typing import Any

import pybase64

from limner.producer import JobRequest, Producer
from limner.producer.drafts import Draft
from limner_shared.tools import TOOLS, QueuedTool
from limner_shared.values import new_id

LARGE_BYTES = 1 << 20

# A quote with a backslash before it is inside a string.
_START = re.compile(rb'"(?<!\\")data:[\w/.+-]{0,64};base64,')


def lift(text: bytes) -> tuple[bytes, dict[str, bytes]]:
    """The JSON with a stand-in for each, and the images by stand-in. It blocks, but lets other threads run."""
    view, parts, images = memoryview(text), list[bytes | memoryview](), {}
    kept_from = at = 0
    while (found := _START.search(text, at)) and (at := text.find(b'"', found.end())) > 0:
        if at - found.end() >= LARGE_BYTES:
            try:
                image = pybase64.b64decode(view[found.end() : at], validate=True)
            except ValueError:
                continue  # The library knows looser spellings, and explains what is no base64 at all.
            images[stand_in := f"data:,{new_id('inline')}"] = image
            parts += [view[kept_from : found.start() + 1], stand_in.encode()]
            kept_from = at
    return b"".join([*parts, view[kept_from:]]) if images else text, images


async def with_stored(producer: Producer, tenant: str, job: JobRequest, images: dict[str, bytes]) -> JobRequest | None:
    """The job with an asset id for each stand-in. None, and nothing is stored, unless all are inputs to a worker."""
    if not isinstance(tool := TOOLS.get(job.tool), QueuedTool):
        return None
    params = tool.normalise(job.params)
    given = {name: params[name] for name in tool.image_fields if name in params}
    if not all(any(stand_in in _listed(value) for value in given.values()) for stand_in in images):
        return None
    await producer.settings.refresh()
    await Draft.check(producer.backend, producer.settings, tenant, job)
    library = producer.backend.library(tenant, job.owner)
    ids = {stand_in: (await library.upload(image, name="The data: URL")).id for stand_in, image in images.items()}
    for name, value in given.items():
        swapped = [ids.get(each, each) for each in _listed(value)]
        params[name] = swapped if isinstance(value, list) else swapped[0]
    return job.model_copy(update={"params": params})


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]
