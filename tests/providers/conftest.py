import pytest
from aiohttp import web
from aiohttp.test_utils import RawTestServer

from limner_workers.providers import open_adapter
from limner_workers.simulator import Simulator
from tests.providers.kit import provider_for


@pytest.fixture(scope="module")
def running_simulator():
    with Simulator() as simulator:
        yield simulator


@pytest.fixture
def sim(running_simulator):
    running_simulator.reset()
    running_simulator.configure(image_side=64)
    return running_simulator


@pytest.fixture
async def connect(sim):
    """Opens an adapter on the simulator, or on the loopback server at `base_url`."""
    opened = []

    def connect(vendor, base_url=None, key=sim.key, allow_hosts=(), **settings):
        opened.append(
            open_adapter(provider_for(vendor, base_url or sim.base_url(vendor), **settings), key, allow_hosts)
        )
        return opened[-1]

    yield connect
    for adapter in opened:
        await adapter.close()


class Script:
    """A simulated provider that gives set answers in turn, for those that the simulator has no fault for."""

    def __init__(self):
        self.answers = []
        self.requests = []

    def then(self, status, body, headers=None):
        respond = web.Response if isinstance(body, str) else web.json_response
        self.answers.append(
            respond(status=status, headers=headers, **{"text" if isinstance(body, str) else "data": body})
        )
        return self

    async def handle(self, request):
        await request.read()
        self.requests.append(request)
        return self.answers.pop(0)


@pytest.fixture
async def script():
    script = Script()
    async with RawTestServer(script.handle, host="127.0.0.1") as server:
        script.url = f"http://127.0.0.1:{server.port}"
        yield script
