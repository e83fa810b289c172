"""A copy of the cluster that slow readers can take their time over."""

from collections.abc import Callable, Iterable
from typing import Any, TypeVar

from extender.cluster.views import NodeView, WaitingView
from extender.settings import Settings

T = TypeVar("T")


class Replica:
    """Nothing changes it while a handler runs."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.nodes: dict[str, NodeView] = {}
        self.waiting: tuple[WaitingView, ...] = ()
        self.generation = 0
        self._changed_at: dict[str, int] = {}
        self._per_node: dict[Callable[..., Any], dict[str, Any]] = {}
        self._kept: dict[Callable[..., Any], Any] = {}

    def update(self, changes: Iterable[tuple[str, NodeView | None]]) -> None:
        """Take each node's new view; None removes the node."""
        for name, view in changes:
            if view == self.nodes.get(name):
                continue
            self.generation += 1
            if view is None:
                del self.nodes[name], self._changed_at[name]
            else:
                self.nodes[name] = view
                self._changed_at[name] = self.generation
            for results in self._per_node.values():
                results.pop(name, None)

    def set_waiting(self, waiting: tuple[WaitingView, ...]) -> None:
        if waiting != self.waiting:
            self.waiting = waiting
            self.generation += 1

    def changed_since(self, generation: int) -> list[str]:
        """Nodes added or changed. Removed ones are not remembered: they are gone from `nodes`."""
        return [name for name, changed in self._changed_at.items() if changed > generation]

    def per_node(self, function: Callable[[NodeView, Settings], T]) -> dict[str, T]:
        """`function` of every node, in name order, worked out again only for nodes that changed."""
        results = self._per_node.setdefault(function, {})
        for name in self.nodes.keys() - results.keys():
            results[name] = function(self.nodes[name], self.settings)
        return {name: results[name] for name in sorted(results)}

    def kept(self, make: Callable[[], T]) -> T:
        """The one `make()` of this replica: a place for what a handler keeps between calls."""
        if make not in self._kept:
            self._kept[make] = make()
        kept: T = self._kept[make]
        return kept
