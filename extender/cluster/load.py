"""A cache from plain objects, such as the items of `kubectl get nodes,pods -A -o json`."""

from collections.abc import Iterable, Mapping
from typing import Any, TypeVar

import msgspec

from extender.cluster.cache import Cache
from extender.dialects.registry import Dialects
from extender.dialects.settings import DialectSettings
from extender.errors import BadInput
from extender.objects.meta import Object
from extender.objects.node import Node
from extender.objects.pod import Pod

T = TypeVar("T", bound=Object)


def load_cache(objects: Iterable[Mapping[str, Any]], settings: DialectSettings) -> Cache:
    """Objects of kinds that the cache has no use for are passed over."""
    cache = Cache(Dialects(settings))
    nodes = []
    for obj in objects:
        kind = obj.get("kind")
        if kind == "Node":
            nodes.append(_read(obj, Node))
        elif kind == "Pod":
            cache.put_pod(_read(obj, Pod))
        for feed in cache.dialects.watches:
            if feed.kind == kind:
                feed.put(_read(obj, feed.type))
    for node in nodes:
        cache.put_node(node)
    cache.settle()
    return cache


def _read(obj: Mapping[str, Any], kind: type[T]) -> T:
    try:
        read = msgspec.convert(obj, kind)
    except msgspec.ValidationError as error:
        raise BadInput(f"cannot read a {obj['kind']}: {error}") from error
    # A file written by hand has no uids, and the cache tells objects apart by them.
    read.metadata.uid = read.metadata.uid or f"{read.metadata.namespace}/{read.metadata.name}"
    return read
