"""Reading what `kubectl get nodes,pods -A -o json` wrote, or `-o yaml`."""

import codecs
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import click
import msgspec

from extender.errors import BadInput
from extender.units import GIB, MIB

MAX_BYTES = 2 * GIB
# YAML is read about a hundred times more slowly.
MAX_YAML_BYTES = 32 * MIB

_HOW = "make one with `kubectl get nodes,pods -A -o json`"


class _List(msgspec.Struct):
    kind: str = ""
    # Decoded one at a time: as plain objects, a whole cluster would take gigabytes.
    items: list[msgspec.Raw] | None = None


def read_dump(path: Path) -> Iterator[dict[str, Any]]:
    """Its objects, each with a `kind`."""
    nodes = 0
    for position, (kind, item) in enumerate(_items(path, _read(path)), 1):
        # The API server's own lists give the kind once, as in NodeList.
        if not isinstance(item, dict) or not item.setdefault("kind", kind.removesuffix("List")):
            raise BadInput(f"item {position} of {path} is not a Kubernetes object; {_HOW}")
        nodes += item["kind"] == "Node"
        yield item
    if not nodes:
        raise BadInput(f"{path} holds no nodes; {_HOW}")


def _read(path: Path) -> bytes:
    too_large = BadInput(f"{path} is larger than the limit of {MAX_BYTES // GIB} GiB")
    try:
        if path.is_file() and path.stat().st_size > MAX_BYTES:
            raise too_large
        with click.open_file(path, "rb") as file:
            pieces: list[bytes] = []
            while piece := file.read(64 * MIB):
                pieces.append(piece)
                if sum(map(len, pieces)) > MAX_BYTES:
                    raise too_large
    except OSError as error:
        raise BadInput(f"cannot read {path}: {error.strerror}") from error
    content = b"".join(pieces)
    if content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        raise BadInput(f"{path} is UTF-16, as PowerShell's > writes it; save it as UTF-8")
    return content.removeprefix(codecs.BOM_UTF8)


def _items(path: Path, content: bytes) -> Iterator[tuple[str, Any]]:
    if content[:4096].lstrip().startswith(b"{"):
        try:
            whole = msgspec.json.decode(content, type=_List)
            for item in [content] if whole.items is None else whole.items:
                yield whole.kind, msgspec.json.decode(item)
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
            raise BadInput(f"{path} is not a cluster's JSON ({error}); {_HOW}") from error
        return

    from extender.documents import read_documents

    for document in read_documents(content, str(path), max_bytes=MAX_YAML_BYTES):
        items = document.get("items") if isinstance(document, dict) else None
        if isinstance(items, list):
            yield from ((str(document.get("kind", "")), item) for item in items)
        else:
            yield "", document
