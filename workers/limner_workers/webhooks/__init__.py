from limner_shared.store.deliveries import Delivery
from limner_workers.steps.workshop import Workshop


async def deliver_webhook(workshop: Workshop, delivery: Delivery) -> None: ...
