"""Answers one MCP request over HTTP. Nothing outlives it, so any gateway can take the next."""

from mcp.server.streamable_http_manager import StreamableHTTPSessionManager
from mcp.server.transport_security import TransportSecuritySettings
from starlette.types import Receive, Scope, Send
from yarl import URL

from limner.mcp.server import build_server
from limner.producer import Producer
from limner_shared.imaging.rules import MAX_BYTES

# The largest image as a data: URL, and the rest of the call.
MAX_BODY_BYTES = MAX_BYTES * 3 // 2


async def answer(producer: Producer, tenant: str, scope: Scope, receive: Receive, send: Send) -> None:
    # A gateway goes by many names behind a proxy, and a page that rebinds one still has no API key.
    security = TransportSecuritySettings(
        validate_host=False, allowed_origins=[str(URL(producer.config.gateway.public_url).origin())]
    )
    manager = StreamableHTTPSessionManager(
        build_server(producer, tenant), stateless=True, security_settings=security, max_request_body_size=MAX_BODY_BYTES
    )
    async with manager.run():
        await manager.handle_request(scope, receive, send)
