import httpx
import pytest

from tests.gateway_support import api_key, serve


@pytest.fixture
def url(stack):
    return serve(stack)


@pytest.fixture
def connect(stack, url):
    """Makes an HTTP client with a new key of a tenant."""

    def connect(tenant="default", **options):
        headers = {"authorization": f"Bearer {api_key(stack, tenant, **options)}"}
        return stack.cleanup.enter_context(httpx.Client(base_url=url, headers=headers, timeout=30, verify=False))

    return connect


@pytest.fixture
def http(connect):
    return connect()
