"""NVIDIA GPUs, through NVML."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from extender.errors import Unavailable
from extender.fabric.ports import read_numa
from extender.fabric.reports import DeviceReport
from extender.units import MIB

# After NVIDIA's recommended actions: these need a reset or a repair.
FATAL_XIDS = frozenset({48, 62, 64, 74, 79, 95, 110, 119, 120, 136, 140, 143, 155, 156, 158})
# The application's fault, not the GPU's. Any other code is a warning.
APPLICATION_XIDS = frozenset({13, 31, 43, 45, 68, 109})

_PCIE_PATHS = {0: "BOARD", 10: "PIX", 20: "PXB", 30: "PHB", 40: "NODE", 50: "SYS"}
_SWITCH = "switch"
_MAX_EVENTS_PER_POLL = 1000


@dataclass(slots=True)
class _Gpu:
    # What is known of it so far. A lost GPU answers nothing, but keeps its place and its id.
    known: DeviceReport
    handle: Any = None
    bus_id: str = ""
    events: Any = None
    # NVML sends each XID once, so they are kept.
    xids: set[int] = field(default_factory=set)
    # The others, as of the last look that worked.
    faults: list[str] = field(default_factory=list)


class NvmlProbe:
    """`nvml` is the pynvml module. `earlier` is what the agent last reported since this boot."""

    def __init__(self, nvml: Any, sysfs: Path, earlier: Sequence[DeviceReport] = ()) -> None:
        self._earlier = [each for each in earlier if each.maker == "NVIDIA"]
        self._nvml = nvml
        self._sysfs = sysfs
        self._gpus: list[_Gpu] = []

    def __call__(self) -> list[DeviceReport]:
        # Until GPUs are found NVML is tried each time, as a driver container may start later.
        self._gpus = self._gpus or self._find()
        reports = [self._examine(gpu) for gpu in self._gpus]
        nvlinks = [self._nvlinks(gpu) for gpu in self._gpus]
        return [
            replace(report, links=tuple(self._path(a, b, nvlinks) for b in range(len(reports))))
            for a, report in enumerate(reports)
        ]

    def _find(self) -> list[_Gpu]:
        nvml = self._nvml
        try:
            nvml.nvmlInit()
            count = nvml.nvmlDeviceGetCount()
        except nvml.NVMLError as error:
            if error.value in (
                nvml.NVML_ERROR_DRIVER_NOT_LOADED,
                nvml.NVML_ERROR_LIBRARY_NOT_FOUND,
            ):
                return []
            raise Unavailable(f"NVML does not start: {error}") from error
        if len(self._earlier) == count:
            return [_Gpu(each, faults=_without_xids(each.fault)) for each in self._earlier]
        return [_Gpu(DeviceReport(index, f"unknown-{index}", "NVIDIA")) for index in range(count)]

    def _examine(self, gpu: _Gpu) -> DeviceReport:
        nvml = self._nvml
        warnings = []
        try:
            if gpu.handle is None:
                self._identify(gpu)
            self._collect_xids(gpu)
            gpu.known = replace(gpu.known, **self._capacity(gpu.handle))
            gpu.faults = list(self._memory_faults(gpu.handle))
        except nvml.NVMLError as error:
            if error.value in (
                nvml.NVML_ERROR_GPU_IS_LOST,
                nvml.NVML_ERROR_RESET_REQUIRED,
                nvml.NVML_ERROR_INSUFFICIENT_POWER,
                nvml.NVML_ERROR_IRQ_ISSUE,
                # A GPU that is off the bus often answers with this instead.
                nvml.NVML_ERROR_UNKNOWN,
            ):
                gpu.faults = [str(error)]
            else:
                # It keeps its last verdict, and the other GPUs are still examined.
                warnings.append(f"NVML cannot read it: {error}")
        gpu.xids.update(*(each.xids for each in self._earlier if each.id == gpu.known.id))
        fatal = tuple(sorted(gpu.xids & FATAL_XIDS))
        faults = [*(f"XID {xid}" for xid in fatal), *gpu.faults]
        warnings += [f"XID {xid}" for xid in sorted(gpu.xids - FATAL_XIDS - APPLICATION_XIDS)[:16]]
        return replace(gpu.known, fault=", ".join(faults), warning=", ".join(warnings), xids=fatal)

    def _identify(self, gpu: _Gpu) -> None:
        nvml = self._nvml
        handle = nvml.nvmlDeviceGetHandleByIndex(gpu.known.index)
        gpu.bus_id = _bus_id(nvml.nvmlDeviceGetPciInfo(handle))
        numa = read_numa(self._sysfs / "bus/pci/devices" / gpu.bus_id)
        gpu.known = replace(
            gpu.known,
            id=nvml.nvmlDeviceGetUUID(handle),
            model=nvml.nvmlDeviceGetName(handle),
            numa=-1 if numa is None else numa,
        )
        # A set for each GPU, because a lost one cannot be asked which it is.
        gpu.events = gpu.events or nvml.nvmlEventSetCreate()
        wanted = nvml.nvmlEventTypeXidCriticalError
        self._optional(nvml.nvmlDeviceRegisterEvents, handle, wanted, gpu.events)
        gpu.handle = handle

    def _collect_xids(self, gpu: _Gpu) -> None:
        for _ in range(_MAX_EVENTS_PER_POLL):
            try:
                gpu.xids.add(self._nvml.nvmlEventSetWait_v2(gpu.events, 0).eventData)
            except self._nvml.NVMLError:
                # Usually a timeout: the queue is empty. A lost GPU fails the next call as well.
                return

    def _capacity(self, handle: Any) -> dict[str, Any]:
        nvml = self._nvml
        memory = self._optional(nvml.nvmlDeviceGetMemoryInfo, handle, nvml.nvmlMemory_v2)
        mig = self._optional(nvml.nvmlDeviceGetMigMode, handle)
        return {
            "memory_mib": (memory.total - memory.reserved) // MIB if memory else 0,
            "partitioned": bool(mig and mig[0]),
        }

    def _memory_faults(self, handle: Any) -> Iterator[str]:
        nvml = self._nvml
        # The aggregate count is the card's whole life; the volatile one starts at the last reset.
        counter = (nvml.NVML_MEMORY_ERROR_TYPE_UNCORRECTED, nvml.NVML_VOLATILE_ECC)
        if self._optional(nvml.nvmlDeviceGetTotalEccErrors, handle, *counter):
            yield "uncorrected ECC errors"
        if remapped := self._optional(nvml.nvmlDeviceGetRemappedRows, handle):
            _, _, pending, failed = remapped
            if failed:
                yield "a row remap failed (needs repair)"
            elif pending:
                yield "a row remap is pending (needs a reset)"
        elif self._optional(nvml.nvmlDeviceGetRetiredPagesPendingStatus, handle):
            yield "a page retirement is pending (needs a reset)"

    def _optional(self, call: Callable[..., Any], *arguments: Any) -> Any:
        """None where the GPU, the driver or our rights do not reach: unknown is not unhealthy."""
        nvml = self._nvml
        try:
            return call(*arguments)
        except nvml.NVMLError as error:
            if error.value in (
                nvml.NVML_ERROR_NOT_SUPPORTED,
                nvml.NVML_ERROR_NO_PERMISSION,
                nvml.NVML_ERROR_FUNCTION_NOT_FOUND,
            ):
                return None
            raise

    def _nvlinks(self, gpu: _Gpu) -> Counter[str]:
        """How many active links lead to each bus id, and to switches."""
        nvml = self._nvml
        ends: Counter[str] = Counter()
        for link in range(nvml.NVML_NVLINK_MAX_LINKS if gpu.handle is not None else 0):
            try:
                if not nvml.nvmlDeviceGetNvLinkState(gpu.handle, link):
                    continue
                far_end = self._optional(nvml.nvmlDeviceGetNvLinkRemoteDeviceType, gpu.handle, link)
                if far_end == nvml.NVML_NVLINK_DEVICE_TYPE_SWITCH:
                    ends[_SWITCH] += 1
                else:
                    ends[_bus_id(nvml.nvmlDeviceGetNvLinkRemotePciInfo(gpu.handle, link))] += 1
            except nvml.NVMLError:
                continue  # the GPU has no such link
        return ends

    def _path(self, a: int, b: int, nvlinks: list[Counter[str]]) -> str:
        if a == b:
            return "X"
        one, other = self._gpus[a], self._gpus[b]
        if one.handle is None or other.handle is None:
            return "NA"
        if links := nvlinks[a][other.bus_id] + min(nvlinks[a][_SWITCH], nvlinks[b][_SWITCH]):
            return f"NV{links}"
        try:
            level = self._nvml.nvmlDeviceGetTopologyCommonAncestor(one.handle, other.handle)
        except self._nvml.NVMLError:
            return "NA"
        return _PCIE_PATHS.get(level, "NA")


def _without_xids(fault: str) -> list[str]:
    return [part for part in fault.split(", ") if part and not part.startswith("XID")]


def _bus_id(pci: Any) -> str:
    """As sysfs spells it. NVML pads the domain to eight digits and uses capitals."""
    return f"{pci.domain:04x}:{pci.bus:02x}:{pci.device:02x}.0"
