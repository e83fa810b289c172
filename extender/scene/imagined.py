"""A cluster made up to hold one job, for the workbench and the named scenarios."""

from functools import lru_cache
from importlib.resources import files
from math import ceil, gcd

from extender.cluster.views import DeviceView, NodeView, PodView, SliceView
from extender.errors import BadInput
from extender.hardware.catalogue import Accelerator, accelerator
from extender.scene.survey import Survey
from extender.settings import Settings
from extender.training.layouts import smallest_job
from extender.training.spec import read_spec
from extender.units import MIB
from extender.v1 import scene_pb2 as pb

JOB = "workbench"
MOST_DEVICES = 131_072
MOST_NODES = 16_384
_MOST_PER_NODE = 128
_NODES_PER_RACK = 4

# The spec of each is the file of its name.
SCENARIOS = {
    "llama-pretraining": pb.Workbench(device="h100-80gb", nodes_per_rack=4),
    "olmo-long-context": pb.Workbench(device="h100-80gb", nodes_per_rack=8),
    "trinity-pretraining": pb.Workbench(device="b300", nodes_per_rack=8),
    "infeasible-memory": pb.Workbench(device="h100-80gb", nodes_per_rack=4),
}


def scenario(name: str) -> pb.Workbench:
    if name not in SCENARIOS:
        raise BadInput(f"unknown scenario {name[:80]!r}; use {', '.join(SCENARIOS)}")
    workbench = pb.Workbench(spec=(files(__package__) / "scenarios" / f"{name}.yaml").read_text())
    workbench.MergeFrom(SCENARIOS[name])
    return workbench


def imagine(workbench: pb.Workbench) -> Survey:
    """Its one job is named `JOB`."""
    return _imagined(workbench.SerializeToString())


@lru_cache(maxsize=2)  # a page describes one target after another in the same scene
def _imagined(workbench: bytes) -> Survey:
    return Survey().update(imagined_nodes(pb.Workbench.FromString(workbench)), Settings())


def imagined_nodes(workbench: pb.Workbench) -> dict[str, NodeView]:
    hardware, spec = accelerator(workbench.device), read_spec(workbench.spec)
    per_node = workbench.devices_per_node or hardware.devices_per_node
    per_rack = workbench.nodes_per_rack or _NODES_PER_RACK
    if not 0 < per_node <= _MOST_PER_NODE or per_rack < 1:
        raise BadInput(f"a node has 1 to {_MOST_PER_NODE} devices, and a rack at least 1 node")
    if workbench.devices:
        spec = spec.sized(workbench.devices)
    devices = spec.devices or smallest_job(spec, per_node).devices or 0
    nodes = ceil(devices / per_node)
    if devices > MOST_DEVICES or nodes > MOST_NODES:
        raise BadInput(
            f"the workbench draws at most {MOST_DEVICES:,} devices on {MOST_NODES:,} nodes, "
            f"and this job has {devices:,} on {nodes:,}"
        )

    per_pod = gcd(devices, per_node)
    pods = [
        PodView(f"{JOB}-{rank}", str(rank), per_pod, JOB, rank, devices // per_pod, workbench.spec)
        for rank in range(devices // per_pod)
    ]
    together = per_node // per_pod
    views = (
        _node(at, at // per_rack, hardware, per_node, pods[at * together : (at + 1) * together])
        for at in range(nodes)
    )
    return {view.name: view for view in views}


def _node(
    number: int, rack: int, hardware: Accelerator, devices: int, pods: list[PodView]
) -> NodeView:
    name = f"node-{number}"
    holders = [pod.key for pod in pods for _ in range(pod.devices)]
    holders += [""] * (devices - len(holders))
    return NodeView(
        name=name,
        labels={"xpu-extender.io/rack": f"rack-{rack}"},
        capacity={},
        allocatable={"rdma/infiniband": 1},
        unschedulable=False,
        used_cpu_milli=0,
        used_host_bytes=0,
        devices=tuple(_device(name, index, hardware, pod) for index, pod in enumerate(holders)),
        pods=tuple(pods),
        problems=(),
        locks={},
        fabric="unknown",
        ports=0,
        slow=False,
        notes=(),
    )


def _device(node: str, index: int, hardware: Accelerator, pod: str) -> DeviceView:
    memory_mib, held = hardware.usable_bytes // MIB, bool(pod)
    return DeviceView(
        index=index,
        id="",
        node=node,
        resource="",
        dialect="",
        kind=hardware.kind,
        maker=hardware.maker,
        model=hardware.name,
        healthy=True,
        fault="",
        cordoned=False,
        cores=100,
        memory_mib=memory_mib,
        usable_bytes=hardware.usable_bytes,
        slots=1,
        numa=-1,
        ring=0,
        used_cores=100 * held,
        used_memory_mib=memory_mib * held,
        used_slots=int(held),
        used_vids=0,
        in_use=held,
        slices=(SliceView(pod, memory_mib, 100, -1, True),) * held,
    )
