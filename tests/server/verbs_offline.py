"""kube-scheduler's verbs over an offline cache, and an API server that is two dictionaries."""

import asyncio
import json
from contextlib import asynccontextmanager
from copy import deepcopy

from aiohttp import web
from aiohttp.test_utils import TestClient, TestServer

from extender.kube.client import ApiError
from extender.kube.owners import Owners
from extender.server.binder import Binder
from extender.server.metrics import Metrics
from extender.server.notices import Notices
from extender.server.restorer import Restorer
from extender.server.verbs import Verbs
from tests.offline import Offline


class Served(Offline):
    """Every stored change reaches the cache at once. `errors` are raised by the next patches."""

    def __init__(self, *manifests, **config):
        self.stored, self.patched, self.errors, self.objection = {}, [], [], None
        super().__init__(*manifests, **config)
        owners, metrics = Owners(self), Metrics()
        parts = (owners, Notices(self, metrics, self), metrics, lambda: self.objection)
        self.binder = Binder(self, self.scheduler, *parts)
        self._verbs = Verbs(
            self.scheduler, self.binder, Restorer(self, self.scheduler, owners), *parts
        )

    @asynccontextmanager
    async def client(self):
        app = web.Application()
        app.add_routes(self._verbs.routes())
        async with TestClient(TestServer(app)) as client:
            yield client

    async def verb(self, name, arguments):
        async with self.client() as client, client.post(f"/{name}", json=arguments) as response:
            assert response.status == 200
            return await response.json()

    def put(self, *manifests):
        for manifest in map(deepcopy, manifests):
            meta = manifest["metadata"]
            meta["resourceVersion"] = str(int(meta.get("resourceVersion", 0)) + 1)
            self.stored[meta["name"]] = manifest
            super().put(manifest)

    def delete(self, manifest):
        del self.stored[manifest["metadata"]["name"]]
        super().delete(manifest)

    async def get(self, path, **_):
        return json.dumps(await self._found(path, {})).encode()

    async def patch(self, path, body):
        if self.errors:
            raise self.errors.pop()
        changes = json.loads(body)["metadata"]
        stored = await self._found(path, changes)
        self.patched.append(stored["metadata"]["name"])
        return self._merge(stored, changes)

    async def post(self, path, body):
        binding = json.loads(body)
        stored = await self._found(path.removesuffix("/binding"), binding["metadata"])
        stored["spec"]["nodeName"] = binding["target"]["name"]
        return self._merge(stored, binding["metadata"])

    async def _found(self, path, preconditions):
        await asyncio.sleep(0)
        if (stored := self.stored.get(path.rpartition("/")[2])) is None:
            raise ApiError(404, "not found")
        for key in preconditions.keys() & {"uid", "resourceVersion"}:
            if preconditions[key] != stored["metadata"][key]:
                raise ApiError(409, "conflict")
        return stored

    def _merge(self, stored, changes):
        meta = stored["metadata"]
        for field in ("labels", "annotations"):
            merged = meta.get(field, {}) | changes.get(field, {})
            meta[field] = {key: value for key, value in merged.items() if value is not None}
        self.put(stored)
        return json.dumps(self.stored[meta["name"]]).encode()
