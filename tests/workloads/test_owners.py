import asyncio
import itertools
import json

import msgspec

from extender.kube.client import ApiError
from extender.kube.owners import KEEP_SECONDS, RECHECK_SECONDS, Owners
from extender.objects.pod import Pod
from extender.sandbox.pods import indexed_job, job_pods, pod

EIGHT = {"nvidia.com/gpu": 8}


def as_pod(manifest):
    return msgspec.convert(manifest, Pod)


class CountingApi:
    def __init__(self, workload):
        self.workload, self.paths = workload, []

    async def get(self, path, **_):
        self.paths.append(path)
        await asyncio.sleep(0)
        if self.workload is None:
            raise ApiError(403, "forbidden")
        return json.dumps(self.workload).encode()


async def test_sizes_come_from_a_real_api_server(unscheduled):
    [job] = await unscheduled.create(indexed_job("sized", 4, EIGHT))
    template = {"metadata": {"labels": {"app": "a"}}, "spec": pod("a", EIGHT)["spec"]}
    template["spec"]["restartPolicy"] = "Always"
    spec = {"replicas": 3, "ordinals": {"start": 5}, "template": template}
    spec["selector"] = {"matchLabels": {"app": "a"}}
    sets = "/apis/apps/v1/namespaces/default/statefulsets"
    body = json.dumps({"metadata": {"name": "shifted"}, "spec": spec}).encode()
    await unscheduled.api.post(sets, body)
    in_set = pod("shifted-6", EIGHT)
    in_set["metadata"]["ownerReferences"] = [{"kind": "StatefulSet", "name": "shifted"}]
    owners = Owners(unscheduled.api)

    members = [await owners.member(as_pod(each)) for each in (job_pods(job)[2], in_set)]
    absent = await owners.pods(as_pod(job_pods(indexed_job("absent", 4, EIGHT))[0]))
    await unscheduled.api.delete(f"{sets}/shifted")

    assert [(each.rank, each.pods) for each in members] == [(2, 4), (1, 3)]
    assert absent == 0


async def test_a_jobs_pods_share_one_call_until_it_is_old():
    job, now = indexed_job("j", 4, EIGHT), [0.0]
    api = CountingApi(job)
    owners = Owners(api, lambda: now[0])
    pods = [as_pod(each) for each in job_pods(job)]

    assert await asyncio.gather(*map(owners.pods, pods)) == [4] * 4
    assert api.paths == ["/apis/batch/v1/namespaces/default/jobs/j"]

    job["spec"] |= {"completions": 6, "parallelism": 6}
    now[0] = KEEP_SECONDS
    assert await owners.pods(pods[0]) == 6


async def test_a_pod_beyond_the_remembered_size_asks_again():
    api = CountingApi(indexed_job("j", 2, EIGHT))
    owners = Owners(api, itertools.count(step=RECHECK_SECONDS).__next__)
    await owners.pods(as_pod(job_pods(api.workload)[0]))

    api.workload = indexed_job("j", 4, EIGHT)

    assert await owners.pods(as_pod(job_pods(api.workload)[3])) == 4


async def test_a_known_answer_never_suspends():
    job = indexed_job("j", 4, EIGHT)
    owners = Owners(CountingApi(job), lambda: 0)
    await owners.pods(member := as_pod(job_pods(job)[0]))

    for each, size in ((member, 4), (as_pod(pod("alone")), 0)):
        try:
            owners.pods(each).send(None)
        except StopIteration as stop:
            assert stop.value == size
        else:
            raise AssertionError("it suspended")


async def test_a_refusal_is_remembered_and_leaves_the_size_unknown():
    api = CountingApi(None)
    owners = Owners(api, lambda: 0)

    sizes = [await owners.pods(as_pod(each)) for each in job_pods(indexed_job("j", 3, EIGHT))]

    assert (sizes, len(api.paths)) == ([0, 0, 0], 1)


async def test_pods_that_run_in_turn_have_no_job_size():
    job = indexed_job("sweep", 100, EIGHT)
    job["spec"]["parallelism"] = 4

    assert await Owners(CountingApi(job)).pods(as_pod(job_pods(job)[0])) == 0
