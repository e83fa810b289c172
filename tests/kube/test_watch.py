import asyncio
from itertools import pairwise

import msgspec
import pytest

from extender.cluster.cache import Cache
from extender.dialects.registry import Dialects
from extender.kube import watch as watching
from extender.kube.client import Api
from extender.kube.sync import Sync
from extender.kube.watch import Watch, list_all
from extender.objects.meta import Object, Wire
from extender.sandbox.manifests import eventually, node_path, pod_path
from extender.sandbox.nodes import device_id, hami_nvidia_node, node
from extender.sandbox.pods import hami_pod
from extender.server.freshness import Freshness
from extender.settings import Settings
from tests.accounts import account_token
from tests.kube.mirror import NODES, Mirror


@pytest.fixture
def follow(relayed_api, background):
    async def start(path=NODES, kind=Object, **options):
        mirror = Mirror()
        watch = Watch(relayed_api, path, kind, mirror, **options)
        background(watch.run())
        await eventually(lambda: watch.loaded)
        return watch, mirror

    return start


async def test_a_list_of_several_pages_is_followed_by_every_change(sandbox, follow, monkeypatch):
    monkeypatch.setattr(watching, "FIRST_PAGE_ITEMS", 2)
    await sandbox.create(*map(node, "abcde"))

    watch, mirror = await follow()
    assert sorted(mirror) == list("abcde")

    await sandbox.delete(node_path("a"))
    await sandbox.annotate(node_path("b"), {"long": "x" * 200_000})
    await sandbox.create(node("f"))
    await eventually(lambda: "f" in mirror)
    assert sorted(mirror) == list("bcdef")
    assert len(mirror["b"].metadata.annotations["long"]) == 200_000
    assert watch.lists == 1
    assert len(await list_all(sandbox.api, NODES, Object)) == 5


@pytest.mark.parametrize("form", ["status", "event"])
async def test_f06_a_missed_delete_frees_its_devices_after_a_410(
    sandbox, relay, relayed_api, background, form
):
    ids = [device_id("a", index) for index in range(8)]
    await sandbox.create(hami_nvidia_node("a"), hami_pod("whole", "a", ids, 80_000))
    cache = Cache(Dialects(Settings().dialects))
    background(Sync(relayed_api, cache).run())

    def in_use():
        return [device.in_use for device in cache.devices("a").values()]

    await eventually(lambda: in_use() == [True] * 8)
    relay.expire_watches = form
    relay.cut_watches()

    await sandbox.delete(pod_path("whole"))

    await eventually(lambda: in_use() == [False] * 8)


async def test_f06_endless_410s_are_retried_ever_more_slowly(relay, follow):
    relay.expire_watches = "event"
    watch, _ = await follow()

    await asyncio.sleep(1.5)

    assert 1 <= watch.lists <= 6


async def test_a_cut_watch_resumes_where_it_was_without_a_list(sandbox, relay, follow):
    watch, mirror = await follow()
    await eventually(lambda: relay.watching)
    relay.cut_watches()

    await sandbox.create(node("a"))

    await eventually(lambda: "a" in mirror)
    assert (watch.lists, watch.error) == (1, None)


async def test_f07_a_watch_that_dies_in_silence_is_replaced(sandbox, relay, follow):
    await sandbox.create(node("a"))
    _, mirror = await follow(window_seconds=1)
    await relay.silence_watch()

    await sandbox.annotate(node_path("a"), {"health": "bad"})

    await eventually(lambda: mirror["a"].metadata.annotations == {"health": "bad"})


async def test_f07_a_quiet_cluster_stays_fresh_and_a_silent_one_goes_stale(relay, follow):
    watch, _ = await follow(window_seconds=1)
    ages = []

    def grew_younger():
        ages.append(watch.age_seconds)
        return any(later < earlier for earlier, later in pairwise(ages))

    await eventually(grew_younger)
    assert watch.lists == 1

    await relay.silence_watch()
    relay.open.clear()
    freshness = Freshness([watch], max_age_seconds=2)
    assert "has lost track of the cluster's nodes" in await eventually(freshness.problem)
    relay.open.set()
    await eventually(lambda: freshness.problem() is None)


async def test_catching_up_sees_a_change_that_the_watch_has_not_brought(sandbox, relay, follow):
    watch, mirror = await follow(window_seconds=200)
    await relay.silence_watch()
    await sandbox.create(node("a"))

    await watch.catch_up()

    assert list(mirror) == ["a"]


async def test_catching_up_needs_no_list_when_an_event_can_be_caused(sandbox, follow):
    await sandbox.create(node("a"))
    watch, mirror = await follow()

    async def touch():
        await sandbox.annotate(node_path("a"), {"touched": "yes"})
        await eventually(lambda: mirror["a"].metadata.annotations)

    await watch.catch_up(touch)

    assert (watch.lists, mirror["a"].metadata.annotations) == (1, {"touched": "yes"})


async def test_an_optional_resource_is_empty_until_the_cluster_serves_it(sandbox, follow):
    path = "/apis/watch.test/v1/racks"
    watch, mirror = await follow(path, optional=True, absent_retry_seconds=0.1)
    assert (watch.absent, watch.error, watch.age_seconds, mirror) == (True, None, 0, {})
    await watch.catch_up()

    version = {"name": "v1", "served": True, "storage": True}
    await sandbox.create(
        {
            "apiVersion": "apiextensions.k8s.io/v1",
            "kind": "CustomResourceDefinition",
            "metadata": {"name": "racks.watch.test"},
            "spec": {
                "group": "watch.test",
                "scope": "Cluster",
                "names": {"plural": "racks", "kind": "Rack"},
                "versions": [version | {"schema": {"openAPIV3Schema": {"type": "object"}}}],
            },
        }
    )
    await eventually(lambda: not watch.absent)
    await sandbox.create({"apiVersion": "watch.test/v1", "kind": "Rack", "metadata": {"name": "r"}})

    await eventually(lambda: "r" in mirror)


class Picky(Object):
    class Spec(Wire):
        unschedulable: str = ""

    spec: Spec = msgspec.field(default_factory=Spec)


async def test_an_undecodable_object_keeps_its_last_state_and_can_still_be_deleted(sandbox, follow):
    await sandbox.create(node("a"), node("b"))
    await sandbox.patch(node_path("b"), {"spec": {"unschedulable": True}})
    watch, mirror = await follow(kind=Picky)
    assert (list(mirror), watch.unreadable) == (["a"], 1)

    await sandbox.patch(node_path("a"), {"spec": {"unschedulable": True}})
    await eventually(lambda: watch.unreadable == 2)
    assert list(mirror) == ["a"]

    await sandbox.delete(node_path("a"))
    await eventually(lambda: not mirror)


@pytest.mark.parametrize("status", [401, 403])
async def test_f08_a_lasting_refusal_is_reported_and_is_no_empty_cluster(
    sandbox, background, status
):
    token = await account_token(sandbox, "nobody") if status == 403 else "wrong"
    async with await Api.connect(sandbox.control_plane.write_kubeconfig("nobody", token)) as api:
        watch = Watch(api, NODES, Object, Mirror(), optional=True)
        task = background(watch.run())
        await eventually(lambda: watch.error)
        task.cancel()

    assert not watch.loaded
    assert f"answered {status}" in Freshness([watch], 60).problem()
