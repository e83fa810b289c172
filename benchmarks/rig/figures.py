"""A figure beside its target."""


def at_most(ratio: float, target: float) -> str:
    return f"{ratio:.2f} (at most {target:g}: {'met' if ratio <= target else 'MISSED'})"


def at_least(ratio: float, target: float) -> str:
    return f"{ratio:.2f} (at least {target:g}: {'met' if ratio >= target else 'MISSED'})"
