"""Reading requests and writing answers, whole or broken."""

import asyncio
from collections.abc import Mapping
from typing import Any, TypeVar

import orjson
from aiohttp import web
from pydantic import BaseModel, ConfigDict, ValidationError

from .faults import Rejection
from .request_log import Upload

Json = dict[str, Any]
F = TypeVar("F", bound="Fields")

TRICKLE_INTERVAL_S = 0.1


class Fields(BaseModel):
    """A request body. Types are strict; unknown fields are ignored unless a vendor says otherwise."""

    model_config = ConfigDict(strict=True, defer_build=True)


def parse(fields: type[F], body: object, *, strict: bool = True) -> F:
    if not isinstance(body, dict):
        raise Rejection("invalid", "the request body is not a JSON object", param="body")
    try:
        return fields.model_validate(body, strict=strict)
    except ValidationError as error:
        first = error.errors(include_input=False)[0]
        param = str(first["loc"][0]) if first["loc"] else "body"
        raise Rejection("invalid", f"{'.'.join(map(str, first['loc']))}: {first['msg']}", param=param) from error


async def read_body(request: web.Request) -> Any:
    if not request.body_exists:
        return None
    try:
        if request.content_type == "multipart/form-data":
            return await _read_form(request)
        return orjson.loads(await request.read())
    except ValueError:
        return None


async def _read_form(request: web.Request) -> Json:
    form: Json = {}
    for name, field in (await request.post()).items():
        part: object = field
        if isinstance(field, web.FileField):
            part = Upload(field.filename, field.content_type, await asyncio.to_thread(field.file.read))
        if name.endswith("[]"):
            form.setdefault(name, []).append(part)
        else:
            form[name] = part
    return form


def json_response(body: object, status: int = 200, headers: Mapping[str, str] | None = None) -> web.Response:
    return web.Response(body=orjson.dumps(body), status=status, headers=headers, content_type="application/json")


async def deliver(request: web.Request, response: web.Response, fault: str | None) -> web.StreamResponse:
    """Send the answer to a call that is already paid for, unless the connection is to fail."""
    match fault:
        case "reset" if request.transport:
            request.transport.abort()
        case "hang":
            await asyncio.Event().wait()  # cancelled when the caller hangs up
        case "garbage":
            return web.Response(body=b'{"simulated": "garbage", <<<', content_type="application/json")
        case "trickle":
            return await _trickle(request, response)
    return response


async def _trickle(request: web.Request, response: web.Response) -> web.StreamResponse:
    assert isinstance(response.body, bytes)
    stream = web.StreamResponse(status=response.status, headers=response.headers)
    stream.content_length = len(response.body)
    await stream.prepare(request)
    for byte in response.body:
        await stream.write(bytes([byte]))
        await asyncio.sleep(TRICKLE_INTERVAL_S)
    return stream
