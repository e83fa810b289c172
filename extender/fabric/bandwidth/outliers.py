"""Tests for a value that does not belong with the others."""

from collections.abc import Sequence
from math import sqrt
from statistics import fmean

# Dixon's critical values at 99.5%, in thousandths, for 3 to 100 values, as msprof-analyze has them.
_DIXON_TABLE = """
    994 920 823 744 680 723 676 638 707 675 649 672 649 629 611 595 580 568 556 545 536 526 519 510
    503 496 489 484 478 473 468 463 458 454 450 446 442 439 435 432 429 425 423 420 417 414 412 409
    407 405 402 400 398 396 394 392 391 388 387 385 383 382 380 379 377 376 374 372 371 370 368 368
    366 365 364 363 361 360 359 358 356 356 355 353 352 352 351 350 349 348 347 346 345 344 344 343
    341 341
"""
_DIXON = {size: int(text) / 1000 for size, text in enumerate(_DIXON_TABLE.split(), 3)}


def low_outliers(values: Sequence[float]) -> list[int]:
    """Their positions: by Dixon's test up to 100 values, and by three sigma above that."""
    if len(values) > max(_DIXON):
        return high_outliers([-value for value in values])
    if len(set(values)) < 4:
        return []
    ordered, size = sorted(values), len(values)
    # Dixon's ratios r10, r11, r21 and r22: larger samples look past a neighbour at either end.
    near = 1 if size <= 10 else 2
    far = -1 if size <= 7 else -2 if size <= 13 else -3
    gap, span = ordered[near] - ordered[0], ordered[far] - ordered[0]
    return [values.index(ordered[0])] if gap > _DIXON[size] * span else []


def high_outliers(values: Sequence[float]) -> list[int]:
    """The positions of values more than three sigma above the mean."""
    mean = fmean(values)
    sigma = sqrt(fmean((value - mean) ** 2 for value in values))
    return [position for position, value in enumerate(values) if value - mean > 3 * sigma]


def spread(values: Sequence[float]) -> float:
    mean = fmean(values)
    return (max(values) - min(values)) / mean if mean else 0.0
