"""From each port's GID to the variables that make NCCL and Mooncake use it."""

import re
from collections import defaultdict
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from importlib import metadata
from ipaddress import ip_network

from extender.errors import BadInput
from extender.fabric.gid import Candidate, GidEntry, GidPolicy, GidType, Network, refresh
from extender.fabric.ports import Port

Version = tuple[int, int]

# From this release NCCL picks the index itself, and NVIDIA says not to set it.
NCCL_CHOOSES_FROM: Version = (2, 21)
_STEERING = ("NCCL_IB_ADDR_FAMILY", "NCCL_IB_ADDR_RANGE", "NCCL_IB_ROCE_VERSION_NUM")


@dataclass(frozen=True, slots=True)
class Choice:
    port: Port
    candidate: Candidate

    @property
    def entry(self) -> GidEntry:
        return self.candidate.entry


@dataclass(frozen=True, slots=True)
class Exports:
    variables: dict[str, str] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)


@dataclass(frozen=True, slots=True)
class Selector:
    policy: GidPolicy
    # What the user has set already. It wins over ours, but NCCL_IB_HCA may be narrowed.
    environment: Mapping[str, str]
    # None is taken for a current release.
    nccl_version: Version | None = None

    @property
    def pinned_index(self) -> int | None:
        for name in ("MC_GID_INDEX", "NCCL_IB_GID_INDEX"):
            text = self.environment.get(name, "").strip()
            if text in ("", "-1"):
                continue
            if not re.fullmatch(r"\d{1,3}", text) or int(text) > 255:
                raise BadInput(f"{name} is {text!r}; it must be 0 to 255, or unset")
            return int(text)
        return None

    @property
    def _nccl_chooses(self) -> bool:
        return self.nccl_version is None or self.nccl_version >= NCCL_CHOOSES_FROM

    def choose(self, ports: Sequence[Port]) -> list[Choice]:
        """The ports that a job should use, each with its best entry."""
        usable = [
            Choice(port, best)
            for port in ports
            if port.active and (best := refresh(port.table, self.policy, self.pinned_index))
        ]
        preferred = [each for each in usable if self.policy.prefers(each.entry)]
        sound = [each for each in usable if not each.candidate.gid_class.degraded]
        # InfiniBand and RoCE ports cannot talk to each other.
        return _fastest_alike(preferred or sound or usable, lambda each: each.port.link_layer)

    def exports(self, choices: Sequence[Choice], *, insist: bool = False) -> Exports:
        """With `insist`, after NCCL's own choice failed, the index is set if nothing else tells."""
        if not choices:
            return Exports()
        variables: dict[str, str] = {}
        notes: list[str] = []
        if choices[0].port.roce:
            steering = _steering(choices) if self._nccl_chooses else None
            # The user's own steering stays, so on a retry only the index can move NCCL.
            if steering and not (insist and any(map(self._is_set, _STEERING))):
                variables |= steering
            elif insist or not self._nccl_chooses:
                alike = _fastest_alike(choices, lambda each: each.entry.index)
                if left_out := [each.port.name for each in choices if each not in alike]:
                    notes.append(f"left out {', '.join(left_out)}: one index serves all adapters")
                choices = alike
                variables["NCCL_IB_GID_INDEX"] = str(choices[0].entry.index)
            else:
                notes.append("NCCL cannot be steered to these entries, and will choose for itself")
            if len({each.entry.index for each in choices}) == 1:
                variables["MC_GID_INDEX"] = str(choices[0].entry.index)
            if self._nccl_chooses and self._is_set("NCCL_IB_GID_INDEX"):
                notes.append("NCCL_IB_GID_INDEX is set; from NCCL 2.21 NVIDIA advises against it")
        ours = {name: value for name, value in variables.items() if not self._is_set(name)}
        adapters = "=" + ",".join(each.port.name for each in choices)
        return Exports({"NCCL_IB_HCA": adapters} | ours, notes)

    def _is_set(self, name: str) -> bool:
        return self.environment.get(name, "").strip() not in ("", "-1")


def parse_version(text: str) -> Version:
    found = re.match(r"v?(\d{1,4})\.(\d{1,4})", text.strip())
    if not found:
        raise BadInput(f"{text!r} is not an NCCL version, such as 2.21.5")
    return int(found[1]), int(found[2])


def installed_nccl(environment: Mapping[str, str]) -> Version | None:
    """PyTorch's wheels load their own NCCL, so that comes before the one the image declares."""
    for package in ("nvidia-nccl-cu13", "nvidia-nccl-cu12", "nvidia-nccl-cu11"):
        for distribution in metadata.distributions(name=package):
            return parse_version(distribution.version)
    declared = environment.get("NCCL_VERSION")
    return parse_version(declared) if declared else None


def _fastest_alike(choices: Sequence[Choice], trait: Callable[[Choice], Hashable]) -> list[Choice]:
    groups: dict[Hashable, list[Choice]] = defaultdict(list)
    for each in choices:
        groups[trait(each)].append(each)
    return max(
        groups.values(),
        key=lambda group: (sum(each.port.rate_gbps for each in group), len(group)),
        default=[],
    )


def _steering(choices: Sequence[Choice]) -> dict[str, str] | None:
    """The variables under which NCCL's own search ends at these entries, if there are any."""
    first = choices[0].entry
    variables = {
        "NCCL_IB_ADDR_FAMILY": "AF_INET" if first.address.version == 4 else "AF_INET6",
        "NCCL_IB_ROCE_VERSION_NUM": "2" if first.type is GidType.ROCE_V2 else "1",
    }
    if any(each.entry.address.version != first.address.version for each in choices):
        return None
    if all(_nccl_finds(each.port, first, None) == each.entry for each in choices):
        return variables
    subnet = ip_network(first.address)
    while any(each.entry.address not in subnet for each in choices):
        subnet = subnet.supernet()
    if all(_nccl_finds(each.port, first, subnet) == each.entry for each in choices):
        return variables | {"NCCL_IB_ADDR_RANGE": str(subnet)}
    return None


def _nccl_finds(port: Port, like: GidEntry, subnet: Network | None) -> GidEntry | None:
    """NCCL takes the first entry of the wanted family, version and range that is not link-local."""
    matches = (
        entry
        for entry in port.table
        if (entry.type, entry.address.version) == (like.type, like.address.version)
        and not entry.link_local
        and (subnet is None or entry.address in subnet)
    )
    return next(matches, None)
