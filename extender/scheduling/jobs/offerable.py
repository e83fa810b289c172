"""The nodes that kube-scheduler would offer a pod, for when it has not called about that pod.

This covers selectors, required node affinity and taints. The pod's own call corrects the rest.
"""

from collections.abc import Sequence

import numpy as np

from extender.cluster.cache import Cache
from extender.cluster.tables import Array
from extender.objects.node import Node, Taint
from extender.objects.pod import Pod, Toleration
from extender.objects.selector import Terms, all_hold

_REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
_CORDONED = Taint("node.kubernetes.io/unschedulable", effect="NoSchedule")


def offerable(cache: Cache, pod: Pod) -> Array:
    """A mask over the host rows."""
    spec = pod.spec
    wanted = spec.node_selector.items()
    terms = (spec.affinity.get("nodeAffinity", {}).get(_REQUIRED) or {}).get("nodeSelectorTerms")
    mask = np.zeros(cache.hosts.size, bool)
    mask[
        [
            host.row
            for host in cache.every_host()
            if wanted <= host.node.metadata.labels.items()
            and (not terms or _any_term(terms, host.node))
            and _tolerated(host.node, spec.tolerations)
        ]
    ] = True
    return mask


def one_per_node(pod: Pod) -> bool:
    """Whether the pod must not share a node with pods labelled as it is."""
    return any(
        term.get("topologyKey") == "kubernetes.io/hostname"
        and (selector := term.get("labelSelector")) is not None
        and (selector.get("matchLabels") or {}).items() <= pod.metadata.labels.items()
        and all_hold(selector.get("matchExpressions") or (), pod.metadata.labels)
        for term in pod.spec.affinity.get("podAntiAffinity", {}).get(_REQUIRED) or ()
    )


def _any_term(terms: Terms, node: Node) -> bool:
    return any(
        all_hold(term.get("matchExpressions") or (), node.metadata.labels)
        and all_hold(term.get("matchFields") or (), {"metadata.name": node.metadata.name})
        for term in terms
        if term
    )


def _tolerated(node: Node, tolerations: Sequence[Toleration]) -> bool:
    taints = (*node.spec.taints, _CORDONED) if node.spec.unschedulable else node.spec.taints
    return not taints or all(
        taint.effect == "PreferNoSchedule" or any(_tolerates(each, taint) for each in tolerations)
        for taint in taints
    )


def _tolerates(toleration: Toleration, taint: Taint) -> bool:
    return (
        toleration.effect in ("", taint.effect)
        and toleration.key in ("", taint.key)
        and (toleration.operator == "Exists" or toleration.value == taint.value)
    )
