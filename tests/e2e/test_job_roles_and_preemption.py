"""Masters, launchers, nominations and evictions, through the real kube-scheduler."""

from contextlib import suppress

from extender.kube.client import ApiError
from extender.sandbox.manifests import eventually, pod_path
from extender.sandbox.nodes import stock_nvidia_node
from extender.sandbox.pods import pod
from tests.jobs.gangs import job, mpi_job, pytorch_job, racks
from tests.jobs.live import HELD, HIGH, URGENT, add_nodes, name_of, nodes_of, racks_in
from tests.offline import GPU


async def workload(cluster, kind, version, spec):
    """Stand in for an operator's definition, and store one object of it."""
    plural, schema = f"{kind.lower()}s", {"x-kubernetes-preserve-unknown-fields": True}
    served = {"name": version, "served": True, "storage": True}
    await cluster.create(
        {
            "apiVersion": "apiextensions.k8s.io/v1",
            "kind": "CustomResourceDefinition",
            "metadata": {"name": f"{plural}.kubeflow.org"},
            "spec": {
                "group": "kubeflow.org",
                "scope": "Namespaced",
                "names": {"kind": kind, "plural": plural},
                "versions": [
                    served | {"schema": {"openAPIV3Schema": {"type": "object", **schema}}}
                ],
            },
        }
    )
    made = {"apiVersion": f"kubeflow.org/{version}", "kind": kind, "spec": spec}

    async def stored():
        with suppress(ApiError):
            return await cluster.create(
                made | {"metadata": {"name": "roles", "namespace": "default"}}
            )
        return None

    await eventually(stored, lambda: f"{kind} to be served")


def replicas(count, like):
    metadata = {"annotations": like["metadata"]["annotations"]}
    return {"replicas": count, "template": {"metadata": metadata, "spec": like["spec"]}}


async def test_a_master_is_planned_with_the_needs_of_workers_that_do_not_exist_yet(cluster):
    master, *workers = pytorch_job(2, {GPU: 8}, {GPU: 8, "cpu": 200}, name="roles")
    master["spec"]["containers"][0]["env"].append({"name": "WORLD_SIZE", "value": "3"})
    roles = {"Master": replicas(1, master), "Worker": replicas(2, workers[0])}
    await workload(cluster, "PyTorchJob", "v1", {"pytorchReplicaSpecs": roles})
    await add_nodes(cluster, *racks(a=3), stock_nvidia_node("big-0", cpu=210, rack="b"))

    await cluster.create(master)

    await cluster.refusal("master-0", "needs 3 pods, and only 2 fit")
    await cluster.create(stock_nvidia_node("big-1", cpu=210, rack="b"))
    assert racks_in(await nodes_of(cluster, [master])) == "a"
    await cluster.create(*workers)
    assert sorted(await nodes_of(cluster, workers)) == ["big-0", "big-1"]


async def test_a_launcher_that_comes_first_waits_until_its_workers_fit(cluster):
    launcher, *workers = mpi_job(3, name="roles")
    roles = {"Launcher": replicas(1, launcher), "Worker": replicas(3, workers[0])}
    await workload(cluster, "MPIJob", "v2beta1", {"mpiReplicaSpecs": roles})
    await add_nodes(cluster, *racks(a=2))

    await cluster.create(launcher)

    await cluster.refusal("launcher-0", "needs 3 pods, and only 2 fit")
    reply = await cluster.extender.call("Explain", {"pod": "launcher-0"})
    assert reply["summary"] == "waits: job default/roles needs 3 pods, and only 2 fit on H100"
    await cluster.create(stock_nvidia_node("a-2", rack="a"))
    await cluster.bound("launcher-0")
    await cluster.create(pod("rival", {GPU: 8}))
    await cluster.refusal("rival", HELD)
    await cluster.create(*workers)
    assert racks_in(await nodes_of(cluster, workers)) == "aaa"


async def test_a_stale_nomination_does_not_shrink_the_cluster_to_one_node(cluster):
    pods = job("nominated", 2, schedulingGates=[{"name": "example.com/later"}])
    await add_nodes(cluster, *racks(a=2), stock_nvidia_node("tiny", memory_mib=8000, model="T4"))
    await cluster.create(*pods)
    await cluster.patch(
        f"{pod_path('nominated-0')}/status", {"status": {"nominatedNodeName": "tiny"}}
    )

    for each in pods:
        await cluster.patch(pod_path(name_of(each)), {"spec": {"schedulingGates": None}})

    assert racks_in(await nodes_of(cluster, pods)) == "aa"


async def test_a_job_evicts_only_what_it_needs_and_only_if_all_of_it_then_fits(cluster):
    low = [pod(f"low-{node}", {GPU: 8}, node=node) for node in ("a-0", "a-1", "a-2", "b-0")]
    too_big, pods = job("vain", 6, **URGENT), job("urgent", 4, **URGENT)
    cluster.kubelets.behaviour.keep_terminating = True
    await add_nodes(cluster, *racks(a=4, b=1))
    await cluster.create(HIGH, *low, *too_big)

    async def victims():
        return [name_of(p) for p in await cluster.pods() if "deletionTimestamp" in p["metadata"]]

    async def three_victims():
        return len(await victims()) >= 3

    for each in too_big:
        await cluster.refusal(name_of(each), "needs 6 pods")
    assert await victims() == []
    for each in too_big:
        await cluster.delete(pod_path(name_of(each)))

    await cluster.create(*pods)

    await eventually(three_victims, lambda: "three victims")
    # The victims take their time, and what replaces the first must not get its node.
    await cluster.delete(pod_path("low-a-0"))
    await cluster.create(pod("replacement", {GPU: 8}))
    await cluster.refusal("replacement")
    assert await victims() == ["low-a-1", "low-a-2"]
    for each in await victims():
        await cluster.delete(pod_path(each))
    assert racks_in(await nodes_of(cluster, pods)) == "aaaa"
    assert await victims() == []
