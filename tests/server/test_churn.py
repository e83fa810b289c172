"""F25: neither metrics nor memory grow with the number of jobs that have come and gone."""

import gc
import os
import re
import sys

import pytest

from extender.sandbox.manifests import eventually, in_parallel, node_path, pod_path
from extender.sandbox.nodes import hami_nvidia_node
from extender.sandbox.pods import indexed_job, job_pods, pod
from extender.units import MIB
from tests.offline import GPU, GPU_MEMORY, LLAMA_8B, Offline

LIVE_JOBS = int(os.environ.get("CHURN_JOBS", 200))
SPEC = LLAMA_8B | {"parallelism": {"dp": 16}}
LABELS = {
    "verb",
    "le",
    "reason",
    "outcome",
    "resource",
    "process",
    "node",
    "kind",
    "model",
    "state",
}


def test_f25_twenty_thousand_short_jobs_leave_nothing_in_memory():
    cluster = Offline(*(hami_nvidia_node(f"n{n}") for n in range(4)))

    def blocks_after(numbers):
        for number in numbers:
            # Each asks for a size of its own, so that every memo sees a new key.
            limits = {GPU: 1, GPU_MEMORY: 1000 + number}
            if number % 51 == 0:
                pods = job_pods(indexed_job(f"job-{number}", 2, {GPU: 8}, training=SPEC))
            else:
                pods = [pod(f"job-{number}", limits)]
            cluster.put(*pods)
            for each in pods:
                match number % 10:
                    case 1:
                        cluster.passing(each)
                    case 2:
                        cluster.assume(each, "n0")
                    case 3:
                        cluster.passing(each, ["unknown"])
                    case _:
                        cluster.bind(each, None if len(pods) > 1 else f"n{number % 4}")
            for each in pods:
                cluster.delete(each)
            if number % 10 == 0 or len(pods) > 1:
                cluster.wait(1)
                cluster.woken()
        cluster.wait(3600)
        gc.collect()
        return sys.getallocatedblocks()

    warm = blocks_after(range(5_000))

    # One object kept for each job would be 15,000.
    assert blocks_after(range(5_000, 20_000)) - warm < 1500
    assert not any(
        each.in_use for n in range(4) for each in cluster.cache.devices(f"n{n}").values()
    )


@pytest.mark.timeout(300 + LIVE_JOBS // 10)
async def test_f25_series_do_not_grow_and_those_of_a_removed_node_go(unscheduled):
    sandbox, service = unscheduled, unscheduled.extender
    await sandbox.create(hami_nvidia_node("kept"), hami_nvidia_node("removed"))
    await service.start()

    async def come_and_go(number):
        name = f"job-{number}"
        memory_mib = 100_000 + number if number % 3 == 0 else 1 + number % 2000
        limits = {GPU: 1, GPU_MEMORY: memory_mib}
        [stored] = await sandbox.create(pod(name, limits))
        await service.verb("filter", {"Pod": stored, "NodeNames": ["kept", "removed"]})
        binding = {"PodName": name, "PodNamespace": "default", "Node": "kept"}
        binding["PodUID"] = stored["metadata"]["uid"]
        if number % 3 == 1:
            assert await service.verb("bind", binding) == {"Error": ""}
            await sandbox.running(name)
        await sandbox.delete(pod_path(name))
        await service.verb("bind", binding)

    async def total_mib(metric):
        found = re.findall(rf"^xpu_extender_{metric}{{.+}} (.+)", await service.metrics(), re.M)
        assert found
        return sum(map(float, found)) / MIB

    async def resident_mib():
        async def all_free():
            return not await total_mib("device_memory_used_bytes") and not await sandbox.locks()

        await eventually(all_free)
        return await total_mib("process_resident_memory_bytes")

    async def series():
        lines = (await service.metrics()).splitlines()
        return {line.rpartition(" ")[0] for line in lines if not line.startswith("#")}

    async def series_are(expected):
        return await series() == expected

    # Small ones fit and large ones are refused with their size in the text.
    await in_parallel(come_and_go, [0, 1])
    mib_before = await resident_mib()
    before = {each for each in await series() if "node_lock_age" not in each}
    await in_parallel(come_and_go, range(2, LIVE_JOBS))
    mib_after = await resident_mib()
    print(f"{len(before)} series; {mib_before:.0f} MiB resident, then {mib_after:.0f}")
    assert mib_after - mib_before < 32
    await eventually(lambda: series_are(before))
    assert set(re.findall(r'(\w+)="', "".join(before))) <= LABELS

    await sandbox.delete(node_path("removed"))
    remaining = {each for each in before if 'node="removed"' not in each}
    assert remaining < before
    await eventually(lambda: series_are(remaining))
