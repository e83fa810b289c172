"""What kubectl would do, on plain dictionaries."""

import asyncio
import inspect
import time
from collections.abc import Awaitable, Callable, Iterable
from typing import Any, TypeVar

import msgspec

from extender.kube.client import Api
from extender.sandbox.nodes import Manifest

T = TypeVar("T")

WAIT_SECONDS = 60.0
_PARALLEL_WRITES = 16
_WRITE_TIMEOUT_SECONDS = 60.0


def collection_path(manifest: Manifest) -> str:
    version = manifest["apiVersion"]
    root = f"/apis/{version}" if "/" in version else f"/api/{version}"
    namespace = manifest["metadata"].get("namespace")
    kind = manifest["kind"].lower()
    plural = (
        f"{kind}es" if kind.endswith("s") else f"{kind[:-1]}ies" if kind[-1] == "y" else f"{kind}s"
    )
    return f"{root}/namespaces/{namespace}/{plural}" if namespace else f"{root}/{plural}"


def pod_path(name: str) -> str:
    """`name` is "namespace/pod", or a pod in the default namespace."""
    namespace, _, name = name.rpartition("/")
    return f"/api/v1/namespaces/{namespace or 'default'}/pods/{name}"


def node_path(name: str) -> str:
    return f"/api/v1/nodes/{name}"


async def eventually(
    probe: Callable[[], Awaitable[T | None] | T | None],
    what: str | Callable[[], str] = "the condition",
    timeout_seconds: float = WAIT_SECONDS,
) -> T:
    """Poll until `probe`, plain or async, gives something true, and return that."""
    deadline = time.monotonic() + timeout_seconds
    pause_seconds = 0.01
    while True:
        outcome = probe()
        found = await outcome if inspect.isawaitable(outcome) else outcome
        if found:
            return found
        if time.monotonic() > deadline:
            description = what if isinstance(what, str) else what()
            raise TimeoutError(f"waited {timeout_seconds:g} s for {description}")
        await asyncio.sleep(pause_seconds)
        pause_seconds = min(1.5 * pause_seconds, 0.25)


async def in_parallel(work: Callable[[Any], Awaitable[T]], items: Iterable[Any]) -> list[T]:
    """`work` on each item, a few at a time, with the results in order."""
    queue = enumerate(items)
    results: dict[int, T] = {}

    async def drain() -> None:
        for position, item in queue:
            results[position] = await work(item)

    await asyncio.gather(*(drain() for _ in range(_PARALLEL_WRITES)))
    return [results[position] for position in range(len(results))]


class Manifests:
    """The API server, in dictionaries. Errors are those of `Api`."""

    def __init__(self, api: Api) -> None:
        self.api = api

    async def get(self, path: str, **params: str) -> Manifest:
        return _decode(await self.api.get(path, params, timeout_seconds=_WRITE_TIMEOUT_SECONDS))

    async def items(self, path: str, **params: str) -> list[Manifest]:
        return (await self.get(path, **params))["items"] or []

    async def post(self, path: str, body: Manifest) -> Manifest:
        encoded = msgspec.json.encode(body)
        return _decode(await self.api.post(path, encoded, timeout_seconds=_WRITE_TIMEOUT_SECONDS))

    async def patch(self, path: str, changes: Manifest) -> Manifest:
        return _decode(await self.api.patch(path, msgspec.json.encode(changes)))

    async def annotate(self, path: str, annotations: dict[str, str | None]) -> Manifest:
        """None removes a key."""
        return await self.patch(path, {"metadata": {"annotations": annotations}})

    async def delete(self, path: str, grace_seconds: int = 0) -> None:
        """One object, or a whole collection."""
        params: dict[str, str | int] = {
            "gracePeriodSeconds": grace_seconds,
            "propagationPolicy": "Background",
        }
        await self.api.delete(path, params, timeout_seconds=_WRITE_TIMEOUT_SECONDS)


def _decode(body: bytes) -> Manifest:
    return msgspec.json.decode(body, type=Manifest)
