"""The GPU type selectors that HAMi and Volcano share."""

from extender.dialects.contract import Demand, Refusal
from extender.dialects.records import listed
from extender.errors import BadInput
from extender.hardware.device import Hardware
from extender.objects.pod import Pod

USE_TYPE = "nvidia.com/use-gputype"
AVOID_TYPE = "nvidia.com/nouse-gputype"
NUMA_BIND = "nvidia.com/numa-bind"

# Every filter call works through a pod's selectors.
MAX_ENTRIES = 1024

_SEPARATORS = str.maketrans("-_", "  ")


def type_options(pod: Pod) -> dict[str, str]:
    return {key: _selector(pod, key) for key in (USE_TYPE, AVOID_TYPE)}


def ids(pod: Pod, key: str) -> frozenset[str]:
    return frozenset(listed(_selector(pod, key)))


def _selector(pod: Pod, key: str) -> str:
    text = pod.metadata.annotations.get(key, "")
    if text.count(",") >= MAX_ENTRIES:
        raise BadInput(f"{key} may list at most {MAX_ENTRIES} entries")
    return text.strip()


def refuse_type(demand: Demand, hardware: Hardware) -> Refusal | None:
    wanted = demand.option(USE_TYPE)
    if wanted and not _matches(wanted, hardware.model):
        return Refusal(f"the device type is not in {USE_TYPE}")
    if _matches(demand.option(AVOID_TYPE), hardware.model):
        return Refusal(f"the device type is in {AVOID_TYPE}")
    return None


def _matches(entries: str, model: str) -> bool:
    # Labels spell with dashes what registrations spell with spaces.
    name = model.upper().translate(_SEPARATORS)
    return any(entry in name for entry in listed(entries.upper().translate(_SEPARATORS)))
