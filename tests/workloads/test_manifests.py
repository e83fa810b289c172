import pytest

from extender.errors import BadInput
from extender.workloads.manifests import read_workloads
from extender.workloads.training import TRAINING

GPUS = {"limits": {"nvidia.com/gpu": 8}}
NOTED = {"annotations": {TRAINING: "the spec"}}
TRAINER = {"metadata": NOTED, "spec": {"containers": [{"name": "node", "resources": GPUS}]}}
BARE = {"spec": TRAINER["spec"]}
HELPER = {"spec": {"containers": [{"resources": {"limits": {"rdma/hca": 1}}}]}}


def manifest(kind, api="v1", metadata=None, **spec):
    named = {"name": "j"} | (metadata or {})
    return {"apiVersion": api, "kind": kind, "metadata": named, "spec": spec}


def replicas(count, template=TRAINER, **more):
    return {"replicas": count, "template": template, **more}


def job(pods, template=TRAINER):
    return {"parallelism": pods, "completions": pods, "template": template}


def jobs(name, count, pods, template=TRAINER):
    return replicas(count, {"spec": job(pods, template)}, name=name)


def node_patch(template):
    return {"template": {"spec": {"replicatedJobs": [jobs("node", 1, 1, template)]}}}


FOUR_TRAINERS = {
    "Job": [manifest("Job", completionMode="Indexed", **job(4))],
    "JobSet": [manifest("JobSet", replicatedJobs=[jobs("data", 1, 1, HELPER), jobs("w", 2, 2)])],
    "PyTorchJob": [
        manifest("PyTorchJob", pytorchReplicaSpecs={"Worker": replicas(3), "Master": replicas(1)})
    ],
    "MPIJob": [
        manifest("MPIJob", mpiReplicaSpecs={"Launcher": replicas(1, HELPER), "Worker": replicas(4)})
    ],
    "MPIJob whose launcher works": [
        manifest(
            "MPIJob",
            runLauncherAsWorker=True,
            mpiReplicaSpecs={"Launcher": replicas(1), "Worker": replicas(3)},
        )
    ],
    "VolcanoJob": [
        manifest(
            "Job",
            "batch.volcano.sh/v1alpha1",
            tasks=[replicas(3, name="worker"), replicas(1, name="master")],
        )
    ],
    "StatefulSet": [manifest("StatefulSet", ordinals={"start": 2}, **replicas(4))],
    "LeaderWorkerSet": [
        manifest("LeaderWorkerSet", leaderWorkerTemplate={"size": 4, "workerTemplate": TRAINER})
    ],
    "TrainJob with a patch": [
        manifest(
            "TrainJob",
            trainer={"numNodes": 4, "resourcesPerNode": GPUS},
            runtimePatches=[{"trainingRuntimeSpec": node_patch({"metadata": NOTED})}],
        )
    ],
    "TrainJob with an override": [
        manifest(
            "TrainJob",
            trainer={"numNodes": 4, "resourcesPerNode": GPUS},
            podTemplateOverrides=[{"targetJobs": [{"name": "node"}], "metadata": NOTED}],
        )
    ],
    "TrainJob beside its runtime": [
        manifest("TrainJob", runtimeRef={"name": "j"}),
        manifest("ClusterTrainingRuntime", mlPolicy={"numNodes": 4}, **node_patch(TRAINER)),
    ],
}


@pytest.mark.parametrize("case", FOUR_TRAINERS)
def test_a_workloads_pods_are_one_job_in_rank_order(case):
    [workload] = read_workloads(FOUR_TRAINERS[case])
    pods = list(workload.pods())
    members = [workload.member(pod) for pod in pods if TRAINING in pod.metadata.annotations]

    assert [(each.rank, each.pods) for each in members] == [(rank, 4) for rank in range(4)]
    assert {each.kind for each in members} == {case.split()[0]}
    assert len({each.key for each in members}) == 1
    assert len({pod.metadata.uid for pod in pods}) == len(pods)
    assert workload.warnings == ()


def test_the_master_comes_first():
    [workload] = read_workloads(FOUR_TRAINERS["PyTorchJob"])

    assert next(workload.pods()).metadata.name == "j-master-0"


@pytest.mark.parametrize(
    "misplaced",
    [
        manifest("Job", metadata=NOTED, template=BARE),
        manifest("JobSet", replicatedJobs=[replicas(1, {"metadata": NOTED, "spec": job(1, BARE)})]),
        manifest("TrainJob", trainer={"resourcesPerNode": GPUS}, **NOTED),
    ],
)
def test_an_annotation_on_the_workload_is_used_with_a_warning(misplaced):
    [workload] = read_workloads([misplaced])

    assert next(workload.pods()).metadata.annotations == NOTED["annotations"]
    assert "move it to the pod template" in workload.warnings[0]


def test_lists_other_kinds_and_empty_keys_are_taken_as_kubectl_takes_them():
    pod = {"kind": "Pod", "metadata": {"name": "p", "labels": None}, "spec": TRAINER["spec"]}
    documents = [manifest("Service"), {"kind": "List", "items": [pod, *FOUR_TRAINERS["Job"]]}]

    assert [each.title for each in read_workloads(documents)] == ["Pod p", "Job j"]


@pytest.mark.parametrize(
    ("document", "message"),
    [
        (manifest("Deployment"), "found 'Deployment', but no workload"),
        ({"apiVersion": "v1"}, "has no kind"),
        (manifest("StatefulSet", replicas=10**12), "from 1 to 100,000 pods"),
        (manifest("JobSet", replicatedJobs=[jobs("w", -2, -2)]), ">= 0"),
        (manifest("Job", parallelism="four"), r"Expected `int`.*parallelism"),
        (manifest("JobSet"), "replicatedJobs"),
        (manifest("Pod", metadata={"annotations": {TRAINING: {"model": "m"}}}), r"training: \|"),
        (manifest("Pod", containers=[{"args": ["--seq-length", 8192]}]), "in quotes"),
    ],
)
def test_a_manifest_that_cannot_be_read_names_the_cause(document, message):
    with pytest.raises(BadInput, match=message):
        read_workloads([document])
