"""Runs the probes and puts their answers together. One that fails or hangs spoils no other."""

import asyncio
import threading
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future
from typing import Any, Generic, TypeVar

from msgspec.structs import replace

from extender.errors import Unavailable
from extender.fabric.reports import DeviceReport, Observation, PortReport

T = TypeVar("T")

PATIENCE_SECONDS = 30.0
_GONE = "no longer listed by its driver"


def _in_daemon_thread(read: Callable[[], T]) -> asyncio.Future[T]:
    """An executor's thread would be joined at exit, so a hung driver would keep the agent alive."""
    future: Future[T] = Future()

    def run() -> None:
        try:
            future.set_result(read())
        except Exception as error:
            future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return asyncio.wrap_future(future)


class _Probe(Generic[T]):
    """Keeps the last answer: a fault must not be forgotten because its probe broke."""

    def __init__(self, name: str, read: Callable[[], T], nothing: T) -> None:
        self._name = name
        self._read = read
        self._pending: asyncio.Future[T] | None = None
        self.answer = nothing
        self.problem = ""

    async def poll(self, patience_seconds: float) -> None:
        # A sick GPU can block a call for ever. It is then awaited again, never made again.
        self._pending = self._pending or _in_daemon_thread(self._read)
        done, _ = await asyncio.wait([self._pending], timeout=patience_seconds)
        if not done:
            self.problem = f"{self._name} does not answer"
            return
        finished, self._pending = self._pending, None
        try:
            self.answer, self.problem = finished.result(), ""
        except (Unavailable, OSError) as error:
            self.problem = str(error)[:200]


class Observer:
    def __init__(
        self,
        devices: Mapping[str, Callable[[], Sequence[DeviceReport]]],
        ports: Callable[[], Sequence[PortReport]],
        holders: Callable[[], Mapping[str, set[str]]],
        earlier: Observation = Observation(),  # noqa: B008 (it is frozen)
        patience_seconds: float = PATIENCE_SECONDS,
    ) -> None:
        """`earlier` is what still holds of the report from before a restart: see `carried_over`."""
        self._device_probes = [
            _Probe[Sequence[DeviceReport]](name, read, ()) for name, read in devices.items()
        ]
        self._port_probe = _Probe[Sequence[PortReport]]("sysfs", ports, ())
        self._holder_probe = _Probe[Mapping[str, set[str]]]("the kubelet", holders, {})
        self._patience_seconds = patience_seconds
        # All that was ever seen, so that what disappears is reported and not just left out.
        self._devices: dict[tuple[str, int], DeviceReport] = {}
        self._ports: dict[str, PortReport] = {}
        self._boot = earlier.boot
        self._earlier_devices = earlier.devices
        self._ports_in_use = {port.name for port in earlier.ports if not port.spare}

    async def observe(self) -> Observation:
        probes: list[_Probe[Any]] = [*self._device_probes, self._port_probe, self._holder_probe]
        await asyncio.gather(*(probe.poll(self._patience_seconds) for probe in probes))
        self._devices = {key: replace(each, fault=_GONE) for key, each in self._devices.items()} | {
            (each.maker, each.index): each for probe in self._device_probes for each in probe.answer
        }
        # A broken device can keep its driver from answering a new agent at all.
        if self._devices or not any(probe.problem for probe in self._device_probes):
            self._earlier_devices = ()
        self._ports = {
            name: PortReport(name, "GONE", usable=False, problem=_GONE, spare=each.spare)
            for name, each in self._ports.items()
        } | {each.name: each for each in self._port_probe.answer}
        self._ports_in_use.update(name for name, each in self._ports.items() if not each.spare)
        # Unlike a fault, an old list of holders does harm: a new pod may reuse a name.
        holders = {} if self._holder_probe.problem else self._holder_probe.answer
        devices = self._devices.values() or self._earlier_devices
        # NPUs talk through ports of their own, so uncabled ones on their host are no dead fabric.
        own_ports = any(device.maker == "Huawei" for device in devices)
        return Observation(
            devices=tuple(
                replace(device, pods=tuple(sorted(holders.get(device.id, ()))))
                for device in devices
            ),
            ports=tuple(
                replace(port, spare=name not in self._ports_in_use)
                for name, port in self._ports.items()
                if name in self._ports_in_use or not own_ports
            ),
            problems=tuple(probe.problem for probe in probes if probe.problem),
            boot=self._boot,
        )


def carried_over(stored: Observation, boot: str) -> Observation:
    """Which ports are cabled outlasts a reboot; what was wrong with a device does not."""
    return Observation(stored.devices if stored.boot == boot else (), stored.ports, boot=boot)
