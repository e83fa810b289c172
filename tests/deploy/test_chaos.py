import msgspec

from benchmarks.chaos.faults import KINDS, run_chaos
from benchmarks.chaos.stream import Referee, nodes
from extender.objects.pod import Pod
from extender.sandbox.nodes import device_id
from extender.sandbox.pods import hami_pod


async def test_one_fault_of_each_kind_overbooks_nothing_and_strands_nobody():
    findings = await run_chaos(len(KINDS), seed=1, values={"leaseSeconds": 4}, say=print)

    assert sorted(findings.resume_seconds) == sorted(KINDS)
    assert findings.pods > len(KINDS)
    assert (findings.overbooked, findings.rejected) == ([], {})
    assert (findings.unbound, findings.stuck_locks, findings.bad_exits) == ([], {}, [])


def test_the_referee_remembers_a_device_that_was_overbooked_for_a_moment():
    referee = Referee(nodes(), is_listing=lambda: False)
    device = device_id("hami-0", 0)
    pair = [msgspec.convert(hami_pod(name, "hami-0", [device], 50_000), Pod) for name in "ab"]

    for change in (referee.put, referee.delete):
        for pod in pair:
            change(pod)

    [finding] = referee.overbooked
    assert f"{device} has 100000 of" in finding
