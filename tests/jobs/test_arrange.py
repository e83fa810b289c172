"""The search, against trying every placement."""

import random
from itertools import permutations

import numpy as np
import pytest

from extender.errors import BadInput
from extender.scheduling.jobs.arrange import OPEN, arrange
from extender.scheduling.jobs.graph import Costs, graph_of
from extender.scheduling.jobs.sites import RACK
from extender.training.spec import spec_from_mapping


def sites_of(*racks_by_block):
    """Each argument is a block: the number of nodes in each of its racks. Row 0 is no node."""
    columns, rack = [(0, 0, 0, 0, 0)], 0
    for block, racks in enumerate(racks_by_block, 1):
        for nodes in racks:
            rack += 1
            rows = range(len(columns), len(columns) + nodes)
            columns += [(row, -row, rack, block, 1) for row in rows]
    return np.array(columns, np.int32).T


def costs_of(pods, model="llama-3.1-8b", framework="megatron", **parallelism):
    mapping = {"model": model, "framework": framework, "seqLen": 8192, "parallelism": parallelism}
    return Costs(graph_of(spec_from_mapping(mapping), pods))


def random_costs(chance, pods):
    while True:
        devices = pods * chance.choice([1, 2, 8])
        tp, pp, cp, ep = (
            chance.choice(each) for each in ([1, 2, 8], [1, 2, 3], [1, 2], [1, 2, 4, 16])
        )
        if devices % (tp * pp * cp) == 0:
            model = "qwen3-30b-a3b" if ep > 1 else "llama-3.1-8b"
            degrees = {"tp": tp, "pp": pp, "cp": cp, "ep": ep, "dp": devices // (tp * pp * cp)}
            try:
                return costs_of(pods, model, chance.choice(["megatron", "torchtitan"]), **degrees)
            except BadInput:
                continue


def exhaustive(costs, sites, room, given):
    places = np.repeat(np.arange(len(room)), room).tolist()
    movable = np.flatnonzero(given == OPEN)
    placements = np.tile(given, (1, 1)).repeat(
        len(choices := sorted(set(permutations(places, len(movable))))), axis=0
    )
    placements[:, movable] = choices
    # Placements that put every link at the same distance cost the same.
    a, b, _ = costs.edges
    same = sites[:, placements[:, a]] == sites[:, placements[:, b]]
    _, distinct = np.unique(same.sum(axis=0), axis=0, return_index=True)
    return min(costs.seconds(sites[:, placements[at]]) for at in distinct)


@pytest.mark.parametrize("seed", range(60))
def test_a_small_plan_costs_within_two_percent_of_the_best(seed):
    chance = random.Random(seed)
    pods = chance.choice([2, 3, 4, 4, 6, 6])
    blocks = [[chance.randint(1, 3) for _ in range(chance.randint(1, 3))] for _ in range(2)]
    sites = sites_of(*blocks)
    given = np.full(pods, OPEN)
    for pod in chance.sample(range(pods), chance.choice([0, 0, 1])):
        given[pod] = chance.randrange(1, sites.shape[1])
    rows = chance.choices(range(1, sites.shape[1]), k=pods + chance.randint(0, 2))
    room = np.bincount(rows, minlength=sites.shape[1])
    costs = random_costs(chance, pods)

    placement = arrange(costs, sites, room, given)

    assert (np.bincount(placement[given == OPEN], minlength=len(room)) <= room).all()
    assert (placement[given != OPEN] == given[given != OPEN]).all()
    assert costs.seconds(sites[:, placement]) <= 1.02 * exhaustive(costs, sites, room, given)


def racks_of(costs, sites, pods):
    room = np.minimum(np.arange(sites.shape[1]), 1)
    return sites[RACK, arrange(costs, sites, room, np.full(pods, OPEN))].tolist()


def test_a_job_takes_the_smallest_rack_that_holds_it():
    assert racks_of(costs_of(3, dp=24), sites_of([8, 2, 4, 6]), 3) == [3, 3, 3]


def test_expert_groups_are_not_cut_by_racks():
    costs = costs_of(12, "qwen3-235b-a22b", ep=32, dp=96)

    racks = racks_of(costs, sites_of([7, 6, 5, 3]), 12)

    assert [len(set(racks[at : at + 4])) for at in (0, 4, 8)] == [1, 1, 1]


def test_tensor_groups_of_small_pods_stay_inside_nodes():
    sites = sites_of([4])

    placement = arrange(
        costs_of(12, tp=4, dp=3), sites, np.array([0, 7, 6, 5, 3]), np.full(12, OPEN)
    )

    assert [len(set(placement[at : at + 4])) for at in (0, 4, 8)] == [1, 1, 1]


def test_an_nvlink_domain_that_spans_racks_beats_one_rack():
    sites = sites_of([2, 2, 4])
    sites[1, 1:5] = 7

    assert racks_of(costs_of(4, dp=32), sites, 4) == [1, 1, 2, 2]
