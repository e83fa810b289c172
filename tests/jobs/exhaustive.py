"""Small random cases for the whole planner, and the best placement of each by trying them all."""

import random
from itertools import product
from typing import NamedTuple

import numpy as np

from extender.errors import BadInput
from extender.sandbox.nodes import stock_nvidia_node
from extender.scheduling.jobs.graph import Costs, graph_of
from extender.scheduling.jobs.planner import Plan
from extender.scheduling.jobs.sites import SCOPES
from extender.training.spec import spec_from_mapping
from tests.jobs.gangs import KEEP_WITHIN, pytorch_job
from tests.offline import GPU, Offline, as_pod


class Outcome(NamedTuple):
    seconds: float | None
    best_seconds: float | None
    """None where there is no plan."""


def random_spec(chance, devices):
    while True:
        tp, pp, cp, ep = map(chance.choice, ([1, 2, 4, 8], [1, 2, 3], [1, 2], [1, 2, 4, 16]))
        spec = {
            "model": "qwen3-30b-a3b" if ep > 1 else "llama-3.1-8b",
            "framework": chance.choice(["megatron", "torchtitan"]),
            "seqLen": 8192,
            "parallelism": {"tp": tp, "pp": pp, "cp": cp, "ep": ep},
        }
        spec["parallelism"]["dp"], rest = divmod(devices, tp * pp * cp)
        try:
            if not rest and spec_from_mapping(spec):
                return spec
        except BadInput:
            continue


def random_node(chance, name, devices):
    block, rack = chance.choice([None, *"aaabb"]), chance.choice([None, *"xxxyyzz"])
    labels = {"nvidia.com/gpu.clique": "one"} if chance.random() < 0.15 else {}
    return stock_nvidia_node(
        name,
        devices=devices * chance.choice([1, 1, 2, 3]),
        cpu=chance.choice([32, 64, 128]),
        rack=rack,
        block=block,
        labels=labels,
    )


def compare(seed):
    """A master with its own needs, workers, perhaps a limit, perhaps a rank that is bound."""
    chance = random.Random(seed)
    size, devices = chance.choice([2, 3, 4, 4, 6, 6]), chance.choice([1, 2, 8])
    nodes = [random_node(chance, f"n{at}", devices) for at in range(chance.randint(3, 6))]
    worker_cpu = chance.choice([10, 30, 50])
    cpus = np.array([chance.choice([worker_cpu, 10, 50, 90])] + [worker_cpu] * (size - 1))
    pods = pytorch_job(size - 1, {GPU: devices, "cpu": cpus[0]}, {GPU: devices, "cpu": worker_cpu})
    spec, level = random_spec(chance, size * devices), chance.choice(["", "", "rack", "block"])
    for each in pods:
        each["metadata"]["annotations"] = {
            "xpu-extender.io/training": str(spec),
            "xpu-extender.io/memory-check": "warn",
            KEEP_WITHIN: level,
        }
    choices = [range(len(nodes))] * size
    if chance.random() < 0.3:
        rank, node = chance.randrange(size), chance.randrange(len(nodes))
        if cpus[rank] <= int(nodes[node]["status"]["allocatable"]["cpu"]):
            pods[rank]["spec"]["nodeName"], choices[rank] = f"n{node}", [node]

    cluster = Offline(*nodes, *pods)
    asking = chance.choice([each for each in pods if "nodeName" not in each["spec"]])
    plan = cluster.scheduler.holds.preview(cluster.scheduler.request(as_pod(asking)))

    # Node i is in row i + 1.
    sites = cluster.cache.hosts.site[:, 1:]
    allowed = _allowed(np.array(list(product(*choices))), nodes, cpus, devices)
    if level:
        domains = sites[SCOPES.index(level)][allowed]
        allowed = allowed[(domains == domains[:, :1]).all(axis=1)]
    costs = Costs(graph_of(spec_from_mapping(spec), size))
    best = cheapest(costs, sites, allowed) if len(allowed) else None
    if not isinstance(plan, Plan):
        return Outcome(None, best)
    assert (allowed == plan.placement - 1).all(axis=1).any(), "the plan breaks a limit"
    return Outcome(costs.seconds(sites[:, plan.placement - 1]), best)


def cheapest(costs, sites, placements):
    # Placements that put every link at the same distance cost the same.
    a, b, _ = costs.edges
    same = sites[:, placements[:, a]] == sites[:, placements[:, b]]
    distances = np.where(same.any(axis=0), same.argmax(axis=0), len(sites))
    _, distinct = np.unique(distances, axis=0, return_index=True)
    return min(costs.seconds(sites[:, placements[at]]) for at in distinct)


def _allowed(placements, nodes, cpus, devices):
    for at, node in enumerate(nodes):
        has, here = node["status"]["allocatable"], placements == at
        fits = (here @ cpus <= int(has["cpu"])) & (here.sum(axis=1) * devices <= int(has[GPU]))
        placements = placements[fits]
    return placements
