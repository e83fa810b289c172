"""Simulated sysfs trees, with each file spelled as the kernel spells it."""

from ipaddress import IPv6Address

LINK_LOCAL = "fe80::ff:fe00:1"
V1, V2 = "IB/RoCE v1", "RoCE v2"


def gid(address):
    return IPv6Address(address if ":" in address else f"::ffff:{address}")


def roce_table(address, first=0, device="eth1"):
    """The four entries that one address gives an interface."""
    entries = [(LINK_LOCAL, V1), (LINK_LOCAL, V2), (address, V1), (address, V2)]
    return {first + at: (*entry, device) for at, entry in enumerate(entries)}


def write_port(root, device, table, *, up=True, layer="Ethernet", rate="400", numa=0, port=1):
    """`table` maps an index to its address, type and network device."""
    adapter = root / "class/infiniband" / device
    files = {
        "state": "4: ACTIVE" if up else "1: DOWN",
        "phys_state": "5: LinkUp" if up else "3: Disabled",
        "rate": f"{rate} Gb/sec (4X NDR)",
        "link_layer": layer,
        "../../board_id": "MT_0000000838",
        "../../device/numa_node": numa,
    }
    for index in range(16):
        address, kind, network_device = table.get(index, ("::", "", ""))
        files[f"gids/{index}"] = gid(address).exploded
        files[f"gid_attrs/types/{index}"] = kind
        files[f"gid_attrs/ndevs/{index}"] = network_device
    for name, text in files.items():
        path = adapter / f"ports/{port}" / name
        path.parent.mkdir(parents=True, exist_ok=True)
        # Replaced in one step, as a running agent may be reading.
        draft = root / "draft"
        draft.write_text(f"{text}\n")
        draft.replace(path)
    return adapter / f"ports/{port}"


def write_show_gids(root, text):
    """The tree of which `show_gids` would print this."""
    tables = {}
    for cells in (line.split() for line in text.splitlines() if line.startswith("mlx")):
        kind = V2 if cells[-2] == "v2" else V1
        tables.setdefault(cells[0], {})[int(cells[2])] = (cells[3], kind, cells[-1])
    for device, table in (tables or {"mlx5_0": {}}).items():
        write_port(root, device, table)
