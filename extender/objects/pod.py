"""The parts of a Pod that we read."""

from collections.abc import Iterable
from enum import IntEnum
from typing import Any

import msgspec

from extender.objects.meta import Object, Wire
from extender.objects.quantity import Quantity, amount


class Lifetime(IntEnum):
    """When a container runs, which decides whose requests add up."""

    INIT = 0  # alone, but for the sidecars that started before it
    SIDECAR = 1  # from its turn among the init containers to the pod's end
    APP = 2


class Resources(Wire):
    limits: dict[str, Quantity] = {}
    requests: dict[str, Quantity] = {}

    def requested(self, resource: str) -> Quantity | None:
        """The request, which defaults to the limit. For extended resources the two are equal."""
        return self.requests.get(resource, self.limits.get(resource))

    def amount(self, resource: str, per_unit: int) -> int:
        return amount(self.requested(resource) or 0, per_unit)


class EnvVar(Wire):
    name: str = ""
    value: str = ""


class SecurityContext(Wire):
    privileged: bool = False


class Container(Wire):
    name: str = ""
    resources: Resources = msgspec.field(default_factory=Resources)
    restart_policy: str = ""
    command: tuple[str, ...] = ()
    args: tuple[str, ...] = ()
    env: tuple[EnvVar, ...] = ()
    security_context: SecurityContext | None = None


class ClaimReference(Wire):
    name: str = ""
    resource_claim_name: str = ""


class Toleration(Wire):
    key: str = ""
    operator: str = "Equal"
    value: str = ""
    effect: str = ""


class VolumeClaim(Wire):
    claim_name: str = ""


class Volume(Wire):
    persistent_volume_claim: VolumeClaim | None = None


class Spread(Wire):
    when_unsatisfiable: str = ""


class PodSpec(Wire):
    node_name: str = ""
    scheduler_name: str = ""
    priority: int = 0
    host_network: bool = False
    containers: tuple[Container, ...] = ()
    init_containers: tuple[Container, ...] = ()
    resources: Resources | None = None
    overhead: dict[str, Quantity] = {}
    resource_claims: tuple[ClaimReference, ...] = ()
    volumes: tuple[Volume, ...] = ()
    node_selector: dict[str, str] = {}
    tolerations: tuple[Toleration, ...] = ()
    affinity: dict[str, dict[str, Any]] = {}
    topology_spread_constraints: tuple[Spread, ...] = ()

    def in_start_order(self) -> list[tuple[Lifetime, Container]]:
        early = [
            (Lifetime.SIDECAR if container.restart_policy == "Always" else Lifetime.INIT, container)
            for container in self.init_containers
        ]
        return early + [(Lifetime.APP, container) for container in self.containers]

    def requested(self, resource: str, per_unit: int = 1) -> int:
        """What the pod reserves of one resource, by kube-scheduler's rules."""
        declared = self.resources and self.resources.requested(resource)
        if declared:
            total = amount(declared, per_unit)
        else:
            total = 0
            for container in self.containers:
                total += container.resources.amount(resource, per_unit)
            if self.init_containers:
                early = self.in_start_order()[: len(self.init_containers)]
                uses = [(when, each.resources.amount(resource, per_unit)) for when, each in early]
                total = peak([*uses, (Lifetime.APP, total)])
        return total + amount(self.overhead.get(resource, 0), per_unit)

    @property
    def states_preferences(self) -> bool:
        """Whether the owner gave kube-scheduler soft wishes, which our scores must not drown."""
        return any(
            rules.get("preferredDuringSchedulingIgnoredDuringExecution")
            for rules in self.affinity.values()
        ) or any(
            spread.when_unsatisfiable == "ScheduleAnyway"
            for spread in self.topology_spread_constraints
        )


class Condition(Wire):
    type: str = ""
    message: str = ""


class PodStatus(Wire):
    phase: str = ""
    conditions: tuple[Condition, ...] = ()
    nominated_node_name: str = ""
    resource_claim_statuses: tuple[ClaimReference, ...] = ()

    @property
    def scheduling_message(self) -> str:
        """Why the scheduler's last attempt failed."""
        return next((each.message for each in self.conditions if each.type == "PodScheduled"), "")


class Pod(Object):
    spec: PodSpec = msgspec.field(default_factory=PodSpec)
    status: PodStatus = msgspec.field(default_factory=PodStatus)

    @property
    def key(self) -> str:
        return f"{self.metadata.namespace}/{self.metadata.name}"

    @property
    def finished(self) -> bool:
        """A pod that is only terminating still holds its devices."""
        return self.status.phase in ("Succeeded", "Failed")


def peak(uses: Iterable[tuple[Lifetime, int]]) -> int:
    """The most in use at one moment, given each container's use in start order."""
    lasting = highest = 0
    for lifetime, use in uses:
        if lifetime is Lifetime.INIT:
            highest = max(highest, lasting + use)
        else:
            lasting += use
    return max(highest, lasting)
