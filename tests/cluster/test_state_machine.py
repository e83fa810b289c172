"""Any order of events leaves the cache within capacity, and equal to one built from scratch."""

from collections import Counter

import msgspec
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule

from extender.cluster.tables import TAGS
from extender.sandbox.nodes import hami_nvidia_node, openfuyao_node, stock_nvidia_node
from extender.sandbox.pods import container, pod
from extender.scheduling.reasons import Reason
from tests.offline import GPU, GPU_CORES, GPU_MEMORY, Offline, as_pod

BUILDERS = {"hami": hami_nvidia_node, "npu": openfuyao_node, "stock": stock_nvidia_node}
NODES = st.sampled_from(sorted(BUILDERS))
CHOICE = st.integers(0, 1000)

GPU_LIMITS = st.fixed_dictionaries(
    {GPU: st.integers(1, 2)},
    optional={
        GPU_MEMORY: st.sampled_from([10000, 30000, 50000]),
        GPU_CORES: st.sampled_from([0, 40, 100]),
        "cpu": st.sampled_from([1, 50]),
    },
)
NPU_LIMITS = st.fixed_dictionaries(
    {
        "huawei.com/vnpu-number": st.just(1),
        "huawei.com/vnpu-cores": st.sampled_from([10, 45, 100]),
        "huawei.com/vnpu-memory.1Gi": st.sampled_from([4, 30]),
    }
)
EARLY = st.lists(st.tuples(GPU_LIMITS, st.sampled_from(["", "Always"])), max_size=2)


def one_of(mapping, choice):
    return sorted(mapping)[choice % len(mapping)]


class Machine(RuleBasedStateMachine):
    """`stored` is the API server's truth, and `events` is what the watch has yet to deliver."""

    @initialize()
    def start(self):
        self.nodes = {name: build(name, devices=2) for name, build in BUILDERS.items()}
        self.cluster = Offline(*self.nodes.values())
        self.cache = self.cluster.cache
        self.stored, self.binding, self.events, self.last_event = {}, {}, [], None
        self.made = 0

    def store(self, uid, value):
        self.stored.pop(uid, None)
        if value is not None:
            self.stored[uid] = value
        self.events.append((uid, value))

    def apply(self, event):
        uid, value = self.last_event = event
        self.cache.delete_pod(uid) if value is None else self.cache.put_pod(value)

    def begin(self, node, **options):
        self.made += 1
        manifest = pod(f"p{self.made}", **options)
        uid = manifest["metadata"]["uid"]
        self.store(uid, as_pod(manifest))
        passes = node in self.cluster.passing(manifest, [*BUILDERS])
        self.cluster.scores(manifest)
        assumed = self.cluster.assume(manifest, node)
        assert passes != isinstance(assumed, Reason), "filter and bind disagree"
        if passes:
            self.binding[uid] = assumed.pod

    @rule(limits=GPU_LIMITS, early=EARLY, node=st.sampled_from(["hami", "stock"]))
    def begin_gpu_bind(self, limits, early, node):
        containers = [
            container(f"c{at}", each, restartPolicy=policy)
            for at, (each, policy) in enumerate(early)
        ]
        self.begin(node, limits=limits, initContainers=containers)

    @rule(limits=NPU_LIMITS)
    def begin_npu_bind(self, limits):
        self.begin("npu", limits=limits)

    @precondition(lambda self: self.binding)
    @rule(choice=CHOICE, accepted=st.booleans())
    def finish_bind(self, choice, accepted):
        uid = one_of(self.binding, choice)
        bound = self.binding.pop(uid)
        if accepted and uid in self.stored:
            self.store(uid, bound)
        else:
            self.cache.forget(uid)

    @precondition(lambda self: self.stored)
    @rule(choice=CHOICE)
    def delete(self, choice):
        self.store(one_of(self.stored, choice), None)

    @precondition(lambda self: self.events)
    @rule(count=st.integers(1, 4))
    def deliver(self, count):
        for event in self.events[:count]:
            self.apply(event)
        del self.events[:count]

    @precondition(lambda self: self.last_event)
    @rule()
    def deliver_again(self):
        self.apply(self.last_event)

    @rule()
    def lose_events_and_relist(self):
        self.events, self.last_event = [], None
        for each in self.stored.values():
            self.cache.put_pod(each)
        self.cache.keep_only_pods(set(self.stored))

    @rule(name=NODES, sick=st.sets(st.integers(0, 1), max_size=1), anew=st.booleans())
    def change_node(self, name, sick, anew):
        if anew:
            self.cache.delete_node(name)
        self.nodes[name] = BUILDERS[name](name, devices=2, unhealthy=sick)
        self.cluster.put(self.nodes[name])

    def rebuilt(self, pods):
        fresh = Offline(*self.nodes.values()).cache
        for each in pods:
            fresh.put_pod(each)
        fresh.settle()
        return fresh

    @invariant()
    def the_stored_pods_never_pass_capacity(self):
        truth = self.rebuilt(self.stored.values())
        for name in BUILDERS:
            view = truth.view(name)
            assert view.used_cpu_milli <= view.allocatable["cpu"]
            assert sum(each.devices for each in view.pods if name == "stock") <= 2
            for device in view.devices:
                assert device.used_memory_mib <= device.memory_mib
                assert device.used_cores <= device.cores
                assert device.used_slots <= device.slots
                vids = Counter(each.vid for each in device.slices if each.vid >= 0)
                assert max(vids.values(), default=0) <= 1

    @invariant()
    def the_cache_equals_a_rebuild_once_it_has_caught_up(self):
        if self.events:
            return
        fresh = self.rebuilt([*self.stored.values(), *self.cache.assumed.values()])
        self.cache.settle()
        for name in BUILDERS:
            assert self.cache.view(name) == fresh.view(name)
            assert columns(self.cache, name) == columns(fresh, name)

    def teardown(self):
        if hasattr(self, "cache"):
            self.cluster.wait(60)
            assert (len(self.cache.ledger), self.cache.hosts.claimed) == (0, {})


def columns(cache, name):
    host = cache.host(name)
    devices = [
        stock.table.free[: TAGS + 1, :, stock.row].tolist() for stock in host.stocks.values()
    ]
    return msgspec.to_builtins((cache.hosts.free[:2, host.row].tolist(), devices))


TestMachine = Machine.TestCase
TestMachine.settings = settings(max_examples=60, stateful_step_count=40)
