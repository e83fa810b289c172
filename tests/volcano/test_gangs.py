"""Prioritize, and keep-within, through trials like Volcano's."""

import random

from extender.sandbox.nodes import stock_nvidia_node
from extender.sandbox.pods import pod
from extender.sandbox.volcano import volcano_job
from tests.jobs.gangs import A100
from tests.offline import GPU
from tests.volcano.calls import (
    BUSY,
    KEEP_IN_RACK,
    NEVER,
    PIPELINED,
    TOO_BIG,
    WHOLE,
    called,
    h100,
    pods_of,
)


def racks(**sizes):
    """Interleaved, so that no order of names gives a good placement by chance."""
    return [
        h100(f"{rack}{at}", rack=rack, block="one")
        for at in range(max(sizes.values()))
        for rack, size in sizes.items()
        if at < size
    ]


def racks_of(placed):
    return "".join(node[0] for node in placed)


def a100s(count, **options):
    return [stock_nvidia_node(f"x{at}", **A100, **options) for at in range(count)]


def kept_in_a_rack(name, size):
    return volcano_job(name, size, WHOLE, training=TOO_BIG, annotations=KEEP_IN_RACK)


async def test_small_pods_are_packed_onto_nodes_that_the_cycle_has_begun_to_fill():
    async with called(*racks(a=3)) as world:
        world.place(pod("tentative", {GPU: 4}), "a1")

        scores = await world.prioritize(pod("next", {GPU: 4}), ["a0", "a1", "a2"])

        assert scores["a1"] > max(scores["a0"], scores["a2"])
        assert len(world.cache.ledger) == 0


async def test_an_unreadable_spec_or_an_unknown_node_still_gets_a_map_of_scores():
    async with called(*racks(a=1)) as world:
        assert await world.prioritize(pod("typo", WHOLE, training="nonsense"), ["a0"]) == {}
        assert await world.prioritize(pod("lost", WHOLE), ["unseen"]) == {"unseen": 0}
        assert await world.prioritize(pod("alone", WHOLE), []) == {}


async def test_a_plan_survives_discarded_trials_and_holds_nothing():
    async with called(*racks(a=4, b=4, c=2)) as world:
        pods = world.submit(volcano_job("llama", 8, WHOLE, training=PIPELINED))

        first = await world.trial(pods)
        await world.trial(pods[:3])
        world.put(*racks(d=8))

        assert racks_of(first) in ("aaaabbbb", "bbbbaaaa")
        assert await world.trial(pods) == first
        assert world.passing(pod("of-kube-scheduler", WHOLE)) == world.cache.names()


async def test_f02_fifty_trials_of_a_gang_too_large_leave_room_for_one_that_fits():
    async with called(h100("only", devices=6)) as world:
        four = world.submit(volcano_job("four", 4, {GPU: 2}, training=TOO_BIG))
        for _ in range(50):
            assert await world.trial(four) == ["only"] * 3

        three = world.submit(volcano_job("three", 3, {GPU: 2}, training=TOO_BIG))

        assert await world.trial(three) == ["only"] * 3
        assert len(world.cache.ledger) == 0
        assert not any(device.in_use for device in world.cache.devices("only").values())
        for each in three:
            world.confirm(each, "only")
        # A discarded trial leaves its node's name in Volcano's copy of the pod.
        four[0]["spec"]["nodeName"] = "only"
        assert await world.codes(four[0]) == {"only": BUSY}


async def test_the_plan_moves_off_nodes_that_volcano_does_not_offer():
    async with called(*racks(a=4, b=4, c=4)) as world:
        pods = world.submit(volcano_job("llama", 8, WHOLE, training=PIPELINED))
        lost = (await world.trial(pods))[-1]

        placed = racks_of(await world.trial(pods, without=[lost]))

        assert lost[0] not in placed and len(set(placed[:4])) == len(set(placed[4:])) == 1


async def test_a_replaced_pod_goes_back_beside_its_stage():
    async with called(*racks(c=2, a=5, b=5)) as world:
        pods = world.submit(volcano_job("llama", 8, WHOLE, training=PIPELINED))
        for each, node in zip(pods[:7], ["a0", "a1", "a2", "a3", "b0", "b1", "b2"], strict=True):
            world.confirm(each, node)

        assert racks_of(await world.trial(pods[7:])) == "b"


async def test_a_master_and_its_workers_are_planned_as_one_job():
    job = volcano_job("llama", 7, WHOLE, training=PIPELINED)
    (workers,) = job["spec"]["tasks"]
    job["spec"]["tasks"].insert(0, {**workers, "name": "master", "replicas": 1})
    async with called(*racks(c=2, a=4, b=4)) as world:
        assert racks_of(await world.trial(world.submit(job))) in ("aaaabbbb", "bbbbaaaa")


async def test_from_samples_a_job_still_gathers_in_one_rack():
    chance = random.Random(1)
    async with called(*racks(**dict.fromkeys("abcdefghij", 16))) as world:
        pods = world.submit(volcano_job("llama", 12, WHOLE, training=PIPELINED))

        placed = await world.trial(pods, sample=lambda passed: chance.sample(passed, 100))

        assert len(placed) == 12 and len(set(racks_of(placed))) == 1


async def test_when_a_sample_lacks_the_planned_rack_the_job_opens_only_one_more():
    chance = random.Random(1)
    async with called(*racks(**dict.fromkeys("abcdefghij", 16))) as world:
        pods = world.submit(volcano_job("llama", 6, WHOLE, training=PIPELINED))
        planned = racks_of(await world.trial(pods[:1]))

        def sample(passed):
            return chance.sample([name for name in passed if name[0] != planned], 130)

        placed = await world.trial(pods, sample=sample)

        assert len(placed) == 6 and len(set(racks_of(placed))) == 1


async def test_keep_within_refuses_the_same_nodes_to_every_rank():
    async with called(*racks(a=2, b=3, c=4)) as world:
        pods = world.submit(kept_in_a_rack("tight", 3))

        codes = [await world.codes(each) for each in pods]

        assert codes == [{name: 0 if name[0] == "b" else NEVER for name in world.cache.names()}] * 3
        assert await world.trial(pods) == await world.trial(pods)


async def test_keep_within_tries_another_rack_when_volcano_will_not_use_the_first():
    async with called(*racks(a=3, b=4)) as world:
        pods = world.submit(kept_in_a_rack("tight", 3))

        assert racks_of(await world.trial(pods, without=["a1"])) == "aa"
        assert racks_of(await world.trial(pods, without=["a1"])) == "bbb"


async def test_keep_within_does_not_change_racks_when_a_trial_stalls():
    async with called(*racks(a=3, b=4)) as world:
        pods = world.submit(kept_in_a_rack("tight", 3))
        assert await world.codes(pods[0], ["a0", "b0"]) == {"a0": 0, "b0": NEVER}

        world.wait(3)
        assert await world.codes(pods[0], ["a1", "b1"]) == {"a1": 0, "b1": NEVER}
        world.wait(3)
        assert await world.codes(pods[1], ["a1", "b1"]) == {"a1": 0, "b1": NEVER}


async def test_keep_within_follows_the_ranks_that_are_bound():
    async with called(*racks(a=3, b=4)) as world:
        pods = world.submit(kept_in_a_rack("tight", 3))
        world.confirm(pods[0], "b3")

        assert racks_of(await world.trial(pods[1:])) == "bb"


async def test_keep_within_on_the_first_pod_alone_holds_for_the_rest():
    async with called(*racks(a=3, b=4)) as world:
        pods = pods_of(job := kept_in_a_rack("tight", 3))
        for each in pods[1:]:
            each["metadata"]["annotations"] = {}
        world.put(job, *pods)

        assert racks_of(await world.trial(pods, without=["a1"])) == "aa"


async def test_keep_within_offers_each_large_enough_rack_for_preemption_in_turn():
    cluster = racks(a=2, b=2, c=1)
    others = [pod(f"on-{name}", WHOLE, node=name) for name in ("a0", "a1", "b0", "b1")]
    async with called(*cluster, *others) as world:
        pods = world.submit(kept_in_a_rack("tight", 2))
        candidates = []
        for _ in range(3):
            world.wait(1)
            codes = await world.codes(pods[0])
            candidates.append([name for name, code in codes.items() if code != NEVER])

        assert candidates == [["a0", "a1"], ["b0", "b1"], ["a0", "a1"]]
        assert "needs 2 pods in one rack" in (await world.predicate(pods[0], "c0"))["status"]


async def test_a_job_that_fits_only_across_models_waits_until_one_model_holds_it():
    async with called(*racks(a=2), *a100s(3)) as world:
        pods = world.submit(volcano_job("four", 4, WHOLE, training=TOO_BIG))

        assert await world.trial(pods) == []
        assert "only 3 fit on A100" in (await world.predicate(pods[0], "a0"))["status"]

        world.put(*a100s(4))
        assert racks_of(await world.trial(pods)) == "xxxx"


async def test_a_job_does_not_fill_up_from_another_model_when_volcano_refuses_a_planned_node():
    async with called(*racks(a=3), *a100s(3)) as world:
        pods = world.submit(volcano_job("three", 3, WHOLE, training=TOO_BIG))

        assert racks_of(await world.trial(pods, without=["a1"])) == "aa"
        assert racks_of(await world.trial(pods, without=["a1"])) == "xxx"


async def test_a_replaced_pod_keeps_to_its_jobs_model_even_inside_its_rack():
    async with called(*racks(a=2, b=1), *a100s(1, rack="a", block="one")) as world:
        pods = world.submit(kept_in_a_rack("tight", 2))
        world.confirm(pods[0], "a0")

        said = {name: await world.predicate(pods[1], name) for name in ("a1", "b0", "x0")}

        assert said["a1"] == {}
        assert said["b0"]["status"] == "outside the rack chosen for the job"
        assert said["x0"]["status"].startswith("not the model of device")


async def test_a_job_on_the_host_network_does_not_straddle_fabrics():
    rdma = [h100(f"r{at}", resources={"rdma/ib": 1}) for at in range(2)]
    async with called(*racks(a=2), *rdma) as world:
        pods = world.submit(volcano_job("three", 3, WHOLE, training=TOO_BIG, hostNetwork=True))

        assert await world.trial(pods) == []


async def test_only_a_model_that_could_hold_the_whole_job_is_offered_for_preemption():
    others = [pod(f"on-{name}", WHOLE, node=name) for name in ("a0", "x0")]
    async with called(*racks(a=2), *a100s(1), *others) as world:
        pods = world.submit(volcano_job("two", 2, WHOLE, training=TOO_BIG))

        assert await world.codes(pods[0]) == {"a0": BUSY, "a1": 0, "x0": NEVER}
