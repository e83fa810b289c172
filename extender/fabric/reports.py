"""The two node annotations that we write: the agent's report, and recorded bandwidth."""

from typing import Annotated, TypeVar

import msgspec

from extender.errors import BadInput

DEVICES_KEY = "xpu-extender.io/devices"
BANDWIDTH_KEY = "xpu-extender.io/bandwidth"
VERSION = 1
MAX_VALID_SECONDS = 24 * 3600

Text = Annotated[str, msgspec.Meta(max_length=400)]
Small = Annotated[int, msgspec.Meta(ge=-1, le=2**15 - 1)]
UnixTime = Annotated[int, msgspec.Meta(ge=0, le=2**35)]


class _Stored(msgspec.Struct, frozen=True, gc=False, rename="camel", omit_defaults=True):
    """Unknown keys are ignored, so a field can be added without a new version."""


class DeviceReport(_Stored, frozen=True):
    index: Small
    # As the maker's stock device plugin names it.
    id: Text
    maker: Text
    model: Text = ""
    # Less what the driver reserves; 0 when unknown.
    memory_mib: Annotated[int, msgspec.Meta(ge=0, le=2**30)] = 0
    numa: Small = -1
    # Why it must not be used.
    fault: Text = ""
    warning: Text = ""
    # The fatal ones among its faults. NVML sends each once, so a restarted agent finds them here.
    xids: tuple[Small, ...] = ()
    # Cut into MIG instances, which are offered in its place.
    partitioned: bool = False
    # The path to each device of the report, in the words of `nvidia-smi topo` and `npu-smi`.
    links: tuple[Text, ...] = ()
    # namespace/name
    pods: tuple[Text, ...] = ()


class PortReport(_Stored, frozen=True):
    name: Text
    state: Text
    usable: bool
    link_layer: Text = ""
    rate_gbps: float = 0.0
    numa: Small = -1
    gid_index: Small = -1
    gid: Text = ""
    gid_class: Text = ""
    # Why it is unusable or, if it is usable, worse than it should be.
    problem: Text = ""
    # Down, with no sign that it was ever meant to be up: a second port with no cable, say.
    spare: bool = False


class Observation(_Stored, frozen=True):
    devices: Annotated[tuple[DeviceReport, ...], msgspec.Meta(max_length=256)] = ()
    ports: tuple[PortReport, ...] = ()
    # Probes that failed.
    problems: tuple[Text, ...] = ()
    # The kernel's boot id. A reboot resets the devices, and so ends their remembered faults.
    boot: Text = ""


class _Versioned(_Stored, frozen=True):
    version: int


class AgentReport(_Versioned, frozen=True):
    at: UnixTime
    valid_seconds: Annotated[int, msgspec.Meta(ge=1, le=MAX_VALID_SECONDS)]
    observed: Observation


class Measurement(_Stored, frozen=True):
    """One transport of one node, against its peers, on large packets."""

    transport: Text
    gb_per_s: float
    peers_gb_per_s: float
    slow: bool
    expires: UnixTime


class BandwidthRecord(_Versioned, frozen=True):
    measurements: tuple[Measurement, ...]


T = TypeVar("T", bound=_Versioned)


def encode(document: _Versioned) -> str:
    return msgspec.json.encode(document).decode()


def decode(text: str, kind: type[T]) -> T:
    try:
        version = msgspec.json.decode(text, type=_Versioned).version
        if version != VERSION:
            raise BadInput(f"it has version {version}, and this release reads version {VERSION}")
        return msgspec.json.decode(text, type=kind)
    except (msgspec.DecodeError, RecursionError) as error:
        raise BadInput(f"it is damaged ({error})") from error


def annotation_patch(key: str, document: _Versioned) -> bytes:
    """A merge patch that touches nothing else."""
    return msgspec.json.encode({"metadata": {"annotations": {key: encode(document)}}})
