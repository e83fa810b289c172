"""Pods are labelled here as each controller labels them, not by our own manifest reader."""

import msgspec
import pytest

from extender.objects.pod import Pod
from extender.workloads.membership import Role, membership

JOB, JOBSET = "batch.kubernetes.io/", "jobset.sigs.k8s.io/"
KUBEFLOW, LWS = "training.kubeflow.org/", "leaderworkerset.sigs.k8s.io/"


def pod(labels, *, name="p", annotations=None, env=None, owner=None):
    metadata = {"name": name, "namespace": "ml", "labels": labels, "annotations": annotations or {}}
    if owner:
        metadata["ownerReferences"] = [dict(zip(("kind", "name", "uid"), owner, strict=True))]
    variables = [{"name": key, "value": value} for key, value in (env or {}).items()]
    return msgspec.convert(
        {"metadata": metadata, "spec": {"containers": [{"env": variables}]}}, Pod
    )


def indexed(index, uid="u1"):
    return {JOB + "job-name": "j", JOB + "controller-uid": uid, JOB + "job-completion-index": index}


def in_jobset(role, job, index, *, jobs=1, jobs_before=0, attempt="0"):
    return indexed(str(index), uid=f"{role}{job}") | {
        JOBSET + "jobset-name": "j",
        JOBSET + "jobset-uid": "u1",
        JOBSET + "restart-attempt": attempt,
        JOBSET + "replicatedjob-name": role,
        JOBSET + "replicatedjob-replicas": str(jobs),
        JOBSET + "job-index": str(job),
        JOBSET + "job-global-index": str(jobs_before + job),
    }


def pytorch(role, index):
    return {
        KUBEFLOW + "operator-name": "pytorchjob-controller",
        KUBEFLOW + "job-name": "j",
        KUBEFLOW + "replica-type": role,
        KUBEFLOW + "replica-index": str(index),
    }


MPI = {KUBEFLOW + "operator-name": "mpi-operator", KUBEFLOW + "job-name": "j"}
MPI_WORKER = MPI | {KUBEFLOW + "job-role": "worker", KUBEFLOW + "replica-index": "2"}
MPI_LAUNCHER = MPI | {KUBEFLOW + "job-role": "launcher", JOB + "job-name": "j-launcher"}
VOLCANO = {
    "volcano.sh/job-name": "j",
    "volcano.sh/task-spec": "worker",
    "volcano.sh/task-index": "2",
}
LEADER_WORKER = {LWS + "name": "j", LWS + "group-index": "1", LWS + "worker-index": "3"}
SET = ("StatefulSet", "j", "u1")

CASES = {
    "indexed job": (pod(indexed("3")), ("Job", "", 3, 0)),
    "index as annotation only": (
        pod({JOB + "job-name": "j"}, annotations={JOB + "job-completion-index": "5"}),
        ("Job", "", 5, 0),
    ),
    "jobset's first job": (pod(in_jobset("w", 0, 3, jobs=2)), ("JobSet", "w", 3, 0)),
    "jobset's later job": (pod(in_jobset("w", 1, 3, jobs=2)), ("JobSet", "w", -1, 0)),
    "jobset's later role": (pod(in_jobset("w", 0, 3, jobs_before=1)), ("JobSet", "w", -1, 0)),
    "trainjob": (
        pod(in_jobset("node", 0, 3, jobs_before=2), env={"PET_NNODES": "4", "PET_NODE_RANK": ""}),
        ("TrainJob", "node", 3, 4),
    ),
    "pytorchjob's worker follows its master": (
        pod(pytorch("worker", 0), env={"RANK": "1", "WORLD_SIZE": "32", "PET_NNODES": "4"}),
        ("PyTorchJob", "worker", 1, 4),
    ),
    "pytorchjob's world size counts processes": (
        pod(pytorch("master", 0), env={"RANK": "0", "WORLD_SIZE": "32", "PET_NPROC_PER_NODE": "8"}),
        ("PyTorchJob", "master", 0, 4),
    ),
    "elastic pytorchjob": (
        pod(pytorch("worker", 1), env={"PET_RDZV_BACKEND": "c10d", "PET_NNODES": "2:4"}),
        ("PyTorchJob", "worker", -1, 0),
    ),
    "mpijob's worker": (pod(MPI_WORKER), ("MPIJob", "worker", 2, 0)),
    "mpijob's launcher": (pod(MPI_LAUNCHER), ("MPIJob", "launcher", -1, 0)),
    "volcano job": (pod(VOLCANO), ("VolcanoJob", "worker", 2, 0)),
    "volcano's pytorch plugin": (
        pod(VOLCANO, env={"RANK": "3", "WORLD_SIZE": "4", "MASTER_ADDR": "j-master-0"}),
        ("VolcanoJob", "worker", 3, 4),
    ),
    "leaderworkerset before its statefulset": (
        pod(LEADER_WORKER, annotations={LWS + "size": "4"}, owner=SET),
        ("LeaderWorkerSet", "worker", 3, 4),
    ),
    "statefulset by label": (
        pod({"apps.kubernetes.io/pod-index": "7"}, owner=SET),
        ("StatefulSet", "", 7, 0),
    ),
    "statefulset by name": (pod({}, name="j-12", owner=SET), ("StatefulSet", "", 12, 0)),
}


@pytest.mark.parametrize(("given", "expected"), CASES.values(), ids=CASES)
def test_kind_role_rank_and_size(given, expected):
    member = membership(given)

    assert (member.kind, member.role, member.rank, member.pods) == expected


@pytest.mark.parametrize(
    "alone",
    [
        pod({"app": "web"}, owner=("ReplicaSet", "web", "u1")),
        pod({JOB + "job-name": "not-indexed"}),
        pod({KUBEFLOW + "job-name": "j", KUBEFLOW + "operator-name": "tfjob-controller"}),
        *(pod(indexed(index)) for index in ("-1", "9" * 60, "x", "\N{SUPERSCRIPT TWO}")),
    ],
)
def test_a_pod_on_its_own_has_no_membership(alone):
    assert membership(alone) is None


def key(*args, **options):
    return membership(pod(*args, **options)).key


def test_a_jobs_pods_share_a_key():
    assert key(in_jobset("a", 0, 0)) == key(in_jobset("node", 1, 5, jobs=2))
    assert key(MPI_WORKER, owner=("MPIJob", "j", "u1")) == key(MPI_LAUNCHER)


def test_each_incarnation_and_each_group_has_its_own_key():
    assert key(indexed("0")) != key(indexed("0", uid="u2"))
    assert key(in_jobset("w", 0, 0)) != key(in_jobset("w", 0, 0, attempt="1"))
    assert key(LEADER_WORKER) != key(LEADER_WORKER | {LWS + "group-index": "2"})


def test_the_workloads_roles_complete_rank_and_size():
    member = membership(pod(in_jobset("w", 1, 3, jobs=2, jobs_before=1)))

    completed = member.among((Role("leader", 1), Role("w", 8)))

    assert (completed.rank, completed.pods) == (1 + 4 + 3, 9)
