"""Predicted against measured memory, as an SVG."""

import math
from collections.abc import Sequence
from html import escape
from itertools import cycle

from benchmarks.accuracy.report import Result
from benchmarks.accuracy.runs import is_scored, measured_gib

_SIDE, _LEFT, _TOP = 480, 64, 20
_LEAST_GIB, _MOST_GIB = 0.5, 256
_COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9")


def plot(results: Sequence[Result]) -> str:
    scored = [(row, said) for row, said in results if is_scored(row) and "verdict" in said]
    frameworks = sorted({str(row.get("framework")) for row, _ in scored})
    colours = dict(zip(frameworks, cycle(_COLOURS)))
    marks = [
        _dot(_x(size), _y(said[f"{counter}_gib"]), colours[str(row.get("framework"))])
        for row, said in scored
        for counter, size in measured_gib(row).items()
    ]
    for line, (name, colour) in enumerate(colours.items()):
        y = _TOP + 22 + 20 * line
        marks += _dot(_LEFT + 20, y, colour), _text(_LEFT + 32, y + 4, escape(name), "start")
    width, height = _LEFT + _SIDE + 24, _TOP + _SIDE + 52
    return "\n".join(
        (
            f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width} {height}" '
            f'width="{width}" font-family="sans-serif" font-size="13" fill="#333">',
            "<title>Predicted against measured peak memory</title>",
            '<rect width="100%" height="100%" fill="#fff"/>',
            *_axes(),
            *marks,
            "</svg>\n",
        )
    )


def _axes() -> list[str]:
    least, most = _LEAST_GIB, _MOST_GIB
    parts = []
    for size in (2**power for power in range(9)):
        parts += (
            _line(size, least, size, most, "#e8e8e8"),
            _line(least, size, most, size, "#e8e8e8"),
            _text(_x(size), _TOP + _SIDE + 18, str(size)),
            _text(_LEFT - 8, _y(size) + 4, str(size), "end"),
        )
    return [
        *parts,
        _line(least, least, most, most, "#555"),
        _line(least, least * 1.2, most / 1.2, most, "#bbb"),
        _line(least / 0.8, least, most, most * 0.8, "#bbb"),
        _text(_LEFT + _SIDE - 8, _TOP + _SIDE - 12, "grey lines: 20% either way", "end"),
        _text(_LEFT + _SIDE / 2, _TOP + _SIDE + 42, "Measured peak, GiB"),
        f'<g transform="rotate(-90)">{_text(-_TOP - _SIDE / 2, 20, "Predicted peak, GiB")}</g>',
    ]


def _along(size_gib: float) -> float:
    return _SIDE * math.log(size_gib / _LEAST_GIB) / math.log(_MOST_GIB / _LEAST_GIB)


def _x(size_gib: float) -> float:
    return _LEFT + _along(size_gib)


def _y(size_gib: float) -> float:
    return _TOP + _SIDE - _along(size_gib)


def _dot(x: float, y: float, colour: str) -> str:
    return f'<circle cx="{x:.1f}" cy="{y:.1f}" r="3.5" fill="{colour}" fill-opacity=".7"/>'


def _line(x1_gib: float, y1_gib: float, x2_gib: float, y2_gib: float, colour: str) -> str:
    ends = f"M{_x(x1_gib):.1f} {_y(y1_gib):.1f}L{_x(x2_gib):.1f} {_y(y2_gib):.1f}"
    return f'<path d="{ends}" stroke="{colour}"/>'


def _text(x: float, y: float, words: str, anchor: str = "middle") -> str:
    return f'<text x="{x:.1f}" y="{y:.1f}" text-anchor="{anchor}">{words}</text>'
