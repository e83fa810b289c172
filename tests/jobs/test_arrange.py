"""The search, against trying every placement."""

import os
import random
from itertools import permutations

import numpy as np
import pytest

from benchmarks.placement.baselines import best_fit
from benchmarks.rig.fleets import NODES_PER_RACK, RACKS_PER_BLOCK
from extender.scheduling.jobs.arrange import OPEN, arrange
from extender.scheduling.jobs.graph import Costs, graph_of
from extender.scheduling.jobs.sites import RACK
from extender.training.spec import spec_from_mapping
from tests.jobs.exhaustive import cheapest, compare, random_spec

CASES = int(os.environ.get("PLACEMENT_CASES", 60))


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


@pytest.mark.parametrize("seed", range(CASES))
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
    costs = Costs(
        graph_of(spec_from_mapping(random_spec(chance, pods * chance.choice([1, 8]))), pods)
    )

    placement = arrange(costs, sites, room, given)

    assert (np.bincount(placement[given == OPEN], minlength=len(room)) <= room).all()
    assert (placement[given != OPEN] == given[given != OPEN]).all()
    choices = sorted(set(permutations(rows, given.tolist().count(OPEN))))
    every = np.tile(given, (len(choices), 1))
    every[:, given == OPEN] = choices
    assert costs.seconds(sites[:, placement]) <= 1.02 * cheapest(costs, sites, every)


@pytest.mark.parametrize("seed", range(CASES))
def test_a_whole_plan_exists_whenever_one_can_and_is_within_two_percent_of_the_best(seed):
    seconds, best_seconds = compare(seed)

    assert seconds is None if best_seconds is None else seconds <= 1.02 * best_seconds


@pytest.mark.parametrize("seed", range(CASES))
def test_any_job_gets_a_place_for_each_pod_and_is_no_slower_than_by_best_fit(seed):
    chance = random.Random(seed)
    pods, racks = chance.choice([12, 24, 48, 384]), 2 * RACKS_PER_BLOCK
    sites = sites_of(*[[NODES_PER_RACK] * RACKS_PER_BLOCK] * 2)
    room = np.zeros(1 + racks * NODES_PER_RACK, np.intp)
    places = range(chance.choice([1, 4]) * (len(room) - 1))
    free = np.array(chance.sample(places, chance.randint(pods, min(4 * pods, len(places)))))
    np.add.at(room, 1 + free % (len(room) - 1), 1)
    costs = Costs(
        graph_of(spec_from_mapping(random_spec(chance, pods * chance.choice([2, 8]))), pods)
    )

    placement = arrange(costs, sites, room, np.full(pods, OPEN))

    assert (np.bincount(placement, minlength=len(room)) <= room).all()
    theirs = 1 + best_fit(room[1:], pods, 1, chance)
    assert costs.seconds(sites[:, placement]) <= 1.000001 * costs.seconds(sites[:, theirs])


def racks_of(costs, sites, pods):
    room = np.minimum(np.arange(sites.shape[1]), 1)
    return sites[RACK, arrange(costs, sites, room, np.full(pods, OPEN))].tolist()


def test_a_job_takes_the_smallest_rack_that_holds_it():
    assert racks_of(costs_of(3, dp=24), sites_of([8, 2, 4, 6]), 3) == [3, 3, 3]


def test_expert_groups_are_not_cut_by_racks():
    costs = costs_of(12, "qwen3-235b-a22b", ep=32, dp=96)

    racks = racks_of(costs, sites_of([7, 6, 5, 3]), 12)

    assert [len(set(racks[at : at + 4])) for at in (0, 4, 8)] == [1, 1, 1]


def test_expert_groups_that_no_rack_holds_keep_most_of_their_pods_together():
    costs = costs_of(16, "qwen3-235b-a22b", ep=64, dp=128)

    racks = racks_of(costs, sites_of([7, 1, 7, 1]), 16)

    assert [max(map(racks[at : at + 8].count, racks)) for at in (0, 8)] == [7, 7]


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
