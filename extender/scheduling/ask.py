"""One container's want, worked out for each type of device in a table.

This is the only place where a request meets Python-level rules: the dialect's and the memory
verdict. What follows it is array arithmetic.
"""

from dataclasses import dataclass
from functools import lru_cache, partial

import numpy as np
from msgspec.structs import replace

from extender.cluster.tables import AI_CPUS, TAG_BITS, TAGS, Array, DeviceTable
from extender.dialects.contract import Demand, Dialect, Grouping, Refusal, Share, Want
from extender.dialects.registry import Dialects
from extender.hardware.catalogue import Accelerator, recognise
from extender.hardware.device import Hardware
from extender.objects.pod import Lifetime, peak
from extender.scheduling.reasons import Reason
from extender.scheduling.request import MemoryCheck
from extender.training.verdict import Verdict, summary
from extender.units import MIB

_NEVER = np.iinfo(np.int32).max


@dataclass(frozen=True, slots=True)
class MemoryFinding:
    """The analysis against one type of device. No verdict means that its size is unknown."""

    verdict: Verdict | None
    need_bytes: int
    usable_bytes: int
    accelerator: Accelerator | None
    device_name: str

    @property
    def text(self) -> str:
        if self.verdict is None:
            return f"memory was not checked: the size of {self.device_name} is unknown"
        return summary(self.verdict, self.need_bytes, self.usable_bytes, self.device_name)


@dataclass(frozen=True, slots=True)
class Offer:
    """What one type of device has for a want: a share, or else a reason."""

    share: Share | None = None
    reason: Reason | None = None
    memory: MemoryFinding | None = None


@dataclass(frozen=True, slots=True)
class Ask:
    """The last axis of each array is the table's type number; 0 is an empty row."""

    want: Want
    offers: tuple[Offer, ...]
    books: bool
    """False where something else allocates, and we only judge the devices."""
    served: Array
    count: Array
    takes: Array
    """The amounts booked on each device."""
    part: Array
    """How much of each device that is, from 0 to 1. Where only slots count, a slot is whole."""
    floor: Array
    """The least that a device must have free, for as many of the amounts as matter."""
    tolerates: Array
    """The bits of TAGS that may be set."""
    doubtful: Array
    """The memory verdict is other than FITS."""
    grouping: Array
    groupings: frozenset[Grouping]
    ranks: int
    """Where devices are counted in replicas, the node must have this many real ones; or 0."""


def asks_for(
    table: DeviceTable, dialects: Dialects, demand: Demand, check: MemoryCheck | None
) -> tuple[Ask, ...]:
    return _asks(table, len(table.hardware.values), dialects, demand, check)


def main_ask(asks: tuple[Ask, ...]) -> Ask:
    """The one that stands for the pod: its main container with the most devices."""
    return max(asks, key=lambda ask: (ask.want.lifetime, ask.want.count))


@lru_cache(maxsize=1024)
def _asks(
    table: DeviceTable, types: int, dialects: Dialects, demand: Demand, check: MemoryCheck | None
) -> tuple[Ask, ...]:
    dialect = dialects[table.kind.dialect]
    # The trainer is the main container with the most devices. Helpers beside it are not judged.
    trainer = max(demand.wants, key=lambda want: (want.lifetime is Lifetime.APP, want.count))
    offers = {
        want: [
            _offer(dialect, demand, want, hardware, check if want is trainer else None)
            for hardware in table.hardware.values[:types]
        ]
        for want in demand.wants
    }
    if table.kind.counted:
        by_type = zip(*offers.values(), strict=True)
        at = demand.wants.index(trainer)
        replicated = any(hardware.slots > 1 for hardware in table.hardware.values)
        ranks = trainer.count if replicated and check and check.enforced else 0
        return (_ask(table, trainer, [_as_one(demand, each, at) for each in by_type], ranks),)
    return tuple(_ask(table, want, each) for want, each in offers.items())


def _as_one(demand: Demand, offers: tuple[Offer, ...], trainer: int) -> Offer:
    """Where only counts matter, a pod's containers amount to one want of their peak."""
    shares = [offer.share for offer in offers if offer.share]
    if len(shares) < len(offers):
        return next(offer for offer in offers if offer.share is None)
    count = peak(
        (want.lifetime, share.count) for want, share in zip(demand.wants, shares, strict=True)
    )
    return Offer(replace(shares[trainer], count=count), memory=offers[trainer].memory)


def _offer(
    dialect: Dialect, demand: Demand, want: Want, hardware: Hardware, check: MemoryCheck | None
) -> Offer:
    accelerator = recognise(hardware.model, hardware.memory_mib * hardware.unit_mib)
    name = accelerator.display_name if accelerator else hardware.model or "these devices"
    auto_bytes = 0
    if check and check.sizes_slice:
        # A job that needs more than the device gets all of it, and the verdict on that.
        auto_bytes = min(check.training.slice_bytes(accelerator), hardware.usable_bytes)
    share = dialect.share(demand, want, hardware, auto_bytes)
    if isinstance(share, Refusal):
        return Offer(reason=Reason("unsupported", share.text))
    if share.memory_mib > hardware.memory_mib:
        asked, has = (each * hardware.unit_mib for each in (share.memory_mib, hardware.memory_mib))
        text = f"asks for {asked} MiB per device, exceeding the {has} MiB on {name}"
        return Offer(reason=Reason("too_small", text))
    if share.cores > hardware.cores or share.ai_cpus > hardware.ai_cpus:
        return Offer(reason=Reason("too_small", f"asks for more cores than {name} has"))
    if check is None:
        return Offer(share)
    usable = hardware.usable_bytes
    if share.cap_bytes and share.cap_bytes < (usable or hardware.memory_mib * MIB):
        usable, name = share.cap_bytes, f"its slice of {name}"
    judgement = check.training.judge(accelerator, usable)
    verdict = judgement.verdict if usable else None
    memory = MemoryFinding(verdict, judgement.need_bytes, usable, accelerator, name)
    if verdict is Verdict.EXCEEDS and check.enforced:
        return Offer(reason=Reason("memory", memory.text), memory=memory)
    return Offer(share, memory=memory)


def _ask(table: DeviceTable, want: Want, offers: list[Offer], ranks: int = 0) -> Ask:
    rows = [_UNSERVED] + [
        _columns(table, hardware, offer)
        for hardware, offer in zip(table.hardware.values, offers, strict=False)
    ]
    served, count, tolerates, doubtful, grouping, *amounts = np.array(rows, np.int32).T
    uses_ai_cpus = any(offer.share.ai_cpus for offer in offers if offer.share)
    return Ask(
        want=want,
        offers=(Offer(), *offers),
        books=any(offer.share.count for offer in offers if offer.share),
        served=served.astype(bool),
        count=count.copy(),
        takes=np.array(amounts[TAGS:]),
        part=np.array([0.0, *map(partial(_part, table), table.hardware.values, offers)]),
        floor=np.array(amounts[: TAGS if uses_ai_cpus else AI_CPUS]),
        tolerates=tolerates.copy(),
        doubtful=doubtful.astype(bool),
        grouping=grouping.copy(),
        groupings=frozenset(offer.share.grouping for offer in offers if offer.share)
        - {Grouping.ANY},
        ranks=ranks,
    )


def _part(table: DeviceTable, hardware: Hardware, offer: Offer) -> float:
    share = offer.share
    if share is None:
        return 0.0
    if share.exclusive or table.kind.counted or hardware.slots <= 1:
        return 1.0
    return max(share.memory_mib / (hardware.memory_mib or 1), share.cores / (hardware.cores or 1))


_UNSERVED = (0, 1, 0, 0, 0, *[_NEVER] * TAGS, *[0] * (TAGS + 1))


def _columns(table: DeviceTable, hardware: Hardware, offer: Offer) -> tuple[int, ...]:
    share = offer.share
    if share is None:
        return _UNSERVED
    tag = table.tag(share.policy, share.exclusive)
    tolerates = 0 if share.exclusive else tag * ((1 << TAG_BITS) - 1)
    doubtful = offer.memory is not None and offer.memory.verdict is not Verdict.FITS
    floor = (
        share.memory_mib,
        max(share.cores, share.needs_spare_cores),
        max(hardware.slots, 1) if share.exclusive else 1,
        share.ai_cpus,
    )
    takes = (share.memory_mib, share.cores, 1, share.ai_cpus, tag)
    return (1, min(share.count, _NEVER), tolerates, doubtful, share.grouping, *floor, *takes)
