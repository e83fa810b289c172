"""For the tests that place jobs through the real kube-scheduler."""

import random

from extender.sandbox.manifests import eventually, pod_path
from extender.sandbox.pods import pod

HELD = "room is held for another job"
HIGH = {
    "apiVersion": "scheduling.k8s.io/v1",
    "kind": "PriorityClass",
    "metadata": {"name": "urgent"},
    "value": 1000,
}
URGENT = {"priorityClassName": "urgent"}


def name_of(manifest):
    return manifest["metadata"]["name"]


async def add_nodes(cluster, *nodes):
    """Nodes reach kube-scheduler by a watch of its own, and a plan is made on what it offers."""
    marker = {"batch": f"{random.getrandbits(32):x}"}
    for each in nodes:
        each["metadata"]["labels"] |= marker
    await cluster.create(*nodes[:-1])
    await cluster.create(nodes[-1])
    last = {**marker, "kubernetes.io/hostname": name_of(nodes[-1])}
    await cluster.create(pod("scout", nodeSelector=last))
    await cluster.bound("scout")
    await cluster.delete(pod_path("scout"))

    async def known():
        reply = await cluster.extender.call("GetNodeDevices", {"node": name_of(nodes[-1])})
        return reply.get("devices")

    await eventually(known, lambda: "the extender to see the nodes")


async def nodes_of(cluster, pods):
    return [await cluster.bound(name_of(each)) for each in pods]


async def bound_pods(cluster):
    return sorted(name_of(each) for each in await cluster.pods() if "nodeName" in each["spec"])


async def in_turn(cluster, pods):
    for each in pods:
        await cluster.create(each)


def racks_in(nodes):
    return "".join(node[0] for node in nodes)
