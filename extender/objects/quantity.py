"""Kubernetes resource quantities.

The client library's parser takes `NaN` and `1e999999`, and is too slow to import for `plan`.
"""

import math
import re
from fractions import Fraction
from functools import lru_cache

from extender.errors import BadInput

# The API server sends text; a manifest may hold bare numbers.
Quantity = str | int | float

LARGEST = 2**63 - 1

_FORM = re.compile(
    r"\+?(\d{1,40}\.?\d{0,40}|\.\d{1,40})(?:[eE]([+-]?\d{1,2})|([KMGTPE]i|[numkMGTPE]))?"
)
_SCALES: dict[str | None, Fraction] = {
    None: Fraction(1),
    **{unit: Fraction(1000) ** power for power, unit in enumerate("num kMGTPE", -3)},
    **{f"{unit}i": Fraction(1024) ** power for power, unit in enumerate("KMGTPE", 1)},
}


@lru_cache(maxsize=4096)
def amount(quantity: Quantity, per_unit: int = 1) -> int:
    """The quantity times `per_unit`, rounded up and capped at 63 bits, as Kubernetes does."""
    match = _FORM.fullmatch(str(quantity))
    if match is None:
        raise BadInput(f"{str(quantity)[:40]!r} is not a quantity, such as 8, 500m or 16Gi")
    number, exponent, unit = match.groups()
    scale = Fraction(10) ** int(exponent) if exponent else _SCALES[unit]
    return min(math.ceil(Fraction(number) * scale * per_unit), LARGEST)
