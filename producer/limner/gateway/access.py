"""Who is calling, and the producer that serves them."""

from starlette.requests import HTTPConnection

from limner.keys import Caller, find_caller, key_id
from limner.producer import Producer
from limner_shared.errors import LimnerError


def producer_of(request: HTTPConnection) -> Producer:
    producer: Producer = request.app.state.producer
    return producer


async def caller_of(request: HTTPConnection) -> Caller:
    scheme, _, key = request.headers.get("authorization", "").partition(" ")
    if scheme.lower() == "bearer" and (
        caller := await find_caller(producer_of(request).backend.link, key_id(key.strip()))
    ):
        return caller
    raise LimnerError("auth", "send a valid API key as `Authorization: Bearer KEY`; `limner keys create` makes one")
