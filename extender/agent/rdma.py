"""The state of the node's RDMA ports, as the report gives it."""

from collections.abc import Sequence
from pathlib import Path

from extender.fabric.gid import Candidate, GidPolicy, refresh
from extender.fabric.ports import Port, read_ports
from extender.fabric.reports import PortReport


def report_ports(sysfs: Path, hca_list: str, policy: GidPolicy) -> list[PortReport]:
    # Virtual functions come and go with pods; their parent speaks for the link.
    ports = [port for port in read_ports(sysfs, hca_list) if not port.virtual_function]
    return [_report(port, ports, policy, named=bool(hca_list)) for port in ports]


def _report(port: Port, ports: Sequence[Port], policy: GidPolicy, named: bool) -> PortReport:
    best = refresh(port.table, policy)
    # An InfiniBand port has a GID from the factory; a RoCE port's address was given to it.
    configured = port.roce and any(not entry.link_local for entry in port.table)
    return PortReport(
        name=port.name,
        state=port.state,
        usable=port.active and best is not None,
        link_layer=port.link_layer,
        rate_gbps=port.rate_gbps,
        numa=-1 if port.numa is None else port.numa,
        gid_index=best.entry.index if best else -1,
        gid=str(best.entry.address) if best else "",
        gid_class=best.gid_class.label if best else "",
        problem=_problem(port, best, ports, policy),
        spare=not (port.active or named or configured),
    )


def _problem(port: Port, best: Candidate | None, ports: Sequence[Port], policy: GidPolicy) -> str:
    if not port.active:
        return f"not active ({port.state}, {port.physical_state})"
    if best is None:
        return "no GID"
    if port.roce and policy.fabric_subnet and not policy.prefers(best.entry):
        return f"no address in {policy.fabric_subnet}"
    if port.roce and best.gid_class.degraded and not policy.prefers(best.entry):
        return "only link-local, overlay or RoCE v1 addresses"
    model = (port.board, port.link_layer)
    usual = max(
        each.rate_gbps for each in ports if each.active and (each.board, each.link_layer) == model
    )
    if port.board and port.rate_gbps < usual:
        return f"{port.rate_gbps:g} Gb/s, where adapters of its model reach {usual:g}"
    return ""
