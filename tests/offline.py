"""The cache and the scheduler with no API server, on a clock that the test moves."""

import msgspec

from extender.cluster.cache import Cache
from extender.dialects.registry import Dialects
from extender.objects.node import Node
from extender.objects.pod import Pod
from extender.scheduling.reasons import Reason
from extender.scheduling.scheduler import Scheduler
from extender.settings import Settings

GPU, GPU_MEMORY, GPU_CORES = "nvidia.com/gpu", "nvidia.com/gpumem", "nvidia.com/gpucores"

LLAMA_8B = {
    "model": "llama-3.1-8b",
    "framework": "torchtitan",
    "seqLen": 8192,
    "parallelism": {"dp": 8},
}


def as_pod(manifest):
    return msgspec.convert(manifest, Pod)


class Offline:
    def __init__(self, *manifests, **config):
        self.now = 1000.0
        self.settings = msgspec.convert(config, Settings)
        self.cache = Cache(Dialects(self.settings.dialects), lambda: self.now)
        self.scheduler = Scheduler(self.cache, self.settings)
        self.put(*manifests)

    def put(self, *manifests):
        for manifest in manifests:
            if manifest["kind"] == "Node":
                self.cache.put_node(msgspec.convert(manifest, Node))
            else:
                self.cache.put_pod(as_pod(manifest))

    def delete(self, manifest):
        self.cache.delete_pod(manifest["metadata"]["uid"])

    def wait(self, seconds):
        self.now += seconds
        self.scheduler.tick()

    def verdicts(self, pod, names=None):
        """Each node's reason, or None where the pod fits."""
        names = names or self.cache.names()
        verdicts = self.scheduler.filter(as_pod(pod), names).verdicts
        return {name: verdicts.reason(at) for at, name in enumerate(names)}

    def labels(self, pod, names=None):
        return {
            name: why.label if why else "fits" for name, why in self.verdicts(pod, names).items()
        }

    def passing(self, pod, names=None):
        names = names or self.cache.names()
        passed = self.scheduler.filter(as_pod(pod), names).passed
        return [name for name, ok in zip(names, passed, strict=True) if ok]

    def scores(self, pod, names=None):
        names = names or self.cache.names()
        return dict(zip(names, self.scheduler.prioritize(as_pod(pod), names).tolist(), strict=True))

    def pick(self, pod):
        """The node that kube-scheduler would choose, or None."""
        passing = self.passing(pod)
        if len(passing) < 2:
            return next(iter(passing), None)
        scores = self.scores(pod, passing)
        return max(scores, key=scores.get)

    def assume(self, pod, node):
        return self.scheduler.assume(as_pod(pod), node)

    def bind(self, pod, node=None):
        """Schedule the pod and confirm it. Gives the indexes of the devices that it holds."""
        node = node or self.pick(pod)
        assumed = self.assume(pod, node)
        assert not isinstance(assumed, Reason), assumed
        self.cache.put_pod(assumed.pod)
        return [
            device.index
            for device in self.cache.view(node).devices
            if any(each.pod == assumed.pod.key for each in device.slices)
        ]

    def woken(self):
        return [pod.metadata.name for pod in self.scheduler.unblocked() if pod]
