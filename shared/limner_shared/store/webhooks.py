"""Webhooks as their tenant sees them, and the secrets that sign them."""

import base64
import os

from limner_shared.store.link import Link


async def signing_secrets(link: Link, tenant: str) -> list[str]:
    """The current secret, made on first use, then any that still sign after a rotation."""
    return await _secrets(link, tenant)


async def _secrets(link: Link, tenant: str, **rotation: int) -> list[str]:
    fresh = f"whsec_{base64.b64encode(os.urandom(32)).decode()}"
    secrets = await link.start("webhooks/secrets", {"tenant": tenant, "fresh": fresh, **rotation})
    return [secret.decode() for secret in secrets]
