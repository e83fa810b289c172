"""Dialects on plain manifests, alone or behind the scheduler."""

import msgspec

from extender.dialects.registry import Dialects
from extender.dialects.settings import DialectSettings
from extender.objects.node import Node
from extender.scheduling.reasons import Reason
from tests.offline import Offline, as_pod

TEMPLATE_TABLE = """
vnpus:
  - chipName: 910B3
    aiCore: 20
    aiCPU: 7
    templates:
      - {name: vir05_1c_16g, aiCore: 5, aiCPU: 1}
      - {name: vir10_3c_32g, aiCore: 10, aiCPU: 3}
      - {name: vir10_4c_32g, aiCore: 10, aiCPU: 4}
"""


def templates(table=TEMPLATE_TABLE):
    metadata = {"name": "vnpu.virtual-template.config", "namespace": "xpu"}
    data = {"virtual-template-config.yaml": table}
    return {"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": data}


def resource_slice(node, memory="80Gi", model="NVIDIA H100 80GB HBM3", devices=2, **pool):
    entries = [
        {
            "name": f"gpu-{index}",
            "attributes": {
                "type": {"string": "gpu"},
                "uuid": {"string": f"GPU-{node}-{index}"},
                "productName": {"string": model},
                "cudaComputeCapability": {"version": "9.0.0"},
            },
            "capacity": {"memory": {"value": memory}},
        }
        for index in range(devices)
    ]
    pool = {"name": node, "generation": 1, "resourceSliceCount": 1, **pool}
    return {
        "apiVersion": "resource.k8s.io/v1",
        "kind": "ResourceSlice",
        "metadata": {"name": f"{node}-{pool['generation']}"},
        "spec": {"driver": "gpu.nvidia.com", "nodeName": node, "pool": pool, "devices": entries},
    }


def claim(name, device_class="gpu.nvidia.com", count=1):
    request = {"name": "gpu", "exactly": {"deviceClassName": device_class, "count": count}}
    return {
        "apiVersion": "resource.k8s.io/v1",
        "kind": "ResourceClaim",
        "metadata": {"name": name, "namespace": "default"},
        "spec": {"devices": {"requests": [request]}},
    }


def claiming(name):
    return {"resourceClaims": [{"name": "gpu", "resourceClaimName": name}]}


def dialects(**settings):
    return Dialects(msgspec.convert(settings, DialectSettings))


def inventories(node, **settings):
    return dialects(**settings).inventories(msgspec.convert(node, Node))


def inventory(node, **settings):
    (only,) = inventories(node, **settings)
    return only


class World(Offline):
    """Takes the dialects' ConfigMaps, slices and claims too. Keywords are dialect settings."""

    def __init__(self, *manifests, **settings):
        super().__init__(*manifests, dialects=settings)

    def put(self, *manifests):
        for manifest in manifests:
            if manifest["kind"] in ("Node", "Pod"):
                super().put(manifest)
            for feed in self.cache.dialects.watches:
                if feed.kind == manifest["kind"]:
                    changed = feed.put(msgspec.convert(manifest, feed.type))
                    self.cache.reread(self.cache.names() if changed is None else changed)

    def why(self, pod, node="a"):
        """The node's refusal, or an empty text."""
        reason = self.verdicts(pod, [node])[node]
        return reason.text if reason else ""

    def written(self, pod, node="a"):
        """Bind the pod, and give the annotations of its Binding."""
        assumed = self.assume(pod, node)
        assert not isinstance(assumed, Reason), assumed
        self.cache.put_pod(assumed.pod)
        return assumed.assignment.annotations

    def devices(self, node="a"):
        return self.cache.view(node).devices

    def holdings(self, pod):
        return self.cache.dialects.holdings(as_pod(pod))
