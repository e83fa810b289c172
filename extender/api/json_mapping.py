"""The proto JSON mapping, with fields at their default value shown.

The library's printer inspects every field of every message again, which is most of the time of a
large reply. This works out once for each type what to do, and gives the same result.
"""

import math
from collections.abc import Callable
from ctypes import c_float
from functools import cache, lru_cache, partial
from typing import Any

from google.protobuf.descriptor import Descriptor, FieldDescriptor
from google.protobuf.json_format import MessageToDict
from google.protobuf.message import Message

Convert = Callable[[Any], Any]

_AS_THEY_ARE = (
    FieldDescriptor.TYPE_STRING,
    FieldDescriptor.TYPE_BOOL,
    FieldDescriptor.TYPE_INT32,
    FieldDescriptor.TYPE_SINT32,
    FieldDescriptor.TYPE_UINT32,
)


def json_fields(message: Message) -> dict[str, Any]:
    fields: dict[str, Any] = _converter(message.DESCRIPTOR)(message)
    return fields


@cache
def _converter(descriptor: Descriptor) -> Convert:
    if descriptor.file.package == "google.protobuf" or not all(map(_is_plain, descriptor.fields)):
        return partial(MessageToDict, always_print_fields_with_no_presence=True)
    steps = [
        (field.name, field.json_name, field.has_presence, _field_converter(field))
        for field in descriptor.fields
    ]

    def convert(message: Message) -> dict[str, Any]:
        return {
            key: change(getattr(message, name)) if change else getattr(message, name)
            for name, key, optional, change in steps
            if not optional or message.HasField(name)
        }

    return convert


def _is_plain(field: FieldDescriptor) -> bool:
    """Types with other fields are small or rare, and are left to the library."""
    if field.message_type:
        return not field.message_type.GetOptions().map_entry
    converted = (field.TYPE_ENUM, field.TYPE_DOUBLE, field.TYPE_FLOAT, field.TYPE_UINT64)
    return field.type in (*_AS_THEY_ARE, *converted)


def _field_converter(field: FieldDescriptor) -> Convert | None:
    changes: dict[int, Convert] = {
        field.TYPE_MESSAGE: json_fields,
        field.TYPE_DOUBLE: _double,
        field.TYPE_FLOAT: _float,
        field.TYPE_UINT64: str,
    }
    if field.enum_type:
        names = {value.number: value.name for value in field.enum_type.values}
        changes[field.TYPE_ENUM] = lambda number: names.get(number, number)
    change = changes.get(field.type)
    if not field.is_repeated:
        return change
    # A slice copies a repeated field in one native call, where iterating makes one for each item.
    if change is None:
        return lambda values: values[:]
    return lambda values: list(map(change, values[:]))


@lru_cache(maxsize=4096)
def _float(value: float) -> float | str:
    """The shortest decimal that reads back as the same 32 bits: 0.1, not 0.10000000149."""
    for digits in range(6, 10):
        if c_float(short := float(f"{value:.{digits}g}")).value == value:
            return _double(short)
    return _double(value)


def _double(value: float) -> float | str:
    if math.isfinite(value):
        return value
    return "NaN" if math.isnan(value) else "Infinity" if value > 0 else "-Infinity"
