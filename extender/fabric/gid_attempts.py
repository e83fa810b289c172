"""The selections that successive attempts of one command run with."""

from collections import defaultdict
from collections.abc import Callable

from extender.fabric.gid import Identity, rank, reprobe
from extender.fabric.gid_retry import Action, QueuePairFailure, choose_action, may_retry
from extender.fabric.gid_variables import Choice, Exports, Selector
from extender.fabric.ports import Port


class Attempts:
    def __init__(self, read_ports: Callable[[], list[Port]], selector: Selector, budget: int):
        self._read_ports = read_ports
        self._selector = selector
        self._tried: dict[str, set[Identity]] = defaultdict(set)
        self.budget = budget
        self.retries = 0
        self.choices = selector.choose(read_ports())
        # What a refresh gave when the attempt began. If that moves, something else changed it.
        self._refreshed = _identities(self.choices)

    @property
    def exports(self) -> Exports:
        return self._selector.exports(self.choices, insist=self.retries > 0)

    def after(self, failure: QueuePairFailure) -> Action:
        """Move on to the next selection, if the rules allow one."""
        automatic = self._selector.pinned_index is None
        if not may_retry(failure, automatic=automatic, retries=self.retries, budget=self.budget):
            return Action.GIVE_UP
        fresh = self._selector.choose(self._read_ports())
        failed, refreshed = _identities(self.choices), _identities(fresh)
        moved = refreshed != self._refreshed
        # A port whose table moved is the likely cause, so the others keep their entries. With no
        # such port they step down together, since one set of variables serves them all.
        suspects = {
            name for name in failed if not moved or refreshed.get(name) != self._refreshed.get(name)
        }
        reprobed = {}
        for port in (each.port for each in fresh if each.port.name in suspects):
            ranking = rank(port.table, self._selector.policy)
            if following := reprobe(ranking, failed[port.name], self._tried[port.name]):
                reprobed[port.name] = Choice(port, following)
            self._tried[port.name].add(failed[port.name])
        action = choose_action(
            reprobe_switched=bool(reprobed),
            selection_changed=bool(fresh) and moved and refreshed != failed,
        )
        if action is not Action.GIVE_UP:
            self.choices = [reprobed.get(each.port.name, each) for each in fresh]
            self._refreshed = refreshed
            self.retries += 1
        return action


def _identities(choices: list[Choice]) -> dict[str, Identity]:
    return {each.port.name: each.entry.identity for each in choices}
