"""Stand-ins for a node: NVML, npu-smi and the kubelet's pod-resources server."""

import inspect
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field

import grpc
import pynvml

MIB = 2**20


@dataclass
class Gpu:
    """A health figure that is None is not supported."""

    index: int
    # The far end of each link: a GPU's index, or "switch". None is a link that is down.
    nvlinks: tuple = ()
    uncorrected: int | None = 0
    remapped: tuple | None = (0, 0, 0, 0)
    retirement_pending: int | None = None
    mig: int | None = None
    error: int = 0
    xids: list = field(default_factory=list)


class Nvml:
    """pynvml's own constants, errors, structures and signatures, with no driver behind them."""

    def __init__(self, *gpus, start_error=0, ancestor=pynvml.NVML_TOPOLOGY_SYSTEM):
        self.gpus, self.start_error, self.ancestor = gpus, start_error, ancestor

    def __getattr__(self, name):
        real = getattr(pynvml, name)
        if not inspect.isfunction(real):
            return real

        def call(*arguments):
            inspect.signature(real).bind(*arguments)
            for gpu in arguments:
                if isinstance(gpu, Gpu) and gpu.error:
                    raise pynvml.NVMLError(gpu.error)
            answer = self._answer(name.removeprefix("nvml").removeprefix("DeviceGet"), *arguments)
            if answer is None:
                raise pynvml.NVMLError(pynvml.NVML_ERROR_NOT_SUPPORTED)
            return answer

        return call

    def _answer(self, *call):
        match call:
            case ["Init"]:
                if self.start_error:
                    raise pynvml.NVMLError(self.start_error)
                return 0
            case ["Count"]:
                return len(self.gpus)
            case ["HandleByIndex", index]:
                return self.gpus[index]
            case ["UUID", gpu]:
                return f"GPU-{gpu.index}"
            case ["Name", _]:
                return "NVIDIA H100 80GB HBM3"
            case ["PciInfo", gpu]:
                return pynvml.nvmlPciInfo_t(bus=0x3A + gpu.index)
            case ["MemoryInfo", _, pynvml.nvmlMemory_v2]:
                return pynvml.c_nvmlMemory_v2_t(total=81559 * MIB, reserved=551 * MIB)
            case ["MigMode", gpu]:
                return gpu.mig and [gpu.mig, gpu.mig]
            case ["TotalEccErrors", gpu, pynvml.NVML_MEMORY_ERROR_TYPE_UNCORRECTED, counter]:
                return gpu.uncorrected if counter == pynvml.NVML_VOLATILE_ECC else 12
            case ["RemappedRows", gpu]:
                return gpu.remapped
            case ["RetiredPagesPendingStatus", gpu]:
                return gpu.retirement_pending
            case ["EventSetCreate"]:
                return []
            case ["DeviceRegisterEvents", gpu, pynvml.nvmlEventTypeXidCriticalError, events]:
                events.append(gpu)
                return 0
            case ["EventSetWait_v2", [gpu], 0]:
                if not gpu.xids:
                    raise pynvml.NVMLError(pynvml.NVML_ERROR_TIMEOUT)
                return pynvml.c_nvmlEventData_t(eventData=gpu.xids.pop(0))
            case ["NvLinkState", gpu, link]:
                return gpu.nvlinks[link] is not None if link < len(gpu.nvlinks) else None
            case ["NvLinkRemoteDeviceType", gpu, link]:
                return 2 if gpu.nvlinks[link] == "switch" else 0
            case ["NvLinkRemotePciInfo", gpu, link]:
                return pynvml.nvmlPciInfo_t(bus=0x3A + gpu.nvlinks[link])
            case ["TopologyCommonAncestor", _, _]:
                return self.ancestor
        raise AssertionError(f"unexpected NVML call {call}")


def npu_info(healths):
    """`npu-smi info` for 910B chips. `healths` maps an NPU id to its health."""
    return "".join(
        f"| {npu}  910B3  | {health}  | 88.6  51  0 / 0 |\n"
        f"| 0  | 0000:C{npu % 8}:00.0  | 0  0 / 0  3301/ 65536 |\n+====+\n"
        for npu, health in healths.items()
    )


def _field(number, *parts):
    """A length-delimited protobuf field, written without the code under test's schema."""
    payload = b"".join(part.encode() if isinstance(part, str) else part for part in parts)
    length = len(payload)
    varint = [length] if length < 128 else [length & 127 | 128, length >> 7]
    return bytes([number << 3 | 2, *varint]) + payload


@contextmanager
def kubelet(socket, held):
    """Serves `held`, which maps namespace/name to device ids and may be changed meanwhile."""

    def pod(key, ids):
        namespace, name = key.split("/")
        numa_zero = _field(3, _field(1))
        devices = [_field(2, _field(1, "vendor.com/xpu"), _field(2, i), numa_zero) for i in ids]
        cpu_ids = _field(3, bytes([4, 5]))
        container = _field(3, _field(1, "main"), *devices, cpu_ids)
        return _field(1, _field(1, name), _field(2, namespace), container)

    def answer(request, context):
        return b"".join(pod(*each) for each in held.items())

    methods = {"List": grpc.unary_unary_rpc_method_handler(answer)}
    handler = grpc.method_handlers_generic_handler("v1.PodResourcesLister", methods)
    with ThreadPoolExecutor(1) as pool:
        server = grpc.server(pool, [handler])
        server.add_insecure_port(f"unix:{socket}")
        server.start()
        try:
            yield
        finally:
            server.stop(None).wait()
