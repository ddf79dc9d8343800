import httpx
import pytest

import smc_engine
from benchmarks.harness import serving
from smc_engine.kernels.jit import KERNELS


@pytest.fixture(scope="session", autouse=True)
def kernels(worker_id):
    """Compiled once, before any server that a test starts would do so too."""
    if worker_id == "gw1":  # two processes start from opposite ends, and share the cache
        KERNELS.reverse()
    smc_engine.load_kernels()


@pytest.fixture(scope="session")
def server(kernels):
    """A real `smc serve` with default settings."""
    with serving() as running:
        yield running


@pytest.fixture(scope="session")
def client(server):
    with httpx.Client(base_url=server.url, timeout=120) as connected:
        yield connected


@pytest.fixture(scope="session")
def post(client):
    """`post("filter", N=100, ...)` is the answer, which must be a 200."""

    def send(task, /, **body):
        response = client.post(f"/v1/{task}", json=body)
        assert response.status_code == 200, response.text
        return response.json()

    return send


@pytest.fixture(scope="session")
def refuse(client):
    """`refuse("filter", N=0, ...)` is the problem, which must be a 422."""

    def send(task, /, **body):
        response = client.post(f"/v1/{task}", json=body)
        assert response.status_code == 422, response.text[:500]
        assert response.headers["content-type"] == "application/problem+json"
        return response.json()

    return send


@pytest.fixture
def threads():
    """`smc_engine.set_threads`, undone after the test."""
    before = smc_engine.get_threads()
    yield smc_engine.set_threads
    smc_engine.set_threads(before)
