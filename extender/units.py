"""Sizes in bytes, and how people read them."""

MIB = 1 << 20
GIB = 1 << 30


def gib(size_bytes: float) -> str:
    """`131 GiB`; below ten, where a whole number would mislead, `4.6 GiB`."""
    size = size_bytes / GIB
    return f"{round(size, 1):g} GiB" if size < 10 else f"{size:.0f} GiB"
