"""The match expressions of label and node selectors."""

from collections.abc import Mapping, Sequence
from typing import Any

Terms = Sequence[Mapping[str, Any]]


def all_hold(rules: Terms, labels: Mapping[str, str]) -> bool:
    return all(
        _holds(rule.get("operator"), labels.get(rule.get("key", "")), rule.get("values") or ())
        for rule in rules
    )


def _holds(operator: str | None, value: str | None, values: Sequence[str]) -> bool:
    match operator:
        case "In" | "NotIn":
            return (value in values) == (operator == "In")
        case "Exists" | "DoesNotExist":
            return (value is not None) == (operator == "Exists")
    try:
        difference = int(value or "") - int(values[0])
    except (ValueError, IndexError):
        return False
    return difference > 0 if operator == "Gt" else difference < 0
