"""Reading the keys of a spec as people type them, with errors that name the key."""

import difflib
import re
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from extender.errors import BadInput

Reader = Callable[[Any, str], Any]
"""Takes a value and the path of its key; gives the clean value or raises `BadInput`."""

_COUNT = re.compile(r"(\d{1,3}(?:,\d{3}){1,5}|\d[\d_]{0,20})(?:\.0)?\s*(k|ki|m|mi)?")
_SUFFIXES = {None: 1, "k": 1 << 10, "ki": 1 << 10, "m": 1 << 20, "mi": 1 << 20}
_FLAGS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}


def folded(name: object) -> str:
    """A name without its case and separators, so that `seq_len` is `seqLen`."""
    return re.sub(r"[\s_-]", "", str(name)[:100].lower())


def shown(value: object) -> str:
    """A user's value for an error message: quoted, and never long."""
    if isinstance(value, Mapping):
        return "a mapping"
    if isinstance(value, list | tuple):
        return "a list"
    text = "nothing" if value is None else repr(value)
    return text if len(text) <= 60 else text[:57] + "..."


def nearest(name: object, known: Iterable[str]) -> str:
    by_folded = {folded(each): each for each in known}
    return by_folded[difflib.get_close_matches(folded(name), by_folded, n=1, cutoff=0)[0]]


def count(most: int, least: int = 1) -> Reader:
    """A whole number, which may be written `8k` (8192) or `8,192`."""

    def read(value: Any, path: str) -> int:
        number = value
        if isinstance(value, str) and (match := _COUNT.fullmatch(value.strip().lower())):
            number = int(re.sub("[,_]", "", match[1])) * _SUFFIXES[match[2]]
        elif isinstance(value, float) and value.is_integer():
            number = int(value)
        if type(number) is not int or not least <= number <= most:
            raise BadInput(
                f"{path} must be a whole number from {least} to {most:,}, got {shown(value)}"
            )
        return number

    return read


def real(least: float, most: float) -> Reader:
    def read(value: Any, path: str) -> float:
        if isinstance(value, str) and re.fullmatch(r"\d*\.?\d+", value.strip()[:40]):
            value = float(value.strip()[:40])
        if type(value) not in (int, float) or not least <= value <= most:
            raise BadInput(f"{path} must be a number from {least} to {most}, got {shown(value)}")
        return float(value)

    return read


def flag(value: Any, path: str) -> bool:
    if (answer := _FLAGS.get(folded(value))) is None:
        raise BadInput(f"{path} must be true or false, got {shown(value)}")
    return answer


def text(value: Any, path: str) -> str:
    if not isinstance(value, str) or len(value) > 100 or not value.isprintable():
        raise BadInput(f"{path} must be one line of at most 100 characters, got {shown(value)}")
    return value


def choice(*names: str, also: Mapping[str, str] | None = None) -> Reader:
    """One of `names`, or another spelling of one from `also`."""
    spellings = {folded(name): name for name in names}
    spellings |= {folded(other): name for other, name in (also or {}).items()}

    def read(value: Any, path: str) -> str:
        if (name := spellings.get(folded(value))) is None:
            raise BadInput(f"{path} must be one of {', '.join(names)}, got {shown(value)}")
        return name

    return read


def several(read_one: Reader, most: int) -> Reader:
    """A list, or its items in one text with commas between."""

    def read(value: Any, path: str) -> tuple[Any, ...]:
        items = value.split(",") if isinstance(value, str) else value
        if not isinstance(items, list | tuple) or len(items) > most:
            raise BadInput(f"{path} must be a list of at most {most} items, got {shown(value)}")
        return tuple(read_one(item, path) for item in items)

    return read


class Section:
    """A mapping whose keys are the camelCase forms of a dataclass's fields."""

    def __init__(self, **readers: Reader) -> None:
        self._readers = readers
        self.keys = {name: re.sub(r"_(.)", lambda m: m[1].upper(), name) for name in readers}
        self._names = {folded(name): name for name in readers}
        self._elsewhere: dict[str, str] = {}

    def point_to(self, key: str, inner: "Section") -> None:
        """Let an error send the user to `key` when one of its keys is written out here."""
        hints = {folded(each): each for each in inner.keys.values()} | inner._elsewhere
        self._elsewhere = {name: f"{key}.{each}" for name, each in hints.items()} | self._elsewhere

    def also_called(self, names: Mapping[str, str]) -> None:
        """Let an error give our key for other tools' names, which look nothing like it."""
        self._elsewhere |= {folded(name): key for key in names for name in names[key].split()}

    def __call__(self, mapping: Any, path: str) -> dict[str, Any]:
        if not isinstance(mapping, Mapping):
            raise BadInput(f"{path or 'the spec'} must be a mapping of keys, got {shown(mapping)}")
        prefix = f"{path}." if path else ""
        values = {}
        for key, value in mapping.items():
            name = self._names.get(folded(key))
            if name is None:
                known = self._elsewhere.get(folded(key)) or nearest(key, self.keys.values())
                unknown = shown(f"{prefix}{key}")
                raise BadInput(f"unknown key {unknown}; did you mean {prefix}{known}?")
            if name in values:
                raise BadInput(f"{prefix}{self.keys[name]} is given twice")
            if value is not None:
                values[name] = self._readers[name](value, prefix + self.keys[name])
        return values

    def written(self, record: object, defaults: Mapping[str, Any]) -> dict[str, Any]:
        """The keys of `record` that differ from `defaults`, ready for YAML."""
        return {
            key: list(value) if isinstance(value, tuple) else value
            for name, key in self.keys.items()
            if (value := getattr(record, name)) != defaults.get(name)
        }
