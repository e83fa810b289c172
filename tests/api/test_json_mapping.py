import math
import random

import pytest
from google.protobuf.json_format import MessageToDict

from extender.api.json_mapping import json_fields
from extender.api.methods import METHODS


def scalar(field, chance):
    if field.enum_type:
        return chance.choice([*field.enum_type.values_by_number, 99])
    reals = [0.0, 0.1, -3.0, 8e10, 1 / 3, math.inf, -math.inf, math.nan]
    choices = {
        field.TYPE_STRING: ["", 'a"\n节'],
        field.TYPE_BYTES: [b"", b"\xff\0"],
        field.TYPE_BOOL: [False, True],
        field.TYPE_DOUBLE: reals,
        field.TYPE_FLOAT: reals,
        field.TYPE_UINT64: [0, 2**64 - 1],
    }
    return chance.choice(choices.get(field.type, [0, 7, 2**31 - 1]))


def fill(message, chance, depth=0):
    message.SetInParent()
    for field in message.DESCRIPTOR.fields:
        if depth > 4 or chance.random() < 0.2:
            continue
        value, inner = getattr(message, field.name), field.message_type
        if inner and inner.GetOptions().map_entry:
            key, held = inner.fields
            if not held.message_type:
                value[scalar(key, chance)] = scalar(held, chance)
        elif field.is_repeated:
            for _ in range(2):
                if inner:
                    fill(value.add(), chance, depth + 1)
                else:
                    value.append(scalar(field, chance))
        elif inner:
            fill(value, chance, depth + 1)
        else:
            setattr(message, field.name, scalar(field, chance))
    return message


@pytest.mark.parametrize("name", METHODS)
def test_every_reply_maps_as_the_library_maps_it(name):
    reply_type = METHODS[name].response_type

    for reply in [reply_type(), *(fill(reply_type(), random.Random(seed)) for seed in range(20))]:
        assert json_fields(reply) == MessageToDict(reply, always_print_fields_with_no_presence=True)
