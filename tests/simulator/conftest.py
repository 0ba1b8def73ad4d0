import socket

import httpx
import pytest

from limner_workers.simulator import Simulator


@pytest.fixture(scope="module")
def _simulator():
    with Simulator() as simulator:
        yield simulator


@pytest.fixture
def sim(_simulator):
    _simulator.reset()
    return _simulator


@pytest.fixture(scope="module")
def http():
    with httpx.Client(trust_env=False, verify=False, timeout=20) as client:
        yield client


@pytest.fixture(autouse=True)
def loopback_only(monkeypatch):
    """An SDK that ignored its base URL would fail here, before any look-up or packet."""
    resolve = socket.getaddrinfo

    def guarded(host, *args, **kwargs):
        assert host == "127.0.0.1", f"a client tried to reach {host}"
        return resolve(host, *args, **kwargs)

    monkeypatch.setattr(socket, "getaddrinfo", guarded)
    monkeypatch.setenv("no_proxy", "*")
