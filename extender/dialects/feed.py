"""Objects other than nodes and pods that a dialect reads."""

from collections.abc import Callable, Iterable, Mapping
from typing import Generic, TypeVar

from extender.objects.meta import Object

T = TypeVar("T", bound=Object)
V = TypeVar("V")


class ConfigMap(Object):
    data: dict[str, str] = {}


class Feed(Generic[T, V]):
    """What to list and watch, and what the dialect keeps of it.

    `digest` files an object's useful parts under keys. `nodes` names the nodes that depend on
    some keys, or gives None for every node.
    """

    def __init__(
        self,
        kind: str,
        type: type[T],
        path: str,
        params: dict[str, str],
        digest: Callable[[T], Mapping[str, V]],
        nodes: Callable[[set[str]], Iterable[str] | None],
    ) -> None:
        self.kind = kind
        self.type = type
        self.path = path
        self.params = params
        self._digest = digest
        self._nodes = nodes
        self._by_uid: dict[str, Mapping[str, V]] = {}
        self._by_key: dict[str, dict[str, V]] = {}

    def under(self, key: str) -> list[V]:
        filed = self._by_key.get(key)
        return list(filed.values()) if filed else []

    def uids(self) -> list[str]:
        return list(self._by_uid)

    def put(self, obj: T) -> Iterable[str] | None:
        meta = obj.metadata
        # A dump written by hand may have no uids.
        return self._file(meta.uid or f"{meta.namespace}/{meta.name}", self._digest(obj))

    def drop(self, uid: str) -> Iterable[str] | None:
        return self._file(uid, {})

    def _file(self, uid: str, parts: Mapping[str, V]) -> Iterable[str] | None:
        before = self._by_uid.get(uid, {})
        if parts == before:
            return ()
        for key in before:
            del self._by_key[key][uid]
            if not self._by_key[key]:
                del self._by_key[key]
        for key, part in parts.items():
            self._by_key.setdefault(key, {})[uid] = part
        if parts:
            self._by_uid[uid] = parts
        else:
            del self._by_uid[uid]
        return self._nodes({*before, *parts})
