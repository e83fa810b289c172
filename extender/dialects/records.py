"""Reading what plugins write: `a,b,c:` records, `;` between containers, and bounded values."""

from collections.abc import Callable, Collection, Hashable, Iterable
from functools import lru_cache
from operator import attrgetter

from msgspec.structs import replace

from extender.hardware.device import Device, Inventory

MAX_DEVICES = 256
MAX_NUMBER = 2**30 - 1
MAX_TEXT = 200

# Go's strconv.ParseBool
TRUE = ("true", "True", "TRUE", "t", "T", "1")
FALSE = ("false", "False", "FALSE", "f", "F", "0")


class Damaged(ValueError):
    """A plugin's or a scheduler's text cannot be read."""


def number(value: str | int, least: int = 0) -> int:
    try:
        parsed = int(value)
    except ValueError:
        raise Damaged(f"{value!r:.40} is not a number") from None
    if not least <= parsed <= MAX_NUMBER:
        raise Damaged(f"{value!r:.40} is out of range")
    return parsed


def flag(text: str) -> bool:
    if text not in TRUE and text not in FALSE:
        raise Damaged(f"{text!r:.40} is neither true nor false")
    return text in TRUE


def identifier(text: str) -> str:
    """A device's id, which must survive being written into an assignment."""
    if not 0 < len(text) <= MAX_TEXT or any(mark in text for mark in ",:;"):
        raise Damaged(f"{text!r:.40} is not a device id")
    return text


def listed(text: str) -> list[str]:
    """The entries of a comma-separated list that a person may have typed."""
    return [entry for part in text.split(",") if (entry := part.strip())]


def records(text: str, widths: Collection[int]) -> list[list[str]]:
    *whole, rest = text.strip().split(":")
    found = [record.split(",") for record in whole if record]
    if rest:
        # The last colon is optional upstream. Without it, only a record that ends like the first
        # one can be told from a record that was cut.
        last = rest.split(",")
        if not found or (len(last), last[-1]) != (len(found[0]), found[0][-1]):
            raise Damaged("its last record is cut short")
        found.append(last)
    for fields in found:
        if len(fields) not in widths:
            expected = " or ".join(map(str, widths))
            raise Damaged(f"a record has {len(fields)} fields, not {expected}")
    return found


def joined(rows: Iterable[Iterable[object]]) -> str:
    return "".join(",".join(map(str, fields)) + ":" for fields in rows)


def in_order(devices: Iterable[Device]) -> tuple[Device, ...]:
    ordered = tuple(sorted(devices, key=attrgetter("index")))
    if len(ordered) > MAX_DEVICES:
        raise Damaged(f"it lists more than {MAX_DEVICES} devices")
    for field in ("id", "index"):
        if len(set(map(attrgetter(field), ordered))) < len(ordered):
            raise Damaged(f"two devices have one {field}")
    return ordered


@lru_cache(maxsize=8192)
def registered(
    blank: Inventory, source: str, fill: Callable[..., Inventory], *texts: Hashable
) -> Inventory:
    """`fill(blank, *texts)`, remembered: most node events change a lock or a handshake only."""
    try:
        return fill(blank, *texts)
    except Damaged as damage:
        return replace(blank, problem=f"cannot parse {source}", note=f"{source}: {damage}")
