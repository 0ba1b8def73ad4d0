"""A gateway in this process, and keys for it."""

import socket
import threading

from limner.gateway.server import Server
from limner.keys import create_key
from limner_shared.store.link import Link
from tests.support import until


def serve(stack):
    """Returns its URL. It sets `public_url`, so call it before starting workers. `stack.gateway` is the server."""
    listener = socket.create_server(("127.0.0.1", 0))
    url = f"http://127.0.0.1:{listener.getsockname()[1]}"
    stack.configure(gateway={"public_url": url})
    server = stack.gateway = Server(stack.config, grace_s=1)
    thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
    thread.start()
    stack.cleanup.callback(thread.join)
    stack.cleanup.callback(setattr, server, "should_exit", True)
    until(lambda: server.started)
    return url


def api_key(stack, tenant="default", admin=False):
    async def create():
        link = Link(stack.config)
        try:
            return await create_key(link, tenant, admin=admin)
        finally:
            await link.close()

    return stack.run(create())
