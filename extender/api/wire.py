"""Messages to and from the bytes that travel."""

import gzip
from collections.abc import Sequence
from typing import NamedTuple

import msgspec
from google.protobuf import json_format
from google.protobuf.message import DecodeError, Message

from extender.api.json_mapping import json_fields
from extender.errors import BadInput

# Below this, compression saves less than a packet.
COMPRESS_FROM_BYTES = 1400


class Format(NamedTuple):
    json: bool = False
    accepts_gzip: bool = False


class Body(NamedTuple):
    content: bytes
    gzipped: bool = False


def decode(message_type: type[Message], chunks: Sequence[bytes], form: Format) -> Message:
    """A request comes in the pieces that it arrived in: joining a large one takes time."""
    content = b"".join(chunks)
    try:
        if not form.json:
            return message_type.FromString(content)
        text = content.decode("utf-8-sig").strip() or "{}"
        if not text.startswith("{"):
            raise BadInput("the request must be a JSON object")
        return json_format.Parse(text, message_type())
    except (DecodeError, json_format.ParseError, UnicodeDecodeError) as error:
        cause = " ".join(str(error).split())
        raise BadInput(
            f"the request is not a valid {message_type.__name__}: {cause:.400}"
        ) from None


def encode(message: Message, form: Format) -> Body:
    if not form.json:
        return compress(message.SerializeToString(), form)
    return compress(msgspec.json.encode(json_fields(message)), form)


def compress(content: bytes, form: Format) -> Body:
    if form.accepts_gzip and len(content) >= COMPRESS_FROM_BYTES:
        return Body(gzip.compress(content, compresslevel=3, mtime=0), gzipped=True)
    return Body(content)
