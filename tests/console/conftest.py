import pytest

from tests.gateway_support import serve


@pytest.fixture
def site(stack):
    """The console's URL. One model has no known price, one tool no model, and one tenant a budget."""
    stack.configure(
        models={"unpriced": {"provider": "minimax", "id": "image-01-live"}},
        tools={"compare": None, "cover": {"defaults": {"n": 2}}, "illustrate": {"defaults": {"aspectRatio": "4:3"}}},
        tenants={"blog": {"daily_budget": {"CNY": "30"}}},
    )
    url = serve(stack)
    stack.work()
    return url
