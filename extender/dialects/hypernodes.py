"""Volcano's HyperNodes, turned into node labels so that every reader of topology sees them."""

import logging
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import msgspec
from msgspec.structs import replace

from extender.dialects.feed import Feed
from extender.hardware.topology import HYPERNODE_LABEL, LEVELS
from extender.objects.meta import Object, Wire
from extender.objects.node import Node
from extender.objects.selector import all_hold

log = logging.getLogger(__name__)

_LEVEL_OF_TIER = {1: "rack", 2: "block", 3: "zone"}
_UNINDEXED = "unindexed"


class _Match(Wire):
    name: str = ""
    pattern: str = ""
    match_labels: dict[str, str] = {}
    match_expressions: tuple[dict[str, Any], ...] = ()


class _Selector(Wire):
    exact_match: _Match | None = None
    regex_match: _Match | None = None
    label_match: _Match | None = None


class _Member(Wire):
    type: str = ""
    selector: _Selector = msgspec.field(default_factory=_Selector)


class _Spec(Wire):
    tier: int = 0
    tier_name: str = ""
    members: tuple[_Member, ...] = ()


class HyperNode(Object):
    spec: _Spec = msgspec.field(default_factory=_Spec)


class _Group(NamedTuple):
    tier: int
    name: str
    level: str
    tests: tuple[re.Pattern[str] | _Match, ...] = ()
    """A node filed here is a member if it passes one, or if there are none."""

    def holds(self, node: Node) -> bool:
        labels = node.metadata.labels
        return not self.tests or any(
            test.match_labels.items() <= labels.items() and all_hold(test.match_expressions, labels)
            if isinstance(test, _Match)
            else test.search(node.metadata.name)
            for test in self.tests
        )


class HyperNodes:
    def __init__(self) -> None:
        path = "/apis/topology.volcano.sh/v1alpha1/hypernodes"
        self.feed = Feed("HyperNode", HyperNode, path, {}, self._digest, _nodes)
        self._in_use = False

    def labelled(self, node: Node) -> Node:
        """The node with a label for each level at which a HyperNode holds it. Safe to repeat."""
        if not self._in_use:
            return node
        meta = node.metadata
        labels = {
            key: value for key, value in meta.labels.items() if not key.startswith(HYPERNODE_LABEL)
        }
        for group in sorted(self._groups(node), key=lambda group: group[:2]):
            if group.level:
                labels.setdefault(HYPERNODE_LABEL + group.level, group.name)
        return replace(node, metadata=replace(meta, labels=labels))

    def _groups(self, node: Node) -> Iterable[_Group]:
        meta = node.metadata
        keys = [f"Node/{meta.name}", _UNINDEXED, *map("=".join, meta.labels.items())]
        found: dict[str, _Group] = {}
        while keys:
            for group in self.feed.under(keys.pop()):
                if group.name not in found and group.holds(node):
                    found[group.name] = group
                    keys.append(f"HyperNode/{group.name}")
        return found.values()

    def _digest(self, hypernode: HyperNode) -> Mapping[str, _Group]:
        self._in_use = True
        spec = hypernode.spec
        named = spec.tier_name.lower()
        level = named if named in LEVELS else _LEVEL_OF_TIER.get(spec.tier, "")
        bare = _Group(spec.tier, hypernode.metadata.name, level)
        filed: dict[str, _Group] = {}
        for member in spec.members:
            if exact := member.selector.exact_match:
                filed[f"{member.type}/{exact.name}"] = bare
            if member.type == "Node":
                for key, test in _tests(bare.name, member.selector):
                    filed[key] = bare._replace(tests=(*filed.get(key, bare).tests, test))
        return filed


def _tests(name: str, selector: _Selector) -> Iterator[tuple[str, re.Pattern[str] | _Match]]:
    """Each with the key to file it under. As in Volcano, an empty or broken one selects nothing."""
    if selector.regex_match:
        try:
            yield _UNINDEXED, re.compile(selector.regex_match.pattern)
        except re.error as error:
            log.warning("cannot read a pattern of the HyperNode %r: %s", name, error)
    if (match := selector.label_match) and (match.match_labels or match.match_expressions):
        yield next(map("=".join, match.match_labels.items()), _UNINDEXED), match


def _nodes(keys: set[str]) -> list[str] | None:
    names = [key.removeprefix("Node/") for key in keys if key.startswith("Node/")]
    return names if len(names) == len(keys) else None
