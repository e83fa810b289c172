"""Observe mode, through a real kube-scheduler."""

import re

from extender.sandbox.manifests import eventually
from extender.sandbox.nodes import hami_nvidia_node
from extender.sandbox.pods import pod

TOO_LARGE = {"model": "llama-3.1-70b", "framework": "megatron", "seqLen": 8192, "microBatch": 1}
WHOLE = {"nvidia.com/gpu": 1}


async def test_a_verdict_is_told_and_counted_but_refuses_only_where_it_is_enforced(unscheduled):
    sandbox = unscheduled
    scheduling = {"memoryCheck": "observe", "enforceNamespaces": ["kube-public"]}
    await sandbox.create(hami_nvidia_node("gpu", devices=1))
    await sandbox.extender.start(config={"scheduling": scheduling})
    await sandbox.start_scheduler()

    await sandbox.create(pod("pilot", WHOLE, namespace="kube-public", training=TOO_LARGE))
    await sandbox.refusal("kube-public/pilot", "GiB per device")
    await sandbox.create(pod("observed", WHOLE, training=TOO_LARGE))
    await sandbox.running("observed")
    await sandbox.create(pod("no-room", WHOLE | {"nvidia.com/gpumem": 1000}))
    await sandbox.refusal("no-room", "in use")

    async def told():
        reasons = {event["reason"] for event in await sandbox.events("observed")}
        return reasons >= {"MemoryExceeded", "WhatWouldFit"}

    await eventually(told)
    counts = dict(re.findall(r"memory_checks_total{(.+)} (.+)", await sandbox.extender.metrics()))
    assert counts.pop('enforced="false",verdict="EXCEEDS"') == "1.0"
    assert list(counts) == ['enforced="true",verdict="EXCEEDS"']
