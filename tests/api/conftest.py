"""The API's three listeners on loopback, over a cache that the test fills by hand."""

from contextlib import AsyncExitStack

import grpc
import msgspec
import pytest
from aiohttp.test_utils import TestClient, TestServer

from extender.api.methods import METHODS
from extender.cluster.load import load_cache
from extender.objects.node import Node
from extender.objects.pod import Pod
from extender.scheduling.scheduler import Scheduler
from extender.server.api import ApiServer
from extender.server.grpc_api import grpc_server
from extender.server.http_api import api_app
from extender.server.metrics import Metrics
from extender.server.metrics_app import Status, metrics_app
from extender.settings import Settings
from extender.v1.extender_pb2_grpc import ExtenderServiceStub


class Served:
    def __init__(self):
        settings = Settings()
        self.cache = load_cache([], settings.dialects)
        self.scheduler = Scheduler(self.cache, settings)
        self.api = ApiServer(
            self.scheduler, settings, Metrics(), lambda: self.loaded, lambda: self.status.not_ready
        )
        self._uids = set()
        self.reset()

    async def start(self, stack, page):
        enter = stack.enter_async_context
        self.page = page
        await enter(self.api)
        self.http = await enter(TestClient(TestServer(api_app(self.api, page))))
        self.url = str(self.http.make_url(""))
        probes = metrics_app(self.api, lambda: self.status)
        self.probes = await enter(TestClient(TestServer(probes)))
        server = await grpc_server(self.api)
        self.grpc_address = f"127.0.0.1:{server.add_insecure_port('127.0.0.1:0')}"
        await server.start()
        stack.push_async_callback(server.stop, None)
        self.channel = await enter(grpc.aio.insecure_channel(self.grpc_address))
        self.stub = ExtenderServiceStub(self.channel)

    def reset(self):
        self.loaded, self.status, self.api.metrics = True, Status(), Metrics()
        while self._uids:
            self.cache.delete_pod(self._uids.pop())
        for name in self.cache.names():
            self.cache.delete_node(name)

    def put(self, *manifests):
        for manifest in manifests:
            if manifest["kind"] == "Node":
                self.cache.put_node(msgspec.convert(manifest, Node))
            else:
                self._uids.add(manifest["metadata"]["uid"])
                self.cache.put_pod(msgspec.convert(manifest, Pod))

    async def post(self, method, **options):
        return await self.http.post(METHODS[method].path, **options)

    async def call(self, method, **fields):
        response = await self.post(method, json=fields)
        assert response.status == 200, await response.text()
        return await response.json()


@pytest.fixture(scope="session")
async def shared_served(tmp_path_factory):
    async with AsyncExitStack() as stack:
        served = Served()
        await served.start(stack, tmp_path_factory.mktemp("page"))
        yield served


@pytest.fixture
def served(shared_served):
    shared_served.reset()
    return shared_served
