import asyncio
from itertools import count

import pytest

from extender.kube.lease import Lease
from extender.sandbox.manifests import eventually

DURATION_SECONDS = 10
_numbers = count()


class Clock:
    """Each replica has its own, and no two agree."""

    def __init__(self, now):
        self.now = now

    def __call__(self):
        return self.now


@pytest.fixture
def name():
    return f"lease-{next(_numbers)}"


@pytest.fixture
def path(name):
    return f"/apis/coordination.k8s.io/v1/namespaces/default/leases/{name}"


@pytest.fixture
def replica(sandbox, name):
    def make(identity, clock=None, api=sandbox.api):
        return Lease(api, "default", name, identity, DURATION_SECONDS, clock or Clock(0))

    return make


async def polled(relay, times=2):
    """Wait until the replica behind the relay has looked at the Lease and acted on it."""
    relay.requests.clear()
    await eventually(lambda: sum("/leases/" in path for _, path in relay.requests) >= times)


async def test_of_many_that_start_together_one_wins(replica, background):
    leases = [replica(f"r{index}") for index in range(8)]
    for lease in leases:
        background(lease.acquire())

    await eventually(lambda: any(lease.held for lease in leases))
    await asyncio.sleep(0.3)

    assert sum(lease.held for lease in leases) == 1


@pytest.mark.parametrize("deleted", [False, True])
async def test_a_silent_holder_lets_go_before_a_standby_may_take_over(
    sandbox, replica, relay, relayed_api, background, path, deleted
):
    first_clock, second_clock = Clock(1_000_000), Clock(5)
    first, second = replica("a", first_clock), replica("b", second_clock, relayed_api)
    await first.acquire()
    taking_over = background(second.acquire())
    await polled(relay)
    if deleted:
        await sandbox.delete(path)
        await polled(relay)

    first_clock.now += DURATION_SECONDS - 1
    second_clock.now += DURATION_SECONDS - 1
    await polled(relay)
    assert (first.held, second.held) == (False, False)

    second_clock.now += 1
    await taking_over
    assert (await sandbox.get(path))["spec"]["holderIdentity"] == "b"


async def test_a_released_lease_passes_on_with_no_time_going_by(replica, background):
    first, second = replica("a"), replica("b")
    await first.acquire()
    taking_over = background(second.acquire())

    await first.release()
    await taking_over

    assert (first.held, second.held) == (False, True)


async def test_a_renewal_that_lands_during_the_release_does_not_undo_it(
    sandbox, replica, proxy, relayed_api, path
):
    lease = replica("a", api=relayed_api)
    await lease.acquire()

    async def renew_first(request):
        if request.method == "PUT":
            proxy.intercept = None
            await sandbox.patch(path, {"spec": {"renewTime": "2030-01-01T00:00:00.000000Z"}})

    proxy.intercept = renew_first
    await lease.release()

    assert (await sandbox.get(path))["spec"].get("holderIdentity", "") == ""


async def test_a_holder_that_finds_another_name_stops_and_leaves_it_there(sandbox, replica, path):
    lease = replica("a")
    await lease.acquire()
    await sandbox.patch(path, {"spec": {"holderIdentity": "b"}})

    await lease.keep()
    await lease.release()

    assert not lease.held
    assert (await sandbox.get(path))["spec"]["holderIdentity"] == "b"


async def test_an_unwilling_replica_leaves_a_free_lease_alone(
    replica, relay, relayed_api, background
):
    lease = replica("a", api=relayed_api)
    background(lease.acquire(willing=lambda: False))

    await polled(relay)

    assert not lease.held
