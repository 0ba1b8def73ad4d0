"""API keys. Redis holds only their hashes; a key is long and random, so a fast hash is enough."""

import hashlib
import secrets
from datetime import UTC, datetime

from limner_shared.store.link import Link
from limner_shared.validation import validate
from limner_shared.values import Name, Value, to_json

_KEYS = "limner:api-keys"


class Caller(Value):
    """Whoever holds a key. `id` names the key in public, and cannot be used in its place."""

    id: str
    tenant: Name
    admin: bool = False
    created_at: datetime


def key_id(key: str) -> str:
    return hashlib.sha256(key.encode(errors="replace")).hexdigest()[:32]


async def create_key(link: Link, tenant: str, *, admin: bool = False) -> str:
    key = f"lmn_{secrets.token_urlsafe(32)}"
    caller = validate(
        Caller, {"id": key_id(key), "tenant": tenant, "admin": admin, "created_at": datetime.now(UTC)}, "key"
    )
    await link.call("HSET", _KEYS, caller.id, to_json(caller))
    return key


async def find_caller(link: Link, id: str) -> Caller | None:
    record = await link.call("HGET", _KEYS, id)
    return Caller.model_validate_json(record) if record else None
