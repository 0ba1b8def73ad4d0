"""A call on the `local` pool. It costs nothing, so after a crash it is simply made again."""

from typing import Any

from limner_shared.calls import Answer, Compute
from limner_shared.errors import LimnerError
from limner_shared.jobs import Failure
from limner_shared.store.deliveries import Delivery
from limner_shared.store.records import Checkpoint, Purchase, Row, Spec
from limner_shared.tools import LocalTool
from limner_workers.spool import Spooled
from limner_workers.steps.calling import Progress, store_purchases
from limner_workers.steps.inputs import JobInputs
from limner_workers.steps.keeping import Keeper
from limner_workers.steps.workshop import Workshop


async def compute(
    workshop: Workshop, delivery: Delivery, spec: Spec, tool: LocalTool[Any], call: Compute, row: Row
) -> Progress:
    params, inputs = tool.params.model_validate(spec.params), JobInputs(workshop, delivery)
    try:
        async with workshop.reading:
            originals = [await inputs.original(source) for source in call.images]
            image = await workshop.in_thread(lambda: Spooled(tool.compute(params, originals)))
            originals.clear()
    except LimnerError as error:
        failure = Failure.of(error)
        await delivery.checkpoint(row["number"], {"outcome": "not_sent"}, {"error": failure.model_dump()})
        return Progress(row["call"], Checkpoint(attempt=row["number"], answer=Answer(failure=failure)))
    await delivery.checkpoint(row["number"], {"outcome": "bought"}, {})
    checkpoint = Checkpoint(attempt=row["number"], purchases=(Purchase(),))
    return await store_purchases(Keeper(workshop, delivery, spec, call, checkpoint), row["call"], checkpoint, [image])
