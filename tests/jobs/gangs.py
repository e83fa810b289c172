"""Jobs and racks for the placement tests."""

from extender.sandbox.nodes import stock_nvidia_node
from extender.sandbox.pods import indexed_job, job_pods, pod
from tests.offline import GPU, LLAMA_8B

KEEP_WITHIN = "xpu-extender.io/keep-within"
A100 = {"model": "NVIDIA A100-SXM4-80GB", "memory_mib": 81920}


def racks(build=stock_nvidia_node, **sizes):
    return [build(f"{rack}-{at}", rack=rack) for rack, size in sizes.items() for at in range(size)]


def job(name, size, limits=None, **options):
    limits = limits or {GPU: 8}
    spec = spec_for(size * limits[GPU])
    return job_pods(indexed_job(name, size, limits, **{"training": spec, **options}))


def pytorch_job(workers, master_limits, worker_limits, name="j", **master_options):
    spec = spec_for((workers + 1) * worker_limits[GPU])

    def member(role, index, limits, **options):
        labels = {
            "training.kubeflow.org/job-name": name,
            "training.kubeflow.org/replica-type": role,
            "training.kubeflow.org/replica-index": str(index),
        }
        made = pod(f"{role}-{index}", limits, training=spec, labels=labels, **options)
        rank = index + (role == "worker")
        made["spec"]["containers"][0]["env"] = [{"name": "RANK", "value": str(rank)}]
        return made

    master = member("master", 0, master_limits, **master_options)
    return [master, *(member("worker", index, worker_limits) for index in range(workers))]


def run(cluster, pods):
    """Schedule the pods in turn, and give each one's node."""
    nodes = {}
    for each in pods:
        (node,) = cluster.passing(each)
        cluster.bind(each, node)
        nodes[each["metadata"]["name"]] = node
    return nodes


def why(cluster, asking, node):
    return cluster.verdicts(asking)[node].text


def spec_for(devices):
    return {**LLAMA_8B, "seqLen": 2048, "parallelism": {"dp": devices}}


def mpi_job(workers, name="j"):
    def member(role, index, limits, **options):
        labels = {"training.kubeflow.org/job-name": name, "training.kubeflow.org/job-role": role}
        if role == "worker":
            labels["training.kubeflow.org/replica-index"] = str(index)
        return pod(f"{role}-{index}", limits, labels=labels, **options)

    spec = spec_for(8 * workers)
    launcher = member("launcher", 0, {"cpu": 1})
    return [launcher, *(member("worker", at, {GPU: 8}, training=spec) for at in range(workers))]
