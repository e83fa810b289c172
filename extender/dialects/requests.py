"""A pod's resource limits and annotations, read as what it wants."""

from collections.abc import Sequence

from extender.dialects.contract import Want
from extender.errors import BadInput
from extender.hardware.device import Record
from extender.objects.pod import Container, Lifetime, Pod, Resources
from extender.objects.quantity import Quantity, amount
from extender.units import GIB, MIB

MAX_COUNT = 4096
# A million MiB is more than any device has, and less than any amount with the suffix M or Mi.
MAX_MEMORY = 999_999


class Names(Record):
    """The resources with which pods ask for one kind of device."""

    count: str
    memory: str = ""
    memory_percent: str = ""
    cores: str = ""
    model_prefix: str = ""
    memory_unit_bytes: int = MIB
    memory_implies_count: bool = False

    @property
    def slices(self) -> tuple[str, ...]:
        return tuple(name for name in (self.memory, self.memory_percent, self.cores) if name)


def device_count(names: Names, resources: Resources) -> int:
    stated = _whole(resources, names.count, MAX_COUNT)
    if stated is None:
        return int(names.memory_implies_count and resources.requested(names.memory) is not None)
    return stated


def read_want(names: Names, position: int, lifetime: Lifetime, container: Container) -> Want | None:
    resources = container.resources
    count = device_count(names, resources)
    if not count:
        if resources.requested(names.count) is None:
            _refuse_slices_without_count(names, container)
        return None
    prefix = names.model_prefix
    models = [name for name in resources.limits if prefix and name.startswith(prefix)]
    return Want(
        container=position,
        lifetime=lifetime,
        count=count,
        memory=_whole(resources, names.memory, MAX_MEMORY, names.memory_unit_bytes),
        memory_percent=_whole(resources, names.memory_percent, 100),
        cores=_whole(resources, names.cores, 100),
        model=models[0].removeprefix(prefix) if models else "",
        privileged=bool(container.security_context and container.security_context.privileged),
    )


def one_of(pod: Pod, key: str, allowed: Sequence[str]) -> str:
    """The annotation's value, or empty. Spelling is exact, as the plugins read some themselves."""
    return checked(key, pod.metadata.annotations.get(key, ""), allowed)


def checked(key: str, value: str, allowed: Sequence[str]) -> str:
    if value and value not in allowed:
        raise BadInput(f"{key} is {value!r:.40}; use one of: {', '.join(allowed)}")
    return value


def spreads(pod: Pod, key: str) -> bool | None:
    policy = one_of(pod, key, ("binpack", "spread"))
    return policy == "spread" if policy else None


def _refuse_slices_without_count(names: Names, container: Container) -> None:
    # HAMi's webhook adds the count. A scheduler cannot: a pod's resources are fixed by then.
    for name in names.slices:
        if container.resources.requested(name) is not None:
            raise BadInput(
                f"container {container.name} asks for {name} but no device; add "
                f"`{names.count}: 1` to its limits, or the kubelet will not call the device plugin"
            )


def _whole(resources: Resources, name: str, most: int, unit_bytes: int = 0) -> int | None:
    quantity = resources.requested(name)
    if quantity is None:
        return None
    try:
        value = amount(quantity)
    except BadInput as error:
        raise BadInput(f"{name}: {error}") from None
    if value > most:
        hint = _unit_hint(quantity, value, unit_bytes) if unit_bytes else ""
        raise BadInput(f"{name} is {quantity!s:.40}, above the limit of {most:,}{hint}")
    if amount(quantity, 1000) != value * 1000:
        raise BadInput(f"{name} is {quantity!s:.40}; give a whole number")
    return value


def _unit_hint(quantity: Quantity, size_bytes: int, unit_bytes: int) -> str:
    unit = {MIB: "MiB", GIB: "GiB"}.get(unit_bytes, f"units of {unit_bytes // MIB} MiB")
    hint = f"; it counts {unit}, not bytes"
    meant = -(-size_bytes // unit_bytes)
    if str(quantity)[-1].isalpha() and meant <= MAX_MEMORY:
        return f"{hint}, so write {meant} with no suffix"
    return hint
