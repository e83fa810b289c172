"""Where racks, nodes and devices are on the map.

Positions follow from names and device counts alone, so nothing moves as pods come and go.
"""

import re
from collections import defaultdict
from collections.abc import Mapping
from math import ceil, sqrt
from typing import NamedTuple

DEVICE_SIZE = 40
DEVICE_PITCH = 44
DEVICE_COLUMNS = 8
FOCUS_MARGIN = 60

_NODE_MARGIN = 8
_NODE_TITLE = 26
_NODE_BUS = 14  # room under the devices for the links between them
_NODE_WIDTH = 2 * _NODE_MARGIN + (DEVICE_COLUMNS - 1) * DEVICE_PITCH + DEVICE_SIZE
_NODE_GAP = 6
_RACK_MARGIN = 12
_RACK_GAP = 76  # holds the next rack's title
_TALLEST_RACK = 10  # nodes; more are set in columns
_MAP_ASPECT = 1.6


class Frame(NamedTuple):
    x: int
    y: int
    width: int
    height: int

    @property
    def centre(self) -> tuple[int, int]:
        return self.x + self.width // 2, self.y + self.height // 2

    def grown(self, margin: int) -> "Frame":
        x, y, width, height = self
        return Frame(x - margin, y - margin, width + 2 * margin, height + 2 * margin)

    def moved(self, x: int, y: int) -> "Frame":
        return Frame(self.x + x, self.y + y, self.width, self.height)


class Footprint(NamedTuple):
    """All that the layout knows of a node."""

    rack: str
    devices: int


class Layout:
    """`racks` and `nodes` are in reading order, with the nodes of no rack last."""

    def __init__(self, footprints: Mapping[str, Footprint]) -> None:
        members: defaultdict[str, list[str]] = defaultdict(list)
        for name in sorted(footprints, key=_natural):
            members[footprints[name].rack].append(name)
        names = sorted(members, key=lambda rack: (not rack, _natural(rack)))
        insides = [_stack([footprints[node].devices for node in members[rack]]) for rack in names]
        frames = _shelve([_extent(inside, _RACK_MARGIN) for inside in insides])

        self.bounds = _extent(frames, 0)
        self.racks = dict(zip(names, frames, strict=True))
        self.nodes = {
            node: frame.moved(rack.x, rack.y)
            for name, rack, inside in zip(names, frames, insides, strict=True)
            for node, frame in zip(members[name], inside, strict=True)
        }


def device_frame(node: Frame, position: int) -> Frame:
    row, column = divmod(position, DEVICE_COLUMNS)
    x, y = node.x + _NODE_MARGIN + column * DEVICE_PITCH, node.y + _NODE_TITLE + row * DEVICE_PITCH
    return Frame(x, y, DEVICE_SIZE, DEVICE_SIZE)


def _natural(name: str) -> tuple[str, str]:
    """node-2 comes before node-10."""
    return re.sub(r"\d+", lambda digits: digits[0].zfill(12), name), name


def _stack(device_counts: list[int]) -> list[Frame]:
    """A rack's nodes, top to bottom, from the rack's corner."""
    count = len(device_counts)
    tallest = max(_TALLEST_RACK, ceil(sqrt(3 * count)))
    per_column = ceil(count / ceil(count / tallest))
    frames, y = [], 0
    for position, devices in enumerate(device_counts):
        column, row = divmod(position, per_column)
        y = y if row else _RACK_MARGIN
        rows = max(ceil(devices / DEVICE_COLUMNS), 1)
        height = _NODE_TITLE + (rows - 1) * DEVICE_PITCH + DEVICE_SIZE + _NODE_BUS
        x = _RACK_MARGIN + column * (_NODE_WIDTH + _RACK_MARGIN)
        frames.append(Frame(x, y, _NODE_WIDTH, height))
        y += height + _NODE_GAP
    return frames


def _shelve(sizes: list[Frame]) -> list[Frame]:
    """Racks in rows, as many to a row as shows them largest on a wide screen."""
    area = sum((size.width + _RACK_GAP) * (size.height + _RACK_GAP) for size in sizes)
    pitch = _NODE_WIDTH + 2 * _RACK_MARGIN + _RACK_GAP
    columns = int(sqrt(area * _MAP_ASPECT) / pitch)

    def screen_height(frames: list[Frame]) -> float:
        extent = _extent(frames, 0)
        return max(extent.width / _MAP_ASPECT, extent.height)

    widths = (pitch * (columns + more) for more in range(-1, 3))
    return min((_rows(sizes, width) for width in widths), key=screen_height)


def _rows(sizes: list[Frame], width: int) -> list[Frame]:
    frames, x, y, bottom = [], 0, 0, 0
    for size in sizes:
        if x and x + size.width > width:
            x, y = 0, bottom + _RACK_GAP
        frames.append(size.moved(x, y))
        x, bottom = x + size.width + _RACK_GAP, max(bottom, y + size.height)
    return frames


def _extent(frames: list[Frame], margin: int) -> Frame:
    width = max((frame.x + frame.width for frame in frames), default=0)
    height = max((frame.y + frame.height for frame in frames), default=0)
    return Frame(0, 0, width + margin, height + margin)
