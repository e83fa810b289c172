"""Which job a pod belongs to, and its place in it, from what controllers put on the pod."""

from collections.abc import Callable

from msgspec.structs import replace

from extender.hardware.device import Record
from extender.objects.pod import Pod

UNKNOWN_RANK = -1
# No cluster runs a larger job, and planning one would only burn time.
MAX_PODS = 100_000

JOB = "batch.kubernetes.io/"
JOBSET = "jobset.sigs.k8s.io/"
KUBEFLOW = "training.kubeflow.org/"
LEADER_WORKER = "leaderworkerset.sigs.k8s.io/"
VOLCANO = "volcano.sh/"
POD_INDEX = "apps.kubernetes.io/pod-index"
COMPLETION_INDEX = JOB + "job-completion-index"


class Role(Record):
    """One kind of device-holding pod in a workload, as the workload's own object lists it."""

    name: str
    pods: int
    first_index: int = 0
    template: bytes = b""  # its pod, as JSON


class Membership(Record, cache_hash=True):
    key: str  # the same for all pods of one incarnation of the job
    name: str  # namespace/name, for people
    kind: str
    role: str = ""
    rank: int = UNKNOWN_RANK  # among the job's device-holding pods
    pods: int = 0  # the job's size; 0 when unknown
    index: int = UNKNOWN_RANK  # the controller's number, per role or per Job; unknown if no use
    group: int = 0  # which of its role's Jobs, in a JobSet
    groups: int = 1
    roles: tuple[Role, ...] = ()  # set by `among`, and good for the job's other pods too

    def among(self, roles: tuple[Role, ...]) -> "Membership":
        """Completed by the workload's device-holding roles, given in rank order."""
        rank, before = UNKNOWN_RANK, 0
        for role in roles:
            if role.name == self.role and self.index >= role.first_index:
                in_role = self.group * (role.pods // self.groups) + self.index - role.first_index
                rank = before + in_role
            before += role.pods
        return replace(self, rank=rank, pods=before, roles=roles) if before else self


def membership(pod: Pod) -> Membership | None:
    """None for a pod on its own, which includes the interchangeable pods of a plain Job."""
    labels = pod.metadata.labels
    for label, read in _READERS:
        if label in labels and (member := read(pod)):
            return member
    return _stateful_set(pod) if pod.metadata.owner_references else None


def _jobset(pod: Pod) -> Membership:
    labels = pod.metadata.labels
    role = labels.get(JOBSET + "replicatedjob-name", "")
    index = _number(_stated(pod, COMPLETION_INDEX))
    group = max(_number(labels.get(JOBSET + "job-index")), 0)
    groups = max(_number(labels.get(JOBSET + "replicatedjob-replicas")), group + 1)
    # A TrainJob's other roles fetch data. In any other JobSet they may hold the lower ranks.
    comes_first = role == "node" or _number(labels.get(JOBSET + "job-global-index")) <= group
    name = _name(pod, labels[JOBSET + "jobset-name"])
    uid, attempt = labels.get(JOBSET + "jobset-uid", ""), labels.get(JOBSET + "restart-attempt", "")
    return Membership(
        key=f"JobSet/{name}/{uid}/{attempt}",
        name=name,
        kind="TrainJob" if role == "node" else "JobSet",
        role=role,
        rank=index if comes_first and group == 0 else UNKNOWN_RANK,
        pods=_torchrun_nodes(_environment(pod)),
        index=index,
        group=group,
        groups=groups,
    )


def _kubeflow(pod: Pod) -> Membership | None:
    labels = pod.metadata.labels
    name = _name(pod, labels[KUBEFLOW + "job-name"])
    index = _number(labels.get(KUBEFLOW + "replica-index"))
    role = labels.get(KUBEFLOW + "replica-type") or labels.get(KUBEFLOW + "job-role", "")
    guess = "pytorch" if KUBEFLOW + "replica-type" in labels and role != "launcher" else "mpi"
    operator = labels.get(KUBEFLOW + "operator-name", guess)
    if operator.startswith("mpi") or _owner_uid(pod, "MPIJob"):
        # The launcher is owned by a Job and does not know the MPIJob's uid. The name will do:
        # workers have fixed names, so two incarnations cannot overlap.
        return Membership(f"MPIJob/{name}", name, "MPIJob", role.lower(), index, index=index)
    if not operator.startswith("pytorch"):
        return None
    env = _environment(pod)
    if "PET_RDZV_BACKEND" in env and "RANK" not in env:
        index = UNKNOWN_RANK  # elastic: the rendezvous hands out ranks at run time
    pods = _torchrun_nodes(env)
    if not pods and "PET_NNODES" not in env:
        pods = _size(env.get("WORLD_SIZE")) // (_size(env.get("PET_NPROC_PER_NODE")) or 1)
    key = f"PyTorchJob/{name}/{_owner_uid(pod, 'PyTorchJob')}"
    rank = _number(env.get("RANK"), otherwise=index)
    return Membership(key, name, "PyTorchJob", role.lower(), rank, pods, index)


def _volcano(pod: Pod) -> Membership:
    name = _name(pod, pod.metadata.labels[VOLCANO + "job-name"])
    index = _number(_stated(pod, VOLCANO + "task-index"))
    env = _environment(pod)
    # The pytorch plugin sets all three, and its WORLD_SIZE counts pods.
    by_plugin = env.keys() >= {"RANK", "WORLD_SIZE", "MASTER_ADDR"}
    return Membership(
        key=f"VolcanoJob/{name}/{_owner_uid(pod, 'Job')}",
        name=name,
        kind="VolcanoJob",
        role=_stated(pod, VOLCANO + "task-spec") or "",
        rank=_number(env.get("RANK"), otherwise=index) if by_plugin else index,
        pods=_size(env["WORLD_SIZE"]) if by_plugin else 0,
        index=index,
    )


def _leader_worker_set(pod: Pod) -> Membership:
    labels = pod.metadata.labels
    group = labels.get(LEADER_WORKER + "group-index") or labels.get(LEADER_WORKER + "group-key", "")
    name = _name(pod, f"{labels[LEADER_WORKER + 'name']}-{group}")
    index = _number(labels.get(LEADER_WORKER + "worker-index"))
    return Membership(
        key=f"LeaderWorkerSet/{name}/{labels.get(LEADER_WORKER + 'template-revision-hash', '')}",
        name=name,
        kind="LeaderWorkerSet",
        role="leader" if index == 0 else "worker",
        rank=index,
        pods=_size(pod.metadata.annotations.get(LEADER_WORKER + "size")),
        index=index,
    )


def _indexed_job(pod: Pod) -> Membership | None:
    index = _number(_stated(pod, COMPLETION_INDEX))
    if index == UNKNOWN_RANK:
        return None
    labels = pod.metadata.labels
    name = _name(pod, labels[JOB + "job-name"])
    uid = labels.get(JOB + "controller-uid") or _owner_uid(pod, "Job")
    pods = _torchrun_nodes(_environment(pod))
    return Membership(f"Job/{name}/{uid}", name, "Job", "", index, pods, index)


def _stateful_set(pod: Pod) -> Membership | None:
    for owner in pod.metadata.owner_references:
        if owner.kind == "StatefulSet":
            name = _name(pod, owner.name)
            suffix = pod.metadata.name.rpartition("-")[2]
            index = _number(pod.metadata.labels.get(POD_INDEX, suffix))
            key = f"StatefulSet/{name}/{owner.uid}"
            return Membership(key, name, "StatefulSet", "", index, index=index)
    return None


# The most specific first: JobSet pods and MPIJob launchers carry a Job's labels too.
_READERS: tuple[tuple[str, Callable[[Pod], Membership | None]], ...] = (
    (JOBSET + "jobset-name", _jobset),
    (KUBEFLOW + "job-name", _kubeflow),
    (VOLCANO + "job-name", _volcano),
    (LEADER_WORKER + "name", _leader_worker_set),
    (JOB + "job-name", _indexed_job),
)


def _name(pod: Pod, job: str) -> str:
    return f"{pod.metadata.namespace}/{job}"


def _stated(pod: Pod, key: str) -> str | None:
    return pod.metadata.labels.get(key) or pod.metadata.annotations.get(key)


def _owner_uid(pod: Pod, kind: str) -> str:
    return next((owner.uid for owner in pod.metadata.owner_references if owner.kind == kind), "")


def _environment(pod: Pod) -> dict[str, str]:
    return {item.name: item.value for container in pod.spec.containers for item in container.env}


def _torchrun_nodes(env: dict[str, str]) -> int:
    """An elastic range, such as 2:4, is no size."""
    sizes = set(env.get("PET_NNODES", "").split(":"))
    return _size(sizes.pop()) if len(sizes) == 1 else 0


def _size(text: str | None) -> int:
    return _number(text, otherwise=0)


def _number(text: str | None, otherwise: int = UNKNOWN_RANK) -> int:
    if text and len(text) < 8 and text.isascii() and text.isdigit() and int(text) <= MAX_PODS:
        return int(text)
    return otherwise
