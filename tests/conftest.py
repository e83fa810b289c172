from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

# Seeded, and blind to a loaded machine: a failure is the code's and comes back on every run.
settings.register_profile(
    "seeded", derandomize=True, deadline=None, suppress_health_check=[HealthCheck.too_slow]
)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def shared_data():
    """The folder of measured runs and tool output that is kept beside the repository."""
    folder = Path(__file__).parents[2] / "shared" / "data"
    if not folder.is_dir():
        pytest.skip(f"{folder} is absent")
    return folder


@pytest.fixture(scope="session")
async def shared_sandbox():
    # Imported here, so that tests with no control plane do not pay for it.
    from extender.sandbox.sandbox import open_sandbox

    async with open_sandbox() as sandbox:
        yield sandbox


@pytest.fixture
async def sandbox(shared_sandbox):
    """A real API server with no nodes or pods, and simulated kubelets. Emptied afterwards.

    An earlier test's extender and kube-scheduler may still run: see `unscheduled`.
    """
    log = shared_sandbox.extender.process.log
    log.touch()
    start = log.stat().st_size
    yield shared_sandbox
    # pytest shows this when the test has failed.
    print(log.read_bytes()[start:].decode(errors="replace"))
    await shared_sandbox.reset()


@pytest.fixture
def unscheduled(sandbox):
    """The sandbox with neither the extender nor kube-scheduler running."""
    plane = sandbox.control_plane
    plane.kill_all_but(plane.etcd, plane.apiserver)
    return sandbox


@pytest.fixture
async def cluster(sandbox):
    """The sandbox with both running as shipped. Whatever the test does must pass the audit."""
    await sandbox.start_scheduling()
    yield sandbox
    assert await sandbox.audit() == []


@pytest.fixture
async def proxy(sandbox):
    """A faulty way to the API server. Give the extender `proxy.kubeconfig`."""
    from extender.sandbox.proxy import open_proxy

    plane = sandbox.control_plane
    async with open_proxy(plane.ports.address(), plane.server_url, plane.certificate) as proxy:
        proxy.kubeconfig = plane.write_kubeconfig("proxied", plane.token, proxy.url)
        yield proxy
