import pytest

from limner_workers.steps import policy


@pytest.fixture(autouse=True)
def short_backoff(monkeypatch):
    """For workers in this process."""
    monkeypatch.setattr(policy, "FIRST_BACKOFF_S", 0.01)
