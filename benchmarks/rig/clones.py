"""Copies of a stored pod, written straight to etcd: many times quicker than creating each.

The API server reads JSON from etcd as well as protobuf, and serves these as any others.
"""

from base64 import b64encode
from collections.abc import Iterable, Mapping
from itertools import islice
from uuid import uuid4

import aiohttp
import msgspec

from extender.sandbox.control_plane import ControlPlane
from extender.sandbox.nodes import Manifest

_OPERATIONS_PER_TRANSACTION = 128


async def store(
    plane: ControlPlane, original: Manifest, nodes_by_name: Mapping[str, str], watched: bool = True
) -> None:
    """The writes of one transaction share a version, and a watcher may be sent only the first.

    So they go in bulk only if nobody is watching.
    """

    def put(name: str, node: str) -> Manifest:
        metadata = {**original["metadata"], "name": name, "uid": str(uuid4())}
        del metadata["resourceVersion"]
        clone = {**original, "metadata": metadata, "spec": {**original["spec"], "nodeName": node}}
        return {"requestPut": {"key": _key(name), "value": _text(msgspec.json.encode(clone))}}

    puts = (put(*entry) for entry in nodes_by_name.items())
    await _transact(plane, puts, 1 if watched else _OPERATIONS_PER_TRANSACTION)


async def remove(plane: ControlPlane, names: Iterable[str]) -> None:
    await _transact(plane, ({"requestDeleteRange": {"key": _key(name)}} for name in names), 1)


async def _transact(plane: ControlPlane, operations: Iterable[Manifest], at_once: int) -> None:
    remaining = iter(operations)
    async with aiohttp.ClientSession(plane.etcd_url, raise_for_status=True) as session:
        while batch := list(islice(remaining, at_once)):
            async with session.post("/v3/kv/txn", json={"success": batch}) as response:
                await response.read()


def _key(name: str) -> str:
    return _text(f"/registry/pods/default/{name}".encode())


def _text(data: bytes) -> str:
    return b64encode(data).decode()
