"""RDMA ports, read from sysfs."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from ipaddress import AddressValueError, IPv6Address
from pathlib import Path

from extender.fabric.gid import GidEntry, GidType


@dataclass(frozen=True, slots=True)
class Port:
    device: str
    number: int
    state: str
    physical_state: str
    link_layer: str
    rate_gbps: float
    numa: int | None
    # The adapter's model. Ports of one model should run at one rate.
    board: str
    virtual_function: bool
    table: tuple[GidEntry, ...]

    @property
    def name(self) -> str:
        return f"{self.device}:{self.number}"

    @property
    def active(self) -> bool:
        # A port that is down can still list GIDs.
        return self.state == "ACTIVE" and self.physical_state in ("LinkUp", "")

    @property
    def roce(self) -> bool:
        return self.link_layer == "Ethernet"


def read_ports(sysfs: Path, hca_list: str = "") -> list[Port]:
    """The ports under `sysfs` (which stands for /sys) that an NCCL_IB_HCA list admits."""
    ports = [
        _read_port(device, number, folder)
        for device in (sysfs / "class/infiniband").glob("*")
        for number, folder in _numbered(device / "ports")
        if hca_list_admits(hca_list, device.name, number)
    ]
    # Length first puts mlx5_2 before mlx5_10.
    return sorted(ports, key=lambda port: (len(port.device), port.device, port.number))


def hca_list_admits(hca_list: str, device: str, port: int) -> bool:
    """NCCL's rule: names are prefixes unless the list starts with `=`, and `^` excludes."""
    excludes = hca_list.startswith("^")
    exact = hca_list.removeprefix("^").startswith("=")
    items = [item.strip().partition(":") for item in hca_list.lstrip("^=").split(",") if item]
    listed = any(
        (device == name if exact else device.startswith(name)) and number in ("", str(port))
        for name, _, number in items
    )
    return not items or listed != excludes


def read_numa(pci_device: Path) -> int | None:
    text = _read(pci_device / "numa_node")
    return int(text) if text.isdecimal() else None


def _read_port(device: Path, number: int, folder: Path) -> Port:
    link_layer = _read(folder / "link_layer")
    rate = re.match(r"\d+(\.\d+)?", _read(folder / "rate"))
    return Port(
        device=device.name,
        number=number,
        state=_read(folder / "state").rpartition(": ")[2],
        physical_state=_read(folder / "phys_state").rpartition(": ")[2],
        link_layer=link_layer,
        rate_gbps=float(rate[0]) if rate else 0.0,
        numa=read_numa(device / "device"),
        board=_read(device / "board_id"),
        virtual_function=(device / "device/physfn").exists(),
        table=tuple(_read_table(folder, link_layer)),
    )


def _read_table(folder: Path, link_layer: str) -> Iterator[GidEntry]:
    # Tables are sparse, above all inside a pod, so an empty slot does not end the scan.
    for index, slot in _numbered(folder / "gids"):
        try:
            gid = IPv6Address(_read(slot))
        except AddressValueError:
            continue
        if int(gid) == 0:
            continue
        if _read(folder / "gid_attrs/types" / slot.name) == "RoCE v2":
            gid_type = GidType.ROCE_V2
        else:
            gid_type = GidType.INFINIBAND if link_layer == "InfiniBand" else GidType.ROCE_V1
        entry = GidEntry(index, gid, gid_type, _read(folder / "gid_attrs/ndevs" / slot.name))
        if not entry.empty:
            yield entry


def _numbered(folder: Path) -> list[tuple[int, Path]]:
    return sorted((int(path.name), path) for path in folder.glob("*") if path.name.isdecimal())


def _read(path: Path) -> str:
    # The kernel fails the read, with EINVAL, where an attribute has no value.
    try:
        return path.read_text(errors="replace").strip()
    except OSError:
        return ""
